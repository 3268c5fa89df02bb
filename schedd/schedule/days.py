"""The days on which a rule fires, a month at a time. Months are numbered year * 12 + month - 1."""

from calendar import monthrange
from collections.abc import Callable
from datetime import date
from functools import cache, lru_cache, reduce
from operator import or_
from typing import NamedTuple

from schedd.schedule.fields import ANY, MONTH, MONTH_DAY, WEEKDAY, YEAR, Field
from schedd.schedule.zones import date_of, day_of

BUSINESS_DAY, ANY_BUSINESS_DAY = "business day", "any business day"  # the first has positions
MONDAY_TO_FRIDAY = Field(WEEKDAY, "mon-fri", 0b111110)
_SIX_WEEKS = sum(1 << 7 * week for week in range(6))
_MEASURES: dict[str, Callable[[date], int]] = {
    "day": day_of,
    "week": lambda when: (day_of(when) + 3) // 7,  # Monday to Sunday; the epoch was a Thursday
    "month": lambda when: (when.year - 1970) * 12 + when.month - 1,
    "year": lambda when: when.year - 1970,
    "date": lambda when: when.month * 100 + when.day,
    "day of the year": lambda when: when.timetuple().tm_yday,
    "day from the end": lambda when: monthrange(when.year, when.month)[1] - when.day + 1,
    "week of the year": lambda when: when.isocalendar().week,
    "week of the month": lambda when: (when.day + when.replace(day=1).isoweekday() % 7 + 6) // 7,
}


class Holidays:
    """The days from Monday to Friday that are no business days. Compared by identity."""

    def __init__(self, months: dict[int, int], yearly: tuple["Days", ...]) -> None:
        self.months = months  # the bits of those that are written as dates, by month
        self.yearly = yearly  # those that recur, such as "dec 25"
        self.cost = sum(days.cost for days in yearly)

    def of_month(self, month: int) -> int:
        return reduce(or_, (it.of_month(month) for it in self.yearly), self.months.get(month, 0))


NO_HOLIDAYS = Holidays({}, ())


class Filter(NamedTuple):
    """A condition on the day that cron has no field for."""

    words: str  # how `describe` puts it
    measure: str  # a key of `_MEASURES`, or one of the two for business days
    values: frozenset[int] = frozenset({0})
    every: int = 0  # if set, the measure is taken modulo this
    holidays: Holidays | None = None  # for a measure of business days


class Days(NamedTuple):
    month_days: Field = ANY[MONTH_DAY]
    months: Field = ANY[MONTH]
    weekdays: Field = ANY[WEEKDAY]
    years: Field | None = None
    either: bool = False  # one of the two day fields is enough
    filters: tuple[Filter, ...] = ()

    def of_month(self, month: int) -> int:
        """Bit n is set if day n of the month matches."""
        if not self.months.bits >> month % 12 + 1 & 1:
            return 0
        if self.years and not self.years.bits >> month // 12 & 1:
            return 0
        by_date, by_weekday = days_in(self.month_days, month), days_in(self.weekdays, month)
        bits = by_date | by_weekday if self.either else by_date & by_weekday
        for condition in self.filters:
            bits = bits and bits & days_passing(condition, month)
        return bits

    @property
    def cost(self) -> int:
        """The effort that `of_month` takes."""
        filtering = sum(8 + len(condition.values) // 32 for condition in self.filters)
        filtering += sum(it.holidays.cost for it in self.filters if it.holidays)
        return 2 + filtering + len(self.month_days.moving) + len(self.weekdays.moving)

    def has(self, day: int) -> bool:
        if self is EVERY_DAY:
            return True
        month, number = locate(day)
        return bool(self.of_month(month) >> number & 1)

    @property
    def gap(self) -> int | None:
        """The number of days from each day to the next, if that is constant."""
        if self.years or not self.months.is_full or len(self.filters) > 1:
            return None
        dates, weekdays = self.month_days, self.weekdays
        measure, every = next(((f.measure, f.every) for f in self.filters), (None, 1))
        if (any if self.either else all)((dates.is_full, weekdays.is_full)):
            return every if measure in (None, "day") else None
        if dates.is_full and weekdays.bits.bit_count() == 1 and not weekdays.moving:
            return 7 * every if measure in (None, "week") else None
        return None


EVERY_DAY = Days()


@lru_cache(maxsize=4096)
def make_days(
    month_days: Field, months: Field, weekdays: Field, years: Field, either: bool
) -> Days:
    days = Days(month_days, months, weekdays, None if years is ANY[YEAR] else years, either)
    return EVERY_DAY if days == EVERY_DAY else days


@lru_cache(maxsize=1024)
def locate(day: int) -> tuple[int, int]:
    """A day's month, and its number in that month."""
    when = date_of(day)
    return when.year * 12 + when.month - 1, when.day


@lru_cache(maxsize=4096)
def extent(month: int) -> tuple[int, int]:
    """A month's first day, and its length."""
    first, following = (day_of(date(m // 12, m % 12 + 1, 1)) for m in (month, month + 1))
    return first, following - first


def days_in(field: Field, month: int) -> int:
    """The days of a month that one of the two day fields matches."""
    first, length = extent(month)
    bits = field.bits
    if field.name == WEEKDAY:
        bits = bits * _SIX_WEEKS >> (first + 4) % 7 << 1
    for item in field.moving:
        bits |= _moving_day(field.name, item, (first + 4) % 7, length)
    return bits & (2 << length) - 2


@lru_cache(maxsize=1024)
def days_passing(condition: Filter, month: int) -> int:
    """The days of a month that meet the condition."""
    if condition.holidays:
        return _business_days(condition, month, condition.holidays.of_month(month))
    values, every = condition.values, condition.every
    measured = enumerate(_measured(condition.measure, month), 1)
    return sum(1 << day for day, value in measured if (value % every if every else value) in values)


def _business_days(condition: Filter, month: int, holidays: int) -> int:
    """The business days of a month that meet the condition.

    A position that holidays push past the month's end falls on its last business day.
    """
    weekdays = days_in(MONDAY_TO_FRIDAY, month)
    if condition.measure == ANY_BUSINESS_DAY or not weekdays & ~holidays:
        return weekdays & ~holidays
    days = [1 << day for day in range(32) if (weekdays & ~holidays) >> day & 1]
    ranks = (rank for rank in condition.values if rank <= weekdays.bit_count())
    return sum({days[rank if rank < 0 else min(rank, len(days)) - 1] for rank in ranks})


@lru_cache(maxsize=4096)
def _measured(measure: str, month: int) -> tuple[int, ...]:
    first, length = extent(month)
    return tuple(_MEASURES[measure](date_of(day)) for day in range(first, first + length))


@cache
def _moving_day(name: str, item: str, first_weekday: int, length: int) -> int:
    """The bit of the day that an L, W or # item stands for, in a month of this shape."""
    days = {day: (first_weekday + day - 1) % 7 for day in range(1, length + 1)}
    if name == WEEKDAY:
        weekday, nth = (item[1], -1) if item[0] == "l" else (item[0], int(item[2]) - 1)
        matching = [day for day in days if days[day] == int(weekday)]
        return 1 << matching[nth] if nth < len(matching) else 0
    if not item.endswith("w"):
        return 1 << length >> int(item[2:] or 0)
    wanted = length if item == "lw" else int(item[:-1])
    working = (day for day in days if 1 <= days[day] <= 5)
    return 1 << min(working, key=lambda day: abs(day - wanted)) if wanted <= length else 0
