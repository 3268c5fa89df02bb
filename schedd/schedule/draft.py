"""The clauses of a phrase that have been read so far, and turning them into rules."""

from datetime import tzinfo

from schedd.schedule.days import ANY_BUSINESS_DAY, BUSINESS_DAY, Days, Filter, Holidays, make_days
from schedd.schedule.describe import clock
from schedd.schedule.errors import MOST_RULES, ScheduleError, too_many_rules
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
    common,
    field,
)
from schedd.schedule.rule import Rule
from schedd.schedule.times import Times, make_times
from schedd.schedule.zones import DAY, FOREVER, date_of, instant_of, segment_at

_CLOCK_UNITS = ((SECOND, 1, 60), (MINUTE, 60, 3600), (HOUR, 3600, DAY))
# The day on which a long interval falls if none is named. The epoch was a Thursday.
_FIRST_DAYS = {
    "day": {},
    "week": {WEEKDAY: "4"},
    "calendar week": {WEEKDAY: "0"},
    MONTH: {MONTH_DAY: "1"},
    YEAR: {MONTH_DAY: "1", MONTH: "1"},
}
_DAY_MEASURES = {"date", "day of the year", "day from the end", BUSINESS_DAY, ANY_BUSINESS_DAY}


class Draft:
    """The clauses of one phrase, gathered as they are read. `rules` turns them into rules."""

    def __init__(self, zone: tzinfo, is_exception: bool, holidays: Holidays) -> None:
        self.zone, self.holidays = zone, holidays
        self.is_exception = is_exception
        self.fields: dict[str, Field] = {}
        self.period: str | None = None  # the unit of an interval of days or more
        self.filters: list[Filter] = []
        self.clocks: list[int] = []  # the times after "at", in seconds from midnight
        self.interval = 0  # in seconds
        # The hours to which it is limited, as by "after 09:00" and "before 17:00".
        self.opens: int | None = None
        self.closes: int | None = None
        self.spans: list[tuple[int, int]] = []  # dates and moments, from first through last second
        self.start, self.end = 0, FOREVER
        # Whether the words suggest that an interval counts from `start`, or from `opens`.
        self.starts_interval = self.opens_interval = False
        self.has_bare_minute = False  # such as ":30"

    def set(self, name: str, value: Field) -> None:
        if name in self.fields:
            raise ScheduleError(f'it gives the {name} twice. Join two schedules with "also".')
        self.fields[name] = value

    def rules(self) -> list[Rule]:
        if len(self.spans) * len(self.clocks) > MOST_RULES:
            raise too_many_rules()
        if one_offs := self._one_offs():
            return one_offs
        repeats = self._repeats()
        if not (repeats or self.clocks or self.is_exception):
            raise ScheduleError('it gives a limit but no rate, such as "every day".')
        days = self._days()
        rules = self._at_clocks() if self.clocks else [self._repeating()]
        if self.starts_interval and self.period:
            self._check_start(days)
        return [
            rule._replace(days=days, start=max(first, self.start), end=min(last, self.end))
            for first, last in self.spans or [(0, FOREVER)]
            for rule in rules
        ]

    def _repeats(self) -> bool:
        return bool(self.fields or self.filters or self.period or self.interval or self._window())

    def _check_start(self, days: Days) -> None:
        """Refuse "every 2 weeks starting" on a date from which the interval does not count."""
        first = segment_at(self.zone, self.start).day
        named = self.fields.keys() & {MONTH_DAY, WEEKDAY, MONTH}
        others = tuple(condition for condition in days.filters if not condition.every)
        unspaced = days._replace(filters=others) if named or others else Days()
        expected = next(filter(unspaced.has, range(first, min(first + 366, FOREVER // DAY))), None)
        if expected is not None and not days.has(expected):
            raise ScheduleError(
                "an interval counts from 1970, not from its start, and leaves out "
                f'{date_of(expected)}. Name the day, as in "every week on monday", or write '
                '"after" for a mere limit.'
            )

    def _one_offs(self) -> list[Rule]:
        """A rule for each instant, if the phrase has only moments, or single dates and times."""
        moments = [first for first, last in self.spans if first == last]
        repeats = self._repeats()
        if moments and (repeats or self.clocks):
            raise ScheduleError("a date with a time of day is a one-off, and cannot also repeat.")
        if repeats or self.is_exception:
            return []
        instants = []
        for first, last in self.spans:
            day = segment_at(self.zone, first).day
            if first == last:
                instants.append(first)
            elif (first, last + 1) == (instant_of(self.zone, day), instant_of(self.zone, day + 1)):
                instants += [instant_of(self.zone, day, time) for time in self.clocks or [0]]
            elif self.clocks:
                return []
            else:
                raise ScheduleError('it gives a range of dates but no rate, such as "every day".')
        return [Rule(start=at, end=at).within(self.start, self.end) for at in instants]

    def _days(self) -> Days:
        fields, period = dict(self.fields), self.period
        measures = {condition.measure for condition in self.filters if not condition.every}
        has_times = self.clocks or self.interval or fields.keys() & {HOUR, MINUTE, SECOND}
        if not (period or has_times or self.is_exception):
            # "in march" is its first instant, as in Later.js.
            period = MONTH if MONTH in fields else YEAR if YEAR in fields else None
            if WEEKDAY not in fields and any(name.startswith("week") for name in measures):
                raise ScheduleError('it names a week but no day; add one such as "on monday".')
        self._check_business_day()
        if MONTH_DAY in fields or WEEKDAY in fields or measures & _DAY_MEASURES:
            self._check_period(bool(measures - {ANY_BUSINESS_DAY}))
        elif period:
            fields = {
                name: field(name, text) for name, text in _FIRST_DAYS[period].items()
            } | fields
        month_days, months, weekdays, years = (
            fields.get(name, ANY[name]) for name in (MONTH_DAY, MONTH, WEEKDAY, YEAR)
        )
        days = make_days(month_days, months, weekdays, years, False)
        return days._replace(filters=tuple(self.filters)) if self.filters else days

    def _check_business_day(self) -> None:
        """Refuse "the 3rd business day after the 15th", which would be read as both at once."""
        measures = [it.measure for it in self.filters if it.measure not in (MONTH, YEAR)]
        if BUSINESS_DAY in measures and (measures[1:] or self.fields.keys() & {MONTH_DAY, WEEKDAY}):
            raise ScheduleError(
                "a business day is counted within its month, and a further condition on the day "
                'would drop it. Join two schedules with "also".'
            )

    def _check_period(self, has_dates: bool) -> None:
        """Refuse "every month on monday" and the like, which would not run once in the period."""
        weekdays = self.fields.get(WEEKDAY)
        in_month = has_dates or MONTH_DAY in self.fields or (weekdays and weekdays.moving)
        period = (self.period or "").removeprefix("calendar ")
        example = {
            "week": None if weekdays and weekdays.bits else "on monday",
            MONTH: None if in_month else "on the 1st monday",
            YEAR: None if has_dates or (in_month and MONTH in self.fields) else "on dec 25",
        }.get(period)
        if example:
            raise ScheduleError(f'expected a day of the {period}, such as "{example}".')

    def _window(self) -> tuple[int, int] | None:
        if self.opens is None and self.closes is None:
            return None
        window = self.opens or 0, self.closes or DAY
        if self.opens is None and self.closes == 1:  # "until midnight" is the day's end
            window = 0, DAY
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
            second = "*" if self.is_exception and time % 60 == 0 else str(time % 60)
            hour, minute = field(HOUR, str(time // 3600)), field(MINUTE, str(time // 60 % 60))
            rules.append(
                Rule(times=Times(hour, minute, field(SECOND, second), self._window()), fixed=True)
            )
        return rules

    def _check_parts_of_hour(self) -> None:
        """Refuse a minute or a second that would not run at the rate which the phrase names."""
        if self.has_bare_minute and 0 < self.interval <= 60:
            raise ScheduleError(
                'here, a time such as ":30" could be a minute or a second. Write "on the 30th '
                'minute" or "on the 30th second".'
            )
        named = self.fields.keys() & {HOUR, MINUTE, SECOND}
        if self.period and named and not (HOUR in named or self.interval or self.is_exception):
            raise ScheduleError(
                'it gives no hour, and so would run every hour. Give a time such as "at 00:30", '
                'or add "every hour".'
            )

    def _repeating(self) -> Rule:
        self._check_parts_of_hour()
        fields = {name: self.fields[name] for name, _, _ in _CLOCK_UNITS if name in self.fields}
        step, window = self.interval, self._window()
        for name, unit, whole in _CLOCK_UNITS:
            if step and step % unit == 0 and whole % step == 0 and step < whole:
                every = field(name, f"*/{step // unit}" if step > unit else "*")
                if name in fields:
                    every = common(fields[name], every)
                    if every.bits.bit_count() == 1 and step > unit:
                        raise ScheduleError(
                            f"it gives both an interval and one {name}, which leaves one run where "
                            "the interval has several. Leave one out, or give its first, as in "
                            '"every 15 minutes starting on the 5th minute".'
                        )
                fields[name], step = every, 0
        if step == DAY:
            fields.setdefault(HOUR, field(HOUR, "0"))
            step = 0
        if step and fields.keys() & {SECOND, MINUTE}:
            raise ScheduleError(
                "an interval that does not divide an hour or a day cannot keep to set minutes."
            )
        if window and not (fields or step or self.is_exception):
            raise ScheduleError('it gives hours but no rate; add one such as "every 15 minutes".')
        if not step:
            # What is finer than the finest unit named is zero, or for an exception, anything.
            for name, _, _ in _CLOCK_UNITS:
                if name in fields:
                    break
                if not self.is_exception or (name == MINUTE and self.interval):
                    fields[name] = field(name, "0")
        hour, minute, second = (fields.get(name, ANY[name]) for name in (HOUR, MINUTE, SECOND))
        times = make_times(hour, minute, second, window)
        rule = Rule(
            times=times,
            fixed=hour.text[0] != "*" and minute.text[0] != "*",
            step=step,
            width=60 if self.is_exception and step % 60 == 0 else 1,
        )
        opens = self.opens or 0
        if self.opens_interval and (step or times.first_from(opens) != opens):
            remark = f"the hours only limit the interval, which does not start at {clock(opens)}"
            return rule._replace(remark=remark)
        return rule
