"""schedd drain and undrain"""

import sys
import time

import click

from schedd.cli.common import chosen_instance, json_option, print_json
from schedd.cli.outcome import INTERRUPTED, note
from schedd.cli.status import held_flows
from schedd.cli.tables import clock, show
from schedd.control import reports
from schedd.control.client import actions, drain_wait
from schedd.control.client.actions import operations
from schedd.instance import Instance
from schedd.text import plural, printable

_MOST_NAMES = 5


@click.command("drain")
@click.option("--wait", is_flag=True, help="Return only when no run has a process.")
@click.option("--for", "duration", metavar="DURATION", help="End the drain after this long: 30m.")
@json_option
def drain_command(wait: bool, duration: str | None, as_json: bool) -> None:
    """Start nothing new on this host, until `undrain`.

    What is running goes on, and a flow waits before its next step. Slots are held as each job's
    catch_up says, and in a cluster other hosts take the shared work, but for the flows that have
    begun here. The drain outlasts a reboot, and can be set while the daemon is down.

    \b
    Examples:
      schedd drain --wait && systemctl reboot
      schedd drain --for 30m
    """
    instance = chosen_instance()
    is_new = actions.call(instance, operations.drain, duration=duration)["changed"]
    if not as_json and (drain := reports.remaining(instance)["drain"]):
        end = clock(drain["until"]) if drain["until"] else f"`schedd {instance.options}undrain`"
        state = "now drained" if is_new else "drained already"
        click.echo(printable(f"This host is {state}: nothing new starts until {end}."))
    if wait:
        _wait(instance)
    left = reports.remaining(instance)
    if as_json:
        print_json({"changed": is_new, "drain": left["drain"]})
        return
    if left["runs"] and left["drain"]:
        running = plural(left["drain"]["running"], "run")
        click.echo(f"Still going: {running}. To wait for the end, add --wait.")
    else:
        click.echo("Nothing is running.")
    if left["drain"]:
        show(held_flows(left["drain"]))


def _wait(instance: Instance) -> None:
    from schedd.control.reports.remote import keep_session

    keep_session(instance)  # an admin without root asks the daemon, which may be restarted
    waiter, told = drain_wait.DrainWaiter(), ""
    try:
        while not waiter.is_quiet(instance):
            assert waiter.last
            names = sorted({run["job"] for run in waiter.last["runs"]})
            more = ", and more" if len(names) > _MOST_NAMES else ""
            if (listed := ", ".join(names[:_MOST_NAMES]) + more) and listed != told:
                note(f"waiting for {(told := listed)}")
            time.sleep(drain_wait.POLL_SECONDS)
    except KeyboardInterrupt:
        note(f"the host stays drained. To end that: schedd {instance.options}undrain")
        sys.exit(INTERRUPTED)


@click.command("undrain")
@json_option
def undrain_command(as_json: bool) -> None:
    """End a drain. Held slots and waiting runs start, and paused jobs stay paused.

    \b
    Example:
      schedd undrain
    """
    reply = actions.call(chosen_instance(), operations.undrain)
    if as_json:
        print_json(reply)
    else:
        click.echo("The drain has ended." if reply["changed"] else "This host was not drained.")
