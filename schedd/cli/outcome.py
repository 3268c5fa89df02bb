"""What the commands that start a run say while they wait, and when it has ended."""

from collections.abc import Mapping
from typing import Any

import click

from schedd.cli.common import chosen_instance
from schedd.control.session import Session
from schedd.errors import NotFound
from schedd.text import printable

TIMED_OUT = 124  # as timeout(1) has it
INTERRUPTED = 130
NOT_MET = 75  # EX_TEMPFAIL, for a run that was skipped, as by its only_if


def note(text: str) -> None:
    """Print a message on stderr, marked so that it is not taken for the job's output."""
    click.echo(f"schedd: {printable(text)}", err=True)


def open_session() -> Session:
    return Session(chosen_instance(), on_wait=lambda: note("waiting for the daemon to come back"))


def exit_status(state: str, exit_code: int | None) -> int:
    """The command's exit status for a run that has ended in this way."""
    if state == "succeeded":
        return 0
    if state in ("skipped", "snoozed"):
        return NOT_MET
    return TIMED_OUT if state == "timed_out" else (exit_code or 0) % 256 or 1


def result_line(noun: str, record: Mapping[str, Any]) -> str:
    """How a run or a flow has ended, such as "run 3 failed: exit status 7"."""
    reason = f": {record['reason']}" if record["reason"] else ""
    return f"{noun} {record['id']} {record['state'].replace('_', ' ')}{reason}"


def pruned(run: int) -> NotFound:
    return NotFound(f"Run {run} has ended, and the history no longer holds it.")
