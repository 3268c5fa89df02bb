"""Rules in words. The words come from the rules and not their text, so they show what was read."""

from collections.abc import Callable, Iterable, Sequence
from datetime import tzinfo
from itertools import groupby

from schedd.schedule.days import EVERY_DAY, Days
from schedd.schedule.fields import MONTHS, WEEKDAY, WEEKDAYS, Field
from schedd.schedule.rule import Rule
from schedd.schedule.times import ALL_DAY, Times
from schedd.schedule.zones import DAY, FOREVER, date_of, segment_at
from schedd.text import plural, to_datetime

_MOST_LISTED_TIMES = 8


def rules(union: Sequence[Rule], zone: tzinfo, is_exception: bool = False) -> str:
    """Put rules into words. Those of an exception are spans of time, and others are instants."""
    clauses = []
    for exceptions, sharing in groupby(union, lambda rule: rule.exceptions):
        alike = groupby(sharing, lambda rule: (rule.days, rule.start, rule.end, rule.zone))
        parts = [_group_in_words(list(group), zone, is_exception) for _, group in alike]
        clause = listed(parts) if is_exception else "; also ".join(parts)
        if exceptions:
            clause += f", except {rules(exceptions, zone, is_exception=True)}"
        clauses.append(clause)
    return (" and " if is_exception else "; also ").join(clauses)


def own_zone(rule: Rule) -> str:
    return f", by the clock of {rule.zone}" if rule.zone else ""


def moment(instant: int, zone: tzinfo) -> str:
    when = to_datetime(instant, zone)
    return f"{when.date()} {clock(when.hour * 3600 + when.minute * 60 + when.second)}"


def clock(time: int) -> str:
    return f"{time // 3600:02}:{time // 60 % 60:02}" + (f":{time % 60:02}" if time % 60 else "")


def bounds(start: int, end: int, zone: tzinfo) -> str:
    first, last = segment_at(zone, start), segment_at(zone, end)
    opens = str(date_of(first.day)) if start == first.midnight else moment(start, zone)
    closes = str(date_of(last.day)) if end == last.midnight + DAY - 1 else moment(end, zone)
    if opens == closes or (end - start == 59 and start % 60 == 0):
        return f"{'at' if ':' in opens else 'on'} {opens}"
    return " ".join([f"from {opens}"] * (start > 0) + [f"through {closes}"] * (end < FOREVER))


def window(times: Times) -> str:
    opens, closes = times.window or (0, DAY)
    until = f"through {clock(closes - 1)}" if closes % 60 == 1 else f"before {clock(closes)}"
    if opens and closes < DAY:
        return f"from {clock(opens)} {until.replace('before', 'to just before')}"
    return f"from {clock(opens)}" if opens else until if closes < DAY else ""


def every(seconds: int) -> str:
    unit, name = next(
        u for u in ((3600, "hour"), (60, "minute"), (1, "second")) if not seconds % u[0]
    )
    return f"every {name}" if seconds == unit else f"every {seconds // unit} {name}s"


def wait(seconds: int) -> str:
    parts = []
    for unit, name in ((DAY, "day"), (3600, "hour"), (60, "minute"), (1, "second")):
        count, seconds = divmod(seconds, unit)
        parts += [plural(count, name)] if count else []
    return " ".join(parts)


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _group_in_words(group: list[Rule], zone: tzinfo, is_exception: bool) -> str:
    """Describe rules that differ only in their times of day."""
    rule = group[0]
    limits = bounds(rule.start, rule.end, rule.zone or zone)
    if rule.is_one_off and not is_exception:
        return f"once, {limits}{own_zone(rule)}"
    clocks = [_clocks(each, is_exception) for each in group]
    if all(clocks):
        times = "at " + listed(clock(time) for time in sorted(set().union(*clocks)))
    else:
        times = listed(_times(each, is_exception) for each in group)
    days = _days(rule.days)
    if all(clocks) and not days.startswith(("on", "every")) and not limits.startswith("on"):
        days = f"every day {days}".strip()
    return (" ".join(filter(None, (times, days, limits))) or "always") + own_zone(rule)


def _clocks(rule: Rule, is_exception: bool) -> list[int]:
    """The times of day, if they are few enough to list and no interval says it better."""
    hours, minutes, seconds, limits = rule.times
    bits = 1 if is_exception and seconds.is_full else seconds.bits
    count = hours.bits.bit_count() * minutes.bits.bit_count() * bits.bit_count()
    if rule.step or limits or count > _MOST_LISTED_TIMES:
        return []
    return [
        hour * 3600 + minute * 60 + second
        for hour in hours.values
        for minute in minutes.values
        for second in seconds._replace(bits=bits).values
    ]


def _times(rule: Rule, is_exception: bool) -> str:
    hours, minutes, seconds, _ = rule.times
    if rule.times == ALL_DAY and is_exception and not rule.step:
        return ""
    fields = [(seconds, 1), (minutes, 60), (hours, 3600)]
    parts = []
    if rule.step:
        parts, fields = [every(rule.step)], fields[2:]
    elif is_exception:
        while fields and fields[0][0].is_full:
            del fields[0]
    else:
        # Name the rate by the finest field that has one, and the finer fields as an offset.
        while len(fields) > 1 and fields[0][0].bits == 1:
            del fields[0]
        finest, unit = fields[0]
        if finest.bits & 1 and finest.bits > 1 and len(finest.gaps) == 1:
            parts, fields = [every(finest.gaps.pop() * unit)], fields[1:]
        elif finest is hours:
            parts = ["every hour"]
    for index, (field, _) in enumerate(fields):
        if not field.is_full:
            lead = "of" if index and parts and not fields[index - 1][0].is_full else None
            lead = lead or ("in" if parts or (is_exception and field is hours) else "at")
            name = field.name + "s" * (field.bits.bit_count() > 1)
            parts.append(f"{lead} {name} {_runs(field.values, str)}")
        elif index and not fields[index - 1][0].is_full:
            parts.append(f"of every {field.name}")
    return " ".join(filter(None, (*parts, window(rule.times))))


def _days(days: Days) -> str:
    if days == EVERY_DAY:
        return ""
    parts = [condition.words for condition in days.filters]
    dates, weekdays = days.month_days, days.weekdays
    named = [day_field(field) for field in (dates, weekdays) if not field.is_full]
    if len(named) == 2:
        parts.append(f"on {named[0]}{', and also on' if days.either else ' if it is'} {named[1]}")
    elif named and not days.either:
        parts.append(f"on {named[0]}")
    if not days.months.is_full:
        months = _runs(days.months.values, lambda month: MONTHS[month - 1].title())
        if len(named) == 1 and parts and parts[-1].endswith(" of the month"):
            parts[-1] = parts[-1].removesuffix("the month") + months
        else:
            parts.append(f"in {months}")
    if days.years:
        parts.append("in " + _runs(days.years.values, str))
    return " ".join(parts)


def day_field(field: Field) -> str:
    parts = [_moving(item) if field.name != WEEKDAY else _nth(item) for item in field.moving]
    if field.name == WEEKDAY:
        from_monday = sorted(day or 7 for day in field.values)
        plain = [_runs(from_monday, lambda day: WEEKDAYS[day % 7].title())] if field.bits else []
        return listed(plain + parts) + " of the month" * bool(parts)
    plain = [f"the {_runs(field.values, ordinal)}"] if field.bits else []
    return f"{listed(plain + parts)} of the month"


def dates(bits: int) -> str:
    """Some days of one month."""
    return f"the {_runs([day for day in range(32) if bits >> day & 1], ordinal)}"


def _moving(item: str) -> str:
    if item.startswith("l-"):
        return f"the {ordinal(int(item[2:]) + 1)} day from the end"
    if item.startswith("l"):
        return "the last weekday" if item == "lw" else "the last day"
    return (
        "the first weekday"
        if item == "1w"
        else f"the weekday nearest the {ordinal(int(item[:-1]))}"
    )


def _nth(item: str) -> str:
    if item.startswith("l"):
        return f"the last {WEEKDAYS[int(item[1])].title()}"
    return f"the {ordinal(int(item[2]))} {WEEKDAYS[int(item[0])].title()}"


def ordinal(number: int) -> str:
    is_teen = 11 <= number % 100 <= 13
    suffix = "th" if is_teen else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def _runs(values: list[int], name: Callable[[int], str]) -> str:
    """1, 2, 3, 7 as "1 through 3 and 7"."""
    parts = []
    for _, pairs in groupby(enumerate(values), lambda pair: pair[1] - pair[0]):
        run = [name(value) for _, value in pairs]
        parts += [f"{run[0]} through {run[-1]}"] if len(run) > 2 else run
    return listed(parts)
