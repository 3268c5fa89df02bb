"""A schedule: the union of its rules, in one zone."""

from dataclasses import dataclass, replace
from datetime import tzinfo
from math import floor

from schedd.schedule import describe, explain
from schedd.schedule.rule import Rule
from schedd.schedule.times import ALL_DAY, span
from schedd.schedule.zones import DAY, FOREVER, stretch_at

_COUNTING_EFFORT = 400  # days that have slots, times rules
_OFFSET_GRAIN = 900  # zones and their changes are whole quarters of an hour


def _second(t: float) -> int:
    return floor(t) if -1 < t <= FOREVER else -1 if t < 0 else FOREVER + 1


@dataclass(frozen=True, slots=True)
class Schedule:
    """Slots are whole seconds since the epoch."""

    rules: tuple[Rule, ...]
    zone: tzinfo
    at_boot: bool = False
    start: int = 0
    end: int = FOREVER  # inclusive
    fixed_from: int = 0  # fixed times and one-offs before this have had their turn

    def next_after(self, t: float) -> int | None:
        """The first slot strictly after `t`."""
        instant, first = max(_second(t) + 1, self.start), self.end + 1
        for rule in self._live_rules():
            if rule.start < first:
                slot = rule.seek(self.zone, instant, 1)
                if slot is not None and slot < first:
                    first = slot
        return first if first <= self.end else None

    def previous(self, t: float) -> int | None:
        """The last slot at or before `t`."""
        slots = (rule.seek(self.zone, min(_second(t), self.end), -1) for rule in self._live_rules())
        return max((s for s in slots if s is not None and s >= self.start), default=None)

    def count(self, after: float, until: float) -> tuple[int, bool]:
        """The slots in (after, until], and whether that is exact rather than a lower bound."""
        slot, last = self.next_after(after), min(_second(until), self.end)
        if slot is None or slot > last:
            return 0, True
        rules = self._live_rules()
        gap, rule = self.interval, rules[0]
        if gap and (rule.step or _OFFSET_GRAIN % gap == 0) and not (rule.fixed or rule.exceptions):
            return (min(last, rule.end) - slot) // gap + 1, True
        total = 0
        for _ in range(max(_COUNTING_EFFORT // len(rules), 32)):
            stretch = stretch_at(self.zone, slot)
            bits = 0
            for rule in rules:
                bits = bits | rule.slots(stretch) if bits else rule.slots(stretch)
            if last < stretch.end:
                bits &= span(0, last + 1 - stretch.midnight)
            total += (bits >> slot - stretch.midnight).bit_count()
            slot = self.next_after(stretch.end - 1)
            if slot is None or slot > last:
                return total, True
        return total, False

    def without_fixed_until(self, t: float) -> "Schedule":
        """For a clock that was set back: no fixed time or one-off at or before `t`."""
        return replace(self, fixed_from=max(self.fixed_from, _second(t) + 1))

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
        words = ["at boot"] if self.at_boot else []
        if self.rules:
            window = describe.bounds(self.start, self.end, self.zone)
            words.append(", ".join(filter(None, (describe.rules(self.rules, self.zone), window))))
        return "; also ".join(words)

    def why_not(self, t: float) -> str | None:
        """None if the second that holds `t` is a slot; otherwise what rules it out."""
        instant = _second(t)
        if self.next_after(instant - 1) == instant:
            return None
        if not self.rules:
            return "it runs only at boot"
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
        found = (
            warning
            for rule in self.rules
            for warning in explain.warnings(rule, self.zone, instant, self.start, self.end)
        )
        return list(dict.fromkeys(found))

    def _live_rules(self) -> tuple[Rule, ...]:
        if not self.fixed_from:
            return self.rules
        return tuple(
            rule.within(self.fixed_from, FOREVER) if rule.fixed or rule.is_one_off else rule
            for rule in self.rules
        )
