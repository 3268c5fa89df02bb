"""Slots that passed unseen or in a drain: `catch_up` and `catch_up_within`. The work is bounded."""

import math

from schedd.engine import admission, after_run, capacity, timing, transitions
from schedd.engine.actions import Request
from schedd.engine.state import EngineState, ScheduledJob
from schedd.lifecycle import Event
from schedd.model import DRAINED, ReasonCode
from schedd.text import duration


def catch_up(engine: EngineState, entry: ScheduledJob) -> None:
    """Account for every slot that is too late to run as scheduled."""
    job, state, now = entry.job, entry.state, engine.now
    schedule, cause = timing.timetable(entry), engine.coordinator.downtime_cause(job)
    if schedule is None or state.next_slot is None:
        return
    wanted = {"none": 0, "latest": 1, "all": admission.MOST_WAITING_SLOTS}[job.catch_up]
    last = schedule.previous(min(now, engine.coordinator.horizon(job, state)))
    while (
        last
        and last > state.cursor
        and timing.is_timely(engine, entry, due := _due(engine, entry, last))
    ):
        if due <= now and job.catch_up == "latest":
            wanted = 0  # this one is the latest, and runs as usual
        last = schedule.previous(last - 1)
    last = max(last or 0, state.next_slot)
    if state.paused_at is not None:
        account(engine, entry, min(last, state.paused_at), "downtime", cause)
        account(engine, entry, last, "paused", state.pause_reason)
        return

    chosen: list[int] = []
    slot: int | None = last
    while slot and slot > state.cursor and len(chosen) < wanted:
        is_too_old = now - _due(engine, entry, slot) > job.catch_up_within
        if is_too_old and not after_run.never_expires(engine, job, slot):
            break
        chosen.append(slot)
        slot = schedule.previous(slot - 1)
    why = too_many = f'catch_up is "{job.catch_up}"'
    if len(chosen) < wanted:
        why = f"older than catch_up_within ({duration(job.catch_up_within)})"
    # A drain is planned, so a slot that the job itself asks to have dropped is no trouble.
    in_drain: Event = "skip" if len(chosen) == wanted and job.catch_up != "all" else "miss"
    drain = engine.store.drain
    if chosen:
        waiting = capacity.waiting_slots(engine, entry)
        superseded = waiting[: max(0, len(waiting) + len(chosen) - wanted)]
        if drain.is_on or any(drain.covers(run.created) for run in superseded):
            reason = f"{DRAINED}; {too_many}"
            transitions.end_unstarted(engine, in_drain, superseded, "drained", reason)
        else:
            reason = f"{cause}; {too_many}"
            transitions.end_unstarted(engine, "miss", superseded, "downtime", reason)
    until, drained_until = slot or 0, math.inf if drain.is_on else drain.until or 0.0
    if entry.due < drained_until and drain.since <= _due(engine, entry, until or last):
        if entry.due < drain.since:
            account(engine, entry, min(until, drain.since), "downtime", f"{cause}; {why}")
        account(engine, entry, min(until, drained_until), "drained", f"{DRAINED}; {why}", in_drain)
    account(engine, entry, until, "downtime", f"{cause}; {why}")
    for slot in reversed(chosen):
        admission.submit(engine, Request(job.name, "catch_up", slot))
    timing.advance_cursor(state, last)


def account(
    engine: EngineState,
    entry: ScheduledJob,
    until: float,
    code: ReasonCode,
    reason: str,
    event: Event = "miss",
) -> None:
    """Record that no slot from the cursor to `until` ran, and move the cursor there.

    Slots that fell in a pause are always skipped.
    """
    state = entry.state
    until = min(until, engine.coordinator.horizon(entry.job, state))
    if state.next_slot is not None and until < state.next_slot:  # spares parsing and searching
        timing.advance_cursor(state, until)
        return
    if (schedule := timing.timetable(entry)) is None:
        return
    after = max(state.cursor, entry.claim.slot or 0) if entry.claim else state.cursor
    first = schedule.next_after(after)
    if first is not None and first <= until:
        count, is_exact = schedule.count(after, until)
        reason += "" if is_exact else " (too many slots to count them all)"
        request, last = Request(state.name, "schedule", first), schedule.previous(until)
        event = "skip" if code == "paused" else event
        admission.record_skipped(engine, entry, request, event, code, reason, last, count)
    timing.advance_cursor(state, until)


def expire_waiting(engine: EngineState, entry: ScheduledJob, down_since: float) -> None:
    """After a long downtime, record the slots that were waiting as missed."""
    if engine.now - down_since > entry.job.catch_up_within:
        reason = f"{engine.coordinator.downtime_cause(entry.job)} while this run waited"
        waiting = capacity.waiting_slots(engine, entry)
        late = [run for run in waiting if not after_run.never_expires(engine, entry.job, run.slot)]
        transitions.end_unstarted(engine, "miss", late, "downtime", reason)


def _due(engine: EngineState, entry: ScheduledJob, slot: int) -> float:
    return entry.due if slot == entry.state.next_slot else timing.due_time(engine, entry, slot)
