"""Parsing --since and --until into a period."""

import math
import re
import time
from contextlib import suppress

from schedd.errors import InvalidRequest, ScheddError
from schedd.model import Period
from schedd.text import iso
from schedd.units import parse_duration


def period(since: str | None, until: str | None, now: float | None = None) -> Period:
    """The period between the two, with both ends. A date as `until` includes that whole day."""
    now = time.time() if now is None else now
    start = -math.inf if since is None else _instant("since", since, now)
    end = math.inf if until is None else _instant("until", until, now, is_end=True)
    if end < start <= now and until and _is_time_of_day(until):
        # From 03:00 until 04:00, asked at 03:30.
        end = max(end, _instant("until", until, start, is_end=True, ahead=True))
    if end < start:
        raise InvalidRequest(f"since: {iso(start)} is later than the end, {iso(end)}.")
    return Period(start, end)


def _is_time_of_day(typed: str) -> bool:
    from schedd.schedule.moments import CLOCK

    return bool(re.fullmatch(CLOCK, typed.strip().lower()))


def _instant(
    name: str, moment: str, now: float, *, is_end: bool = False, ahead: bool = False
) -> float:
    if moment.strip()[-1:].isalpha():  # a bare number could be a year or an hour
        with suppress(ValueError):
            return now - parse_duration(moment)
    from schedd.config.zones import host_zone
    from schedd.schedule import parse_time

    try:
        found = parse_time(
            moment, host_zone(), now, prefer="future" if ahead else "past", end_of_day=is_end
        )
    except ScheddError as error:
        raise InvalidRequest(f"{name}: {error}") from None
    return found + 0.999999 if is_end and found % 1 == 0 else found
