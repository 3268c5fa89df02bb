"""What a phrase has said so far, and the rules that it comes to."""

from datetime import tzinfo

from schedd.schedule.days import Filter, make_days
from schedd.schedule.errors import ScheduleError
from schedd.schedule.fields import (
    ANY,
    HOUR,
    MINUTE,
    MONTH,
    MONTH_DAY,
    SECOND,
    WEEKDAY,
    YEAR,
    Field,
    field,
)
from schedd.schedule.rule import Rule
from schedd.schedule.times import ALL_DAY, Times
from schedd.schedule.zones import DAY, FOREVER, instant_of, stretch_at

_CLOCK_UNITS = ((SECOND, 1, 60), (MINUTE, 60, 3600), (HOUR, 3600, DAY))


class Draft:
    def __init__(self, zone: tzinfo, covering: bool) -> None:
        self.zone = zone
        self.covering = covering  # an exception, which covers all that it does not narrow down
        self.fields: dict[str, Field] = {}
        self.defaults: dict[str, str] = {}  # day fields that hold if no day is named
        self.filters: list[Filter] = []
        self.clocks: list[int] = []
        self.interval = 0  # in seconds
        self.opens: int | None = None
        self.closes: int | None = None
        self.spans: list[tuple[int, int]] = []  # dates and moments, from first through last second
        self.start, self.end = 0, FOREVER
        self.has_moments = False

    def set(self, name: str, value: Field) -> None:
        if name in self.fields:
            raise ScheduleError(f'it gives the {name} twice. Join two schedules with "also".')
        self.fields[name] = value

    def rules(self) -> list[Rule]:
        if self.spans and not (self.fields or self.filters or self.defaults or self.interval):
            if one_offs := self._one_offs():
                return one_offs
        elif any(first == last for first, last in self.spans):
            raise ScheduleError("a date with a time of day is a one-off, and cannot also repeat.")
        fields = dict(self.fields)
        named_dates = any(not condition.every for condition in self.filters)
        if not (MONTH_DAY in fields or WEEKDAY in fields or named_dates):
            fields = {name: field(name, text) for name, text in self.defaults.items()} | fields
        dates = (fields.get(name, ANY[name]) for name in (MONTH_DAY, MONTH, WEEKDAY, YEAR))
        days = make_days(*dates, False)
        if self.filters:
            days = days._replace(filters=tuple(self.filters))
        rules = self._at_clocks() if self.clocks else [self._repeating()]
        return [
            rule._replace(days=days, start=max(first, self.start), end=min(last, self.end))
            for first, last in self.spans or [(0, FOREVER)]
            for rule in rules
        ]

    def _one_offs(self) -> list[Rule]:
        """A rule for each moment, if the phrase names only moments or single dates."""
        instants = []
        for first, last in self.spans:
            day = stretch_at(self.zone, first).day
            if first == last and not self.clocks:
                instants.append(first)
            elif self.has_moments or day != stretch_at(self.zone, last).day:
                if not (self.covering and not self.clocks) and self.has_moments:
                    raise ScheduleError('expected one time a date, or a rate such as "every hour".')
                return []
            elif self.covering and not self.clocks:
                return []
            else:
                instants += [instant_of(self.zone, day, time) for time in self.clocks or [0]]
        if self._window():
            return []
        return [
            Rule(start=instant, end=instant + 59 * (self.covering and instant % 60 == 0)).within(
                self.start, self.end
            )
            for instant in instants
        ]

    def _window(self) -> tuple[int, int] | None:
        if self.opens is None and self.closes is None:
            return None
        window = self.opens or 0, self.closes or DAY
        if window[0] == window[1]:
            raise ScheduleError("it can never fire: its hours begin and end at the same time.")
        return window

    def _at_clocks(self) -> list[Rule]:
        if self.interval not in (0, DAY) or self.fields.keys() & {HOUR, MINUTE, SECOND}:
            raise ScheduleError(
                'it gives both a time of day and a rate. Limit a rate with "after" and "before", '
                'or join two schedules with "also".'
            )
        rules = []
        for time in sorted(set(self.clocks)):
            second = "*" if self.covering and time % 60 == 0 else str(time % 60)
            hour, minute = field(HOUR, str(time // 3600)), field(MINUTE, str(time // 60 % 60))
            rules.append(
                Rule(times=Times(hour, minute, field(SECOND, second), self._window()), fixed=True)
            )
        return rules

    def _repeating(self) -> Rule:
        fields = {name: self.fields[name] for name, _, _ in _CLOCK_UNITS if name in self.fields}
        step, window = self.interval, self._window()
        for name, unit, whole in _CLOCK_UNITS:
            if step and step % unit == 0 and whole % step == 0 and step < whole:
                every = field(name, f"*/{step // unit}" if step > unit else "*")
                if name in fields:
                    every = fields[name]._replace(bits=fields[name].bits & every.bits)
                    every = field(name, ",".join(map(str, every.values)) or self._no_times(name))
                fields[name], step = every, 0
        if step == DAY:
            fields.setdefault(HOUR, field(HOUR, "0"))
            step = 0
        if step and fields.keys() & {SECOND, MINUTE}:
            raise ScheduleError(
                "an interval that does not divide an hour or a day cannot keep to set minutes."
            )
        if window and not (fields or step or self.covering):
            raise ScheduleError('it gives hours but no rate; add one such as "every 15 minutes".')
        if not step:
            # What is finer than the finest unit named is zero, or for an exception, anything.
            for name, _, _ in _CLOCK_UNITS:
                if name in fields:
                    break
                if not self.covering or (name == MINUTE and self.interval):
                    fields[name] = field(name, "0")
        hour, minute, second = (fields.get(name, ANY[name]) for name in (HOUR, MINUTE, SECOND))
        times = Times(hour, minute, second, window)
        return Rule(
            times=ALL_DAY if times == ALL_DAY else times,
            fixed=hour.text[0] != "*" and minute.text[0] != "*",
            step=step,
            width=60 if self.covering and step % 60 == 0 else 1,
        )

    @staticmethod
    def _no_times(name: str) -> str:
        raise ScheduleError(f"it can never fire: its rate falls on no {name} that it allows.")
