"""Jobs coming into force, changing and leaving."""

from collections.abc import Collection
from operator import attrgetter

from schedd.config.job import Job
from schedd.engine import chains, downtime, health, launches, records, timing
from schedd.engine.actions import Order
from schedd.engine.state import Engine, Entry
from schedd.model import JobState

_slot_keys = attrgetter("schedule", "timezone", "excepting", "start_at", "end_at", "enabled")


def restore(engine: Engine, job: Job) -> None:
    """Put a stored job back as the last daemon left it, without parsing its schedule."""
    entry = engine.jobs[job.name] = Entry(job, engine.dormant.pop(job.name))
    if entry.state.claim:
        pass  # it is planned once the claim is settled
    elif entry.state.era == engine.ledger.clock.era:
        timing.wake_for_next_slot(engine, entry)
    else:
        timing.plan(engine, entry)
    if entry.state.trouble:
        engine.troubled.add(job.name)
    if job.expect_success_within or entry.state.trouble:
        health.plan_checkup(engine, entry)


def define(engine: Engine, job: Job) -> None:
    """Add or replace a job. No slot from before its schedule existed counts."""
    entry = engine.jobs.get(job.name)
    if entry is None:
        state = engine.dormant.pop(job.name, None)
        entry = engine.jobs[job.name] = Entry(job, state or JobState(job.name, engine.now))
        if state is None:
            entry.state.era = engine.ledger.clock.era
        else:
            engine.stir(job.name)  # enqueued runs wait for a job that comes back
        _begin_afresh(engine, entry)
    else:
        _withdraw(engine, entry)
        if _slot_keys(job) != _slot_keys(entry.job):
            _close_schedule(engine, entry, "the schedule was changed before it could run")
        elif entry.state.next_slot is None or entry.state.next_slot > engine.now:
            # The same text can mean other times now: the host's zone may have changed.
            entry.state.cursor = max(entry.state.cursor, engine.now)
        was_watched = entry.job.enabled and entry.job.expect_success_within
        entry.job, entry.starts = job, None
        if not was_watched and not entry.state.last_success:
            entry.state.succeeded_at = engine.now
        if entry.has_waiting:
            engine.stir(job.name)
    if engine.fleet:
        engine.fleet.redefined.add(job.name)
    engine.ledger.save_state(entry.state)
    timing.plan(engine, entry)
    health.plan_checkup(engine, entry)


def undefine(engine: Engine, name: str) -> None:
    """Running attempts finish, and enqueued runs wait for the job to come back."""
    entry = engine.jobs[name]
    _withdraw(engine, entry)
    _close_schedule(engine, entry, "the job was removed before it could run")
    if entry.claim is not None and entry.claim.slot is not None:
        # It may yet start, and must not do so twice if the file is back in time.
        entry.state.cursor = max(entry.state.cursor, entry.claim.slot)
        entry.state.claim = 0
    for run in engine.ledger.waiting_urgently(name):
        records.close_unrun(engine, run, "cancelled", "the job was removed")
    timing.disown(engine, entry)
    timing.stop_waking(engine, name)
    engine.delays.clear(name)
    engine.checkups.clear(name)
    if engine.fleet:
        engine.fleet.redefined.add(name)
    engine.ledger.save_state(entry.state)
    engine.troubled.discard(name)
    engine.dormant[name] = engine.jobs.pop(name).state


def relate(engine: Engine, related: Collection[str], conflicted: Collection[str]) -> None:
    """Call after jobs with `depends_on` or `spread` have changed, with the names of all of them."""
    entries = [engine.jobs[name] for name in related]
    for entry in entries:
        entry.conflicted = entry.job.name in conflicted
    chains.link(engine, entries)
    timing.balance_pools(engine, entries)


def _begin_afresh(engine: Engine, entry: Entry) -> None:
    state = entry.state
    state.cursor = max(state.cursor, engine.now)
    state.succeeded_at, state.stretch = engine.now, 0
    if state.trouble:
        engine.troubled.add(state.name)


def _withdraw(engine: Engine, entry: Entry) -> None:
    """Nothing more starts from the definition that is in force."""
    launches.disarm_job(engine, entry.job.name)
    if entry.job.worker == "warm":
        engine.actions.append(Order(engine.runner, "retire", entry.job.name))


def _close_schedule(engine: Engine, entry: Entry, reason: str) -> None:
    state = entry.state
    if schedule := timing.timetable(entry):
        if state.paused_at is None:
            downtime.account(engine, entry, schedule, engine.now, "missed", reason)
        else:
            downtime.account(engine, entry, schedule, engine.now, "skipped", state.pause_reason)
    state.cursor = max(state.cursor, engine.now)
    state.stretch = 0
