"""Recognising the syntax of other schedulers, to say how the same is written here."""

import re

from schedd.schedule.fields import WEEKDAYS

SYSTEMD = "systemd's OnCalendar syntax"
_DAYS = r"(?:[a-z]{3,9}(?:\.\.|-|,))*[a-z]{3,9}"
_PART = r"[\d*,./~]+"
_ON_CALENDAR = re.compile(
    rf"(?:({_DAYS}),?(?: |$))?(?:(?:({_PART})-)?({_PART})[-~]({_PART})(?: |$))?"
    rf"(?:({_PART}):({_PART})(?::({_PART}))?)?( [a-z_/]+)?"
)
_SYSTEMD_WORDS = {
    "minutely": "every minute",
    "quarterly": "every 3 months",
    "semiannually": "every 6 months",
}
_ISO_UNITS = {"d": "days", "w": "weeks", "th": "hours", "tm": "minutes", "ts": "seconds"}
_ISO_UNITS |= {"m": "months", "y": "years"}


def recognise(text: str) -> tuple[str, str | None] | None:
    """The system that a refused text seems to be written for, and our spelling if there is one."""
    if match := re.fullmatch(r"(rate|cron|at) ?\((.*)\)", text):
        kind, inner = match[1], match[2].strip()
        spellings = {"rate": f"every {inner}", "at": f"at {inner}", "cron": _from_aws(inner)}
        return "the syntax of AWS EventBridge", spellings[kind]
    if spelling := _from_aws(text):
        return "the syntax of AWS EventBridge, with the year last", spelling
    if match := re.fullmatch(r"p(t?)(\d+)([a-z])", text):
        unit = _ISO_UNITS.get(match[1] + match[3])
        return "an ISO 8601 duration", unit and f"every {match[2]} {unit}"
    if text.removeprefix("rrule:").startswith("freq="):
        return "an iCalendar rule", None
    value = re.sub(r"^oncalendar ?= ?", "", text)
    is_marked = value != text or re.search(r"\*[-:~]|[-:]\*|\.\.|:\d+/|^\d\d?-\d\d? \d+:", text)
    match = _ON_CALENDAR.fullmatch(value) if len(value) < 200 else None
    if value in _SYSTEMD_WORDS or (is_marked and match):
        spelling = _SYSTEMD_WORDS.get(value) or (value if value.isalpha() else _from_systemd(match))
        return SYSTEMD, spelling
    return None


def quartz_weekdays(text: str) -> str | None:
    """A day-of-week field in names, if its numbers count from Sunday as 1. None if they cannot."""
    is_out_of_range = re.search(r"(?<![#/\d])0*[089]|(?<![#/])[1-9]\d", text)
    return None if is_out_of_range else weekdays_by_name(text, 1)


def weekdays_by_name(weekdays: str, sunday: int) -> str:
    """A day-of-week field with names in place of its numbers."""
    return re.sub(
        r"(?<![#/\d])\d+", lambda number: WEEKDAYS[(int(number[0]) - sunday) % 7][:3], weekdays
    )


def _from_aws(text: str) -> str | None:
    fields = text.split()
    if len(fields) != 6 or "?" not in (fields[2], fields[4]):
        return None
    *others, weekdays, year = (field.replace("?", "*") for field in fields)
    if (days := quartz_weekdays(weekdays)) is None:
        return None
    return " ".join([*others, days] if year == "*" else ["0", *others, days, year])


def _from_systemd(match: re.Match[str] | None) -> str | None:
    if match is None or match[8] or "~" in match[0]:
        return None
    defaults = ("*", "*", "*", "*", "0", "0", "0")
    weekday, year, month, day, hour, minute, second = (
        re.sub(r"\b0(?=\d)", "", (part or default).replace("..", "-"))
        for part, default in zip(match.groups(), defaults, strict=False)
    )
    if weekday != "*" and day != "*":  # systemd wants both to match, and cron either
        return None
    fields = [minute, hour, day, month, weekday]
    if year != "*":
        return " ".join([second, *fields, year])
    return " ".join(fields if second == "0" else [second, *fields])
