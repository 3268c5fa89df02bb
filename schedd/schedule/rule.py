"""A rule: some times of day on some days, less its exceptions. Every form of schedule is these."""

from datetime import tzinfo
from typing import NamedTuple

from schedd.schedule.days import EVERY_DAY, Days, extent, locate
from schedd.schedule.times import ALL_DAY, Times, bits_of, comb, lowest, outlasts, span
from schedd.schedule.zones import DAY, FOREVER, LONGEST_SHIFT, Stretch, stretch_at

# The year field ends with 2099, and the rarest date, 29 February on a given weekday, takes at most
# 40 years to come round.
_LAST_NAMED_MONTH, _LONGEST_WAIT = 2100 * 12, 41 * 12
# Only a true interval or a nested exception can come up empty on open day after open day.
_MOST_EMPTY_STRETCHES = 10_000


class Rule(NamedTuple):
    days: Days = EVERY_DAY
    times: Times = ALL_DAY
    fixed: bool = False  # a fixed time of day, which daylight saving neither drops nor repeats
    step: int = 0  # a true interval: only multiples of this, counted from the epoch
    width: int = 1  # the seconds that each such multiple covers
    start: int = 0
    end: int = FOREVER  # inclusive
    exceptions: tuple["Rule", ...] = ()

    @property
    def is_solid(self) -> bool:
        """Whether it holds every second from its start to its end, as a date or a one-off does."""
        return (
            self.days is EVERY_DAY and self.times is ALL_DAY and not (self.step or self.exceptions)
        )

    @property
    def is_one_off(self) -> bool:
        return self.start == self.end

    def within(self, start: int, end: int) -> "Rule":
        return self._replace(start=max(self.start, start), end=min(self.end, end))

    def less(self, exceptions: tuple["Rule", ...]) -> "Rule":
        return self._replace(exceptions=self.exceptions + exceptions)

    def covered(self, stretch: Stretch) -> int:
        """The times of day in a stretch that match by the wall clock alone, one bit a second."""
        if self.start >= stretch.end or self.end < stretch.start or not self.days.has(stretch.day):
            return 0
        bits = bits_of(self.times)
        if self.step:
            bits &= comb(self.step, self.width) << min(-stretch.midnight % self.step, DAY)
        first, end = max(stretch.start, self.start), min(stretch.end, self.end + 1)
        if end - first < DAY:
            bits &= span(first - stretch.midnight, end - stretch.midnight)
        for exception in self.exceptions:
            if removed := exception.covered(stretch):
                bits ^= bits & removed
        return bits

    def covers(self, stretch: Stretch, instant: int) -> bool:
        return bool(self.covered(stretch) >> instant - stretch.midnight & 1)

    def skipped_before(self, stretch: Stretch) -> bool:
        """Whether the clocks jumped over one of its times to begin this stretch."""
        return self.start <= stretch.start <= self.end and any(
            map(self._replace(end=FOREVER).covered, stretch.gap())
        )

    def slots(self, stretch: Stretch) -> int:
        """As `covered`, with cron's rule for daylight saving."""
        if self.fixed and stretch.repeated:
            return 0
        bits = self.covered(stretch)
        if (
            self.fixed
            and 0 < stretch.skipped < LONGEST_SHIFT
            and self.skipped_before(stretch)
            and not any(other.covers(stretch, stretch.start) for other in self.exceptions)
        ):
            bits |= 1 << stretch.start - stretch.midnight
        return bits

    def seek(self, zone: tzinfo, instant: int, way: int) -> int | None:
        """The nearest slot from this instant on, going forward (way 1) or back (way -1)."""
        instant = max(instant, self.start) if way > 0 else min(instant, self.end)
        if self.step:
            instant += way * (-way * instant % self.step)
        due = None
        for _ in range(_MOST_EMPTY_STRETCHES):
            if not self.start <= instant <= self.end:
                break
            stretch = stretch_at(zone, instant)
            if (slot := self._seek_within(stretch, instant, way)) is not None:
                return slot
            instant = stretch.end if way > 0 else stretch.start - 1
            # A day's margin on each side allows for any offset, and for a change across midnight.
            if self.days is not EVERY_DAY or self.exceptions:
                if due is None or way * (stretch.day - due) > 1:
                    due = self._seek_day(stretch.day - way, way)
                if due is None:
                    break
                near = (due - 1) * DAY if way > 0 else (due + 2) * DAY
                instant = max(instant, near) if way > 0 else min(instant, near)
            for exception in self.exceptions:
                if exception.start <= instant <= exception.end and exception.is_solid:
                    instant = exception.end + 1 if way > 0 else exception.start - 1
        return None

    def _seek_within(self, stretch: Stretch, instant: int, way: int) -> int | None:
        time = instant - stretch.midnight
        if way < 0:
            bits = self.slots(stretch) & span(0, time + 1)
            return stretch.midnight + bits.bit_length() - 1 if bits else None
        if not (stretch.skipped or stretch.repeated or self._is_intricate(stretch)):
            # The usual case, with no need for a whole day of bits.
            if not self.days.has(stretch.day):
                return None
            if self.step:
                slot = instant + -instant % self.step
            else:
                slot = stretch.midnight + self.times.first_from(time)
            return slot if slot < stretch.end and slot <= self.end else None
        bits = self.slots(stretch) >> time
        return instant + lowest(bits) if bits else None

    def _is_intricate(self, stretch: Stretch) -> bool:
        for other in self.exceptions:
            if (
                other.start < stretch.end
                and other.end >= stretch.start
                and other.days.has(stretch.day)
            ):
                return True
        return bool(self.times.window or (self.step and self.times is not ALL_DAY))

    def _seek_day(self, day: int, way: int) -> int | None:
        """The nearest day, from this one on, that may have a slot."""
        month, number = locate(day)
        ahead = -1 << number if way > 0 else span(0, number + 1)
        last = min(max(month, _LAST_NAMED_MONTH) + _LONGEST_WAIT, 9999 * 12)
        if self.days.years and way > 0:
            last = self.days.years.bits.bit_length() * 12
        while 1970 * 12 - 1 <= month <= last:
            if bits := self._open_days(month) & ahead:
                return extent(month)[0] - 1 + (lowest(bits) if way > 0 else bits.bit_length() - 1)
            month, ahead = month + way, -1
        return None

    def _open_days(self, month: int) -> int:
        """The days of a month that match, less those that recurring exceptions leave empty."""
        days = self.days.of_month(month)
        if not (days and self.exceptions):
            return days
        first, length = extent(month)
        by_removed_times: dict[tuple[Times, ...], int] = {(): days}
        for other in self.exceptions:
            # A plain range of dates is left to `seek`, which jumps over it.
            if other.step or other.exceptions or (other.is_solid and other != _ALWAYS):
                continue
            if other.start > max(first - 1, 0) * DAY or other.end < (first + length + 1) * DAY:
                continue
            hit = other.days.of_month(month)
            by_removed_times = {
                key: part
                for removed, bits in by_removed_times.items()
                for key, part in ((removed, bits & ~hit), ((*removed, other.times), bits & hit))
                if part
            }
        return sum(
            bits
            for removed, bits in by_removed_times.items()
            if not removed or (ALL_DAY not in removed and outlasts(self.times, removed))
        )


_ALWAYS = Rule()
