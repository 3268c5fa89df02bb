"""The days on which a rule fires, a month at a time. Months are numbered year * 12 + month - 1."""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from schedd.schedule.fields import ANY, MONTH, MONTH_DAY, WEEKDAY, YEAR, Field
from schedd.schedule.zones import date_of, day_of

_SIX_WEEKS = sum(1 << 7 * week for week in range(6))
_MEASURES: dict[str, Callable[[date], int]] = {
    "day": day_of,
    "week": lambda when: (day_of(when) + 3) // 7,  # Monday to Sunday; the epoch was a Thursday
    "month": lambda when: (when.year - 1970) * 12 + when.month - 1,
    "year": lambda when: when.year - 1970,
    "date": lambda when: when.month * 100 + when.day,
    "day of the year": lambda when: when.timetuple().tm_yday,
    "week of the year": lambda when: when.isocalendar().week,
    "week of the month": lambda when: (when.day + when.replace(day=1).isoweekday() % 7 + 6) // 7,
}


class Filter(NamedTuple):
    """A condition on the day that cron has no field for."""

    words: str
    measure: str
    values: frozenset[int] = frozenset({0})
    every: int = 0  # if set, the measure is taken modulo this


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
            bits &= days_passing(condition, month)
        return bits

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


@lru_cache(maxsize=1024)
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
        bits |= _moving_day(field.name, item, month)
    return bits & (2 << length) - 2


@lru_cache(maxsize=1024)
def days_passing(condition: Filter, month: int) -> int:
    first, length = extent(month)
    measure, bits = _MEASURES[condition.measure], 0
    for index in range(length):
        value = measure(date_of(first + index))
        if (value % condition.every if condition.every else value) in condition.values:
            bits |= 2 << index
    return bits


@lru_cache(maxsize=4096)
def _moving_day(name: str, item: str, month: int) -> int:
    from croniter import croniter

    length = extent(month)[1]
    if item.startswith("l-"):
        return 1 << length >> int(item[2:])
    item = f"{length}w" if item == "lw" else item
    if item.endswith("w") and int(item[:-1]) > length:  # croniter would take the month's last day
        return 0
    first = datetime(month // 12, month % 12 + 1, 1)
    expression = f"0 0 * * {item}" if name == WEEKDAY else f"0 0 {item} * *"
    found = croniter(expression, first - timedelta(minutes=1)).get_next(datetime)
    return 1 << found.day if found.month == first.month else 0
