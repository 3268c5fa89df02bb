"""Many slots at once, at a cost that follows the number of days and not that of the slots."""

from collections.abc import Iterator
from functools import lru_cache

from schedd.schedule.explain import clock_effects
from schedd.schedule.schedule import Schedule
from schedd.schedule.times import span
from schedd.schedule.zones import DAY, segment_at

HOUR = 3600
_HOURS_A_DAY = DAY // HOUR


def slots_by_hour(schedule: Schedule, first_hour: int) -> Iterator[tuple[int, ...]]:
    """For each hour from this one on, counted from the epoch, its slots as seconds into it."""
    day, hour = divmod(first_hour, _HOURS_A_DAY)
    while True:
        yield from _in_hours(slot_bits(schedule, day * DAY, (day + 1) * DAY))[hour:]
        day, hour = day + 1, 0


def clock_changes(schedule: Schedule, since: float, until: float) -> Iterator[tuple[int, str]]:
    """Each change of the clocks that moves, drops or repeats a time of day, and what it does."""
    for rule in schedule.rules:
        bounded = rule.within(schedule.start, schedule.end)
        effects = clock_effects(bounded, rule.zone or schedule.zone, int(since // DAY))
        yield from ((at, effect) for at, effect in effects if since <= at < until)


def slot_bits(schedule: Schedule, start: int, end: int) -> int:
    """A bit for each second from `start` up to `end`, which is set if it is a slot."""
    instant, end = max(start, schedule.start), min(end, schedule.end + 1)
    found = 0
    while instant < end:
        segment, bits = segment_at(schedule.zone, instant), 0
        for rule in schedule.rules:
            bits |= rule.slots_within(segment)
        if bits:
            bits = bits >> instant - segment.midnight & span(0, min(segment.end, end) - instant)
            found |= bits << instant - start
        instant = segment.end
    return found


@lru_cache(2048)
def _in_hours(day: int) -> tuple[tuple[int, ...], ...]:
    hours = day.to_bytes(DAY // 8, "little")
    size = HOUR // 8
    return tuple(_seconds(hours[start : start + size]) for start in range(0, len(hours), size))


@lru_cache(4096)
def _seconds(hour: bytes) -> tuple[int, ...]:
    digits = f"{int.from_bytes(hour, 'little'):b}"[::-1]
    return tuple(second for second, digit in enumerate(digits) if digit == "1")
