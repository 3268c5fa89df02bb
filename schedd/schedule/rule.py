"""A rule: some times of day on some days, less its exceptions. Every schedule is made of these."""

from datetime import tzinfo
from typing import NamedTuple

from schedd.schedule.days import EVERY_DAY, Days, extent, locate
from schedd.schedule.effort import Effort
from schedd.schedule.times import (
    ALL_DAY,
    Times,
    bits_of,
    has_time_outside,
    lowest,
    multiples_of,
    span,
)
from schedd.schedule.zones import DAY, FOREVER, LONGEST_SHIFT, Segment, segment_at

# The year field ends with 2099, and the rarest date, 29 February on a given weekday, takes at most
# 40 years to come round.
_LAST_NAMED_MONTH, _LONGEST_WAIT = 2100 * 12, 41 * 12
# Efforts: of looking at a plain rule, of turning to another day, and of using a whole day of bits.
_LOOK, _NEXT_DAY, _BITS = 3, 15, 12


class Rule(NamedTuple):
    days: Days = EVERY_DAY
    times: Times = ALL_DAY
    fixed: bool = False  # a fixed time of day, which daylight saving neither drops nor repeats
    step: int = 0  # a true interval: only multiples of this, counted from the epoch
    width: int = 1  # the seconds that each such multiple covers
    start: int = 0
    end: int = FOREVER  # inclusive
    exceptions: tuple["Rule", ...] = ()
    exceptions_cost: int = 0
    remark: str = ""  # a warning about how its text was read
    zone: tzinfo | None = None  # its own, in place of the schedule's

    @property
    def cost(self) -> int:
        """The effort of searching one day."""
        days_of_bits = 3 if self.times.window else bool(self.step or self.exceptions)
        return _LOOK + _BITS * days_of_bits + self.exceptions_cost

    @property
    def is_searched_daily(self) -> bool:
        """Whether, as an exception, it must be tried on each day, and not a month at a time."""
        return bool(self.step or self.exceptions)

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
        """The rule with these further exceptions."""
        cost = self.exceptions_cost + _cost_of(exceptions)
        return self._replace(exceptions=self.exceptions + exceptions, exceptions_cost=cost)

    def covered(self, segment: Segment) -> int:
        """The times of day in a segment that match by the wall clock alone, one bit a second."""
        if self.start >= segment.end or self.end < segment.start or not self.days.has(segment.day):
            return 0
        bits = bits_of(self.times)
        if self.step:
            bits &= multiples_of(self.step, self.width) << min(-segment.midnight % self.step, DAY)
        first, end = max(segment.start, self.start), min(segment.end, self.end + 1)
        if end - first < DAY:
            bits &= span(first - segment.midnight, end - segment.midnight)
        for exception in self.exceptions:
            if removed := exception.covered(segment):
                bits ^= bits & removed
        return bits

    def covers(self, segment: Segment, instant: int) -> bool:
        return bool(self.covered(segment) >> instant - segment.midnight & 1)

    def skipped_before(self, segment: Segment) -> bool:
        """Whether the clocks jumped over one of its times to begin this segment."""
        return self.start <= segment.start <= self.end and any(
            map(self._replace(end=FOREVER).covered, segment.gap())
        )

    def slots(self, segment: Segment) -> int:
        """As `covered`, with cron's rule for daylight saving."""
        if self.fixed and segment.repeated:
            return 0
        bits = self.covered(segment)
        if (
            self.fixed
            and 0 < segment.skipped < LONGEST_SHIFT
            and self.skipped_before(segment)
            and not any(other.covers(segment, segment.start) for other in self.exceptions)
        ):
            bits |= 1 << segment.start - segment.midnight
        return bits

    def slots_within(self, segment: Segment) -> int:
        """As `slots`, for a segment of the schedule's zone, which may not be the rule's."""
        if self.zone is None:
            return self.slots(segment)
        bits, instant = 0, segment.start
        while instant < segment.end:
            own = segment_at(self.zone, instant)
            bits |= self.slots(own) >> instant - own.midnight << instant - segment.midnight
            instant = own.end
        return bits & span(0, segment.end - segment.midnight)

    def seek(self, zone: tzinfo, instant: int, way: int, effort: Effort, limit: int) -> int | None:
        """The nearest slot from this instant on, going forward (way 1) or back (way -1).

        The search ends with the day that holds `limit`. Raises OutOfEffort.
        """
        if way > 0:
            first, last = max(instant, self.start), min(limit, self.end)
        else:
            first, last = max(limit, self.start), min(instant, self.end)
        instant, due, zone = first if way > 0 else last, None, self.zone or zone
        while True:
            if self.step:
                instant += way * (-way * instant % self.step)
            if not first <= instant <= last:
                return None
            effort.spend(self.cost)
            segment = segment_at(zone, instant)
            if (slot := self._seek_within(segment, instant, way)) is not None:
                return slot
            instant = segment.end if way > 0 else segment.start - 1
            if due is not None or self.step:  # earlier days are shared with other rules
                effort.spend(_NEXT_DAY)
            # A day's margin on each side allows for any offset, and for a change across midnight.
            is_far = way * (limit - instant) > DAY
            if is_far and (self.days is not EVERY_DAY or self.exceptions):
                if due is None or way * (segment.day - due) > 1:
                    end = locate((last if way > 0 else first) // DAY + way)[0]
                    due = self._seek_day(segment.day - way, way, end, effort)
                if due is None:
                    return None
                near = (due - 1) * DAY if way > 0 else (due + 2) * DAY
                instant = max(instant, near) if way > 0 else min(instant, near)
            if self.exceptions:
                instant = self._past_dates(instant, way)

    def _past_dates(self, instant: int, way: int) -> int:
        """Jump over the excepted ranges of dates that cover this instant, and those they touch."""
        dates = [(other.start, other.end) for other in self.exceptions if other.is_solid]
        for start, end in sorted(dates, key=lambda pair: pair[way < 0] * way):
            if start <= instant <= end:
                instant = end + 1 if way > 0 else start - 1
        return instant

    def _seek_within(self, segment: Segment, instant: int, way: int) -> int | None:
        time = instant - segment.midnight
        if way < 0:
            bits = self.slots(segment) & span(0, time + 1)
            return segment.midnight + bits.bit_length() - 1 if bits else None
        if not (segment.skipped or segment.repeated or self._needs_bits(segment)):
            # The usual case, with no need for a whole day of bits.
            if not self.days.has(segment.day):
                return None
            if self.step:
                slot = instant + -instant % self.step
            else:
                slot = segment.midnight + self.times.first_from(time)
            return slot if slot < segment.end and slot <= self.end else None
        bits = self.slots(segment) >> time
        return instant + lowest(bits) if bits else None

    def _needs_bits(self, segment: Segment) -> bool:
        """Whether more than the three time fields, or the step alone, decides this segment."""
        for other in self.exceptions:
            if (
                other.start < segment.end
                and other.end >= segment.start
                and other.days.has(segment.day)
            ):
                return True
        return bool(self.times.window or (self.step and self.times is not ALL_DAY))

    def _seek_day(self, day: int, way: int, end: int, effort: Effort) -> int | None:
        """The nearest day, from this one on and as far as the month `end`, that may have a slot."""
        month, number = locate(day)
        ahead = -1 << number if way > 0 else span(0, number + 1)
        if way > 0:
            end = min(end, max(month, self._last_irregular_month()) + _LONGEST_WAIT)
        if self.days.years:
            years = self.days.years.bits
            first, last = lowest(years) * 12, years.bit_length() * 12 - 1
            near, far = (first, last)[::way]
            month, ahead = (near, -1) if way * month < way * near else (month, ahead)
            end = way * min(way * end, way * far)
        cost = self.days.cost + self.exceptions_cost
        while way * month <= way * end:
            effort.spend(cost if self.days.months.bits >> month % 12 + 1 & 1 else 1)
            if bits := self._open_days(month) & ahead:
                return extent(month)[0] - 1 + (lowest(bits) if way > 0 else bits.bit_length() - 1)
            month, ahead = month + way, -1
        return None

    def _last_irregular_month(self) -> int:
        """After it, the days that have slots repeat with the calendar."""
        last = 0
        for rule in (self, *self.exceptions):
            if rule.days.years or any(condition.every for condition in rule.days.filters):
                last = max(last, _LAST_NAMED_MONTH)
            if rule.days.years:  # those of `on_calendar` go further
                last = max(last, rule.days.years.bits.bit_length() * 12)
            if rule is not self and rule.end < FOREVER and not rule.is_solid:
                last = max(last, locate(rule.end // DAY)[0])
        return last

    def _open_days(self, month: int) -> int:
        """The days of a month that match, less those that recurring exceptions leave empty."""
        days = self.days.of_month(month)
        if not (days and self.exceptions):
            return days
        first, length = extent(month)
        by_removed_times: dict[tuple[Times, ...], int] = {(): days}
        for other in self.exceptions:
            # A plain range of dates is left to `seek`, which jumps over it.
            if other.is_solid and (other.start or other.end < FOREVER):
                continue
            if other.start > max(first - 1, 0) * DAY or other.end < (first + length + 1) * DAY:
                continue
            if other.is_searched_daily or not (hit := other.days.of_month(month)):
                continue
            by_removed_times = {
                key: part
                for removed, bits in by_removed_times.items()
                for key, part in ((removed, bits & ~hit), ((*removed, other.times), bits & hit))
                if part
            }
        return sum(
            bits
            for removed, bits in by_removed_times.items()
            if not removed or (ALL_DAY not in removed and has_time_outside(self.times, removed))
        )


def _cost_of(exceptions: tuple[Rule, ...]) -> int:
    """The effort that exceptions add to the search of a day or a month."""
    dates = sum(other.is_solid for other in exceptions)
    return dates // 2 + sum(
        other.days.cost + other.exceptions_cost + _BITS * bool(other.step or other.times != ALL_DAY)
        for other in exceptions
        if not other.is_solid
    )
