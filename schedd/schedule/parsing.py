"""From the texts of a job's `schedule` and `except` to a schedule that can fire."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from datetime import tzinfo
from functools import lru_cache
from math import ceil, floor
from typing import NamedTuple

from schedd.schedule import search
from schedd.schedule.cron import read_cron
from schedd.schedule.days import EVERY_DAY, NO_HOLIDAYS, Holidays
from schedd.schedule.delays import Delay, by_origin, read_delays
from schedd.schedule.effort import LOADING, READING, Effort, OutOfEffort
from schedd.schedule.errors import MOST_RULES, ForeignSyntax, ScheduleError, quoted, too_many_rules
from schedd.schedule.fields import MAYBE_HASHED, MONTH_NUMBERS
from schedd.schedule.foreign import SYSTEMD, recognise
from schedd.schedule.moments import refuse_capital_m, with_plain_characters, with_plain_iso
from schedd.schedule.phrases import read_phrase
from schedd.schedule.rule import Rule
from schedd.schedule.schedule import Schedule
from schedd.schedule.times import bits_of
from schedd.schedule.words import BUSINESS
from schedd.schedule.zones import FOREVER

_LONGEST_TEXT = 4096
_EVENT = re.compile(r"\s*OnCalendar\s*=\s*", re.IGNORECASE)  # `on_calendar` is stored with this
_MOST_ERRORS = 10
_ALL_REMOVED = "its exceptions remove every one of its times"
# A phrase starts with a word, a date, a time of day, an ordinal, or a day and its month.
_PHRASE = re.compile(
    r"[a-z]{2}|@every |\d{4}-\d\d?-|\d+(?::|st|nd|rd|th| ?[ap]\.?m)"
    rf"|\d+ (?:of )?(?:{'|'.join(MONTH_NUMBERS)})\b"
)
_RANGE_OR_STEP = re.compile(r"\b\w+ ?(?:[-/~]|to |thr[a-z]+ |until ) ?\w+(?:/\d+)?")


class _Parsed(NamedTuple):
    """The result of reading a list of texts."""

    rules: tuple[Rule, ...]
    delays: tuple[Delay, ...]
    errors: tuple[ScheduleError, ...]
    effort: int  # that it took, so that a cached result counts the same


class _Context(NamedTuple):
    """All that the meaning of a text depends on."""

    zone: tzinfo
    seed: str
    holidays: Holidays
    is_exception: bool = False


def parse(
    texts: str | Sequence[str],
    zone: tzinfo,
    *,
    seed: str = "",
    excepting: Sequence[str] = (),
    start: float | None = None,
    end: float | None = None,
    holidays: Sequence[str] = (),
) -> Schedule:
    """The union of `texts`, less `excepting`, from `start` through `end`. `seed` picks H and ~."""
    if not texts and not isinstance(texts, str):
        raise ScheduleError('the list of schedules is empty; expected one such as "30 2 * * *".')
    texts = (texts,) if isinstance(texts, str) else tuple(texts)
    excepting = tuple(excepting)
    context = _Context(zone, _seed_of(texts + excepting, seed), _holidays(holidays))
    return _parse(texts, context, excepting, start, end, _own_zones(texts))


@lru_cache(maxsize=2048)
def _parse(
    texts: tuple[str, ...],
    context: _Context,
    excepting: tuple[str, ...],
    start: float | None,
    end: float | None,
    own_zones: tuple[tzinfo | None, ...],
) -> Schedule:
    effort = Effort(LOADING)
    rules, delays = _valid(_read(texts, context), effort)
    zone, waits = context.zone, by_origin(delays)
    if any(own_zones):
        rules, zone = _in_common_zone(rules, zone, has_exceptions=bool(excepting))
    first = 0 if start is None else ceil(max(start, 0))
    last = FOREVER if end is None else floor(min(end, FOREVER))
    if first > last:
        raise ScheduleError("the schedule can never fire: its end is before its start.")
    if rules and (first or last < FOREVER):
        cause = "none of its times is between its start and end"
        rules = _surviving(rules, zone, first, last, effort, cause)
    allowed = None
    if excepting and (rules or any(waits.values())):
        of_exceptions = context._replace(zone=zone, is_exception=True)
        exceptions, _ = _valid(_read(excepting, of_exceptions), effort)
        if rules:
            narrowed = search.with_exceptions(rules, exceptions)
            rules = _surviving(narrowed, zone, first, last, effort, _ALL_REMOVED)
        if any(waits.values()):
            allowed = Rule().less(exceptions)
            _surviving([allowed], zone, first, last, effort, _ALL_REMOVED)
            search.check_cost([allowed], zone, first, last, effort)
    search.check_cost(rules, zone, first, last, effort)
    return Schedule(
        *(rules, zone, "boot" in waits, first, last),
        boot_delay=waits.get("boot", 0),
        after_run=waits.get("run", 0),
        allowed=allowed,
        holidays=context.holidays if has_business_days(texts + excepting) else None,
    )


def has_business_days(texts: Sequence[str]) -> bool:
    whole = unicodedata.normalize("NFKC", " ".join(texts)).lower()
    return any(word in whole for word in BUSINESS)


def _holidays(texts: Sequence[str]) -> Holidays:
    if not texts:
        return NO_HOLIDAYS
    from schedd.schedule.holidays import read_holidays

    return read_holidays(tuple(texts))


def _own_zones(texts: Sequence[str]) -> tuple[tzinfo | None, ...]:
    """The zones that events name. They are part of each cache's key, since tzdata may change."""
    if not (events := [text for text in texts if _EVENT.match(text)]):
        return ()
    from schedd.schedule.on_calendar import own_zone

    return tuple(map(own_zone, events))


def _in_common_zone(
    rules: Sequence[Rule], zone: tzinfo, has_exceptions: bool
) -> tuple[tuple[Rule, ...], tzinfo]:
    """Return the rules and the schedule's zone, which is the rules' own if they all share one."""
    zones = {str(rule.zone or zone): rule.zone or zone for rule in rules}
    if len(zones) == 1:
        (zone,) = zones.values()
    elif has_exceptions:
        raise ScheduleError(
            f"its times are in several zones ({', '.join(zones)}), so it is unclear which days "
            '"except" means. Give them one zone, or make a job for each.'
        )
    return tuple(it._replace(zone=None) if str(it.zone) == str(zone) else it for it in rules), zone


def text_problems(
    texts: Sequence[str],
    zone: tzinfo,
    seed: str,
    *,
    is_exception: bool,
    holidays: Sequence[str] = (),
) -> list[str]:
    """What is wrong with each schedule, or each exception, taken alone."""
    try:
        context = _Context(zone, seed, _holidays(holidays), is_exception)
    except ScheduleError:  # which is no fault of these texts
        return []
    return list(map(str, _read(texts, context).errors))


def _valid(texts: _Parsed, effort: Effort) -> tuple[tuple[Rule, ...], tuple[Delay, ...]]:
    if texts.errors:
        raise copy(texts.errors[0])  # a cached error would gather tracebacks
    if texts.effort > effort.left:
        raise search.too_intricate()
    effort.spend(texts.effort)
    return texts.rules, texts.delays


def _surviving(
    rules: Sequence[Rule], zone: tzinfo, first: int, last: int, effort: Effort, cause: str
) -> tuple[Rule, ...]:
    if not (live := search.surviving(rules, zone, first, last, effort)):
        raise ScheduleError(f"the schedule can never fire: {cause}.")
    return live


def _read(texts: Sequence[str], context: _Context) -> _Parsed:
    context = context._replace(seed=_seed_of(texts, context.seed))
    return _read_all(tuple(texts), context, _own_zones(texts))


def _seed_of(texts: Sequence[str], seed: str) -> str:
    """The seed if these texts use it, and else none, so that jobs can share a cached result."""
    if not seed:
        return ""
    whole = unicodedata.normalize("NFKC", " ".join(texts)).lower()
    return seed if ("h" in whole or "~" in whole) and MAYBE_HASHED.search(whole) else ""


@lru_cache(maxsize=2048)  # enough for every minute of the day
def _read_all(texts: tuple[str, ...], context: _Context, own_zones: object) -> _Parsed:
    """Read each text, and gather the errors. `own_zones` is only part of the cache's key."""
    rules: list[Rule] = []
    errors: list[ScheduleError] = []
    delays: list[Delay] = []
    effort = Effort(READING)
    expanded: set[str] = set()
    for text in texts:
        try:
            tidy = _tidy(text)
            # Each distinct range or step has to be expanded.
            ranges = set(_RANGE_OR_STEP.findall(tidy)) - expanded
            effort.spend(20 + 2 * len(tidy) + 150 * len(ranges))
            expanded.update(ranges)
            if (event := _EVENT.match(text)) and not context.is_exception:
                rules.append(_read_event(text[event.end() :], context.zone, effort))
            else:
                more, waits = _read_or_recognise(tidy, context, effort)
                rules += more
                delays += waits
            if len(rules) > MOST_RULES:
                raise too_many_rules()
        except OutOfEffort:
            errors.append(ScheduleError(f"{quoted(text)}: {search.too_intricate()}"))
        except ScheduleError as error:
            errors.append(type(error)(f"{quoted(text)}: {error}"))
        is_exhausted = bool(errors) and effort.left < 0
        if len(errors) == _MOST_ERRORS or len(rules) > MOST_RULES or is_exhausted:
            break
    return _Parsed(tuple(rules), tuple(delays), tuple(errors), READING - effort.left)


def _tidy(text: str) -> str:
    if len(text) <= _LONGEST_TEXT and not text.isascii():
        text = with_plain_characters(text)
    if len(text) > _LONGEST_TEXT:
        raise ScheduleError(f"a schedule may have at most {_LONGEST_TEXT:,} characters.")
    text = " ".join(text.split())
    if "M" in text and re.search("every|boot|run", text.lower()):
        refuse_capital_m(text)
    return with_plain_iso(text.lower())


def _read_event(text: str, zone: tzinfo, effort: Effort) -> Rule:
    from schedd.schedule.on_calendar import read_event

    rule = read_event(with_plain_characters(text))
    _check_fires(rule, zone, effort)
    return rule


def _read_or_recognise(
    text: str, context: _Context, effort: Effort
) -> tuple[Sequence[Rule], Sequence[Delay]]:
    """Read a text. If it is in another system's syntax, the error names that system."""
    try:
        return _read_text(text, context, effort)
    except ScheduleError:
        if re.match(r"(cron_)?tz ?=", text):
            raise ScheduleError('a time zone goes in the "timezone" key.') from None
        if (found := recognise(text)) is None:
            raise
    system, spelling = found
    hint = 'Write a cron expression such as "30 2 * * *", or a phrase such as "every 10 minutes".'
    with suppress(ScheduleError):
        if spelling and _read_text(with_plain_iso(spelling), context, effort):
            hint = f"Here, write {quoted(spelling)}."
    if system == SYSTEMD and not context.is_exception:
        system += ', which goes in the "on_calendar" key'
    raise ForeignSyntax(f"this is {system}. {hint}")


def _read_text(
    text: str, context: _Context, effort: Effort
) -> tuple[Sequence[Rule], Sequence[Delay]]:
    """Read one text. As in Later.js, all after the first "except" applies to all before it."""
    wanted, *unwanted = _split(text, "except")
    parts = _split(wanted, "also")
    rules: list[Rule] = []
    delays: list[Delay] = []
    for part in parts:
        if not context.is_exception and (waits := read_delays(part)):
            delays += waits
        else:
            rules += _read_part(part, context)
    if len(rules) > MOST_RULES:
        raise too_many_rules()
    for rule in rules:
        _check_fires(rule, context.zone, effort)
    if unwanted:
        if any(delay.seconds for delay in delays):
            raise ScheduleError('the exceptions to such a wait go in the "except" key.')
        if delays:
            raise ScheduleError("@reboot has no times to make an exception to.")
        exceptions = tuple(
            rule
            for clause in unwanted
            for part in _split(clause, "also")
            for rule in _read_part(part, context._replace(is_exception=True))
        )
        narrowed = search.with_exceptions(rules, exceptions)
        return _surviving(narrowed, context.zone, 0, FOREVER, effort, _ALL_REMOVED), ()
    return rules, delays


def _split(text: str, word: str) -> list[str]:
    if word not in text:
        return [text]
    parts = [part.strip() for part in re.split(rf"[,;]? ?\b(?:and )?{word}\b", text)]
    if not all(parts):
        raise ScheduleError(f'expected a schedule on each side of "{word}".')
    return parts


def _read_part(text: str, context: _Context) -> list[Rule]:
    if not text:
        raise ScheduleError('it is empty; expected a schedule such as "30 2 * * *" or "every 5m".')
    if read_delays(text):
        raise ScheduleError(f"{text} has no times, so it cannot be an exception.")
    if _PHRASE.match(text):
        return read_phrase(
            text.removeprefix("@"), context.zone, context.is_exception, context.holidays
        )
    return [read_cron(text, context.seed, context.is_exception)]


def _check_fires(rule: Rule, zone: tzinfo, effort: Effort) -> None:
    if not _can_fire(rule, zone, effort):
        raise ScheduleError("it can never fire: no date and time meets all of its conditions.")


def _can_fire(rule: Rule, zone: tzinfo, effort: Effort) -> bool:
    days = rule.days
    if rule.is_solid:
        return rule.start <= rule.end
    if not (rule.step or rule.times.window or rule.start or rule.end < FOREVER):
        # Every month has the first 28 days, and in time each of them falls on every weekday.
        is_simple = not (days.years or days.filters or days.weekdays.moving)
        if days is EVERY_DAY or (is_simple and days.month_days.bits & (2 << 28) - 1):
            return True
    try:
        return bool(bits_of(rule.times)) and rule.seek(zone, 0, 1, effort, FOREVER) is not None
    except OutOfEffort:
        raise search.not_found() from None
