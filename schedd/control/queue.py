"""Adding runs, each exactly once, and waiting for them to end."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from schedd.control.connection import MAX_ITEMS, MAX_REQUEST_BYTES, Connection
from schedd.control.session import Session
from schedd.errors import DaemonDown, NoAnswer, WaitTimeout

if TYPE_CHECKING:
    from schedd.model import Run

# Escaped for the wire, a character takes up to 12 bytes.
_PART_CHARACTERS = MAX_REQUEST_BYTES // 16
_SPAN = 1000
_LONGEST_WAIT = 20.0
_PROGRESS_SECONDS = 0.2


class Added(NamedTuple):
    ids: range
    is_new: bool  # False if the history already held a run with this key


def trigger(session: Session, job: str) -> int:
    receipt = session.new_receipt()
    run: int = session.converse(lambda daemon: daemon.request("trigger", job=job, **receipt))
    return run


def enqueue(
    session: Session,
    job: str,
    items: Sequence[str | None],
    *,
    delay: float | None = None,
    at: float | None = None,
    priority: int = 0,
    key: str | None = None,
) -> Added:
    """Add a run for each item, which is its data as JSON text: all of them or none."""
    if not items:
        return Added(range(0), True)
    arguments = session.new_receipt()
    arguments["job"] = job
    if delay or at or priority or key is not None:
        arguments.update(delay=delay, at=at, priority=priority, key=key)

    def send(daemon: Connection) -> Any:
        start = 0
        while (end := _end_of_part(items, start)) < len(items):
            try:
                daemon.request("enqueue", items=items[start:end], more=True, **arguments)
            except NoAnswer:  # only the last part leaves any doubt
                raise DaemonDown("The daemon went away, and nothing was added.") from None
            start = end
        return daemon.request("enqueue", items=items[start:], **arguments)

    reply = session.converse(send)
    return Added(range(reply["first"], reply["first"] + len(items)), reply["added"])


def _end_of_part(items: Sequence[str | None], start: int) -> int:
    end = min(len(items), start + MAX_ITEMS)
    while end - start > 1 and sum(map(len, filter(None, items[start:end]))) > _PART_CHARACTERS:
        end = (start + end) // 2
    return end


def look(session: Session, ids: range, seconds: float = 0) -> "tuple[int, list[Run | None]]":
    """How many of the runs have not ended after up to so many seconds; if none, the first runs."""
    from schedd.model import FINAL, Run

    reply = session.converse(
        lambda daemon: daemon.request("wait", first=ids.start, count=len(ids), timeout=seconds)
    )
    runs = [Run(**fields) for fields in reply["runs"]]
    retried = sum(run.state not in FINAL for run in runs)  # since it ended, a moment ago
    by_id = {run.id: run for run in runs}
    return reply["unfinished"] + retried, list(map(by_id.get, ids[: reply["count"]]))


def wait(
    session: Session,
    ids: range,
    deadline: float = math.inf,
    progress: Callable[[int], None] | None = None,
) -> "Iterator[Run | None]":
    """Each run in turn once it has ended; None for one that the history no longer holds.

    `deadline` is in monotonic time. `progress` is told now and then how many have ended.
    """
    step = _PROGRESS_SECONDS if progress else _LONGEST_WAIT
    done = 0
    while span := ids[done : done + _SPAN]:
        while True:
            seconds = max(0.0, min(step, deadline - time.monotonic()))
            unfinished, runs = look(session, span, seconds)
            if progress:
                progress(done + len(span) - unfinished)
            if not unfinished:
                break
            if time.monotonic() >= deadline:
                which = f"Run {ids[0]} has not" if len(ids) == 1 else "Not all of the runs have"
                raise WaitTimeout(f"{which} ended yet.")
        yield from runs
        done += len(runs)
