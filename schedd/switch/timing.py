"""When originals are due, and a moment for a switch at which no slot is about to start."""

from collections.abc import Sequence

from schedd.config.job import Job
from schedd.switch.moves import Move

# Cron wakes a second or more after a slot, and schedd claims one up to five seconds before it.
MARGIN = 10
_HORIZON = 2 * 86_400


def as_job(move: Move) -> Job:
    """A job that is due whenever the move's original is."""
    return Job(move.job, "", move.times)


def latest_slot(move: Move, after: float, until: float) -> float | None:
    """The original's last slot in (after, until], if it has one."""
    timetable = as_job(move).timetable
    slot = timetable.previous(until) if timetable else None
    return slot if slot is not None and slot > after else None


def quiet_moment(jobs: Sequence[Job], now: float, *, with_jitter: bool = True) -> float | None:
    """Return the first time from `now` that is clear of all their slots, or None if none is."""
    moment = now
    while moment < now + _HORIZON:
        busy_until = moment
        for job in jobs:
            lasts = MARGIN + (job.jitter if with_jitter else 0)
            slot = job.timetable.next_after(moment - lasts) if job.timetable else None
            if slot is not None and slot <= moment + MARGIN:
                busy_until = max(busy_until, slot + lasts)
        if busy_until == moment:
            return moment
        moment = busy_until
    return None
