"""The times of day at which a rule fires, as seconds from midnight."""

from functools import lru_cache
from typing import NamedTuple

from schedd.schedule.fields import ANY, HOUR, MINUTE, SECOND, Field
from schedd.schedule.zones import DAY


class Times(NamedTuple):
    hours: Field = ANY[HOUR]
    minutes: Field = ANY[MINUTE]
    seconds: Field = ANY[SECOND]
    window: tuple[int, int] | None = None  # from one time up to another, maybe across midnight

    def first_from(self, time: int) -> int:
        """The first time at or after this one that the three fields match, or DAY."""
        hours, minutes, seconds = self.hours.bits, self.minutes.bits, self.seconds.bits
        hour, minute, second = time // 3600, time // 60 % 60, time % 60
        if hours >> hour & 1:
            if minutes >> minute & 1 and (later := seconds >> second):
                return time + lowest(later)
            if later := minutes >> minute + 1:
                return hour * 3600 + (minute + 1 + lowest(later)) * 60 + lowest(seconds)
        if later := hours >> hour + 1:
            return (hour + 1 + lowest(later)) * 3600 + lowest(minutes) * 60 + lowest(seconds)
        return DAY

    @property
    def gap(self) -> int | None:
        """The seconds from each time to the next, if that is constant."""
        if self.window:
            return None
        fields = (self.seconds, self.minutes, self.hours)
        for index, unit in enumerate((1, 60, 3600)):
            if fields[index].bits.bit_count() > 1:
                gaps = fields[index].gaps
                is_even = len(gaps) == 1 and all(coarser.is_full for coarser in fields[index + 1 :])
                return gaps.pop() * unit if is_even else None
        return DAY


ALL_DAY = Times()


def make_times(
    hours: Field, minutes: Field, seconds: Field, window: tuple[int, int] | None = None
) -> Times:
    """Return these times, as `ALL_DAY` itself if they equal it: rules test for that with `is`."""
    times = Times(hours, minutes, seconds, window)
    return ALL_DAY if times == ALL_DAY else times


def lowest(bits: int) -> int:
    """The position of the lowest bit that is set."""
    return (bits & -bits).bit_length() - 1


def span(first: int, end: int) -> int:
    """The bits from `first` up to `end`."""
    return (1 << end) - (1 << first)


@lru_cache(maxsize=256)
def bits_of(times: Times) -> int:
    """A whole day, one bit a second: a union or an exception then takes one operation."""
    hours, minutes, seconds, window = times
    if hours.bits.bit_count() == minutes.bits.bit_count() == 1 and not window:
        return seconds.bits << lowest(hours.bits) * 3600 + lowest(minutes.bits) * 60
    hour = sum(times.seconds.bits << 60 * minute for minute in times.minutes.values)
    block, empty = hour.to_bytes(450, "little"), bytes(450)
    blocks = (block if times.hours.bits >> index & 1 else empty for index in range(24))
    bits = int.from_bytes(b"".join(blocks), "little")
    if times.window:
        opens, closes = times.window
        bits &= span(opens, closes) if opens < closes else ~span(closes, opens)
    return bits


@lru_cache(maxsize=32)
def multiples_of(step: int, width: int) -> int:
    """At least a day of bits, with `width` of them set at every multiple of `step`."""
    bits = span(0, width)
    while step < DAY:
        bits |= bits << step
        step *= 2
    return bits


@lru_cache(maxsize=256)
def has_time_outside(times: Times, removed: tuple[Times, ...]) -> bool:
    """Whether any of the times is left after those that are removed."""
    bits = bits_of(times)
    for other in removed:
        bits &= ~bits_of(other)
    return bool(bits)
