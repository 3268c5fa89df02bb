"""The `schedd` command. Each subcommand's module is imported only when it is called."""

import gc
import importlib
import io
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from schedd import __version__
from schedd.control import origin
from schedd.errors import ScheddError
from schedd.text import printable, printable_lines, suggestion

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each command, the module of this package that defines it as `COMMAND_command`, and its summary.
# The summaries are here so that --help and completion need import none of those modules.
SECTIONS = {
    "Look": [
        ("status", "status", "Health at a glance, or one job in full."),
        ("list", "listing", "The jobs, with next slots and latest results."),
        ("history", "history", "Past and present runs, newest first."),
        ("logs", "logs", "A job's output."),
        ("why", "why", "Why a job ran at some time, or did not."),
        ("next", "upcoming", "A schedule in words, and its next times."),
        ("plan", "plan", "What the coming days will bring: peaks, skips and waits."),
        ("audit", "audit", "Who paused, triggered or cancelled what."),
    ],
    "Write jobs": [
        ("add", "jobfiles", "Write a job file."),
        ("remove", "jobfiles", "Delete a job file."),
        ("check", "check", "Find mistakes in job files and settings."),
        ("run-once", "run_once", "Try a job in this terminal, as the daemon would run it."),
        ("import-crontab", "import_crontab", "Turn a crontab into job files."),
        ("import-timers", "import_timers", "Turn systemd's timers into job files."),
        ("notify-test", "notify_test", "Send a test message to a channel."),
    ],
    "Steer": [
        ("trigger", "trigger", "Have the daemon run a job now."),
        ("enqueue", "enqueue", "Add runs to a job's queue."),
        ("at", "at", "Run a command once, later, with no job file."),
        ("backfill", "backfill", "Run a job for past slots."),
        ("approve", "steer", "Let a step that awaits approval start."),
        ("cancel", "steer", "Stop runs that are waiting or running."),
        ("retry", "steer", "Try failed runs again, or carry a flow on."),
        ("pause", "steer", "Start no more runs of a job for now."),
        ("resume", "steer", "End a pause."),
        ("drain", "drain", "Start nothing new on this host, as before a reboot."),
        ("undrain", "drain", "End a drain."),
        ("reload", "steer", "Read every file again, and report what changed."),
    ],
    "Serve": [
        ("daemon", "daemon", "Run the scheduler in the foreground."),
        ("web", "web", "Serve the dashboard, the JSON API and /metrics."),
        ("web-login", "web", "Print a link that logs you in to the dashboard."),
        ("backup", "backup", "Copy the history, pauses and waiting runs to a file."),
        ("restore", "backup", "Replace them with those in such a file."),
        ("install", "install", "Set up the systemd service."),
        ("uninstall", "install", "Remove the systemd service, keeping jobs and data."),
    ],
}
COMMANDS = {name: module for rows in SECTIONS.values() for name, module, _ in rows}

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # more than the imports make, none of it garbage

# What other tools call the same thing, where spelling alone would not find it.
_OTHER_NAMES = {
    **dict.fromkeys(("ls", "jobs", "list-timers"), "list"),
    **dict.fromkeys(("rm", "delete"), "remove"),
    **dict.fromkeys(("show", "info", "ps"), "status"),
    **dict.fromkeys(("stop", "kill"), "cancel"),
    **dict.fromkeys(("run", "test"), "run-once"),
    "start": "trigger",
    "disable": "pause",
    "enable": "resume",
    "cordon": "drain",
    "uncordon": "undrain",
    "validate": "check",
    "tail": "logs",
    "login": "web-login",
    "import": "import-crontab",
    "help": "--help",
    "version": "--version",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"schedd.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word = args[0]
        if word not in COMMANDS and not word.startswith("-") and not ctx.resilient_parsing:
            other = _OTHER_NAMES.get(word.lower())
            hint = f' Did you mean "{other}"?' if other else suggestion(word, COMMANDS)
            ctx.fail(f'There is no command "{printable(word)}".{hint}')
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, rows in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, _, summary in rows])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        commands = [
            CompletionItem(name, help=summary)
            for rows in SECTIONS.values()
            for name, _, summary in rows
            if name.startswith(incomplete)
        ]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `schedd logs JOB | head` should
        except click.NoSuchOption as error:
            if error.option_name not in ("--home", "--system"):
                raise
            option = error.option_name.replace("--home", "--home DIR")
            example = f"schedd {option} {ctx.invoked_subcommand}"
            raise click.UsageError(f"{error.option_name} goes first: {example}") from None
        except (ScheddError, OSError) as error:
            raise click.ClickException(printable_lines(str(error))) from None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--home",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Keep settings, jobs.d, state and logs in DIR (also SCHEDD_HOME).",
)
@click.option("--system", is_flag=True, help="Use the system's instance, not your own.")
@click.version_option(__version__, prog_name="schedd", message="%(prog)s %(version)s")
def schedd(home: str | None, system: bool) -> None:
    """Run shell commands and Python functions on schedules and on demand.

    A job is one TOML file in jobs.d. `schedd COMMAND --help` says more of each command.

    \b
    Example:
      schedd add backup --schedule "30 2 * * *" -- /opt/backup
      schedd run-once backup
      schedd status
    """
    if home and system:
        raise click.UsageError("--home and --system name different instances: give one.")


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        # Job files are UTF-8, so their paths and commands must mean the same in every locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    origin.as_command()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        schedd(prog_name="schedd")
    finally:
        gc.freeze()  # or Python would search all its objects for garbage as it exits
