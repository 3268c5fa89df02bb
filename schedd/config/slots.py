"""The past slot of a job that someone means by a time or a date."""

from schedd.config.job import Job
from schedd.errors import InvalidRequest
from schedd.schedule import ScheduleError, parse_time
from schedd.text import iso


def named_slot(job: Job, typed: str, now: float) -> int:
    """One of the job's past slots, or a date that has exactly one. With no schedule, any time."""
    try:
        start, end = (
            int(parse_time(typed, job.zone, now, prefer="past", end_of_day=is_end))
            for is_end in (False, True)
        )
    except ScheduleError as error:
        raise InvalidRequest(f"--slot {error}") from None
    slot = start
    if timetable := job.timetable:
        first = timetable.next_after(start - 1)
        if first is None or first > end:
            near = [
                iso(it, job.zone) for it in (timetable.previous(start), first) if it and it <= now
            ]
            hint = f" Try {' or '.join(near)}." if near else ""
            raise InvalidRequest(f'"{job.name}" has no slot at "{typed}".{hint}')
        if (second := timetable.next_after(first)) and second <= end:
            raise InvalidRequest(
                f'"{job.name}" has several slots on "{typed}". Give a time as well, such as '
                f"{iso(first, job.zone)}."
            )
        slot = first
    if not 0 < slot <= now:
        raise InvalidRequest(f"--slot takes a time in the past, and not {iso(slot, job.zone)}.")
    return slot
