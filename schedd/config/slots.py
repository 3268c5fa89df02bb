"""Parsing --slot, --from and --to into a job's past slots."""

import math

from schedd.config.job import Job
from schedd.errors import InvalidRequest
from schedd.schedule import ScheduleError, parse_time
from schedd.text import iso


def named_slot(job: Job, typed: str, now: float) -> int:
    """The past slot at this time, or the only one on this date. With no schedule, any time."""
    start, end = (int(_instant(job, "--slot", typed, now, is_end)) for is_end in (False, True))
    slot = start
    if (timetable := job.timetable) and timetable.rules:  # "@reboot" has no rules
        first = timetable.next_after(start - 1)
        if first is None or first > end:
            before = timetable.previous(min(start, now))
            near = [iso(it, job.zone) for it in (before, first) if it and it <= now]
            hint = f" Try {' or '.join(near)}." if near else ""
            raise InvalidRequest(f'"{job.name}" has no slot at "{typed}".{hint}')
        if (second := timetable.next_after(first)) and second <= end:
            raise InvalidRequest(
                f'"{job.name}" has several slots on "{typed}". Give a time as well, such as '
                f"{iso(first, job.zone)}."
            )
        slot = first
    if not 0 < slot <= now:
        latest = timetable.previous(now) if timetable else None
        hint = f" The latest slot was {iso(latest, job.zone)}." if latest else ""
        raise InvalidRequest(
            f"--slot takes a time in the past, and not {iso(slot, job.zone)}.{hint}"
        )
    return slot


def past_range(job: Job, start: str, end: str, now: float) -> tuple[int, int]:
    """The first and the last second of a range, which includes both its dates and stops at now."""
    first = _instant(job, "--from", start, now, is_end=False)
    last = _instant(job, "--to", end, now, is_end=True)
    if first > now:
        raise InvalidRequest(f"--from takes a time in the past, and not {iso(first, job.zone)}.")
    if first > last:
        raise InvalidRequest(
            f"--from ({iso(first, job.zone)}) is later than --to ({iso(last, job.zone)})."
        )
    return max(1, math.ceil(first)), int(min(last, now))


def _instant(job: Job, option: str, typed: str, now: float, is_end: bool) -> float:
    try:
        return parse_time(typed, job.zone, now, prefer="past", end_of_day=is_end)
    except ScheduleError as error:
        raise InvalidRequest(f"{option} {error}") from None
