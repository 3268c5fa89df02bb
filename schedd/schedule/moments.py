"""Single dates and times of day, as people type them."""

import re
import unicodedata
from datetime import date, datetime, timedelta, tzinfo
from math import floor
from typing import Literal

from schedd.schedule.errors import ScheduleError, quoted
from schedd.schedule.fields import WEEKDAY_NUMBERS
from schedd.schedule.zones import DAY, FOREVER, date_of, day_of, instant_of, segment_at
from schedd.text import respelling

DATE = r"\d{4}-\d\d?-\d\d?"
CLOCK = r"\d\d?(?::\d\d){0,2} ?[ap]\.?m\b\.?|\d\d?(?::\d\d){1,2}|noon\b|midday\b|midnight\b"
OFFSET = r"z\b|(?:utc|gmt)\b(?![+-])|[+-]\d\d(?::?\d\d)?(?![\d:-])"
FRACTION = r"(?<=:\d\d:\d\d)[.,]\d+(?![\d:]|-\d\d?-)"  # of a second
SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": DAY, "week": 7 * DAY}
UNITS = {
    spelling: unit
    for unit, others in {
        "second": "s sec secs",
        "minute": "m min mins",
        "hour": "h hr hrs",
        "day": "d",
        "week": "w wk wks",
        "month": "",
        "year": "y yr yrs",
    }.items()
    for spelling in (unit, f"{unit}s", *others.split())
}
_NAMED_TIMES = {"midnight": 0, "noon": 12 * 3600, "midday": 12 * 3600}
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DAY = "|".join((DATE, *_NAMED_DAYS, rf"(?:last |next )?(?:{'|'.join(WEEKDAY_NUMBERS)})\b"))
_AMOUNT = r"(\d{1,9}(?:\.\d{1,9})? ?|an? )([a-z]+)"
_DISTANCE = re.compile(rf"(in )?((?:{_AMOUNT},? ?(?:and )?){{1,5}}?)( ago| from now)?", re.ASCII)
_OTHER_ISO = re.compile(
    r"(?<![\w:.-])(?P<date>\d{4}-\d\d-\d\d|\d{8}|\d{4}-?w\d\d-?\d|\d{4}-\d{3})(?![\d-])"
    r"(?:t(?P<time>\d\d(?:\d\d){0,2})(?![\d:]))?",
    re.ASCII,
)
_WEEKDAY_AND_DATE = re.compile(rf"({'|'.join(WEEKDAY_NUMBERS)}),? (({DATE}).*)", re.ASCII)
_WITH_ZONE_NAME = re.compile(rf"({DATE}) (\d\d:\d\d(?::\d\d)?) (?!utc|gmt)([a-z]{{3,5}})", re.ASCII)
_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—−", "-"))
_YEARS = range(1970, 9999)


def with_plain_characters(text: str) -> str:
    """Without the dashes, blanks and wide forms that word processors put in."""
    return unicodedata.normalize("NFKC", text).translate(_DASHES)


def refuse_capital_m(text: str) -> None:
    """Refuse a unit such as "3M", which is months to systemd and would be minutes here."""
    if match := re.search(r"(?:(\d+) ?|(?i:every) )M(?![A-Za-z])", text):
        count = match[1] or "1"
        raise ScheduleError(
            f'"M" could mean minutes or months. Write "{count} minutes" or "{count} months".'
        )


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
            digits = "+00" if offset.isalpha() else offset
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
    """One instant. `prefer` places a bare time or weekday; `end_of_day` makes a date inclusive.

    A time that the clocks skip means the end of the gap, and one that they repeat its first pass:
    the instants at which a job set for that time runs.
    """
    tidy = " ".join(text[:200].lower().split()).removeprefix("at ").removeprefix("on ")
    if tidy == "now":
        return now
    if (distance := _DISTANCE.fullmatch(tidy)) and bool(distance[1]) != bool(distance[5]):
        return _relative(text, zone, now, distance[2], -1 if distance[5] == " ago" else 1)
    tidy = _without_weekday(tidy)
    if printed := _WITH_ZONE_NAME.fullmatch(tidy):
        return _under_zone_name(zone, read_date(printed[1]), read_clock(printed[2]), printed[3])
    tidy = re.sub(rf"^({CLOCK}) (?:on )?({_DAY})$", r"\2 \1", tidy)
    pattern = rf"({_DAY})?(?:(?:^|t| | at )({CLOCK})({FRACTION})? ?({OFFSET})?)?"
    match = re.fullmatch(pattern, with_plain_iso(tidy), re.ASCII)
    if not tidy or not match:
        first = tidy.partition(" ")[0].rstrip(",")
        known = {*_NAMED_DAYS, *_NAMED_TIMES, *WEEKDAY_NUMBERS, "now"}
        raise ScheduleError(
            f'{quoted(text)} is not a time; expected one such as "2027-03-01 09:00", '
            '"2027-03-01T09:00:00+01:00", "02:30", "last tuesday 9am" '
            'or "in 10 minutes".' + ("" if first in known else respelling(first, known))
        )
    named_day, clock, fraction, offset = match.groups()
    today = segment_at(zone, floor(now)).day
    time = read_clock(clock) if clock else 0
    if not named_day:
        near = [read_moment(zone, today + shift, time, offset) for shift in range(-2, 3)]
        if prefer == "past":
            return max(instant for instant in near if instant <= now)
        return min(instant for instant in near if instant >= now)
    if named_day in _NAMED_DAYS:
        day = today + _NAMED_DAYS[named_day]
    elif named_day[0].isdigit():
        day = read_date(named_day)
    else:
        # With neither "last" nor "next", today counts unless its time is on the wrong side of now.
        which, _, weekday = named_day.rpartition(" ")
        way = {"last": -1, "next": 1}.get(which, -1 if prefer == "past" else 1)
        at_today = read_moment(zone, today, time, offset)
        nearest = today + way * bool(which or way * at_today < way * now)
        day = nearest + way * (way * (WEEKDAY_NUMBERS[weekday] - nearest - 4) % 7)
    if end_of_day and not clock:
        return instant_of(zone, day + 1) - 1
    return read_moment(zone, day, time, offset) + float(f"0.{(fraction or '.0')[1:]}")


def _without_weekday(text: str) -> str:
    """Drop the name of the day before a date, as in the times that schedd prints."""
    if not (match := _WEEKDAY_AND_DATE.fullmatch(text)):
        return text
    when = date_of(read_date(match[3]))
    if when.isoweekday() % 7 != WEEKDAY_NUMBERS[match[1]] % 7:
        raise ScheduleError(f"{when} is a {when:%A}, not {quoted(match[1])}.")
    return match[2]


def _under_zone_name(zone: tzinfo, day: int, time: int, name: str) -> float:
    """The instant of a time with an abbreviation such as CEST, which must be the zone's own."""
    wall = datetime.combine(date_of(day), datetime.min.time(), zone) + timedelta(seconds=time)
    for each in (wall, wall.replace(fold=1)):
        if (each.tzname() or "").lower() == name:
            return each.timestamp()
    raise ScheduleError(
        f"the time is read in {zone}, which has {wall.tzname()} then, and not {name.upper()}. "
        'Give an offset such as "+01:00".'
    )


def _relative(text: str, zone: tzinfo, now: float, amounts: str, way: int) -> float:
    """The instant "in 1h 30m" or "2 days ago". Whole days keep the time on the wall clock."""
    refuse_capital_m(text)
    days, seconds = 0, 0.0
    for number, spelling in re.findall(_AMOUNT, amounts.replace("and ", "")):
        if UNITS.get(spelling) not in SECONDS:
            raise ScheduleError(f"{quoted(text)}: expected seconds, minutes, hours, days or weeks.")
        length = (1 if number[0] == "a" else float(number)) * SECONDS[UNITS[spelling]]
        if SECONDS[UNITS[spelling]] >= DAY and length % DAY == 0:
            days += int(length // DAY)
        else:
            seconds += length
    if not 0 <= now + way * (days * DAY + seconds) <= FOREVER - DAY:
        raise ScheduleError(f"{quoted(text)} is out of range; expected a year from 1970 to 9998.")
    if days:
        segment = segment_at(zone, floor(now))
        now = instant_of(zone, segment.day + way * days, floor(now) - segment.midnight) + now % 1
    return now + way * seconds


def with_plain_iso(text: str) -> str:
    """Spell out ISO 8601's other forms, such as 20270301t0900z, 2027-w09-1 and 2027-060."""

    def plain(match: re.Match[str]) -> str:
        typed, time = match["date"], match["time"]
        try:
            if len(typed) == 8 and typed[4] == "-":
                when = date(int(typed[:4]), 1, 1) + timedelta(int(typed[5:]) - 1)
                typed = when.isoformat() if when.year == int(typed[:4]) else ""
            day = date.fromisoformat(typed.upper()).isoformat()
        except (ValueError, OverflowError):
            return match[0]
        return f"{day}t{time[:2]}:{time[2:4] or '00'}:{time[4:] or '00'}" if time else day

    return _OTHER_ISO.sub(plain, text)
