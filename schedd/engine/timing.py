"""When each job's next slot is due: its schedule, a clock set back, `jitter` and `spread`."""

from collections.abc import Iterable

from schedd.config.delays import pool_shares, slot_delay
from schedd.config.job import Job
from schedd.engine import after_run
from schedd.engine.state import EngineState, ScheduledJob
from schedd.model import JobState
from schedd.schedule import SEARCH_STEP, Schedule

# If a slot is served later than this, the daemon was frozen, which counts as downtime.
GRACE = 10.0


def timetable(entry: ScheduledJob) -> Schedule | None:
    schedule = entry.job.timetable if entry.job.enabled else None
    if schedule is not None and entry.state.fixed_after > entry.state.cursor:
        schedule = schedule.without_fixed_until(entry.state.fixed_after)
    return schedule and schedule.with_counted(entry.state.run_slot)


def plan(engine: EngineState, entry: ScheduledJob) -> None:
    """Find the first slot after the cursor, and wake for it."""
    if entry.claim is not None:
        engine.arming.clear(entry.job.name)
        # The runner's answer brings us back here. The timer is for a runner that gives none.
        engine.deciding.set(entry.job.name, min(entry.due, engine.now + GRACE) + GRACE)
        return
    state = entry.state
    if state.era != engine.store.clock.era:
        _follow_clock_back(engine, entry)
    after_run.settle(engine, entry)
    schedule = timetable(entry)
    state.next_slot = schedule.next_after(state.cursor) if schedule else None
    wake_for_next_slot(engine, entry)
    if schedule and state.next_slot is None and schedule.gives_up_after(state.cursor):
        engine.deciding.set(state.name, state.cursor + SEARCH_STEP)


def recount(engine: EngineState) -> None:
    """Plan again for the jobs whose runs have moved their next slot."""
    names, engine.recounts = engine.recounts, {}
    for entry in filter(None, map(engine.jobs.get, names)):
        if entry.claim is None:
            after_run.settle(engine, entry)
            schedule, state = timetable(entry), entry.state
            if schedule and schedule.next_after(state.cursor) != state.next_slot:
                plan(engine, entry)


def resume_search(engine: EngineState, entry: ScheduledJob) -> None:
    """Search further for a slot that was too far off for the last search to find."""
    schedule, state = timetable(entry), entry.state
    if schedule and schedule.gives_up_after(state.cursor):
        advance_cursor(state, min(engine.now, state.cursor + SEARCH_STEP))
    plan(engine, entry)


def wake_for_next_slot(engine: EngineState, entry: ScheduledJob) -> None:
    name, state = entry.job.name, entry.state
    engine.arming.clear(name)
    engine.deciding.clear(name)
    if state.next_slot is None:
        engine.coordinator.release_slots(state)
        return
    entry.due = due_time(engine, entry, state.next_slot)
    if engine.coordinator.reserve_slot(entry.job, state, entry.due, engine.store.drain.is_on):
        engine.arming.set(name, entry.due, _weight(entry.job))


def _weight(job: Job) -> int:
    """How many plain commands could be armed in the time that this job takes."""
    if job.command is None and job.worker != "warm":
        return 5
    return 3 if job.sandbox else 2 if job.user else 1


def advance_cursor(state: JobState, until: float) -> None:
    """Note that every slot up to this time is accounted for."""
    state.cursor = max(state.cursor, until)


def rewind_cursor(state: JobState, until: float) -> None:
    """Let the slots after this time come again."""
    state.cursor = min(state.cursor, until)


def is_timely(engine: EngineState, entry: ScheduledJob, due: float) -> bool:
    """Whether a slot that is due at this time falls after the job's latest downtime or drain."""
    drain = engine.store.drain
    is_held = due <= engine.now if drain.is_on else drain.covers(due)
    if is_held and entry.state.paused_at is None:
        return False
    since = max(engine.awake_since, engine.coordinator.available_since(entry.job))
    if since <= entry.due < engine.now - GRACE:  # a freeze, which lasted until now
        since = engine.now
    return due >= max(since, engine.now - GRACE)


def due_time(engine: EngineState, entry: ScheduledJob, slot: int) -> float:
    job = entry.job
    share = engine.pools.get(job.spread, {}).get(job.name, 0.0) if job.spread else 0.0
    return slot + slot_delay(job, slot, share) + engine.coordinator.clock_lead(job)


def balance_pools(engine: EngineState, members: Iterable[ScheduledJob]) -> None:
    """Give each member its offset. One whose cycle has begun keeps its old time for that cycle."""
    jobs = (entry.job for entry in members if entry.job.enabled and not entry.conflicted)
    before = engine.pools
    engine.pools = pool_shares((job.name, job.spread) for job in jobs if job.spread)
    for pool, shares in engine.pools.items():
        old_shares = before.get(pool, {})
        for name, share in shares.items():
            entry, old_share = engine.jobs[name], old_shares.get(name)
            if share == old_share or entry.claim or entry.state.next_slot is None:
                continue
            if old_share is None or entry.state.next_slot > engine.now:
                wake_for_next_slot(engine, entry)


def _follow_clock_back(engine: EngineState, entry: ScheduledJob) -> None:
    clock, state, now = engine.store.clock, entry.state, engine.now
    engine.coordinator.release_slots(state)
    if state.era < clock.correction_era:
        state.fixed_after = 0.0
        rewind_cursor(state, now)
    elif state.cursor > now:
        state.fixed_after = max(state.fixed_after, state.cursor)
        rewind_cursor(state, now + _least_wait(engine, entry))
    state.era = clock.era
    state.skipped_range = 0
    state.succeeded_at = min(state.succeeded_at, now)
    state.alerted_at = min(state.alerted_at, now)
    if state.paused_at is not None:
        state.paused_at = min(state.paused_at, now)


def _least_wait(engine: EngineState, entry: ScheduledJob) -> float:
    """Half the wait that was left, so that a small step just after a slot does not double it."""
    schedule = entry.job.timetable
    if schedule is None or (first := schedule.next_after(engine.now)) is None:
        return 0.0
    second, expected = schedule.next_after(first), schedule.next_after(entry.state.cursor)
    if second is None or expected is None:
        return 0.0
    wait_left = expected - (engine.now + engine.store.clock.step)
    return max(0.0, min(wait_left, second - first)) / 2
