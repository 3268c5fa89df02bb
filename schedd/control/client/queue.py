"""Adding runs, each exactly once, and waiting for them or their flows to end.

What `AsyncClient` needs too is a coroutine, which blocks if its session does.
"""

import math
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from schedd.config.data import check_label
from schedd.control.client.actions import operations, trigger_request
from schedd.control.connection import MAX_FLOWS, MAX_ITEMS, MAX_REQUEST_BYTES, Connection
from schedd.control.session import Session
from schedd.errors import DaemonDown, NoAnswer, ScheddError, Unavailable, WaitTimeout
from schedd.system.coroutines import finish
from schedd.system.wire import decode_output

if TYPE_CHECKING:
    from schedd.control.replies import AwaitedFlows, Backfilled, Enqueued, FlowResult, StepProgress

T = TypeVar("T")
Report = dict[str, Any]

# Escaped for the wire, a character takes up to 12 bytes.
_PART_CHARACTERS = MAX_REQUEST_BYTES // 16
SPAN = 1000
_LONGEST_WAIT = 20.0
_PROGRESS_SECONDS = 0.2


class Added(NamedTuple):
    ids: range
    blocked_by: str | None = None  # the state of the run that has the key, if nothing was added


async def trigger(
    session: Session, job: str, slot: str | None = None, data: str | None = None
) -> int:
    """Run a job now, and return the run's id. `slot` is a typed time, and `data` is JSON text."""
    (name, arguments), receipt = trigger_request(job, slot, data), session.new_receipt()
    run: int = await session.exchange(lambda daemon: daemon.ask(name, **arguments, **receipt))
    return run


async def backfill(
    session: Session, job: str, start: str, end: str, *, all: bool, parallel: int, dry_run: bool
) -> "Backfilled":
    arguments = session.new_receipt()
    arguments.update(job=job, start=start, end=end, all=all, parallel=parallel, dry_run=dry_run)
    return await session.call(operations.backfill, **arguments)


def flows_of(backfilled: "Backfilled") -> list[int]:
    """The flows of a backfill's range that had yet to end: earlier ones, and those it added."""
    first = backfilled["first"]
    return [*backfilled["going"], *(range(first, first + backfilled["count"]) if first else ())]


async def enqueue(
    session: Session,
    job: str,
    items: list[str | None],
    *,
    delay: float | None = None,
    at: float | None = None,
    priority: int = 0,
    key: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Added:
    """Add a run for each item, which is its data as JSON text: all of them or none.

    `options` are further arguments of the operation, such as `unique`. None stands for not given.
    """
    if not items:
        return Added(range(0))
    arguments = session.new_receipt()
    arguments["job"] = job
    if delay or at or priority or key is not None:
        arguments.update(delay=delay, at=at, priority=priority, key=key)
    given = {name: it for name, it in (options or {}).items() if it is not None and it is not False}
    # The daemon would refuse these under their names on the wire, which the caller does not use.
    if key is not None:
        check_label("An id", key)
    if "limit_key" in given:
        check_label("A key", given["limit_key"])
    name = "enqueue_with" if given else "enqueue"
    arguments.update(given)

    async def send(daemon: Connection) -> "Enqueued | None":
        start = 0
        while (end := _end_of_part(items, start)) < len(items):
            try:
                await daemon.ask(name, items=items[start:end], more=True, **arguments)
            except NoAnswer:  # only the last part leaves any doubt
                raise DaemonDown("The daemon went away, and nothing was added.") from None
            start = end
        reply: Enqueued | None = await daemon.ask(name, items=items[start:], **arguments)
        return reply

    reply = await session.exchange(send)
    assert reply
    blocked_by = None if reply["added"] else reply.get("state", "unknown")
    return Added(range(reply["first"], reply["first"] + len(items)), blocked_by)


def _end_of_part(items: Sequence[str | None], start: int) -> int:
    end = min(len(items), start + MAX_ITEMS)
    while end - start > 1 and sum(map(len, filter(None, items[start:end]))) > _PART_CHARACTERS:
        end = (start + end) // 2
    return end


async def get_runs(session: Session, ids: list[int]) -> list[Report | None]:
    """The runs as they stand. None for one that the history lacks, or that is another user's."""
    found: list[Report | None] = []
    while rest := ids[len(found) : len(found) + SPAN]:
        found += map(_decoded, await session.call(operations.get_runs, ids=rest))
    return found


async def any_ended(session: Session, ids: list[int]) -> dict[int, Report | None]:
    """Those of the runs that have ended, once one has or after a while. None is as in get_runs."""
    asking = session.call(operations.wait_for_any, ids=ids, timeout=_LONGEST_WAIT)
    return {run: _decoded(report) for run, report in await _checking_version(ids, asking)}


def _decoded(run: Report | None) -> Report | None:
    if run:
        run["result"], run["progress"] = (
            decode_output(run["result"]),
            decode_output(run["progress"]),
        )
    return run


async def poll(
    session: Session, ids: range, seconds: float = 0, *, brief: bool = False
) -> tuple[int, list[Report | None]]:
    """Wait up to `seconds`. Returns how many runs are unfinished and, if none, some reports."""
    asking = session.call(
        operations.wait_for_reports, first=ids.start, count=len(ids), timeout=seconds, brief=brief
    )
    reply = await _checking_version(ids, asking)
    by_id = {run["id"]: _decoded(run) for run in reply["runs"]}
    return reply["unfinished"], list(map(by_id.get, ids[: reply["count"]]))


async def _next_reports(
    session: Session,
    ids: range,
    done: int,
    deadline: float,
    progress: Callable[[int], None] | None = None,
    *,
    brief: bool = False,
) -> list[Report | None]:
    """Wait for the next reports after the first `done`, and return as many as one reply holds."""
    step, span = _PROGRESS_SECONDS if progress else _LONGEST_WAIT, ids[done : done + SPAN]
    while True:
        seconds = max(0.0, min(step, deadline - time.monotonic()))
        unfinished, runs = await poll(session, span, seconds, brief=brief)
        if progress:
            progress(done + len(span) - unfinished)
        if not unfinished:
            return runs
        if time.monotonic() >= deadline:
            which = f"Run {ids[0]} has not" if len(ids) == 1 else "Not all of the runs have"
            raise WaitTimeout(f"{which} ended yet.")


def wait(
    session: Session,
    ids: range,
    deadline: float = math.inf,
    progress: Callable[[int], None] | None = None,
) -> Iterator[Report | None]:
    """Each run's report once it has ended; None for one that the history no longer holds.

    `deadline` is in monotonic time. `progress` is told now and then how many have ended.
    """
    done = 0
    while done < len(ids):
        runs = finish(_next_reports(session, ids, done, deadline, progress))
        yield from runs
        done += len(runs)


async def reports(
    session: Session, ids: range, deadline: float, *, brief: bool = False
) -> list[Report | None]:
    """As `wait`, all at once. With `brief`, a success has little but its state and its result."""
    found: list[Report | None] = []
    while len(found) < len(ids):
        found += await _next_reports(session, ids, len(found), deadline, brief=brief)
    return found


async def ended_flows(
    session: Session, ids: range, seconds: float = 0, *, with_steps: bool = False
) -> "AwaitedFlows":
    """The flows that have ended, once the first has or after so many seconds."""
    asking = session.call(
        operations.wait_for_flows,
        first=ids.start,
        count=len(ids),
        timeout=seconds,
        with_steps=with_steps,
    )
    return await _checking_version(ids, asking)


def flow_timeout(run: int) -> WaitTimeout:
    return WaitTimeout(f"The flow of run {run} has not ended yet.")


def wait_for_flows(
    session: Session,
    runs: Iterable[int],
    deadline: float = math.inf,
    progress: Callable[[int, list["StepProgress"]], None] | None = None,
) -> Iterator["FlowResult | None"]:
    """As `wait`, for all that follows from each run.

    `progress` is also given the steps of a flow that keeps it waiting.
    """
    step = _PROGRESS_SECONDS if progress else _LONGEST_WAIT
    done, is_slow = 0, False
    for ids in spans(runs):
        while span := ids[:MAX_FLOWS]:
            seconds = max(0.0, min(step, deadline - time.monotonic()))
            with_steps = is_slow and bool(progress)
            reply = finish(ended_flows(session, span, seconds, with_steps=with_steps))
            yield from reply["flows"]
            if progress:
                progress(done + len(span) - reply["unfinished"], reply.get("steps", []))
            count = len(reply["flows"])
            if not count and time.monotonic() >= deadline:
                raise flow_timeout(span[0])
            ids, done, is_slow = ids[count:], done + count, not count


def spans(runs: Iterable[int]) -> list[range]:
    """Group ids into ranges of consecutive ones."""
    found: list[range] = []
    for run in runs:
        if found and found[-1].stop == run:
            found[-1] = range(found[-1].start, run + 1)
        else:
            found.append(range(run, run + 1))
    return found


async def _checking_version(ids: Sequence[int], asking: Coroutine[Any, Any, T]) -> T:
    """Await a wait request, and explain the refusal of a daemon that is too old for it."""
    try:
        return await asking
    except ScheddError as error:
        if "does not know 'wait_for_" not in str(error):  # the errors of 0.1.0 have no code
            raise
        # The caller must not take this for a refusal of the run, and add it a second time.
        which = f"Run {ids[0]} was" if len(ids) == 1 else f"Runs {ids[0]} to {ids[-1]} were"
        raise Unavailable(
            f"{which} added, but the daemon is too old to be waited on by this schedd. Restart it."
        ) from None
