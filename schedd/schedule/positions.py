"""The clauses that name positions in the calendar: days, months, years, "the 2nd ..."."""

from schedd.schedule.days import ANY_BUSINESS_DAY, BUSINESS_DAY, Filter
from schedd.schedule.describe import listed, ordinal
from schedd.schedule.draft import Draft
from schedd.schedule.errors import ScheduleError
from schedd.schedule.fields import (
    HOUR,
    LIMITS,
    MINUTE,
    MONTH,
    MONTH_DAY,
    MONTH_NUMBERS,
    MONTHS,
    SECOND,
    WEEKDAY,
    WEEKDAY_NUMBERS,
    YEAR,
    common,
    field_of,
)
from schedd.schedule.moments import UNITS
from schedd.schedule.words import BUSINESS, DAY_NAMES, LAST, THROUGH, Words

_MONTH_LENGTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_COUNTED = {"day of the year": 366, "week of the year": 53, "week of the month": 6}
_NTH = "day instance"  # Later.js's name for the "2nd" of "the 2nd Tuesday"
_LAST_OF = {
    "day of the year": Filter("on 31 December", "date", frozenset({1231})),
    _NTH: Filter("in the last 7 days of the month", "day from the end", frozenset(range(1, 8))),
}
_CLOCK_FIELDS = (SECOND, MINUTE, HOUR)
_MOST_BUSINESS_DAYS = 23
_Ranges = list[tuple[int, int]]


def _first_is_unclear(name: str) -> ScheduleError:
    return ScheduleError(f'the "first" {name} could be 0 or 1 here: write "0th" or "1st".')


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
        elif words.peek() in BUSINESS:
            self._business_days("on business days", ANY_BUSINESS_DAY, set())
        elif self._is_yearly_date(0):
            self._yearly_dates()
        elif words.peek() in MONTH_NUMBERS:
            months = words.ranges(self._month, lambda n: words.peek(n) in MONTH_NUMBERS)
            self._apply(MONTH, months)
        elif self._is_year(0) and words.position:
            self._apply(YEAR, words.ranges(words.rank, self._is_year))
        elif words.peek() == "the" or (words.is_rank() and (opener or not words.position)):
            self._refuse_duration(opener or "")
            start = words.position
            self._ranks(words.ranges(words.rank, self._is_rank), "first" in words.since(start))
        else:
            return False
        return True

    def read_steps(self, count: int, unit: str) -> bool:
        """Read the rest of an interval, as in "every 20 mins starting on the 7th min".

        It may also be "between the 1st and 30th". Returns False if no such words follow.
        """
        words = self.words
        unscoped = words.position
        name = self._scope(unit)
        start = words.position
        if self._is_starting_rank():
            words.position += 2
            first, last = self._rank_of(name), None
        elif words.take_all("between the"):
            first = self._rank_of(name)
            words.expect(("and",), '"and"')
            last = words.rank()
        elif start > unscoped:  # "every 2 days of the month"
            first, last = self._limits(name)[0], None
        else:
            return False
        if words.position > start and words.peek() not in UNITS and name != MONTH_DAY:
            raise ScheduleError(
                f'"the {words.peek(-1)}" could be a day or count {unit}s: add the unit, as in '
                f'"the {words.peek(-1)} {unit}".'
            )
        if words.position > start and words.peek() in UNITS and self._unit() != name:
            if last is None:
                raise ScheduleError(f'expected "starting on" to name the same unit: the {unit}.')
            words.position = start  # "every 5 mins between the 9th and 17th hour" is two clauses
            return False
        low, high = self._limits(name)
        last = high if last is None or last == LAST else last
        if not low <= first <= last <= high:
            raise ScheduleError(f"expected the {name} to be {low} to {high}, the lower one first.")
        if count > high - low + 1:
            raise ScheduleError(f"a step within the {name} can be at most {high - low + 1}.")
        if name in LIMITS and name != WEEKDAY:
            extent = "*" if (first, last) == (low, high) else f"{first}-{last}"
            self._set(name, [f"{extent}/{count}"])
        else:
            self._apply(name, [(value, value) for value in range(first, last + 1, count)])
        if name in (MONTH, YEAR):
            self.draft.period = name
        return True

    def _is_starting_rank(self) -> bool:
        words = self.words
        is_starting = words.peek() in ("start", "starting") and words.peek(1) in ("on", "at")
        return is_starting and self._is_rank(2)

    def _rank_of(self, name: str) -> int:
        """Read a position. As in Later.js, the "first" minute is 0, and the "1st" is 1."""
        rank = self.words.rank()
        return 0 if name in _CLOCK_FIELDS and self.words.peek(-1) == "first" else rank

    def _refuse_duration(self, opener: str) -> None:
        """Refuse "in 10 minutes" and the like, which is a duration and not a position."""
        words = self.words
        ahead = has_article = int(words.peek() == "the")
        while words.peek(ahead).isdigit() and words.peek(ahead + 1) in (",", "and", *THROUGH):
            ahead += 2
        number, unit = words.peek(ahead), UNITS.get(words.peek(ahead + 1))
        if not number.isdigit():
            return
        is_day = has_article or opener == "on" or words.peek(ahead + 1) in MONTH_NUMBERS
        if not (unit or is_day or words.peek(ahead + 1) == "of"):
            raise words.unexpected('a day such as "the 15th", a month or a year')
        if unit and not (has_article and words.peek(ahead + 1) in (unit, unit[:3])):
            length = f"{number} {unit}{'s' * (number != '1')}"
            raise ScheduleError(
                f'"{length}" is a length of time, and a schedule has no present to count it from. '
                f'To repeat, write "every {length}". To run once, give the date and time, or use '
                f'schedd enqueue --at. For a position, write "the {ordinal(int(number))} {unit}".'
            )

    def read_bound(self, word: str) -> None:
        """Read "after the 12th hour", which includes it as in Later.js, or "before"."""
        self._refuse_duration(word)
        rank, is_first = self.words.rank(), self.words.peek(-1) == "first"
        following = self.words.peek(self.words.peek() == "of")
        if following in DAY_NAMES or following in MONTH_NUMBERS:
            raise ScheduleError(
                f'"{word}" takes a day of every month. For part of a year, write a range such as '
                '"on mar 15 to dec 31".'
            )
        name = self._unit() if self.words.peek() in UNITS else MONTH_DAY
        if is_first and name in _CLOCK_FIELDS:
            raise _first_is_unclear(name)
        low, high = self._limits(name)
        first, last = (rank, high) if word == "after" else (low, rank - (word == "before"))
        if not low <= first <= last <= high:
            raise ScheduleError(f'it can never fire: no {name} comes "{word}" that one.')
        earlier = self.draft.fields.pop(name, None)  # "after the 9th hour before the 17th hour"
        self._apply(name, [(first, last)])
        if earlier:
            self.draft.fields[name] = common(earlier, self.draft.fields[name])

    def _ranks(self, ranges: _Ranges, has_first: bool) -> None:
        words, start = self.words, self.words.position
        name = MONTH_DAY
        if words.peek() in BUSINESS:
            self._nth_business_days(ranges)
            start += 1  # its name is two words
        elif words.take(("weekday",)):
            if not set(ranges) <= {(1, 1), (LAST, LAST)}:
                raise ScheduleError('expected "the first weekday" or "the last weekday".')
            self._set(MONTH_DAY, ["lw" if first == LAST else "1w" for first, _ in ranges])
        elif words.peek().removesuffix("s") in WEEKDAY_NUMBERS or words.peek() in WEEKDAY_NUMBERS:
            self._nth(ranges, field_of(WEEKDAY, self._weekdays()).values)
        elif words.peek() in DAY_NAMES:  # "the 3rd weekend" is not the 3rd, if that is a weekend
            raise words.unexpected('one day, as in "the 3rd saturday",')
        else:
            name = self._unit() if words.peek() in UNITS else MONTH_DAY
            if has_first and name in _CLOCK_FIELDS:
                if len(ranges) > 1 or ranges[0][0] != 1:
                    raise _first_is_unclear(name)
                ranges = [(0, ranges[0][1] if ranges[0][1] != 1 else 0)]
            self._apply(name, ranges)
        if name in (MONTH_DAY, _NTH):
            self._of_the("month")
        if words.position == start + 1 and words.peek() in ("of", "in", "during"):
            self._check_whole(name)

    def _nth_business_days(self, ranges: _Ranges) -> None:
        if self.words.peek(-1).isdigit():
            raise ScheduleError('expected a position, as in "on the 3rd business day".')
        ranks, names = set[int](), []
        for first, last in ranges:
            highest = _MOST_BUSINESS_DAYS if last == LAST else last
            if not (first == last == LAST or 1 <= first <= highest <= _MOST_BUSINESS_DAYS):
                raise ScheduleError(
                    'expected the 1st to 23rd, or the "last", business day, the lower one first.'
                )
            ranks.update([LAST] if first == LAST else range(first, highest + 1))
            ends = ("last" if rank == LAST else ordinal(rank) for rank in (first, last))
            names.append(" through ".join(dict.fromkeys(ends)))
        self._business_days(
            f"on the {listed(names)} business day of the month", BUSINESS_DAY, ranks
        )

    def _business_days(self, name: str, measure: str, ranks: set[int]) -> None:
        self.words.position += 1
        self.words.expect(("day", "days"), '"day"')
        condition = Filter(name, measure, frozenset(ranks), holidays=self.draft.holidays)
        self.draft.filters.append(condition)

    def _check_whole(self, name: str) -> None:
        """Refuse "the last day of 2028" and "the 2nd week of march", which would be misread."""
        words = self.words
        said = " ".join(map(words.peek, range(-2, 2)))
        if name == MONTH_DAY and self._is_year(1):
            raise ScheduleError(
                f'"{said}" would count in each month. Add "of the month", or name the month.'
            )
        if name == "week of the year" and words.peek(1) in MONTH_NUMBERS:
            raise ScheduleError(f'"{said}" would count in the year. Write "week of the month".')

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
        """Limit the draft to these positions, with a cron field if there is one, or a filter."""
        low, high = self._limits(name)
        if (LAST, LAST) in ranges and (name not in LIMITS or name == YEAR):
            if name not in _LAST_OF or len(ranges) > 1:
                raise ScheduleError(f'"the last {name}" is not supported here; give its number.')
            self.draft.filters.append(_LAST_OF[name])
            return
        items, values = [], set[int]()
        for pair in ranges:
            if name == MONTH_DAY and pair == (LAST, LAST):
                items.append("l")
                continue
            if pair[0] == LAST != pair[1] and name not in (*_CLOCK_FIELDS, WEEKDAY, MONTH):
                raise ScheduleError(
                    'a range cannot start with "last". List it: "the last and 1st".'
                )
            first, last = (high if rank == LAST else rank for rank in pair)
            if not (low <= first <= high and low <= last <= high):
                raise ScheduleError(f"expected the {name} to be {low} to {high}.")
            if name == WEEKDAY:
                first, last = first - 1, last - 1
            items.append(f"{first}-{last}" if first != last else str(first))
            if first <= last:
                values.update(range(first, last + 1))
            else:
                values.update(range(first, high + 1), range(low, last + 1))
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
        """Read dates such as "dec 25", "25 dec and 1 jan", "dec 24-26", "dec 20 to jan 3"."""
        words = self.words
        month = after = 0  # a day with no month of its own must come later in the last one named

        def read() -> int:
            nonlocal month, after
            if words.peek() in MONTH_NUMBERS:
                month, day = self._month(), words.rank()
                after = day
            else:
                day = words.rank()
                if words.peek() in MONTH_NUMBERS:
                    month, after = self._month(), 32
                elif day < after and (after == 32 or words.peek(-2) in THROUGH):
                    raise words.unexpected("its month")
            if not 1 <= day <= _MONTH_LENGTHS[month - 1]:
                raise ScheduleError(f"there is no day {day} in {MONTHS[month - 1].title()}.")
            return month * 100 + day

        def name(date: int) -> str:
            return f"{date % 100} {MONTHS[date // 100 - 1].title()}"

        pairs = words.ranges(read, lambda n: self._is_yearly_date(n) or self._is_day_number(n))
        dates = frozenset(
            date
            for first, last in set(pairs)
            for date in (
                range(first, last + 1) if first <= last else (*range(first, 1232), *range(last + 1))
            )
        )
        names = (name(a) if a == b else f"{name(a)} through {name(b)}" for a, b in pairs)
        self.draft.filters.append(Filter(f"on {' and '.join(names)}", "date", dates))
