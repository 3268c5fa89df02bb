"""Cron expressions and their aliases."""

import re
from contextlib import suppress

from schedd.schedule.days import make_days
from schedd.schedule.describe import day_field
from schedd.schedule.errors import ScheduleError, quoted
from schedd.schedule.fields import (
    HOUR,
    MAYBE_HASHED,
    MINUTE,
    MONTH,
    MONTH_DAY,
    SECOND,
    WEEKDAY,
    YEAR,
    field,
    unhash,
)
from schedd.schedule.foreign import quartz_weekdays, weekdays_by_name
from schedd.schedule.rule import Rule
from schedd.schedule.times import make_times
from schedd.text import plural, respelling

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ORDER = (SECOND, MINUTE, HOUR, MONTH_DAY, MONTH, WEEKDAY, YEAR)


def read_cron(text: str, seed: str, is_exception: bool) -> Rule:
    """Read an expression or an alias. In an exception, five fields stand for whole minutes."""
    if text.startswith("@"):
        if text not in _ALIASES:
            known = [*_ALIASES, "@reboot"]
            raise ScheduleError(f"expected one of {', '.join(known)}.{respelling(text, known)}")
        text = _ALIASES[text]
    words = text.split()
    try:
        rule = _rule(words, seed, is_exception, hashed=bool(MAYBE_HASHED.search(text)))
    except ScheduleError as error:
        if len(words) <= 5:
            raise
        raise _with_hint(error, words) from None
    return _check_quartz_weekdays(rule, words) if len(words) > 5 and words[3] == "?" else rule


def _check_quartz_weekdays(rule: Rule, words: list[str]) -> Rule:
    """Refuse or warn of weekday numbers that Quartz, whose Sunday is 1, would read differently.

    Seven fields with "?" can only be Quartz's. Six may be Spring's, which counts as cron does.
    """
    theirs, ours = quartz_weekdays(words[5]), weekdays_by_name(words[5], 0)
    if theirs is None or MAYBE_HASHED.search(words[5]):
        return rule
    if field(WEEKDAY, theirs)[2:] == rule.days.weekdays[2:]:
        return rule
    if len(words) == 6:
        remark = (
            f"the day-of-week field ({words[5]}) is read as {day_field(rule.days.weekdays)}, as in "
            f'cron and Spring. If it is from Quartz, where Sunday is 1, write "{theirs}"'
        )
        return rule._replace(remark=remark)
    in_quartz, in_cron = (" ".join([*words[:5], days, words[6]]) for days in (theirs, ours))
    raise ScheduleError(
        "this is Quartz's form, in which Sunday is 1, while in cron Monday is. Name the days: "
        f"{quoted(in_quartz)} as Quartz reads it, or {quoted(in_cron)} as cron does."
    )


def _rule(words: list[str], seed: str, is_exception: bool, hashed: bool) -> Rule:
    if not 5 <= len(words) <= 7:
        is_interval = len(words) < 3 and words[0][0].isdigit() and words[-1][-1].isalpha()
        hint = ' An interval starts with "every".' if is_interval else ""
        raise ScheduleError(
            f"found {plural(len(words), 'field')}; expected 5 (minute, hour, day of month, month, "
            f"day of week), 6 with seconds first, or 7 with the year last.{hint}"
        )
    if len(words) == 5:
        words = ["*" if is_exception else "0", *words]
    if len(words) == 6:
        words = [*words, "*"]
    if hashed:
        words = [
            unhash(name, word, seed) if "h" in word or "~" in word else word
            for name, word in zip(_ORDER, words, strict=True)
        ]
    second, minute, hour, month_day, month, weekday, year = map(field, _ORDER, words)
    # Like cron, look only at a field's first character: */2 counts as a star, and 0-59 does not.
    either = month_day.text[0] != "*" and weekday.text[0] != "*"
    fixed = minute.text[0] != "*" and hour.text[0] != "*"
    days = make_days(month_day, month, weekday, year, either)
    return Rule(days, make_times(hour, minute, second), fixed)


def _with_hint(error: ScheduleError, words: list[str]) -> ScheduleError:
    """Name the usual causes of a bad expression that has more than five fields."""
    joined = re.sub(r" ?([,/-]) ?", r"\1", " ".join(words))
    with suppress(ScheduleError):
        _rule(joined.split(), "", is_exception=False, hashed=True)
        return ScheduleError(f"a field cannot hold a blank: write {quoted(joined)}.")
    try:
        _rule(words[:5], "", is_exception=False, hashed=True)
    except ScheduleError:
        return error
    if words[5][0] in "*?0123456789":
        return error if len(words) > 7 else ScheduleError(f"{error} Seconds come first here.")
    return ScheduleError(
        f"{error} If {quoted(' '.join(words[5:]))} is the command, leave it out of the schedule."
    )
