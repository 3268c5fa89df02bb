"""A cursor over the words of a phrase, which reads numbers, times, lists and ranges."""

import re
from collections.abc import Callable, Container
from typing import TypeVar

from schedd.schedule.errors import ScheduleError, quoted
from schedd.schedule.fields import MONTH_NUMBERS, WEEKDAY_NUMBERS
from schedd.schedule.moments import CLOCK, DATE, FRACTION, OFFSET, UNITS, read_clock
from schedd.text import respelling

T = TypeVar("T")

LAST = -1
THROUGH = ("-", "through", "thru", "to", "until")
DAY_NAMES = {name: str(number) for name, number in WEEKDAY_NUMBERS.items()}
DAY_NAMES |= {"weekday": "1-5", "weekend": "6,0"}
DAY_NAMES |= {f"{name}s": days for name, days in DAY_NAMES.items() if len(name) > 5}
BUSINESS = ("business", "working")
RANKS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5, "last": LAST}
_KEYWORDS = (
    *("every", "at", "on", "of", "in", "the", "after", "before", "between", "from", "starting"),
    *("and", "also", "except", "other", "noon", "midnight", "through", "until"),
    *("hourly", "daily", "weekly", "monthly", "yearly"),
)
_VOCABULARY = {*_KEYWORDS, *BUSINESS, *UNITS, *DAY_NAMES, *MONTH_NUMBERS, *RANKS}
_HINTS = {
    "and": ' Join two schedules with "also".',
    "quarter": ' Name the months, as in "on the last business day of mar, jun, sep and dec".',
    **dict.fromkeys(("holiday", "holidays"), ' Write "on business days", and set "holidays".'),
    "ms": " The shortest interval is 1 second.",
    **dict.fromkeys(
        ("utc", "gmt", "z", "tz", "cet", "cest", "bst", "est", "edt", "cst", "pst", "pdt", "ist"),
        ' A time zone goes in the "timezone" key.',
    ),
    **dict.fromkeys(
        ("biweekly", "bimonthly", "fortnightly", "fortnight", "semiweekly", "semimonthly"),
        ' Give the interval, such as "every 2 weeks on monday".',
    ),
    **dict.fromkeys(
        ("now", "today", "tomorrow", "next"),
        " A schedule cannot count from the present: give the date.",
    ),
}
_WORD = re.compile(
    rf"(?P<date>{DATE})(?:(?:t| )(?P<clock>{CLOCK})(?P<fraction>{FRACTION})?"
    rf"(?: ?(?P<offset>{OFFSET}))?)?"
    rf"|(?P<time>{CLOCK})|:\d\d|\d+(?:(?:st|nd|rd|th)\b|\.\d+)?|[a-z]+|\S",
    re.ASCII,
)
_NUMBER = re.compile(r"(\d{1,9})(?:st|nd|rd|th)?", re.ASCII)


class Words:
    def __init__(self, text: str) -> None:
        self._matches = list(_WORD.finditer(text))
        self._words = [match[0] for match in self._matches] + [""] * 6
        self.position = 0
        self._bare_clock = ""  # the last time of day, if it could be either am or pm

    def peek(self, ahead: int = 0) -> str:
        """The next word, or an empty one at the end."""
        return self._words[self.position + ahead]

    def since(self, position: int) -> list[str]:
        return self._words[position : self.position]

    def part(self, name: str, ahead: int = 0) -> str | None:
        """The next word's "time" of day, or its "date", "clock", "fraction" or "offset"."""
        return self._matches[self.position + ahead][name] if self.peek(ahead) else None

    def take(self, choices: Container[str]) -> str | None:
        word = self._words[self.position]
        if word not in choices:
            return None
        self.position += 1
        return word

    def take_all(self, phrase: str) -> bool:
        words = phrase.split()
        found = self._words[self.position : self.position + len(words)] == words
        self.position += found * len(words)
        return found

    def expect(self, choices: Container[str], what: str) -> str:
        if not (word := self.take(choices)):
            raise self.unexpected(what)
        return word

    def number(self) -> int | None:
        """Take a plain number, if one is next."""
        match = _NUMBER.fullmatch(self.peek())
        if not match or match[0] != match[1]:
            return None
        self.position += 1
        return int(match[1])

    def is_rank(self, ahead: int = 0) -> bool:
        return self.peek(ahead) in RANKS or bool(_NUMBER.fullmatch(self.peek(ahead)))

    def rank(self) -> int:
        self.take(("the",))
        word = self.peek()
        if not self.is_rank():
            raise self.unexpected('a position such as "15th", "first" or "last"')
        self.position += 1
        return RANKS.get(word) or int(word.rstrip("stndrh"))

    def clock(self) -> int:
        if not (text := self.part("time")):
            raise self.unexpected('a time of day such as "09:00" or "5pm"')
        self.position += 1
        time, bare = read_clock(text), self._bare_clock
        if bare and "p" in text and read_clock(f"{bare}pm") < time:
            raise ScheduleError(f'"{bare}" before "{text}" could be am or pm: say which.')
        self._bare_clock = text if re.fullmatch(r"[1-9]:[\d:]+", text) else ""
        return time

    def series(self, read: Callable[[], T], continues: Callable[[int], object]) -> list[T]:
        """Read "A, B and C". `continues` tells whether an item starts so many words ahead."""
        items = [read()]
        while True:
            ahead = int(self.peek() == ",")
            ahead += self.peek(ahead) in ("and", "&")
            if not ahead or not continues(ahead):
                return items
            self.position += ahead
            items.append(read())

    def ranges(self, read: Callable[[], T], starts: Callable[[int], object]) -> list[tuple[T, T]]:
        """Read "A through B, C and D-E" as pairs."""

        def pair() -> tuple[T, T]:
            first = read()
            if not (starts(1) and self.peek() in THROUGH):
                return first, first
            if self.peek() in ("to", "-") and self.peek(1 + (self.peek(1) == "the")) == "last":
                self._refuse_counting_back()
            self.position += 1
            return first, read()

        return self.series(pair, starts)

    def _refuse_counting_back(self) -> None:
        """Refuse "the 2nd to last day", which in English is one day and here would be a range."""
        rank = self.peek(-1)
        if self.peek(1) == "last" or rank in ("2nd", "3rd", "second", "third"):
            raise ScheduleError(
                f'"{rank} to last" has two meanings. For a range, write "{rank} through last"; '
                'for the day before the last, a cron expression such as "0 0 L-1 * *".'
            )

    def read_as_range(self, joints: Container[str]) -> None:
        """Rewrite the "and" of "between A and B" as "through", so that it is not read as a list."""
        for index in range(self.position, min(self.position + 4, len(self._matches))):
            if self._words[index] in joints:
                self._words[index] = "through"
                return
        raise self.unexpected('a range such as "monday to friday"')

    def unexpected(self, what: str) -> ScheduleError:
        word = self.peek()
        where = f" after {quoted(self._words[self.position - 1])}" if self.position else ""
        found = quoted(word) if word else "nothing"
        hint = _HINTS.get(word, "")
        if not hint and len(word) > 2 and word not in _VOCABULARY:
            hint = respelling(word, _VOCABULARY)
        return ScheduleError(f"expected {what}{where}, but found {found}.{hint}")
