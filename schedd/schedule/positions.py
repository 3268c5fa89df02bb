"""The clauses of a phrase that name places in the calendar: days, months, years, "the 2nd ..."."""

from schedd.schedule.days import Filter
from schedd.schedule.draft import Draft
from schedd.schedule.errors import ScheduleError
from schedd.schedule.fields import (
    LIMITS,
    MONTH,
    MONTH_DAY,
    MONTH_NUMBERS,
    MONTHS,
    WEEKDAY,
    WEEKDAY_NUMBERS,
    YEAR,
    common,
    field_of,
)
from schedd.schedule.words import DAY_NAMES, LAST, UNITS, Words

_MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_COUNTED = {"day of the year": 366, "week of the year": 53, "week of the month": 6}
_NTH = "day instance"  # Later.js's name for the "2nd" of "the 2nd Tuesday"
_Ranges = list[tuple[int, int]]


class Positions:
    def __init__(self, words: Words, draft: Draft) -> None:
        self.words, self.draft = words, draft

    def read(self, opener: str | None) -> bool:
        """Read one clause, if the next words are one."""
        words = self.words
        if words.peek() == "the" and words.peek(1) in DAY_NAMES:
            words.position += 1
        if words.peek() in DAY_NAMES:
            self._set(WEEKDAY, self._weekdays())
        elif self._is_yearly_date(0):
            self._yearly_dates()
        elif words.peek() in MONTH_NUMBERS:
            months = words.ranges(self._month, lambda n: words.peek(n) in MONTH_NUMBERS)
            self._apply(MONTH, months)
        elif self._is_year(0) and words.position:
            self._apply(YEAR, words.ranges(words.rank, self._is_year))
        elif words.peek() == "the" or (words.is_rank() and (opener or not words.position)):
            self._ranks(words.ranges(words.rank, self._is_rank))
        else:
            return False
        return True

    def read_steps(self, count: int, unit: str) -> bool:
        """Later.js's "every 20 mins starting on the 7th min" and "... between the 1st and 30th"."""
        words = self.words
        unscoped = words.position
        name = self._scope(unit)
        start = words.position
        if words.take_all("starting on the") or words.take_all("starting at the"):
            first, last = words.rank(), None
        elif words.take_all("between the"):
            first = words.rank()
            words.expect(("and",), '"and"')
            last = words.rank()
        elif start > unscoped:  # "every 2 days of the month"
            first, last = self._limits(name)[0], None
        else:
            return False
        if words.position > start and words.peek() in UNITS and self._unit() != name:
            if last is None:
                raise ScheduleError(f'expected "starting on" to name the same unit: the {unit}.')
            words.position = start  # "every 5 mins between the 9th and 17th hour" is two clauses
            return False
        low, high = self._limits(name)
        last = high if last is None or last == LAST else last
        if not low <= first <= last <= high:
            raise ScheduleError(f"expected the {name} to be {low} to {high}, the lower one first.")
        if name in LIMITS and name != WEEKDAY:
            extent = "*" if (first, last) == (low, high) else f"{first}-{last}"
            self._set(name, [f"{extent}/{count}"])
        else:
            self._apply(name, [(value, value) for value in range(first, last + 1, count)])
        if name in (MONTH, YEAR):
            self.draft.period = name
        return True

    def read_bound(self, word: str) -> None:
        """Later.js's "after the 12th hour", which includes it, and "before", which does not."""
        rank = self.words.rank()
        name = self._unit() if self.words.peek() in UNITS else MONTH_DAY
        low, high = self._limits(name)
        first, last = (rank, high) if word == "after" else (low, rank - (word == "before"))
        if not low <= first <= last <= high:
            raise ScheduleError(f'it can never fire: no {name} comes "{word}" that one.')
        earlier = self.draft.fields.pop(name, None)  # "after the 9th hour before the 17th hour"
        self._apply(name, [(first, last)])
        if earlier:
            self.draft.fields[name] = common(earlier, self.draft.fields[name])

    def _ranks(self, ranges: _Ranges) -> None:
        words = self.words
        if words.take(("weekday",)):
            if not set(ranges) <= {(1, 1), (LAST, LAST)}:
                raise ScheduleError('expected "the first weekday" or "the last weekday".')
            self._set(MONTH_DAY, ["lw" if first == LAST else "1w" for first, _ in ranges])
        elif words.peek().removesuffix("s") in WEEKDAY_NUMBERS or words.peek() in WEEKDAY_NUMBERS:
            self._nth(ranges, field_of(WEEKDAY, self._weekdays()).values)
        else:
            self._apply(self._unit() if words.peek() in UNITS else MONTH_DAY, ranges)
        self._of_the("month")

    def _nth(self, ranges: _Ranges, weekdays: list[int]) -> None:
        items = []
        for first, last in ranges:
            if first == last == LAST:
                items += [f"{day}l" for day in weekdays]
            elif 1 <= first <= (last := 5 if last == LAST else last) <= 5:
                items += [f"{day}#{n}" for day in weekdays for n in range(first, last + 1)]
            else:
                raise ScheduleError('expected the 1st to 5th, or the "last", of a weekday.')
        self._set(WEEKDAY, items)

    def _unit(self) -> str:
        return self._scope(UNITS[self.words.expect(UNITS, "a unit")])

    def _scope(self, unit: str) -> str:
        """The field or measure that a unit stands for, given the words that follow it."""
        if unit == "day":
            if self.words.take(("instance",)):
                return _NTH
            if self._of_the("week"):
                return WEEKDAY
            if self._of_the("year"):
                return "day of the year"
            self._of_the("month")
            return MONTH_DAY
        if unit == "week":
            if self._of_the("month"):
                return "week of the month"
            self._of_the("year")
            return "week of the year"
        if unit in (whole := {"second": "minute", "minute": "hour", "hour": "day", MONTH: YEAR}):
            self._of_the(whole[unit])
        return unit

    def _of_the(self, whole: str) -> bool:
        if self.words.peek() != "of":
            return False
        forms = (f"of {article} {whole}" for article in ("the", "each", "every", ""))
        return any(map(self.words.take_all, forms))

    def _limits(self, name: str) -> tuple[int, int]:
        if name == WEEKDAY:  # Later.js counts from Sunday, the first day of the week
            return 1, 7
        return LIMITS.get(name) or (1, _COUNTED.get(name, 5))

    def _apply(self, name: str, ranges: _Ranges) -> None:
        low, high = self._limits(name)
        if (LAST, LAST) in ranges and name not in LIMITS:
            if (name, len(ranges)) != ("day of the year", 1):
                raise ScheduleError(f'"the last {name}" is not supported; give its number.')
            self.draft.filters.append(Filter("on 31 December", "date", frozenset({1231})))
            return
        items, values = [], set()
        for pair in ranges:
            if name == MONTH_DAY and pair == (LAST, LAST):
                items.append("l")
                continue
            first, last = (high if rank == LAST else rank for rank in pair)
            if not (low <= first <= high and low <= last <= high):
                raise ScheduleError(f"expected the {name} to be {low} to {high}.")
            if name == WEEKDAY:
                first, last = first - 1, last - 1
            items.append(f"{first}-{last}" if first != last else str(first))
            wraps = first > last
            values |= {v for v in range(low, high + 1) if (first <= v) + (v <= last) + wraps > 1}
        if name in LIMITS:
            self._set(name, items)
        elif name == _NTH:
            self._set(MONTH_DAY, [f"{7 * n - 6}-{min(7 * n, 31)}" for n in sorted(values)])
        else:
            words = f"in {name.replace(' of ', ' ' + ','.join(items) + ' of ')}"
            self.draft.filters.append(
                Filter(words.replace("in day", "on day"), name, frozenset(values))
            )

    def _set(self, name: str, items: list[str] | list[int]) -> None:
        self.draft.set(name, field_of(name, items))

    def _weekdays(self) -> list[str]:
        words = self.words
        pairs = words.ranges(
            lambda: DAY_NAMES[words.expect(DAY_NAMES, "a day")],
            lambda ahead: words.peek(ahead) in DAY_NAMES,
        )
        if any(first != last and len(first + last) > 2 for first, last in pairs):
            raise ScheduleError('expected a range between two single days, such as "mon-fri".')
        return [first if first == last else f"{first}-{last}" for first, last in pairs]

    def _month(self) -> int:
        return MONTH_NUMBERS[self.words.expect(MONTH_NUMBERS, "a month")]

    def _is_rank(self, ahead: int) -> bool:
        return self.words.is_rank(ahead + (self.words.peek(ahead) == "the"))

    def _is_year(self, ahead: int) -> bool:
        return len(self.words.peek(ahead)) == 4 and self.words.peek(ahead).isdigit()

    def _is_day_number(self, ahead: int) -> bool:
        word = self.words.peek(ahead)
        return word[:1].isdigit() and self.words.is_rank(ahead) and not self._is_year(ahead)

    def _is_yearly_date(self, ahead: int) -> bool:
        if self.words.peek(ahead) in MONTH_NUMBERS:
            return self._is_day_number(ahead + 1)
        return self._is_day_number(ahead) and self.words.peek(ahead + 1) in MONTH_NUMBERS

    def _yearly_dates(self) -> None:
        """Such as "dec 25", "25 dec and 1 jan", "dec 24-26", "dec 20 to jan 3"."""
        words, month = self.words, 0

        def read() -> int:
            nonlocal month
            if words.peek() in MONTH_NUMBERS:
                month, day = self._month(), words.rank()
            else:
                day = words.rank()
                month = self._month() if words.peek() in MONTH_NUMBERS else month
            if not 1 <= day <= _MONTH_LENGTHS[month - 1]:
                raise ScheduleError(f"there is no day {day} in {MONTHS[month - 1].title()}.")
            return month * 100 + day

        def name(date: int) -> str:
            return f"{date % 100} {MONTHS[date // 100 - 1].title()}"

        pairs = words.ranges(read, lambda n: self._is_yearly_date(n) or self._is_day_number(n))
        dates = frozenset(
            date
            for first, last in pairs
            for date in (
                range(first, last + 1) if first <= last else (*range(first, 1232), *range(last + 1))
            )
        )
        names = (name(a) if a == b else f"{name(a)} through {name(b)}" for a, b in pairs)
        self.draft.filters.append(Filter(f"on {' and '.join(names)}", "date", dates))
