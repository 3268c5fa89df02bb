"""schedd at"""

import json
import os
import time
from typing import Any

import click

from schedd.cli.common import chosen_instance, json_option, print_json
from schedd.cli.outcome import note
from schedd.config import one_off
from schedd.config.settings import load_settings
from schedd.config.zones import host_zone
from schedd.control.client import actions
from schedd.control.connection import Connection, daemon_down
from schedd.control.state.owner import daemon_uid
from schedd.errors import DaemonDown, ScheddError
from schedd.instance import Instance
from schedd.launch.blocking import Preparer
from schedd.launch.preflight import Preflight
from schedd.schedule import parse_time
from schedd.text import duration, iso

_PRESENT_SECONDS = 60  # "14:05" may be typed at 14:05:30


class _AtCommand(click.Command):
    """click drops the `--`, which here tells the words of the time from those of the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = args[end + 1 :]
        return rest


@click.command("at", cls=_AtCommand)
@click.argument("when", metavar="TIME -- COMMAND...", nargs=-1)
@click.option("--user", metavar="USER", help="Whom to run as.")
@click.option(
    "--workdir", metavar="DIR", help="Where to start: here or, with --user, in that user's home."
)
@click.option("--timeout", metavar="DURATION", help="Stop the run after this long.")
@json_option
def at_command(
    when: tuple[str, ...],
    command: list[str],
    user: str | None,
    workdir: str | None,
    timeout: str | None,
    as_json: bool,
) -> None:
    """Run a command once, later, and print the run's id.

    A COMMAND in one argument is run by the shell, and several with no shell. The run belongs to
    the built-in job @at: `history @at` lists such runs, and `cancel` and `logs --run` take the id.

    \b
    Examples:
      schedd at 5pm -- /opt/backup --full
      schedd at in 10 minutes -- 'nft -f /etc/nftables.conf.good'
    """
    if not (when and command):
        raise click.UsageError("Give a time, then --, then a command: schedd at 5pm -- /opt/backup")
    now, typed = time.time(), " ".join(when)
    due = parse_time(typed, host_zone(), now)
    if due < now - _PRESENT_SECONDS:
        raise click.UsageError(f'{iso(int(due))} has passed. To run it at once, give "now".')
    keys: dict[str, Any] = {"command": command[0] if len(command) == 1 else command}
    if workdir is not None:
        keys["workdir"] = workdir if workdir.startswith("~") else os.path.abspath(workdir)
    elif user is None:
        keys["workdir"] = os.getcwd()
    keys |= {name: it for name, it in (("user", user), ("timeout", timeout)) if it is not None}

    instance = chosen_instance()
    run = actions.call(
        instance, actions.operations.run_at, at=due, keys=keys, client=os.urandom(8).hex()
    )
    if as_json:
        print_json({"id": run, "due": iso(due)})
    else:
        click.echo(run)
        wait = f"at {iso(int(due))}, in {duration(round(due - now))}" if due >= now + 1 else "now"
        note(f"run {run} is due {wait}")
    for problem in _problems(instance, keys):
        note(f"warning: {problem}")
    try:
        Connection(instance).close()
    except DaemonDown:
        note(f"the run is stored, and waits for the daemon. {daemon_down(instance)}")


def _problems(instance: Instance, keys: dict[str, Any]) -> list[str]:
    """What `check` would say of a job with these keys, while there is time to mend it."""
    try:
        built_in = one_off.built_in_job(load_settings(instance))
        job = one_off.job_of_run(built_in, json.dumps(one_off.check_keys(keys)))
        with Preparer(instance) as preparer:
            return [it.message for it in Preflight(preparer, daemon_uid(instance)).problems(job)]
    except ScheddError as error:  # the run is stored, so the command has not failed
        return [f"the run could not be checked: {error}"]
