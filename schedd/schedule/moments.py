"""Single dates and times of day, as people type them."""

import re
from datetime import date, datetime, tzinfo
from math import floor
from typing import Literal

from schedd.schedule.errors import ScheduleError, quoted
from schedd.schedule.zones import day_of, instant_of, stretch_at
from schedd.text import suggestion

DATE = r"\d{4}-\d\d?-\d\d?"
CLOCK = r"\d\d?(?::\d\d){0,2} ?[ap]\.?m\b\.?|\d\d?(?::\d\d){1,2}|noon\b|midday\b|midnight\b"
OFFSET = r"z\b|utc\b|[+-]\d\d(?::?\d\d)?(?![\d:-])"
_NAMED_TIMES = {"midnight": 0, "noon": 12 * 3600, "midday": 12 * 3600}
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DAY = "|".join((DATE, *_NAMED_DAYS))
_YEARS = range(1970, 9999)


def read_date(text: str) -> int:
    try:
        when = date(*map(int, text.split("-")))
    except ValueError:
        raise ScheduleError(f"there is no date {quoted(text)}; expected YEAR-MONTH-DAY.") from None
    if when.year not in _YEARS:
        raise ScheduleError(f"{quoted(text)} is out of range; expected a year from 1970 to 9998.")
    return day_of(when)


def read_clock(text: str) -> int:
    """Seconds from midnight, for a text that matches CLOCK."""
    if text in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    hour, minute, second, *_ = (*map(int, re.findall(r"\d+", text)), 0, 0)
    is_12_hour = "m" in text
    if hour not in (range(1, 13) if is_12_hour else range(24)) or minute > 59 or second > 59:
        raise ScheduleError(
            f"there is no time {quoted(text)}; expected 00:00 to 23:59, or 1 to 12 with am or pm."
        )
    if is_12_hour:
        hour = hour % 12 + 12 * ("p" in text)
    return hour * 3600 + minute * 60 + second


def read_moment(zone: tzinfo, day: int, time: int, offset: str | None) -> int:
    if offset:
        try:
            digits = {"z": "+00", "utc": "+00"}.get(offset, offset)
            zone = datetime.fromisoformat(f"2000-01-01T00:00{digits}").tzinfo or zone
        except ValueError:
            raise ScheduleError(f"there is no UTC offset {quoted(offset)}.") from None
    return instant_of(zone, day, time)


def parse_time(
    text: str,
    zone: tzinfo,
    now: float,
    *,
    prefer: Literal["past", "future"] = "future",
    end_of_day: bool = False,
) -> float:
    """One instant. `prefer` places a bare time of day; `end_of_day` is for an inclusive end date.

    A time that the clocks skip means the end of the gap, and one that they repeat its first pass:
    the instants at which a job set for that time runs.
    """
    tidy = " ".join(text.lower().split()).removeprefix("at ")
    if tidy == "now":
        return now
    tidy = re.sub(rf"^({CLOCK}) (?:on )?({_DAY})$", r"\2 \1", tidy)
    pattern = rf"({_DAY})?(?:(?:^|t| | at )({CLOCK})(?:[.,](\d+))? ?({OFFSET})?)?"
    match = re.fullmatch(pattern, _from_compact_iso(tidy), re.ASCII)
    if not tidy or not match or (match[3] and match[2].count(":") < 2):
        raise ScheduleError(
            f'{quoted(text)} is not a time; expected one such as "2027-03-01 09:00", '
            '"2027-03-01T09:00:00+01:00", "02:30", "yesterday 9am" or "now".'
            + suggestion(
                tidy.partition(" ")[0], {*_NAMED_DAYS, *_NAMED_TIMES, "now"} - {*tidy.split()}
            )
        )
    named_day, clock, fraction, offset = match.groups()
    today = stretch_at(zone, floor(now)).day
    time = read_clock(clock) if clock else 0
    if not named_day:
        near = [read_moment(zone, today + shift, time, offset) for shift in range(-2, 3)]
        if prefer == "past":
            return max(instant for instant in near if instant <= now)
        return min(instant for instant in near if instant >= now)
    day = today + _NAMED_DAYS[named_day] if named_day in _NAMED_DAYS else read_date(named_day)
    if end_of_day and not clock:
        return instant_of(zone, day + 1) - 1
    return read_moment(zone, day, time, offset) + float(f"0.{fraction or 0}")


def _from_compact_iso(text: str) -> str:
    """Spell out ISO 8601's rarer forms, such as 20270301T0900Z and 2027-W09-1."""
    if re.match(r"\d{8}|\d{4}-?w|.{10}t\d\d(?![\d:])|.{10}t\d{4}", text):
        try:
            when = datetime.fromisoformat(text.upper())
        except ValueError:
            return text
        return (when if "t" in text or " " in text else when.date()).isoformat().lower()
    return text
