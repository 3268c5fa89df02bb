"""What the commands that start a run say while they wait, and when it has ended."""

import click

from schedd.cli.common import chosen_instance
from schedd.control.session import Session
from schedd.text import printable

TIMED_OUT = 124  # as timeout(1) has it
INTERRUPTED = 130
NOT_MET = 75  # EX_TEMPFAIL, for a run that was skipped, as by its only_if


def note(text: str) -> None:
    """A word from schedd itself, which must not be taken for the job's output."""
    click.echo(f"schedd: {printable(text)}", err=True)


def open_session() -> Session:
    return Session(chosen_instance(), on_wait=lambda: note("waiting for the daemon to come back"))


def exit_status(state: str, exit_code: int | None) -> int:
    if state == "succeeded":
        return 0
    if state in ("skipped", "snoozed"):
        return NOT_MET
    return TIMED_OUT if state == "timed_out" else (exit_code or 0) % 256 or 1


def result_line(run: int, state: str, reason: str | None) -> str:
    return f"run {run} {state.replace('_', ' ')}" + (f": {reason}" if reason else "")
