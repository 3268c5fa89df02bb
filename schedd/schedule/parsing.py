"""From the texts of a job's `schedule` and `except` to a schedule that can fire."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import tzinfo
from functools import lru_cache
from math import ceil, floor

from schedd.schedule.cron import read_cron
from schedd.schedule.days import EVERY_DAY, Days
from schedd.schedule.errors import MOST_RULES, ScheduleError, quoted, too_many_rules
from schedd.schedule.fields import MAYBE_HASHED, MONTH_NUMBERS
from schedd.schedule.phrases import read_phrase
from schedd.schedule.rule import Rule
from schedd.schedule.schedule import Schedule
from schedd.schedule.zones import FOREVER

_LONGEST_TEXT = 4096
_ALL_REMOVED = "its exceptions remove every one of its times"
# A phrase starts with a word, a date, a time of day, an ordinal, or a day and its month.
_PHRASE = re.compile(
    r"[a-z]{2}|@every |\d{4}-\d\d?-|\d+(?::|st|nd|rd|th| ?[ap]\.?m)"
    rf"|\d+ (?:of )?(?:{'|'.join(MONTH_NUMBERS)})\b"
)
_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—−", "-"))


def parse(
    texts: str | Sequence[str],
    zone: tzinfo,
    *,
    seed: str = "",
    excepting: Sequence[str] = (),
    start: float | None = None,
    end: float | None = None,
) -> Schedule:
    """The union of `texts`, less `excepting`, from `start` through `end`. `seed` picks H and ~."""
    if not texts and not isinstance(texts, str):
        raise ScheduleError('the list of schedules is empty; expected one such as "30 2 * * *".')
    rules, at_boot = _read(texts, zone, seed, covering=False)
    first = 0 if start is None else ceil(max(start, 0))
    last = FOREVER if end is None else floor(min(end, FOREVER))
    if first > last:
        raise ScheduleError("the schedule can never fire: its end is before its start.")
    if rules and (first or last < FOREVER):
        rules = _surviving(
            rules, zone, first, last, "none of its times is between its start and end"
        )
    if rules and excepting:
        exceptions, _ = _read(excepting, zone, seed, covering=True)
        rules = _surviving(
            [rule.less(exceptions) for rule in rules], zone, first, last, _ALL_REMOVED
        )
    return Schedule(rules, zone, at_boot, first, last)


def _surviving(
    rules: Sequence[Rule], zone: tzinfo, first: int, last: int, cause: str
) -> tuple[Rule, ...]:
    """Drop the rules that have no slot, or each `next_after` would search them in vain."""
    live = tuple(rule for rule in rules if _has_slot(rule, zone, first, last))
    if not live:
        raise ScheduleError(f"the schedule can never fire: {cause}.")
    return live


def _has_slot(rule: Rule, zone: tzinfo, first: int, last: int) -> bool:
    # Intervals and nested exceptions are searched day by day, and one may reach back to 1970:
    # look behind its end before looking through it.
    ends = [other.end + 1 for other in rule.exceptions if other.step or other.exceptions]
    slots = (rule.seek(zone, max(origin, first), 1) for origin in (*ends, first))
    return any(slot is not None and slot <= last for slot in slots)


def _read(
    texts: str | Sequence[str], zone: tzinfo, seed: str, covering: bool
) -> tuple[tuple[Rule, ...], bool]:
    """The rules, and whether there is @reboot. Jobs share a result unless the seed affects it."""
    texts = (texts,) if isinstance(texts, str) else tuple(texts)
    whole = unicodedata.normalize("NFKC", " ".join(texts)).lower()
    is_hashed = ("h" in whole or "~" in whole) and MAYBE_HASHED.search(whole)
    return _read_all(texts, zone, seed if is_hashed else "", covering)


@lru_cache(maxsize=2048)  # room for every minute of the day
def _read_all(
    texts: tuple[str, ...], zone: tzinfo, seed: str, covering: bool
) -> tuple[tuple[Rule, ...], bool]:
    rules: list[Rule] = []
    at_boot = False
    for text in texts:
        try:
            more, boots = _read_text(_tidy(text), zone, seed, covering)
        except ScheduleError as error:
            raise ScheduleError(f"{quoted(text)}: {error}") from None
        rules += more
        at_boot |= boots
        if len(rules) > MOST_RULES:
            raise too_many_rules()
    return tuple(rules), at_boot


def _tidy(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise ScheduleError(f"a schedule may have at most {_LONGEST_TEXT:,} characters.")
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_DASHES)
    return " ".join(text.lower().split())


def _read_text(text: str, zone: tzinfo, seed: str, covering: bool) -> tuple[Sequence[Rule], bool]:
    """As in Later.js, all that follows the first "except" is an exception to all before it."""
    wanted, *unwanted = _split(text, "except")
    parts = _split(wanted, "also")
    at_boot = "@reboot" in parts and not covering
    rules = [
        rule
        for part in parts
        if not (at_boot and part == "@reboot")
        for rule in _read_part(part, zone, seed, covering)
    ]
    for rule in rules:
        if not _can_fire(rule, zone):
            raise ScheduleError("it can never fire: no date and time meets all of its conditions.")
    if unwanted:
        if at_boot:
            raise ScheduleError("@reboot has no times to make an exception to.")
        exceptions = tuple(
            rule
            for clause in unwanted
            for part in _split(clause, "also")
            for rule in _read_part(part, zone, seed, covering=True)
        )
        narrowed = [rule.less(exceptions) for rule in rules]
        return _surviving(narrowed, zone, 0, FOREVER, _ALL_REMOVED), False
    return rules, at_boot


def _split(text: str, word: str) -> list[str]:
    if word not in text:
        return [text]
    parts = [part.strip() for part in re.split(rf"[,;]? ?\b(?:and )?{word}\b", text)]
    if not all(parts):
        raise ScheduleError(f'expected a schedule on each side of "{word}".')
    return parts


def _read_part(text: str, zone: tzinfo, seed: str, covering: bool) -> list[Rule]:
    if not text:
        raise ScheduleError('it is empty; expected a schedule such as "30 2 * * *" or "every 5m".')
    if text == "@reboot":
        raise ScheduleError("@reboot has no times, so it cannot be an exception.")
    if _PHRASE.match(text):
        return read_phrase(text.removeprefix("@"), zone, covering)
    return [read_cron(text, seed, covering)]


def _can_fire(rule: Rule, zone: tzinfo) -> bool:
    if rule.step or rule.times.window or rule.start or rule.end < FOREVER:
        return rule.seek(zone, 0, 1) is not None
    return rule.days is EVERY_DAY or _has_a_day(rule.days)


def _has_a_day(days: Days) -> bool:
    # Every month has the first 28 days, and in time each of them falls on every weekday.
    is_simple = not (days.years or days.filters or days.weekdays.moving)
    if is_simple and days.month_days.bits & (2 << 28) - 1:
        return True
    return any(map(days.of_month, range(1970 * 12, 2100 * 12)))
