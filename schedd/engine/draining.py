"""A drain: this host starts nothing but deliveries, and its slots wait as `catch_up` says."""

from schedd.engine import after_run, capacity, launches, timing, transitions
from schedd.engine.state import EngineState, ScheduledJob
from schedd.model import DRAINED, Drain
from schedd.text import duration, iso


def drain(engine: EngineState, until: float | None) -> bool:
    """Begin a drain, or give the one in force another end. Returns whether it is new."""
    end_if_due(engine)
    before = engine.store.drain
    engine.store.set_drain(Drain(before.since if before.is_on else engine.now, until, is_on=True))
    engine.log("warning", "host drained", **{"until": iso(until)} if until else {})
    if not before.is_on:
        for allocation in dict.fromkeys(engine.allocations.values()):
            if engine.is_held_by_drain(allocation.name):
                launches.disarm(engine, allocation)
        _plan_anew(engine)
    return not before.is_on


def undrain(engine: EngineState) -> bool:
    """Returns whether the host was drained."""
    end_if_due(engine)
    if was_on := engine.store.drain.is_on:
        _end(engine, engine.now)
    return was_on


def end_if_due(engine: EngineState) -> None:
    if (ends := engine.store.drain.ends) <= engine.now:
        _end(engine, ends)


def _end(engine: EngineState, at: float) -> None:
    engine.store.set_drain(Drain(min(engine.store.drain.since, at), at))
    engine.log("info", "host undrained")
    _plan_anew(engine)
    for name, entry in engine.jobs.items():
        if entry.has_waiting:
            _expire_held_slots(engine, entry)
            engine.mark_ready(name)


def _plan_anew(engine: EngineState) -> None:
    """A drain changes when a shared slot is asked for, and when a job is overdue."""
    for name, entry in engine.jobs.items():
        if entry.claim is None and entry.state.next_slot and engine.coordinator.shares(entry.job):
            timing.wake_for_next_slot(engine, entry)
        if entry.job.expect_success_within:
            engine.health_checks.set(name, engine.now)


def _expire_held_slots(engine: EngineState, entry: ScheduledJob) -> None:
    within, since = entry.job.catch_up_within, engine.store.drain.since
    if engine.now - since > within:
        waiting = capacity.waiting_slots(engine, entry)
        oldest = engine.now - within
        late = [run for run in waiting if timing.due_time(engine, entry, run.slot or 0) < oldest]
        late = [run for run in late if not after_run.never_expires(engine, entry.job, run.slot)]
        reason = f"{DRAINED}; older than catch_up_within ({duration(within)})"
        transitions.end_unstarted(engine, "miss", late, "drained", reason)
