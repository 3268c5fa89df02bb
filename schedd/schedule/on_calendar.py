"""The calendar events of systemd's `OnCalendar`, as systemd.time(7) defines them."""

import re
from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

from schedd.schedule.days import make_days
from schedd.schedule.errors import ScheduleError, quoted
from schedd.schedule.fields import (
    ANY,
    HOUR,
    LIMITS,
    MINUTE,
    MONTH,
    MONTH_DAY,
    SECOND,
    WEEKDAY,
    WEEKDAYS,
    YEAR,
    Field,
)
from schedd.schedule.rule import Rule
from schedd.schedule.times import make_times
from schedd.schedule.zones import FOREVER
from schedd.text import respelling

_WORDS = {
    "minutely": "*:*",
    "hourly": "*:00",
    "daily": "00:00",
    "weekly": "mon",
    "monthly": "*-01",
    "quarterly": "01,04,07,10-01",
    **dict.fromkeys(("semiannually", "semi-annually", "biannually", "bi-annually"), "01,07-01"),
    **dict.fromkeys(("yearly", "annually", "anually"), "01-01"),
}
# Its week starts on Monday, and no range wraps round.
_DAY_NUMBERS = {name[:n]: day or 7 for day, name in enumerate(WEEKDAYS) for n in (3, None)}
_LIMITS = LIMITS | {YEAR: (1970, 2199)}
_FURTHEST_FROM_END = 28
_LIST = r"[^-~: ]+"
_EVENT = re.compile(
    r"(?:(?P<weekdays>[a-z][a-z.,-]*?),?(?: |$))?"
    rf"(?:(?:(?P<year>{_LIST})-)?(?P<month>{_LIST})(?P<joint>[-~])(?P<day>{_LIST})(?: |$))?"
    rf"(?:(?P<hour>{_LIST}):(?P<minute>{_LIST})(?::(?P<second>{_LIST}))?)?"
)
_ITEM = re.compile(r"(\d{1,9})(?:\.\.(\d{1,9}))?(?:/(\d{1,9}))?", re.ASCII)
_ZONE = re.compile(r"[A-Za-z][\w+-]*(?:/[\w+-]+)*", re.ASCII)


def own_zone(event: str) -> tzinfo | None:
    """The zone that an event ends with, if this host has it."""
    *others, name = event.split() or [""]
    if not (others and _ZONE.fullmatch(name)):
        return None
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (OSError, ValueError, KeyError):
        return None


def read_event(event: str) -> Rule:
    words, zone = event.split(), own_zone(event)
    text = " ".join(words[:-1] if zone else words).lower()
    if re.fullmatch(r"@\d{1,12}", text, re.ASCII) and int(text[1:]) <= FOREVER:
        return Rule(start=int(text[1:]), end=int(text[1:]), zone=zone)
    if not text or not (match := _EVENT.fullmatch(_WORDS.get(text, text))):
        raise _malformed(words, zone)
    parts = match.groupdict()
    day = parts["day"] or "*"
    days = make_days(
        _from_end(day) if parts["joint"] == "~" and day != "*" else _field(MONTH_DAY, day),
        _field(MONTH, parts["month"] or "*"),
        _weekdays(parts["weekdays"]) if parts["weekdays"] else ANY[WEEKDAY],
        _field(YEAR, parts["year"] or "*"),
        False,
    )
    hours, minutes, seconds = (_field(name, parts[name] or "0") for name in (HOUR, MINUTE, SECOND))
    is_fixed = "*" not in (hours.text, minutes.text)
    return Rule(days, make_times(hours, minutes, seconds), is_fixed, zone=zone)


def _malformed(words: list[str], zone: tzinfo | None) -> ScheduleError:
    form = 'expected "WEEKDAYS YEAR-MONTH-DAY HOUR:MINUTE:SECOND ZONE" or a part of it, such as '
    form += '"Mon..Fri 02:30" or "*-*-01 04:00", or a word such as "daily".'
    if words[1:] and not zone and _ZONE.fullmatch(words[-1]):
        before = " ".join(words[:-1]).lower()
        if _EVENT.fullmatch(before) and (":" in before or "/" in words[-1] or before in _WORDS):
            return ScheduleError(
                f"this host has no time zone {quoted(words[-1])}; expected an IANA name with its "
                'capitals, such as "Europe/Berlin".'
            )
    if len(words) >= 5 or (words and words[0].lower() in ("every", "at", "on")):
        form += ' A cron expression or a phrase goes in "schedule".'
    return ScheduleError(form)


def _weekdays(text: str) -> Field:
    bits = 0
    for item in text.split(","):
        names = re.split(r"\.\.|-", item, maxsplit=1)
        if unknown := [name for name in names if name not in _DAY_NUMBERS]:
            raise ScheduleError(
                f'expected a weekday such as "Mon", or a word such as "daily", but found '
                f"{quoted(unknown[0])}.{respelling(unknown[0], [*_DAY_NUMBERS, *_WORDS])}"
            )
        first, last = _DAY_NUMBERS[names[0]], _DAY_NUMBERS[names[-1]]
        if first > last:
            raise ScheduleError(
                f"the range {quoted(item)} runs backwards, since the week starts on Monday. "
                'Write two, as in "Fri..Sun,Mon".'
            )
        for day in range(first, last + 1):
            bits |= 1 << day % 7
    return Field(WEEKDAY, text, bits)


def _field(name: str, text: str) -> Field:
    if text == "*":
        return ANY[name]
    values = {value for item in text.split(",") for value in _values(name, item, *_LIMITS[name])}
    return Field(name, text, sum(1 << value for value in values))


def _from_end(text: str) -> Field:
    """Read the days after "~". 1 is the month's last, and a step with no range goes towards it."""
    items = text.split(",")
    counts = {n for item in items for n in _values(MONTH_DAY, item, 1, _FURTHEST_FROM_END, way=-1)}
    moving = tuple(f"l-{n - 1}" if n > 1 else "l" for n in sorted(counts, reverse=True))
    return Field(MONTH_DAY, f"~{text}", 0, moving)


def _values(name: str, item: str, low: int, high: int, way: int = 1) -> range:
    def unexpected(expected: str) -> ScheduleError:
        return ScheduleError(f"the {name} field has {quoted(item)}; expected {expected}.")

    whole = re.sub(r"(?<=\d)\.0+(?!\d)", "", item) if name == SECOND else item
    if name == SECOND and re.search(r"\d\.\d", whole):
        raise unexpected("whole seconds, since a slot has no fraction")
    if not (match := _ITEM.fullmatch(whole)):
        raise unexpected("*, a value, a range such as 1..5, or a step such as 0/5")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if name == YEAR:
        first, last = (n + (2000 if n < 70 else 1900 if n < 100 else 0) for n in (first, last))
    if not step:
        raise unexpected("a step of 1 or more")
    if first > last:
        raise unexpected("the lower value first")
    values = range(first, last + 1, step)
    if not low <= first <= values[-1] <= high:
        raise unexpected(f"{low} to {high}")
    if match[3] and not match[2]:
        values = range(first, high + 1 if way > 0 else low - 1, way * step)
        if len(values) < 2:
            raise unexpected(f"a step that stays within {low} to {high}")
    return values
