"""Reading holidays: whole days, as dates, ranges of dates, or phrases such as "dec 25"."""

import re
from collections import defaultdict
from datetime import UTC
from functools import lru_cache

from schedd.schedule.days import EVERY_DAY, Days, Holidays, locate
from schedd.schedule.errors import ScheduleError, quoted
from schedd.schedule.moments import DATE, read_date, with_plain_characters
from schedd.schedule.phrases import read_phrase
from schedd.schedule.times import ALL_DAY
from schedd.schedule.zones import DAY, FOREVER

MOST_DAYS, MOST_YEARLY, _LONGEST_TEXT = 10_000, 50, 200
_DATES = re.compile(rf"({DATE})(?: to ({DATE}))?", re.ASCII)
_EXPECTED = 'expected whole days, such as 2027-12-25, "2027-12-24 to 2027-12-31" or "dec 25"'


@lru_cache(maxsize=256)
def read_holidays(texts: tuple[str, ...]) -> Holidays:
    months: dict[int, int] = defaultdict(int)
    yearly: list[Days] = []
    count = 0
    for text in texts:
        for days in read_holiday(text):
            if isinstance(days, Days):
                yearly.append(days)
            else:
                count += len(days)
                for month, number in map(locate, days[:MOST_DAYS]):
                    months[month] |= 1 << number
            if count > MOST_DAYS or len(yearly) > MOST_YEARLY:
                raise too_many()
    return Holidays(dict(months), tuple(yearly))


def too_many() -> ScheduleError:
    return ScheduleError(
        f"there may be at most {MOST_DAYS:,} days of holidays, and {MOST_YEARLY} that are not "
        'written as dates, such as "dec 25".'
    )


def tidied(text: str) -> str:
    return " ".join(with_plain_characters(text).lower().split())


def read_holiday(text: str) -> list[range | Days]:
    match = _DATES.fullmatch(text)  # the usual case, which must be quick
    if match and (days := range(read_date(match[1]), read_date(match[2] or match[1]) + 1)):
        return [days]
    if len(text) > _LONGEST_TEXT or not text.strip() or re.search(r"\d[./]\d", text):
        raise ScheduleError(f"{_EXPECTED}, but found {quoted(text)}.")
    phrase = tidied(text)
    found: list[range | Days] = []
    try:
        rules = read_phrase(phrase, UTC, is_exception=True)
    except ScheduleError as error:
        raise ScheduleError(f"{_EXPECTED}, but {quoted(text)} is not read: {error}") from None
    for rule in rules:
        is_endless = (rule.start, rule.end) == (0, FOREVER)
        if rule.is_solid and rule.start % DAY == (rule.end + 1) % DAY == 0 and rule.start:
            found.append(range(rule.start // DAY, rule.end // DAY + 1))
        elif is_endless and rule.times is ALL_DAY and not rule.step and _names_days(rule.days):
            found.append(rule.days)
        else:
            raise ScheduleError(f"{_EXPECTED}, but found {quoted(text)}.")
    return found


def _names_days(days: Days) -> bool:
    """Whether it names particular days. A bare number or month is likelier to be a heading."""
    if days is EVERY_DAY or any(condition.holidays for condition in days.filters):
        return False
    has_dates = not (days.month_days.is_full or days.months.is_full)
    return has_dates or bool(days.filters) or not days.weekdays.is_full
