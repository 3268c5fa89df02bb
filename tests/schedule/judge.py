"""What the words of a phrase say, worked out by brute force and with none of schedd's code.

It knows the phrases that `test_generated_phrases` makes, to the minute and in UTC. A text that
it cannot read whole has no meaning, and must be refused.
"""

import calendar
import re
from dataclasses import dataclass, field
from datetime import date

WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
MONTHS = [name.lower() for name in calendar.month_name[1:]]
_EPOCH = date(1970, 1, 1)

_CLOCK = r"(?:\d\d?(?::\d\d)? ?[ap]m|\d\d?:\d\d|noon|midnight)"
_TO = r"(?:to|through|until)"
_DAY = rf"(?:{'|'.join(WEEKDAYS)}|weekday|weekend)s?"
_MONTH = rf"(?:{'|'.join(MONTHS)})"
_ORDINAL = r"(?:\d\d?(?:st|nd|rd|th)|first|second|third|last)"
_RANK = rf"(?:the )?(?:{_ORDINAL}|\d\d?)"
_OPENER = r"(?:(?:on|of|in|every|at) )?"
_OF_MONTH = r"(?: of (?:the |every )?month)?"


def _list(item):
    one = rf"{item}(?: {_TO} {item})?"
    return rf"{one}(?:(?: , and| ,| and) {one})*"


@dataclass
class Meaning:
    days: list = field(default_factory=list)  # tests of a date
    minutes: list = field(default_factory=list)  # tests of the minutes since the epoch
    named: set = field(default_factory=set)  # "day", "month", "year", "hour", "minute"
    period: str = ""
    opens: int = 0
    closes: int = 1440  # not included

    def has_day(self, day):
        if not all(test(day) for test in self.days):
            return False
        period = self.period
        if not period and not self.named & {"hour", "minute"}:  # the first instant of it
            period = "month" if "month" in self.named else "year" if "year" in self.named else ""
        if "day" in self.named or period in ("", "day"):
            return True
        if period in ("week", "weekly"):
            return day.weekday() == (3 if period == "week" else 6)
        return day.day == 1 and (period == "month" or "month" in self.named or day.month == 1)

    def times(self, day):
        """The minutes of a day that has any."""
        midnight = (day - _EPOCH).days * 1440
        step = 1 if "minute" in self.named else 60 if "hour" in self.named else 1440
        wraps = self.opens > self.closes
        return [
            minute
            for minute in range(0, 1440, step)
            if (self.opens <= minute) + (minute < self.closes) + wraps == 2
            and all(test(midnight + minute) for test in self.minutes)
        ]


def _minute_of(clock):
    if clock in ("noon", "midnight"):
        return 720 * (clock == "noon")
    hour, minute = (*map(int, re.findall(r"\d+", clock)), 0)[:2]
    return (hour % 12 + 12 * ("pm" in clock) if clock.endswith("m") else hour) * 60 + minute


def _number(word, last):
    words = {"first": 1, "second": 2, "third": 3, "last": last}
    return words[word] if word in words else int(re.match(r"\d+", word)[0])


def _members(text, value, cycle):
    """The values of "a, b to c and d". A range may wrap round the `cycle`."""
    found = set()
    for item in re.split(r" , and | , | and ", text.replace("the ", "")):
        ends = [value(word) for word in re.split(rf" {_TO} ", item)]
        first, last = ends[0], ends[-1]
        found |= {v for v in cycle if (first <= v) + (v <= last) + (first > last) == 2}
    return found


def _weekdays(text):
    text = re.sub(r"(day|end)s\b", r"\1", text)
    text = text.replace("weekday", "monday to friday").replace("weekend", "saturday to sunday")
    return _members(text, WEEKDAYS.index, range(7))


def _length(day):
    return calendar.monthrange(day.year, day.month)[1]


def _every(meaning, count, unit):
    count = 2 if count == "other" else int(count or 1)
    if unit in ("minute", "hour"):
        length = 60 if unit == "hour" else 1
        meaning.minutes.append(lambda minute: minute // length % count == 0)
        meaning.named.add(unit)
        return
    meaning.period = unit
    index = {
        "day": lambda day: (day - _EPOCH).days,
        "week": lambda day: (day - date(1969, 12, 29)).days // 7,
        "weekly": lambda day: 0,
        "month": lambda day: (day.year - 1970) * 12 + day.month - 1,
        "year": lambda day: day.year - 1970,
    }[unit]
    meaning.days.append(lambda day: index(day) % count == 0)


def _adverb(meaning, word):
    _every(meaning, 1, {"hourly": "hour", "daily": "day", "monthly": "month"}.get(word, word))


def _every_other_weekday(meaning, days):
    _every(meaning, 2, "week")
    _on_weekdays(meaning, days)


def _at(meaning, clocks):
    wanted = {_minute_of(clock) for clock in re.findall(_CLOCK, clocks)}
    meaning.minutes.append(lambda minute: minute % 1440 in wanted)
    meaning.named |= {"hour", "minute"}


def _bound(meaning, word, clock):
    if word in ("after", "from"):
        meaning.opens = _minute_of(clock)
    elif _minute_of(clock) == 0 and (word == "before" or not meaning.opens):
        meaning.closes = 1440
    else:
        meaning.closes = _minute_of(clock) + (word == "until")


def _between(meaning, first, last):
    meaning.opens, meaning.closes = _minute_of(first), _minute_of(last) + 1


def _on_weekdays(meaning, days):
    wanted = _weekdays(days)
    meaning.days.append(lambda day: day.weekday() in wanted)
    meaning.named.add("day")


def _on_days(meaning, ranks):
    def test(day):
        return day.day in _members(ranks, lambda word: _number(word, _length(day)), range(1, 32))

    meaning.days.append(test)
    meaning.named.add("day")


def _instances(meaning, ranks):
    def test(day):
        count = (day.day + 6) // 7 + (_length(day) - day.day) // 7
        return (day.day + 6) // 7 in _members(ranks, lambda word: _number(word, count), range(6))

    meaning.days.append(test)
    meaning.named.add("day")


def _nth(meaning, ranks, days):
    if days != "weekday":
        _instances(meaning, ranks)
        _on_weekdays(meaning, days)
        return

    def test(day):
        working = [n for n in range(1, _length(day) + 1) if day.replace(day=n).weekday() < 5]
        nths = _members(ranks, lambda word: _number(word, len(working)), range(1, 24))
        return day.day in [working[nth - 1] for nth in nths]

    meaning.days.append(test)
    meaning.named.add("day")


def _clock_position(meaning, ranks, unit):
    size, length = (24, 60) if unit == "hour" else (60, 1)
    wanted = _members(ranks, lambda w: 0 if w == "first" else _number(w, size - 1), range(size))
    meaning.minutes.append(lambda minute: minute // length % size in wanted)
    meaning.named.add(unit)


def _rank_bound(meaning, word, rank, unit):
    """As in Later.js, "after" includes the position, and "before" does not."""
    number, is_clock = _number(rank, 99), unit in ("minute", "hour")
    first, last = (number, 59) if word == "after" else (0, number - (word == "before"))
    if is_clock:
        _clock_position(meaning, f"{first} to {last}", unit)
    else:
        _on_days(meaning, f"{first} to {last}")


def _in_weeks(meaning, ranks):
    wanted = _members(ranks, lambda word: _number(word, 99), range(54))
    meaning.days.append(lambda day: day.isocalendar().week in wanted)


def _in_weeks_of_month(meaning, ranks):
    def test(day):
        weeks = calendar.Calendar(calendar.SUNDAY).monthdayscalendar(day.year, day.month)
        wanted = _members(ranks, lambda word: _number(word, len(weeks)), range(1, 7))
        return any(day.day in week for number, week in enumerate(weeks, 1) if number in wanted)

    meaning.days.append(test)


def _on_days_of_year(meaning, ranks):
    def test(day):
        length = 365 + calendar.isleap(day.year)
        wanted = _members(ranks, lambda word: _number(word, length), range(1, 367))
        return day.timetuple().tm_yday in wanted

    meaning.days.append(test)
    meaning.named.add("day")


def _on_days_of_week(meaning, ranks):
    wanted = _members(ranks, lambda word: _number(word, 7), range(1, 8))
    meaning.days.append(lambda day: day.isoweekday() % 7 + 1 in wanted)  # Sunday is the first
    meaning.named.add("day")


def _in_months(meaning, months):
    wanted = _members(months, lambda name: MONTHS.index(name) + 1, range(1, 13))
    meaning.days.append(lambda day: day.month in wanted)
    meaning.named.add("month")


def _on_date(meaning, month, rank):
    _in_months(meaning, month)
    _on_days(meaning, rank)


def _in_year(meaning, year):
    meaning.days.append(lambda day: day.year == int(year))
    meaning.named.add("year")


_UNIT = r"(minute|hour|day|week|month|year)s?"
_ORDINALS = rf"(?:(?={_list(_RANK)}(?<=[a-z]) )|(?=the \d+ [a-z]+(?<!s) ))({_list(_RANK)})"
_NOT_A_UNIT = r"(?! (?:minute|hour|day|week|month|year))"
_AND_BOUND = r"(?: and(?= (?:after|before|until) ))?"
_NOT_OF_YEAR = r"(?! (?:of|in) \d{4})"
_CLAUSES = [
    (rf"every other ({_list(_DAY)})", _every_other_weekday),
    (rf"every (?:(\d+|other) )?{_UNIT}", _every),
    (r"(hourly|daily|weekly|monthly)", _adverb),
    (rf"(?:between|from) ({_CLOCK}) (?:and|{_TO}) ({_CLOCK})", _between),
    (rf"({_CLOCK}) {_TO} ({_CLOCK})", _between),
    (rf"(after|before|until|from) ({_CLOCK}){_AND_BOUND}", _bound),
    (
        rf"(after|before|until) (?:the )?({_ORDINAL})(?: (minute|hour|day)s?)?{_NOT_A_UNIT}"
        rf"(?! (?:of )?{_DAY})(?(3)|(?! (?:of )?{_MONTH})){_OF_MONTH}{_AND_BOUND}",
        _rank_bound,
    ),
    ("on the hour", lambda meaning: _clock_position(meaning, "0", "minute")),
    (rf"{_OPENER}{_ORDINALS} days? of (?:the |every )?week", _on_days_of_week),
    (rf"{_OPENER}{_ORDINALS} days? of (?:the |every )?year", _on_days_of_year),
    (rf"{_OPENER}{_ORDINALS} weeks? of (?:the |every )?month", _in_weeks_of_month),
    (rf"{_OPENER}{_ORDINALS} weeks? of (?:the |every )?year", _in_weeks),
    (rf"{_OPENER}{_ORDINALS} weeks?(?! (?:of|in) {_MONTH})", _in_weeks),
    (rf"(?:at )?({_CLOCK}(?:(?: , and| ,| and) (?:at )?{_CLOCK})*)", _at),
    (rf"(?:{_OPENER}|from )(?:the )?({_list(_DAY)})", _on_weekdays),
    (rf"{_OPENER}({_MONTH}) ((?>{_list(_RANK)})){_NOT_A_UNIT}", _on_date),
    (rf"(?:{_OPENER}|from )({_list(_MONTH)})", _in_months),
    (rf"{_OPENER}(\d{{4}})", _in_year),
    (rf"{_OPENER}{_ORDINALS} (minute|hour)s?", _clock_position),
    (rf"{_OPENER}({_list(_RANK)}) day instance{_OF_MONTH}", _instances),
    (rf"{_OPENER}({_list(_RANK)}) ({_list(_DAY)}){_NOT_OF_YEAR}{_OF_MONTH}", _nth),
    (rf"{_OPENER}{_ORDINALS} days?{_NOT_OF_YEAR}{_OF_MONTH}", _on_days),
    (rf"(?:{_OPENER}|from )({_list(_RANK)}){_NOT_A_UNIT}{_OF_MONTH}", _on_days),
]
_PATTERNS = [(re.compile(f"(?>{pattern} )(?:, )?"), read) for pattern, read in _CLAUSES]


def meaning_of(text):
    """None if the words say no schedule, or more than one."""
    if re.search(rf"\d+ ?M\b|{_ORDINAL} to last|every (second|third|[2-9]..) {_UNIT} ", text):
        return None
    meaning, text, position = Meaning(), f"{text.lower()} ", 0
    while position < len(text):
        for pattern, read in _PATTERNS:
            if match := pattern.match(text, position):
                read(meaning, *match.groups())
                position = match.end()
                break
        else:
            return None
    return meaning
