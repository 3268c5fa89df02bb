"""The slot of a schedule such as "15m after each run", which follows from the last run's end.

A job has one such slot at a time, `JobState.run_slot`, and none while a run is under way. It is
then served like any other. A slot that passes without a run here, because of a pause or another
host, is followed by one a whole wait later, so that the job never depends on hearing of an end.
"""

import math

from schedd.config.job import Job
from schedd.engine import capacity, launches
from schedd.engine.events import RunsClaimed, RunsEnded, RunsWaiting
from schedd.engine.state import EngineState, ScheduledJob
from schedd.lifecycle import Trigger
from schedd.model import has_run

# Waiting runs with other triggers may be far off, or never be approved.
_AWAITED: tuple[Trigger, ...] = ("schedule", "catch_up", "boot", "manual")


def settle(engine: EngineState, entry: ScheduledJob) -> None:
    """Bring `run_slot` up to date."""
    job, state = entry.job, entry.state
    schedule = job.timetable if job.enabled else None
    if schedule is None or not schedule.after_run:
        return forget(entry)
    if not state.counted_from:
        last = engine.store.newest_result(job.name)
        state.counted_from = min(engine.now, (last and last.finished) or engine.now)
    if _is_under_way(engine, job.name):
        state.run_slot = 0
    elif state.run_slot <= state.cursor:
        since = max(state.run_slot, math.floor(engine.now)) if state.run_slot else 0
        due = math.ceil(max(since, state.counted_from) + schedule.after_run)
        state.run_slot = schedule.first_allowed(max(due, math.floor(state.cursor) + 1)) or 0


def forget(entry: ScheduledJob) -> None:
    if entry.state.counted_from:
        entry.state.counted_from, entry.state.run_slot = 0.0, 0


def on_activity(engine: EngineState, event: RunsWaiting | RunsClaimed) -> None:
    if (entry := engine.jobs.get(event.job)) and entry.state.counted_from:
        engine.recounts[event.job] = None


def on_ended(engine: EngineState, event: RunsEnded) -> None:
    if not ((entry := engine.jobs.get(event.job)) and entry.state.counted_from):
        return
    engine.recounts[event.job] = None
    state = entry.state
    for run in event.runs:
        # A slot that this host had taken up counts even if it was cancelled before its start.
        counts = has_run(run.attempt, run.state) or (run.trigger in _AWAITED and not state.run_slot)
        end = min(run.finished or engine.now, engine.now)
        if counts and run.trigger != "backfill" and end > state.counted_from:
            if entry.claim is not None and entry.claim.slot == state.run_slot:
                launches.disarm_job(engine, event.job)
            state.counted_from, state.run_slot = end, 0


def postpone_for_other_host(engine: EngineState, entry: ScheduledJob) -> bool:
    """Put off a due slot while another host has a run of the job. Returns whether it did."""
    job, state, schedule = entry.job, entry.state, entry.job.timetable
    if state.next_slot != state.run_slot or schedule is None or schedule.has(state.run_slot):
        return False
    permit = engine.coordinator.permit(job, overlapping=False)
    if permit is None or not (permit.is_own or permit.waiting):
        return False
    state.run_slot = schedule.first_allowed(math.ceil(engine.now) + schedule.after_run) or 0
    return True


def follow_clock(engine: EngineState, entry: ScheduledJob, step: float) -> None:
    """Adjust the wait to a step of the clock. In a cluster, slots go by the cluster's clock."""
    state = entry.state
    if engine.coordinator.shares(entry.job):
        if step > 0:
            return
        step = 0
    if entry.claim is not None and entry.claim.slot == state.run_slot:
        launches.disarm_job(engine, state.name)
    state.counted_from, state.run_slot = max(1, min(state.counted_from + step, engine.now)), 0
    engine.recounts[state.name] = None


def never_expires(engine: EngineState, job: Job, slot: int | None) -> bool:
    """Whether the slot runs however late it is, since it belongs to no time of day."""
    if slot is None or job.limits_catching_up or not job.is_counted(slot):
        return False
    schedule, now = job.timetable, math.floor(engine.now)
    return schedule is not None and schedule.first_allowed(now) == now


def _is_under_way(engine: EngineState, name: str) -> bool:
    holders = capacity.holders(engine, ("job", name))
    is_running = any(held.runs and not capacity.is_backfill(held) for held in holders)
    return is_running or bool(engine.store.waiting_of(name, _AWAITED))
