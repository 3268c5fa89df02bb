"""A time zone as a row of segments, in each of which the wall clock runs evenly.

Instants are seconds since the epoch. Days are local calendar days, counted from 1970-01-01.
"""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from schedd.text import to_datetime

DAY = 86400
FOREVER = 253_370_764_800  # 9999-01-01, which leaves datetime a margin
LONGEST_SHIFT = 3 * 3600  # cron(8) takes a jump of this size for a correction, not daylight saving
_EPOCH = date(1970, 1, 1).toordinal()


class Change(NamedTuple):
    at: int
    jump: int  # how far the wall clock goes forward


class Segment(NamedTuple):
    """The instants from `start` up to `end`: one local day, or part of one if the clocks change."""

    start: int
    end: int
    day: int
    midnight: int  # an instant minus this is its time of day
    skipped: int = 0  # the wall-clock seconds that were left out just before `start`
    repeated: bool = False  # the second pass through these times

    def gap(self) -> Iterator["Segment"]:
        """The skipped times, as they would have passed had the clocks not changed."""
        end = self.start + self.skipped
        for back in (1, 0):
            midnight = self.midnight + self.skipped - back * DAY
            first, last = max(self.start, midnight), min(end, midnight + DAY)
            if first < last:
                yield Segment(first, last, self.day - back, midnight)


def date_of(day: int) -> date:
    return date.fromordinal(day + _EPOCH)


def day_of(when: date) -> int:
    return when.toordinal() - _EPOCH


def segment_at(zone: tzinfo, instant: int) -> Segment:
    for segment in _segments(zone, instant // DAY):
        if instant < segment.end:
            break
    return segment


def instant_of(zone: tzinfo, day: int, second: int = 0) -> int:
    """When the wall clock first shows this time, or jumps over it."""
    wall = datetime(1970, 1, 1, tzinfo=zone) + timedelta(day, second)
    instant = int(wall.timestamp())
    if instant + _offset(zone, instant) == day * DAY + second:
        return instant
    return max(at for at, _ in _changes_near(zone, instant // DAY) if at <= instant)


@lru_cache(maxsize=64)
def changes_in_year_from(zone: tzinfo, utc_day: int) -> tuple[Change, ...]:
    return tuple(filter(None, (_change(zone, day) for day in range(utc_day, utc_day + 366))))


def _offset(zone: tzinfo, instant: int) -> int:
    offset = to_datetime(instant, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


@lru_cache(maxsize=4096)
def _change(zone: tzinfo, utc_day: int) -> Change | None:
    """zoneinfo does not list its transitions, so search for them. No zone has two in a day."""
    seconds = range(utc_day * DAY, (utc_day + 1) * DAY + 1)
    before, after = _offset(zone, seconds[0]), _offset(zone, seconds[-1])
    if before == after:
        return None
    index = bisect_left(seconds, True, key=lambda instant: _offset(zone, instant) != before)
    return Change(seconds[index], after - before)


def _changes_near(zone: tzinfo, utc_day: int) -> list[Change]:
    return [change for day in range(utc_day - 2, utc_day + 2) if (change := _change(zone, day))]


@lru_cache(maxsize=4096)
def _segments(zone: tzinfo, utc_day: int) -> tuple[Segment, ...]:
    """The segments that overlap a UTC day, in order."""
    changes = _changes_near(zone, utc_day)
    found = []
    instant = utc_day * DAY
    while instant < (utc_day + 1) * DAY:
        day, second = divmod(instant + _offset(zone, instant), DAY)
        start = midnight = instant - second
        end, skipped, repeated = midnight + DAY, 0, False
        for at, jump in changes:
            repeat_ends = max(at, at - jump)
            for cut in (at, repeat_ends):
                start, end = (max(start, cut), end) if cut <= instant else (start, min(end, cut))
            if at == start and jump > 0:
                skipped = jump
            repeated |= at <= instant < repeat_ends
        found.append(Segment(start, end, day, midnight, skipped, repeated))
        instant = end
    return tuple(found)
