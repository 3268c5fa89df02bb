"""What becomes of a slot: it is claimed if nothing is in its way, and submitted otherwise."""

from schedd.engine import admission, after_run, capacity, downtime, launches, timing, transitions
from schedd.engine.actions import Request
from schedd.engine.state import EngineState, ScheduledJob
from schedd.model import RunRecord

# Time enough to commit a claim and start an interpreter, and more when many are due together.
_LEAD = 0.2
_LEAD_A_JOB = 0.008  # a start takes about 6 ms while other programs use every core
_LONGEST_LEAD = 5.0


def arming_time(engine: EngineState) -> float:
    due = engine.arming.first()
    if due == float("inf") or not engine.arms_ahead:
        return due
    return due - min(_LONGEST_LEAD, _LEAD + _LEAD_A_JOB * engine.arming.weight_at(due))


def serve(engine: EngineState, limit: int) -> None:
    """Decide the slots that are due, and arm those that soon will be."""
    for name in engine.deciding.pop(engine.now, limit):
        _decide(engine, engine.jobs[name])
    if arming_time(engine) <= engine.now:
        for name in engine.arming.pop(max(engine.now, engine.arming.first()), limit):
            entry = engine.jobs[name]
            if entry.due <= engine.now:
                _decide(engine, entry)
            elif _may_arm(engine, entry):
                _claim(engine, entry, entry.due)
            else:
                entry.blocked_slot = entry.state.next_slot
                engine.deciding.set(name, entry.due)


def arm_if_blocked(engine: EngineState, entry: ScheduledJob) -> None:
    """Try again to arm the next slot, now that one of the job's runs has ended."""
    slot, entry.blocked_slot = entry.blocked_slot, None
    if slot and slot == entry.state.next_slot and not entry.claim and entry.due > engine.now:
        timing.wake_for_next_slot(engine, entry)


def confirm(engine: EngineState, entry: ScheduledJob) -> None:
    """Move past the claimed slot for good: it started, or may have."""
    assert entry.claim is not None and entry.claim.slot is not None
    state = entry.state
    timing.advance_cursor(state, entry.claim.slot)
    state.claim = state.skipped_range = state.overlaps = 0
    entry.claim = None
    timing.plan(engine, entry)


def take_back(engine: EngineState, entry: ScheduledJob, run: RunRecord) -> bool:
    """Drop a claim that did not start. Returns whether its slot is left to be decided anew."""
    assert run.slot is not None
    entry.claim, entry.state.claim = None, 0
    entry.disarmed_slot = run.slot
    is_next = entry.state.cursor < run.slot
    if is_next:
        transitions.apply(engine, "withdraw", [run])
    timing.plan(engine, entry)
    return is_next


def _may_arm(engine: EngineState, entry: ScheduledJob) -> bool:
    is_plain = entry.disarmed_slot != entry.state.next_slot and not entry.job.rate_limit
    return is_plain and not entry.job.steps and _can_start(engine, entry)


def _can_start(engine: EngineState, entry: ScheduledJob) -> bool:
    """Whether the next slot could start now, with nothing in its way and no slot before it."""
    job, overlapping = entry.job, entry.job.overlap == "allow"
    if (
        entry.state.paused_at is not None
        or engine.store.drain.is_on
        or capacity.obstacle(engine, job, overlapping=overlapping)
        or capacity.next_start_allowed(engine, entry) > engine.now
        or (not overlapping and capacity.waiting_slots(engine, entry))
        or (not overlapping and capacity.slots_awaiting_condition(engine, entry))
    ):
        return False
    permit = engine.coordinator.permit(job, overlapping=overlapping)
    return permit is not None and not permit.obstacle and (overlapping or not permit.waiting)


def _claim(engine: EngineState, entry: ScheduledJob, at: float | None) -> None:
    request = Request(entry.job.name, "schedule", entry.state.next_slot)
    run = admission.new_run(engine, request, engine.store.reserve(1))
    run.created = entry.due
    launches.start(engine, entry, [run], at)
    entry.claim, entry.state.claim = run, run.id
    (confirm if run.state == "running" else timing.plan)(engine, entry)


def _decide(engine: EngineState, entry: ScheduledJob) -> None:
    job, state, slot = entry.job, entry.state, entry.state.next_slot
    if entry.claim is not None:
        engine.log("warning", "the run has not started yet", job=job.name, run=entry.claim.id)
        confirm(engine, entry)
        return
    if slot is None:
        timing.resume_search(engine, entry)
        return
    if not timing.is_timely(engine, entry, entry.due):
        downtime.catch_up(engine, entry)
    elif _can_start(engine, entry):
        _claim(engine, entry, None)
        return
    elif after_run.postpone_for_other_host(engine, entry):
        timing.plan(engine, entry)
        return
    elif state.paused_at is not None or engine.coordinator.permit(
        job, overlapping=job.overlap == "allow"
    ):
        admission.submit(engine, Request(job.name, "schedule", slot))
    else:  # the coordinator's answer brings us back; without one, the slot is soon too late
        engine.deciding.set(job.name, entry.due + timing.GRACE + 1)
        return
    timing.advance_cursor(state, slot)
    timing.plan(engine, entry)
