"""The `schedd` command. Each subcommand's module is imported only when it is called."""

import importlib
import io
import sys
from typing import Any

import click

from schedd import __version__
from schedd.errors import ScheddError
from schedd.text import printable

# Command -> the module of this package that defines it, as a function named `COMMAND_command`.
COMMANDS = {
    "add": "jobfiles",
    "cancel": "steer",
    "check": "check",
    "daemon": "daemon",
    "enqueue": "enqueue",
    "history": "history",
    "import-crontab": "import_crontab",
    "install": "install",
    "list": "listing",
    "logs": "logs",
    "next": "upcoming",
    "notify-test": "notify_test",
    "pause": "steer",
    "reload": "steer",
    "remove": "jobfiles",
    "resume": "steer",
    "retry": "steer",
    "run-once": "run_once",
    "status": "status",
    "trigger": "trigger",
    "uninstall": "install",
    "web": "web",
    "why": "why",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"schedd.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `schedd logs JOB | head` should
        except (ScheddError, OSError) as error:
            lines = str(error).split("\n")
            raise click.ClickException("\n".join(map(printable, lines))) from None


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
    """Run shell commands and Python functions on schedules and on demand."""
    if home and system:
        raise click.UsageError("--home and --system name different instances: give one.")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    schedd(prog_name="schedd")
