"""Adding, changing and removing the jobs in force."""

from collections.abc import Collection
from operator import attrgetter

from schedd.config.job import TIMETABLE_KEYS, Job
from schedd.engine import (
    after_run,
    booting,
    capacity,
    downtime,
    health,
    launches,
    plans,
    timing,
    transitions,
)
from schedd.engine.actions import Order
from schedd.engine.coordinator import Closing
from schedd.engine.events import JobChanged
from schedd.engine.state import EngineState, ScheduledJob
from schedd.lifecycle import TRIGGERS, Event
from schedd.model import SCHEDULE_CHANGED, JobState, ReasonCode
from schedd.schedule import SEARCH_STEP

REMOVED = "the job was removed"
_SEARCH_DELAY = 60.0  # after a start, the slots that are due go before searches for distant ones

_slot_keys = attrgetter(*TIMETABLE_KEYS, "enabled")
_ENDED_BY_REMOVAL = [trigger for trigger, rule in TRIGGERS.items() if rule.removed == "cancel"]


def restore(engine: EngineState, job: Job) -> None:
    """Put a stored job back as the last daemon left it, without parsing its schedule."""
    entry = engine.jobs[job.name] = ScheduledJob(job, engine.inactive.pop(job.name))
    state = entry.state
    if state.claim:
        pass  # it is planned once the claim is settled
    elif state.era == engine.store.clock.era:
        timing.wake_for_next_slot(engine, entry)
        if state.next_slot is None and job.schedule and job.enabled:  # its search may have given up
            engine.deciding.set(
                job.name, max(state.cursor + SEARCH_STEP, engine.now + _SEARCH_DELAY)
            )
    else:
        timing.plan(engine, entry)
    if state.counted_from:
        engine.recounts[job.name] = None
    if job.expect_success_within or state.trouble or state.overdue:
        health.plan_check(engine, entry)
    if job.warn_after:
        engine.warnings.set(job.name, engine.now)


def define(engine: EngineState, job: Job) -> None:
    """Add or replace a job. No slot from before its schedule existed counts."""
    entry = engine.jobs.get(job.name)
    before = entry.job if entry else None
    engine.plans.clear()
    engine.retired.discard(job.name)
    if entry is None:
        entry = _add(engine, job)
    else:
        if entry.job.step_of and entry.job != job:
            engine.store.flows.keep_version(entry.job)
        _withdraw(engine, entry)
        if _slot_keys(job) != _slot_keys(entry.job):
            _close_schedule(engine, entry, is_removed=False)
        elif entry.state.next_slot is None or entry.state.next_slot > engine.now:
            # The same text can mean other times now: the host's zone may have changed.
            timing.advance_cursor(entry.state, engine.now)
        was_watched = entry.job.enabled and entry.job.expect_success_within
        if job.rate_limit != entry.job.rate_limit:
            entry.starts = None
        if health.alerts_on_failure(job) and not health.alerts_on_failure(entry.job):
            # No alert was really sent so far, so the throttle must not hold back the next.
            entry.state.alerted, entry.state.alerted_at, entry.state.alert_level = 0, 0.0, 0.0
        entry.job = job
        if not was_watched and not entry.state.last_success:
            entry.state.succeeded_at = engine.now
        if entry.has_waiting:
            engine.mark_ready(job.name)
    engine.emit(JobChanged(job.name))
    if before is None or _slot_keys(job) != _slot_keys(before):
        booting.redefine(engine, job, before)
    timing.plan(engine, entry)
    health.plan_check(engine, entry)
    if job.warn_after:
        engine.warnings.set(job.name, engine.now)


def undefine(engine: EngineState, name: str) -> None:
    """Remove a job. A step stays for as long as a flow that began with it is open."""
    engine.plans.clear()
    if (job := engine.jobs[name].job).step_of and engine.store.flows.keep_version(job):
        engine.retired.add(name)
    else:
        _remove(engine, name)


def restore_retired(engine: EngineState) -> None:
    for job in engine.store.flows.versions():
        if job.name in engine.inactive:
            restore(engine, job)
            engine.retired.add(job.name)


def drop_retired(engine: EngineState) -> None:
    """Remove the steps that no open flow has any longer."""
    needed = {job.name for job in engine.store.flows.versions()} if engine.retired else set()
    for name in sorted(engine.retired - needed):
        engine.retired.remove(name)
        _remove(engine, name)


def _remove(engine: EngineState, name: str) -> None:
    """Remove a job. Its attempts finish, and its runs end or wait as their triggers say."""
    entry = engine.jobs[name]
    _withdraw(engine, entry)
    _close_schedule(engine, entry, is_removed=True)
    if entry.claim is not None and entry.claim.slot is not None:
        # It may yet start, and must not do so twice if the file is back in time.
        timing.advance_cursor(entry.state, entry.claim.slot)
        entry.state.claim = 0
    waiting = engine.store.waiting_of(name, _ENDED_BY_REMOVAL)
    transitions.end_unstarted(engine, "cancel", waiting, "removed", REMOVED)
    for allocation in capacity.holders(engine, ("job", name)):
        for run in allocation.runs.values():
            run.job_removed = True
            if run.flow and run.id in engine.groups:
                engine.changed_flows[run.flow] = None
        engine.store.save(list(allocation.runs.values()))
    engine.coordinator.release_slots(entry.state)
    for timers in (
        engine.arming,
        engine.deciding,
        engine.delays,
        engine.health_checks,
        engine.warnings,
    ):
        timers.clear(name)
    engine.troubled.discard(name)
    engine.inactive[name] = engine.jobs.pop(name).state
    engine.emit(JobChanged(name))


def relate(engine: EngineState, related: Collection[str], conflicted: Collection[str]) -> None:
    """Link the jobs that are `is_related`, given the names of all of them."""
    entries = [engine.jobs[name] for name in related]
    for entry in entries:
        entry.conflicted = entry.job.name in conflicted
    plans.link(engine, entries)
    timing.balance_pools(engine, entries)


def _add(engine: EngineState, job: Job) -> ScheduledJob:
    now, store = engine.now, engine.store
    if state := engine.inactive.pop(job.name, None):
        entry = engine.jobs[job.name] = ScheduledJob(job, state)
        timing.advance_cursor(state, now)
        state.succeeded_at, state.skipped_range = now, 0
        engine.mark_ready(job.name)  # enqueued runs wait for a job that comes back
    else:
        state = store.add_state(JobState(job.name, now, era=store.clock.era, succeeded_at=now))
        entry = engine.jobs[job.name] = ScheduledJob(job, state)
    return entry


def _withdraw(engine: EngineState, entry: ScheduledJob) -> None:
    """Make sure that nothing more starts from the definition that is in force."""
    launches.disarm_job(engine, entry.job.name)
    if entry.job.worker != "fresh":
        engine.actions.append(Order(engine.runner, "retire", entry.job.name))


def _close_schedule(engine: EngineState, entry: ScheduledJob, *, is_removed: bool) -> None:
    job, state, now = entry.job, entry.state, engine.now
    code: ReasonCode = "removed"
    reason = "the job was removed before it could run" if is_removed else SCHEDULE_CHANGED
    if state.paused_at is not None:
        code, reason = "paused", state.pause_reason
    # A slot that was still in its jitter delay is not late, so nothing has gone wrong.
    event: Event = "skip" if entry.due > now else "miss"
    downtime.account(engine, entry, now, code, reason, event)
    if job.schedule and job.enabled and engine.coordinator.shares(job):
        schedule = timing.timetable(entry) if entry.due <= now else None
        closing = Closing(now, (schedule and schedule.previous(now)) or 0, code, reason)
        engine.coordinator.close_schedule(job, state, closing, is_removed=is_removed)
    timing.advance_cursor(state, now)
    after_run.forget(entry)
    state.skipped_range = 0
