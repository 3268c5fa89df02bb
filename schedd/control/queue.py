"""Adding runs, each exactly once, and waiting for them to end."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from schedd.control.actions import operations
from schedd.control.connection import MAX_ITEMS, MAX_REQUEST_BYTES, Connection
from schedd.control.session import Session
from schedd.errors import DaemonDown, NoAnswer, ScheddError, Unavailable, WaitTimeout
from schedd.system.wire import decode_output

if TYPE_CHECKING:
    from schedd.control.replies import Enqueued

Report = dict[str, Any]

# Escaped for the wire, a character takes up to 12 bytes.
_PART_CHARACTERS = MAX_REQUEST_BYTES // 16
_SPAN = 1000
_LONGEST_WAIT = 20.0
_PROGRESS_SECONDS = 0.2


class Added(NamedTuple):
    ids: range
    blocked_by: str | None = None  # the state of the run that has the key, if nothing was added


def trigger(session: Session, job: str) -> int:
    receipt = session.new_receipt()
    return session.converse(lambda daemon: daemon.call(operations.trigger, job=job, **receipt))


def enqueue(
    session: Session,
    job: str,
    items: list[str | None],
    *,
    delay: float | None = None,
    at: float | None = None,
    priority: int = 0,
    key: str | None = None,
) -> Added:
    """Add a run for each item, which is its data as JSON text: all of them or none."""
    if not items:
        return Added(range(0))
    arguments = session.new_receipt()
    arguments["job"] = job
    if delay or at or priority or key is not None:
        arguments.update(delay=delay, at=at, priority=priority, key=key)

    def send(daemon: Connection) -> "Enqueued | None":
        start = 0
        while (end := _end_of_part(items, start)) < len(items):
            try:
                daemon.call(operations.enqueue, items=items[start:end], more=True, **arguments)
            except NoAnswer:  # only the last part leaves any doubt
                raise DaemonDown("The daemon went away, and nothing was added.") from None
            start = end
        return daemon.call(operations.enqueue, items=items[start:], **arguments)

    reply = session.converse(send)
    assert reply
    blocked_by = None if reply["added"] else reply.get("state", "unknown")
    return Added(range(reply["first"], reply["first"] + len(items)), blocked_by)


def _end_of_part(items: Sequence[str | None], start: int) -> int:
    end = min(len(items), start + MAX_ITEMS)
    while end - start > 1 and sum(map(len, filter(None, items[start:end]))) > _PART_CHARACTERS:
        end = (start + end) // 2
    return end


def look(session: Session, ids: range, seconds: float = 0) -> tuple[int, list[Report | None]]:
    """How many of the runs have not ended after up to so many seconds; if none, the first runs."""
    try:
        reply = session.converse(
            lambda daemon: daemon.call(
                operations.wait_for_reports, first=ids.start, count=len(ids), timeout=seconds
            )
        )
    except ScheddError as error:
        if "does not know 'wait_for_reports'" not in str(error):
            raise
        # Whoever took this for a refusal of the run would ask for it a second time.
        which = f"Run {ids[0]} was" if len(ids) == 1 else f"Runs {ids[0]} to {ids[-1]} were"
        raise Unavailable(
            f"{which} added, but the daemon is too old to be waited on by this schedd. Restart it."
        ) from None
    for run in reply["runs"]:
        run["result"], run["progress"] = map(decode_output, (run["result"], run["progress"]))
    by_id = {run["id"]: run for run in reply["runs"]}
    return reply["unfinished"], list(map(by_id.get, ids[: reply["count"]]))


def wait(
    session: Session,
    ids: range,
    deadline: float = math.inf,
    progress: Callable[[int], None] | None = None,
) -> Iterator[Report | None]:
    """Each run's report once it has ended; None for one that the history no longer holds.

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
