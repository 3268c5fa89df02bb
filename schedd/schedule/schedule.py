"""A schedule: the union of its rules, in one zone."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import reduce
from math import floor
from operator import or_
from typing import NamedTuple

from schedd.schedule import describe, explain
from schedd.schedule.days import Holidays
from schedd.schedule.effort import ALLOWANCE, SEARCH, Effort, OutOfEffort
from schedd.schedule.rule import Rule
from schedd.schedule.search import nearest
from schedd.schedule.times import ALL_DAY, lowest, span
from schedd.schedule.zones import DAY, FOREVER, Segment, segment_at

_MOST_COUNTED_DAYS = 400
_OFFSET_GRAIN = 900  # zones and their changes are whole quarters of an hour
_WORTH_KEEPING = 5  # the effort of a search whose result is kept: it went beyond one day
_MANY = 20  # with more rules, or exceptions, a day's slots are worked out once and kept
_SLOTS_FOR_A_PACE = 10
_SURROUNDINGS_KEPT = 4
# A search that gives up has shown that a whole day has no slot. So this long has none, counted from
# any instant in the first half of that day.
SEARCH_STEP = DAY // 2


class _CachedSearch(NamedTuple):
    """A search from `first` through `last` finds `slot`, or gives up if that is None."""

    first: int
    last: int
    slot: int | None


class Surroundings(NamedTuple):
    """The slots on either side of some time."""

    previous: int | None  # at or before it
    following: int | None
    pace: float | None  # the usual time between slots about then. None if there are no two


def _second(t: float) -> int:
    return floor(t) if -1 < t <= FOREVER else -1 if t < 0 else FOREVER + 1


@dataclass(frozen=True, slots=True)
class Schedule:
    """Slots are whole seconds since the epoch. Each search takes a bounded effort."""

    rules: tuple[Rule, ...]
    zone: tzinfo
    at_boot: bool = False
    start: int = 0
    end: int = FOREVER  # inclusive
    fixed_from: int = 0  # no fixed time or one-off before this is a slot
    boot_delay: int = 0  # with `at_boot`
    after_run: int = 0  # the wait from the end of each run to the next slot
    counted: int = 0  # that slot, which only the engine knows
    allowed: Rule | None = None  # the seconds that `except` leaves to those two waits
    holidays: Holidays | None = None  # if it has business days
    # The latest such search, for all the jobs that have this schedule.
    _searches: list[_CachedSearch] = field(
        default_factory=list, init=False, compare=False, repr=False
    )
    # A job that follows hundreds of others asks about the slots of each whenever one of them ends.
    _around: list[Surroundings] = field(default_factory=list, init=False, compare=False, repr=False)
    _day: dict[Segment, int] = field(default_factory=dict, init=False, compare=False, repr=False)

    def next_after(self, t: float) -> int | None:
        """The first slot strictly after `t`. None if there is none, or the search gives up."""
        try:
            return self._following(t)
        except OutOfEffort:
            return None

    def gives_up_after(self, t: float) -> bool:
        """Whether the next slot is too far to find. Then `SEARCH_STEP` after `t` has none."""
        try:
            self._following(t)
        except OutOfEffort:
            return True
        return False

    def previous(self, t: float) -> int | None:
        """The last slot at or before `t`. None if there is none, or the search gives up."""
        try:
            return self._nearest(min(_second(t), self.end), -1, self.start, Effort(SEARCH))
        except OutOfEffort:
            return None

    def around(self, t: float) -> Surroundings:
        """The slots on either side of `t`, and how far apart slots are about then."""
        for kept in self._around:
            if kept.previous and kept.following and kept.previous <= t < kept.following:
                return kept
        slots = [previous] if (previous := self.previous(t)) else []
        slot, effort = self.next_after([t, *slots][-1]), Effort(ALLOWANCE)
        with suppress(OutOfEffort):
            while slot and len(slots) <= _SLOTS_FOR_A_PACE:
                slots.append(slot)
                slot = self._nearest(slot + 1, 1, self.end, effort)
        pace = (slots[-1] - slots[0]) / (len(slots) - 1) if len(slots) > 1 else None
        found = Surroundings(previous, next((it for it in slots if it > t), None), pace)
        self._around[:] = [found, *self._around][:_SURROUNDINGS_KEPT]
        return found

    def _following(self, t: float) -> int | None:
        instant = max(_second(t) + 1, self.start)
        for cached in self._searches:
            if cached.first <= instant <= cached.last:
                if cached.slot is None:
                    raise OutOfEffort
                return cached.slot
        effort = Effort(SEARCH)
        try:
            slot = self._nearest(instant, 1, self.end, effort)
        except OutOfEffort:
            self._searches[:] = [_CachedSearch(instant, instant + SEARCH_STEP - 1, None)]
            raise
        if slot is not None and SEARCH - effort.left > _WORTH_KEEPING:
            self._searches[:] = [_CachedSearch(instant, slot, slot)]
        return slot

    def _nearest(self, instant: int, way: int, limit: int, effort: Effort) -> int | None:
        rules = self._live_rules()
        is_costly = len(rules) > _MANY or (rules and len(rules[0].exceptions) > _MANY)
        if is_costly and 0 <= instant <= FOREVER and (slot := self._that_day(instant, way)):
            return None if way * slot > way * limit else slot
        if len(rules) == 1:  # the usual case, which must be quick
            slot = rules[0].seek(self.zone, instant, way, effort, limit)
            return None if slot is None or way * slot > way * limit else slot
        slots = list(nearest(rules, self.zone, instant, way, limit, effort))
        return slots[-1] if slots else None

    def _that_day(self, instant: int, way: int) -> int | None:
        """The nearest slot in the same segment. Catching up asks for a thousand in a row."""
        segment = segment_at(self.zone, instant)
        if segment not in self._day:
            self._day.clear()
            self._day[segment] = reduce(
                or_, (it.slots_within(segment) for it in self._live_rules())
            )
        bits, time = self._day[segment], instant - segment.midnight
        if way > 0:
            return instant + lowest(bits) if (bits := bits >> time) else None
        return (
            segment.midnight + bits.bit_length() - 1 if (bits := bits & span(0, time + 1)) else None
        )

    def count(self, after: float, until: float) -> tuple[int, bool]:
        """The slots in (after, until], and whether that is exact rather than a lower bound."""
        slot, last = self.next_after(after), min(_second(until), self.end)
        if slot is None or slot > last:
            return 0, True
        rules = self._live_rules()
        gap, rule = self.interval, rules[0]
        is_even = gap and not (rule.fixed or rule.exceptions or self.counted)
        if gap and is_even and (rule.step or _OFFSET_GRAIN % gap == 0):
            return (min(last, rule.end) - slot) // gap + 1, True
        total, effort = 0, Effort(ALLOWANCE)
        with suppress(OutOfEffort):
            for _ in range(_MOST_COUNTED_DAYS):
                segment = segment_at(self.zone, slot)
                bits, cost = 0, 0
                for rule in rules:
                    cost += 1
                    if rule.start < segment.end and rule.end >= segment.start:
                        bits, cost = bits | rule.slots_within(segment), cost + 2 * rule.cost
                if last < segment.end:
                    bits &= span(0, last + 1 - segment.midnight)
                total += (bits >> slot - segment.midnight).bit_count()
                following = list(nearest(rules, self.zone, segment.end, 1, last, effort))
                if not following:
                    return total, True
                slot = following[-1]
                effort.spend(cost)
        return total, False

    def without_fixed_until(self, t: float) -> "Schedule":
        """A copy with no fixed time or one-off at or before `t`, for a clock that was set back."""
        return replace(self, fixed_from=max(self.fixed_from, _second(t) + 1))

    def with_counted(self, slot: int) -> "Schedule":
        """A copy that also has the slot at which a wait, as in "15m after each run", ends."""
        return replace(self, counted=slot) if slot and self.has_wait else self

    @property
    def has_wait(self) -> bool:
        return bool(self.after_run or self.boot_delay)

    def first_allowed(self, instant: int) -> int | None:
        """When a wait that is due at `instant` ends, given `except` and the start and end."""
        first: int | None = max(instant, self.start)
        if first and self.allowed:
            try:
                first = self.allowed.seek(self.zone, first, 1, Effort(SEARCH), self.end)
            except OutOfEffort:
                return None
        return first if first and first <= self.end else None

    def has(self, slot: int) -> bool:
        return self.next_after(slot - 1) == slot

    @property
    def interval(self) -> int | None:
        """The gap between slots by the wall clock, if it is constant but for exceptions."""
        if len(self.rules) != 1 or self.rules[0].is_one_off:
            return None
        rule = self.rules[0]
        days, seconds = rule.days.gap, rule.times.gap
        if rule.step:
            return rule.step if days == 1 and rule.times == ALL_DAY else None
        if days and seconds == DAY:
            return days * DAY
        return seconds if days == 1 else None

    def describe(self) -> str:
        window = describe.bounds(self.start, self.end, self.zone)
        waits = ((self.boot_delay, "boot"), (self.after_run, "the end of each run"))
        words = ["at boot"] if self.at_boot and not self.boot_delay else []
        if delays := " and ".join(f"{describe.wait(n)} after {it}" for n, it in waits if n):
            if self.allowed:
                left_out = describe.rules(self.allowed.exceptions, self.zone, is_exception=True)
                delays += f", except {left_out}"
            words.append(", ".join(filter(None, (delays, window))))
        if self.rules:
            words.append(", ".join(filter(None, (describe.rules(self.rules, self.zone), window))))
        return "; also ".join(words)

    def why_not(self, t: float) -> str | None:
        """None if the second that holds `t` is a slot; otherwise what rules it out."""
        instant = _second(t)
        if self.has(instant):
            return None
        if not self.rules:
            return f"it runs only {self.describe()}"
        if instant < self.start:
            return f"the schedule starts at {describe.moment(self.start, self.zone)}"
        if instant > self.end:
            return f"the schedule ended at {describe.moment(self.end, self.zone)}"
        return explain.why_not(self.rules, self.zone, instant)

    def warnings(self, now: float) -> list[str]:
        """What is valid but may not be what its author meant."""
        instant = _second(now)
        if self.end < instant:
            return [f"the schedule ended at {describe.moment(self.end, self.zone)}"]
        effort = Effort()
        found = [
            warning
            for rule in self.rules
            for warning in explain.warnings(
                rule, rule.zone or self.zone, instant, self.start, self.end, effort
            )
        ]
        if self.holidays and 0 <= instant <= FOREVER:
            found += explain.holiday_warnings(self.holidays, instant // DAY)
        if self.gives_up_after(now):
            found.append("its next time is too far off to find yet; the daemon goes on looking")
        return list(dict.fromkeys(found))

    def _live_rules(self) -> tuple[Rule, ...]:
        rules = self.rules
        if self.fixed_from:
            rules = tuple(
                rule.within(self.fixed_from, FOREVER) if rule.fixed or rule.is_one_off else rule
                for rule in rules
            )
        return (*rules, Rule(start=self.counted, end=self.counted)) if self.counted else rules
