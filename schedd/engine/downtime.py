"""Slots that passed unseen: `catch_up` and `catch_up_within`. The work is bounded."""

from schedd.engine import backlog, records, timing
from schedd.engine.state import Engine, Entry
from schedd.model import State
from schedd.schedule import Schedule
from schedd.text import duration

MOST_WAITING_SLOTS = 1000


def catch_up(engine: Engine, entry: Entry) -> None:
    """Account for every slot that is too late to run as scheduled."""
    job, state, now = entry.job, entry.state, engine.now
    schedule = timing.timetable(entry)
    assert schedule is not None
    wanted = {"none": 0, "latest": 1, "all": MOST_WAITING_SLOTS}[job.catch_up]
    last = schedule.previous(timing.horizon(engine, entry, now))
    while (
        last
        and last > state.cursor
        and timing.is_timely(engine, entry, due := _due(engine, entry, last))
    ):
        if due <= now and job.catch_up == "latest":
            wanted = 0  # this one is the latest, and runs as usual
        last = schedule.previous(last - 1)
    assert state.next_slot is not None
    last = max(last or 0, state.next_slot)
    if state.paused_at is not None:
        account(
            engine, entry, schedule, min(last, state.paused_at), "missed", _cause(engine, entry)
        )
        account(engine, entry, schedule, last, "skipped", state.pause_reason)
        return

    chosen: list[int] = []
    slot: int | None = last
    while slot and slot > state.cursor and len(chosen) < wanted:
        if now - _due(engine, entry, slot) > job.catch_up_within:
            break
        chosen.append(slot)
        slot = schedule.previous(slot - 1)
    if len(chosen) < wanted:
        why = (
            f"{_cause(engine, entry)}; older than catch_up_within ({duration(job.catch_up_within)})"
        )
    else:
        why = f'{_cause(engine, entry)}; catch_up is "{job.catch_up}"'
    if chosen:
        waiting = backlog.waiting_slots(engine, entry)
        for run in waiting[: max(0, len(waiting) + len(chosen) - wanted)]:
            records.close_unrun(engine, run, "missed", why)
    account(engine, entry, schedule, slot or 0, "missed", why)
    for slot in reversed(chosen):
        backlog.add(engine, entry, "catch_up", slot)
        state.stretch = 0
    state.cursor = last


def account(
    engine: Engine, entry: Entry, schedule: Schedule, until: float, state: State, reason: str
) -> None:
    """Record that no slot from the cursor to `until` ran, and move the cursor there."""
    cursor, until = entry.state.cursor, timing.horizon(engine, entry, until)
    after = max(cursor, entry.claim.slot or 0) if entry.claim else cursor
    first = schedule.next_after(after)
    if first is not None and first <= until:
        count, is_exact = schedule.count(after, until)
        reason += "" if is_exact else " (too many slots to count them all)"
        records.unrun(engine, entry, state, reason, first, schedule.previous(until), count)
    entry.state.cursor = max(cursor, until)


def expire_waiting(engine: Engine, entry: Entry, down_since: float) -> None:
    """After a long downtime, a slot that was waiting must not start unasked either."""
    if engine.now - down_since > entry.job.catch_up_within:
        for run in backlog.waiting_slots(engine, entry):
            records.close_unrun(
                engine, run, "missed", f"{_cause(engine, entry)} while this run waited"
            )


def _due(engine: Engine, entry: Entry, slot: int) -> float:
    return entry.due if slot == entry.state.next_slot else timing.due_time(engine, entry, slot)


def _cause(engine: Engine, entry: Entry) -> str:
    if engine.fleet_of(entry.job):
        return "every host was down, or Redis was out of reach"
    return "the daemon was down, or the clock jumped"
