"""Noticing that the wall clock was stepped, or the machine suspended."""

from collections import deque

from schedd.engine import after_run, booting, health, launches, timing
from schedd.engine.state import EngineState
from schedd.text import duration

CORRECTION = 3 * 3600  # after a step back of this much, the old times are taken to be wrong
_DAY = 86400
_NOISE = 1.0  # the two clocks are not read at quite the same moment


def advance(engine: EngineState, now: float, monotonic: float) -> None:
    clock = engine.store.clock
    jump = (now - engine.now) - (monotonic - engine.monotonic)
    seen, clock.seen = clock.seen, now
    engine.now, engine.monotonic = now, monotonic
    if now < seen:
        _set_back(engine, max(seen - now, -jump))
        return
    if jump > _NOISE:
        engine.awake_since = now
        engine.log("warning", "clock jumped forward", by=duration(jump))
        _keep_waits(engine, jump)
    if seen and now - seen > _DAY:
        clock.doubted_until = now + _DAY


def _keep_waits(engine: EngineState, step: float) -> None:
    """Keep the length of each wait after a run or a boot across a step of the clock."""
    for entry in engine.jobs.values():
        if entry.state.counted_from:
            after_run.follow_clock(engine, entry, step)
        if entry.has_waiting:
            booting.follow_clock(engine, entry.job)


def _set_back(engine: EngineState, step: float) -> None:
    clock = engine.store.clock
    clock.era += 1
    clock.step = step
    if step >= CORRECTION:
        clock.correction_era = clock.era
    clock.doubted_until = min(clock.doubted_until, engine.now + _DAY)
    engine.awake_since = min(engine.awake_since, engine.now)
    if (drain := engine.store.drain).since:
        until = drain.until if drain.is_on else min(drain.until or 0.0, engine.now)
        engine.store.set_drain(drain._replace(since=min(drain.since, engine.now), until=until))
    engine.log("warning", "clock was set back", by=duration(step))
    _keep_waits(engine, -step)
    for name in engine.store.jobs_with_open_runs():
        engine.store.shift_retries(name, -step)
        engine.mark_ready(name)
    for name, entry in engine.jobs.items():
        if entry.claim is not None:
            launches.disarm_job(engine, name)
        if entry.job.rate_limit:
            engine.store.move_starts_back(name, step, engine.now - entry.job.rate_limit[1])
        if entry.starts:
            entry.starts = deque(start - step for start in entry.starts)
        timing.plan(engine, entry)
        health.plan_check(engine, entry)
        if entry.job.warn_after:
            engine.warnings.set(name, engine.now)
