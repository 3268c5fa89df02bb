"""One cron field, as a set of values. croniter expands each distinct range or step once."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from schedd.schedule.errors import ScheduleError, quoted
from schedd.text import respelling

WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
WEEKDAY_NUMBERS = {name[:n]: i for i, name in enumerate(WEEKDAYS) for n in (3, None)}
WEEKDAY_NUMBERS |= {"tues": 2, "weds": 3, "thur": 4, "thurs": 4}
MONTH_NUMBERS = {name[:n]: i for i, name in enumerate(MONTHS, 1) for n in (3, None)} | {"sept": 9}

SECOND, MINUTE, HOUR = "second", "minute", "hour"
MONTH_DAY, MONTH, WEEKDAY, YEAR = "day-of-month", "month", "day-of-week", "year"
# In the order of croniter's columns.
LIMITS = {
    MINUTE: (0, 59),
    HOUR: (0, 23),
    MONTH_DAY: (1, 31),
    MONTH: (1, 12),
    WEEKDAY: (0, 6),
    SECOND: (0, 59),
    YEAR: (1970, 2099),
}
NAMES = {MONTH: MONTH_NUMBERS, WEEKDAY: WEEKDAY_NUMBERS}
_RANGE = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d{1,4}))?", re.ASCII)
_HASHED = re.compile(r"(?:h(?:\((\w+)-(\w+)\))?|(\w*)~(\w*))(?:/(\d{1,4}))?", re.ASCII)
MAYBE_HASHED = re.compile(r"\bh\b|~")


class Field(NamedTuple):
    name: str
    text: str
    bits: int  # bit n is set if the value n matches
    moving: tuple[str, ...] = ()  # days that depend on the month: l, l-2, lw, 15w, l5, 2#1

    @property
    def values(self) -> list[int]:
        return [value for value in range(self.bits.bit_length()) if self.bits >> value & 1]

    @property
    def is_full(self) -> bool:
        return self.bits == ANY[self.name].bits

    @property
    def gaps(self) -> set[int]:
        """The distances from each value to the next, going round."""
        low, high = LIMITS[self.name]
        values = self.values
        following = [*values[1:], values[0] + high - low + 1]
        return {after - before for before, after in zip(values, following, strict=True)}


ANY = {name: Field(name, "*", (2 << high) - (1 << low)) for name, (low, high) in LIMITS.items()}


@lru_cache(maxsize=4096)
def field(name: str, text: str) -> Field:
    if text == "*" or (text == "?" and name in (MONTH_DAY, WEEKDAY)):
        return ANY[name]
    bits, moving = 0, []
    for item in text.split(","):
        if not item:
            raise ScheduleError(f"the {name} field {quoted(text)} has an empty list item.")
        if day := _moving_day(name, item):
            moving.append(day)
        else:
            bits |= _expand(name, item)
    return Field(name, text, bits, tuple(moving))


def field_of(name: str, items: Iterable[object]) -> Field:
    return field(name, ",".join(map(str, items)))


def common(one: Field, other: Field) -> Field:
    """The values that both fields have."""
    values = one._replace(bits=one.bits & other.bits).values
    if one.moving or not values:
        raise ScheduleError(f"its two conditions on the {one.name} do not fit together.")
    return field_of(one.name, values)


def unhash(name: str, text: str, seed: str) -> str:
    """Replace each H and ~ by the value that the seed picks."""
    from hashlib import blake2b

    items = text.split(",")
    for index, item in enumerate(items):
        if not (match := _HASHED.fullmatch(item)):
            continue
        low, high = (1, 28) if name == MONTH_DAY else LIMITS[name]  # days that every month has
        if first := match[1] or match[3]:
            low = _value(name, first)
        if last := match[2] or match[4]:
            high = _value(name, last)
        if low > high or name == YEAR:
            raise _unexpected(name, item, "a range from low to high, in any field but the year")
        key = f"{seed}\0{name}\0{index}".encode(errors="surrogatepass")
        draw = int.from_bytes(blake2b(key, digest_size=8).digest())
        step = _step(name, item, match[5])
        value = low + draw % min(step or high + 1, high - low + 1)
        items[index] = f"{value}-{high}/{step}" if step else str(value)
    return ",".join(items)


def _moving_day(name: str, item: str) -> str | None:
    """The item in one spelling, if it is one of the L, W and # forms."""
    if name == MONTH_DAY:
        if re.fullmatch(r"lw?|l-([1-9]|[12][0-9]|30)", item):
            return item
        if item.endswith("w"):
            return f"{_value(name, item[:-1] or item)}w"
    elif name == WEEKDAY:
        day, mark, nth = item.partition("#")
        if mark and nth not in ("1", "2", "3", "4", "5", "l"):
            raise _unexpected(name, item, "#1 to #5, since no month has more of one weekday")
        if mark:
            number = _value(name, day) % 7
            return f"l{number}" if nth == "l" else f"{number}#{nth}"
        if match := re.fullmatch(r"(\w|\w{3})l|l(\d)", item):
            return f"l{_value(name, match[1] or match[2]) % 7}"
    return None


@lru_cache(maxsize=4096)
def _expand(name: str, item: str) -> int:
    if not (match := _RANGE.fullmatch(item)):
        raise _unexpected(name, item, "*, a value, a range such as 1-5, or a step such as */5")
    step = _step(name, item, match[3])
    first, last = LIMITS[name]
    if match[1]:
        first = _value(name, match[1])
        if match[2]:
            last = last if (name, match[2]) == (MONTH_DAY, "l") else _value(name, match[2])
        elif not step:
            last = first
    if name == WEEKDAY:  # 0 and 7 are both Sunday
        first, last = (0, 6) if (first, last) == (0, 7) else (first % 7, last % 7)
    if first == last:  # croniter would read 9-9 as the whole field
        return 1 << first
    if name == YEAR and first > last:
        raise _unexpected(name, item, "the earlier year first")

    from croniter import croniter

    column = list(LIMITS).index(name)
    columns = ["*"] * len(LIMITS)
    columns[column] = f"{first}-{last}/{step or 1}"
    values = croniter.expand(" ".join(columns))[0][column]
    return ANY[name].bits if values == ["*"] else sum(1 << int(value) for value in values)


def _step(name: str, item: str, digits: str | None) -> int | None:
    if digits and not int(digits):
        raise _unexpected(name, item, "a step of 1 or more")
    return int(digits) if digits else None


def _value(name: str, word: str) -> int:
    names = NAMES.get(name, {})
    if word in names:
        return names[word]
    low, high = (0, 7) if name == WEEKDAY else LIMITS[name]
    if word.isascii() and word.isdigit() and len(word) < 9 and low <= int(word) <= high:
        return int(word)
    expected = f"{low} to {high}" + (f", or a name such as {next(iter(names))}" if names else "")
    raise _unexpected(name, word, expected, respelling(word, names))


def _unexpected(name: str, found: str, expected: str, hint: str = "") -> ScheduleError:
    return ScheduleError(f"the {name} field has {quoted(found)}; expected {expected}.{hint}")
