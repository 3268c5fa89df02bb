"""The moment for a switch: one at which neither scheduler is about to start a slot."""

from collections.abc import Sequence

from schedd.config.job import Job

# Cron wakes a second or more after a slot, and schedd claims one up to five seconds before it.
MARGIN = 10
_HORIZON = 2 * 86_400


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
