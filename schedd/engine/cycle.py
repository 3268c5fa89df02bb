"""Doing what is due, and saying when to be called next."""

from schedd.engine import backlog, health, slots
from schedd.engine.state import Engine

# Of each kind of work in one tick, so that a crowd of jobs never starves the caller's loop.
_STEPS = 200


def tick(engine: Engine) -> None:
    # Waiting runs go first: they asked for room before any slot that is due now.
    backlog.dispatch(engine, _STEPS)
    slots.serve(engine, _STEPS)
    for name in engine.checkups.pop(engine.now, _STEPS):
        health.check_up(engine, engine.jobs[name])


def deadline(engine: Engine) -> float:
    """The wall time of the next tick: infinity if only an event can bring work."""
    if engine.stirred or engine.freed:
        return engine.now
    timers = (engine.deciding, engine.delays, engine.checkups)
    return min(slots.arming_time(engine), *(timer.first() for timer in timers))
