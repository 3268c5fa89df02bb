"""Choosing the past slots that a backfill runs, and adding their runs: all of them or none."""

import time
from collections.abc import Iterator
from typing import Annotated

from schedd.config.enqueue import refuse_built_in
from schedd.config.job import Job
from schedd.config.slots import past_range
from schedd.control.access import Access
from schedd.control.handlers.adding import check_backlog, require_space
from schedd.control.operation import Caller, DaemonContext, Route, Steps, operation, sender_of
from schedd.control.parameters import About
from schedd.control.replies import Backfilled
from schedd.engine.actions import Request
from schedd.errors import Conflict, InvalidRequest
from schedd.schedule import SEARCH_STEP, Schedule
from schedd.store import intake, receipts
from schedd.store.budget import bytes_for_runs
from schedd.system import space
from schedd.text import iso

MOST_SLOTS = 100_000

_SLOTS_A_PART = 200
_TURN_SECONDS = 0.01


@operation(
    Route(
        "backfill",
        "/jobs/{job}/backfill",
        "Run a job for past slots",
        ["start", "end", "all", "parallel", "dry_run"],
    ),
    access=Access.OPERATOR,
)
def backfill(
    context: DaemonContext,
    caller: Caller,
    *,
    job: str,
    start: Annotated[str, About("The first date or time, in the job's zone.")],
    end: Annotated[str, About("The last date or time, which is included.")],
    all: Annotated[bool, About("Repeat the slots that have succeeded too.")] = False,
    parallel: Annotated[int, About("How many flows may go at once.", minimum=1, maximum=1000)]
    | None = None,
    dry_run: Annotated[bool, About("List the slots, and run none.")] = False,
    client: str | None = None,
    serial: int = 0,
) -> Steps[Backfilled]:
    """Add a run for each slot from `start` to `end` that has not succeeded, or with `all` for each.

    Without `parallel`, a backfill that is going keeps its number, and a new one has 1.
    With `client` and `serial`, asking again adds nothing and gets the same reply.
    """
    database, sender = context.store.database, client and sender_of(caller, client)
    reply: Backfilled | None = receipts.stored_reply(database, sender, serial) if sender else None
    if reply is None:
        reply, slots = yield from _choose(context, _scheduled(context, job), start, end, all)
        if caller.is_gone:  # it may be asking again on another connection
            raise Conflict("The caller has gone, so nothing was added.")
        defined = _scheduled(context, job)  # it may have changed while the slots were found
        check_backlog(context, job, len(slots))
        reply["parallel"] = parallel or reply["parallel"]
        if dry_run:
            reply["slots"] = []
            for part in _parts(slots):
                reply["slots"] += [iso(slot, defined.zone) for slot in part]
                yield None
            return reply
        reply["first"] = _add(context, caller, job, slots, reply["parallel"])
        if sender:
            now = context.engine.now
            receipts.add(database, sender, serial, reply["first"] or 0, now, reply)
    while context.is_unpacking and intake.has_parts_from(database, job, reply["first"] or 0):
        caller.outcome = reply
        yield None
    return reply


def _scheduled(context: DaemonContext, name: str) -> Job:
    """The job, if it can be backfilled."""
    refuse_built_in(name)
    context.require_job(name)
    above = context.engine.scheduled_above(name)
    if above and above[0].name == name:
        context.engine.check(Request(name, "backfill"))
        return above[0]
    job = context.engine.job(name)
    cause = f'is a step of "{job.step_of}"' if job and job.step_of else "has no slots of its own"
    names = " and then ".join(f'"{it.name}"' for it in above)
    cure = f"Backfill {names}, which it follows." if above else "Only a schedule can be backfilled."
    raise Conflict(f'"{name}" {cause}. {cure}')


def _choose(
    context: DaemonContext, job: Job, start: str, end: str, repeats_successes: bool
) -> Steps[tuple[Backfilled, list[int]]]:
    """Find the slots to run, and count the others. The result holds until the next `yield`."""
    engine, flows, name = context.engine, context.store.flows, job.name
    first, last = past_range(job, start, end, engine.now)
    state, timetable = engine.job_state(name), job.timetable
    assert state is not None and timetable is not None
    if timetable.count(first - 1, last)[0] > MOST_SLOTS:
        raise _too_many(job)
    # A slot that is open now may succeed after its record has been looked at.
    cursor, going = state.cursor, dict[int, int]()
    newest = yield from _note_open_slots(context, name, going, 0)
    yield None
    slots, succeeded, upcoming = [], 0, 0
    turn_ends = time.monotonic() + _TURN_SECONDS
    for slot in _search(timetable, first, last):
        if slot and slot > cursor:
            upcoming += 1
        elif (
            slot and slot not in going and not repeats_successes and flows.has_succeeded(name, slot)
        ):
            succeeded += 1
        elif slot:
            slots.append(slot)
        if len(slots) + succeeded + upcoming > MOST_SLOTS:
            raise _too_many(job)
        if time.monotonic() > turn_ends:
            yield None
            turn_ends = time.monotonic() + _TURN_SECONDS
    yield from _note_open_slots(context, name, going, newest)
    chosen = [slot for slot in slots if slot not in going]
    reply: Backfilled = {
        "job": name,
        "first": None,
        "count": len(chosen),
        "first_slot": iso(chosen[0], job.zone) if chosen else None,
        "last_slot": iso(chosen[-1], job.zone) if chosen else None,
        "succeeded": succeeded,
        "going": [going[slot] for slot in slots if slot in going],
        "upcoming": upcoming,
        "parallel": state.backfill_parallel or 1,
        "concurrency": job.concurrency,
        "paused": state.paused_at is not None,
    }
    return reply, chosen


def _note_open_slots(
    context: DaemonContext, job: str, going: dict[int, int], after: int
) -> Steps[int]:
    """Add the slots whose runs have not ended to `going`, but for held runs up to the id `after`.

    Returns the id of the last held run. The result holds until the next `yield`.
    """
    store = context.store
    while True:
        if held := store.flows.held_slots(job, after):
            going |= held
            after = max(held.values())
        elif not (context.is_unpacking and intake.size_of(store.database, job)):
            going |= store.flows.open_slots(job)
            return after
        yield None


def _search(timetable: Schedule, first: int, last: int) -> Iterator[int | None]:
    """The slots from `first` through `last`, with None for each search that gave up."""
    at = first - 1
    while at < last:
        slot = timetable.next_after(at)
        if slot is None and timetable.gives_up_after(at):
            at += SEARCH_STEP
        elif slot is None or slot > last:
            return
        else:
            at = slot
        yield slot


def _add(
    context: DaemonContext, caller: Caller, job: str, slots: list[int], parallel: int
) -> int | None:
    """Add the runs, and return the first one's id. A long list becomes runs over later turns."""
    store, needs = context.store, bytes_for_runs(job, [None])
    if slots:
        require_space(context, needs * len(slots), space.FOR_ENQUEUES)
    first = store.reserve(len(slots))
    if len(slots) <= _SLOTS_A_PART:
        context.engine.backfill(job, slots, parallel, first, caller.by)
    else:
        for part in _parts(slots):
            intake.add_part(store.database, caller.batch, part, needs * len(part))
        request = {"job": job, "trigger": "backfill", "parallel": parallel, "asked_by": caller.by}
        intake.accept(store, caller.batch, first, request)
        context.is_unpacking = True
    return first if slots else None


def _parts(slots: list[int]) -> Iterator[list[int]]:
    return (slots[at : at + _SLOTS_A_PART] for at in range(0, len(slots), _SLOTS_A_PART))


def _too_many(job: Job) -> InvalidRequest:
    return InvalidRequest(
        f'"{job.name}" has more than {MOST_SLOTS:,} slots in that range, which is the limit for '
        "one backfill. Give a shorter range. Nothing was added."
    )
