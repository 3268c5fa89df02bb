"""Schedules in English: a row of clauses, each of which narrows the times. No word is ignored."""

from datetime import tzinfo

from schedd.schedule.days import NO_HOLIDAYS, Filter, Holidays
from schedd.schedule.draft import Draft
from schedd.schedule.errors import ScheduleError
from schedd.schedule.fields import MINUTE, MONTH_NUMBERS, field
from schedd.schedule.moments import SECONDS, UNITS, read_clock, read_date, read_moment
from schedd.schedule.positions import Positions
from schedd.schedule.rule import Rule
from schedd.schedule.words import BUSINESS, DAY_NAMES, THROUGH, Words
from schedd.schedule.zones import DAY, instant_of

_ROUGH_SECONDS = SECONDS | {"month": 30 * DAY, "year": 365 * DAY}
_LONGEST_INTERVAL = 3660 * DAY
_BOUNDS = ("after", "before", "until", "starting")
_ADVERBS = {"hourly": "hour", "daily": "day", "weekly": "calendar week"}
_ADVERBS |= {"monthly": "month", "yearly": "year", "annually": "year"}


def read_phrase(
    text: str, zone: tzinfo, is_exception: bool, holidays: Holidays = NO_HOLIDAYS
) -> list[Rule]:
    phrase = _Phrase(Words(text), Draft(zone, is_exception, holidays))
    while phrase.words.peek():
        opener = phrase.words.peek()
        phrase.clause()
        if phrase.words.peek(1):
            phrase.words.take((",",))
        # Between other clauses, "and" would mean "also" to a reader, and both at once to Later.js.
        if opener in (*_BOUNDS, "from") and phrase.words.peek(1) in _BOUNDS:
            phrase.words.take(("and",))
    return phrase.draft.rules()


class _Phrase:
    def __init__(self, words: Words, draft: Draft) -> None:
        self.words, self.draft = words, draft
        self.positions = Positions(words, draft)

    def clause(self) -> None:
        words = self.words
        if words.take(("every", "each")):
            self._every()
        elif adverb := words.take(_ADVERBS):
            self._repeat(1, _ADVERBS[adverb])
        elif word := words.take(_BOUNDS):
            self._bound(word)
        elif word := words.take(("between", "from")):
            self._between(word)
        elif words.take(("at",)):
            self._at()
        elif words.take_all("on the hour"):
            self.draft.set(MINUTE, field(MINUTE, "0"))
        elif words.part("time"):
            self._between("from") if words.peek(1) in THROUGH else self._at()
        else:
            opener = words.take(("on", "of", "in", "during"))
            if words.part("date"):
                self._dates()
            elif not self.positions.read(opener):
                raise words.unexpected(
                    "a day, a month or a date"
                    if opener
                    else 'a clause such as "every 5 minutes", "at 09:00" or "on monday"'
                )

    def _every(self) -> None:
        words = self.words
        if words.take(("other",)):
            if words.peek() in DAY_NAMES and not words.peek().startswith("weekday"):
                self._repeat(2, "week")
                self.positions.read("on")
            else:
                self._interval(2)
        elif (count := words.number()) is not None:
            self._interval(count)
        elif words.peek() in UNITS and not self._is_nth_weekday():
            self._interval(1)
        elif words.is_rank() and not self._is_plainly_position():
            raise ScheduleError(
                f'"every {words.peek()}" has two meanings. Write either an interval such as '
                '"every 2 weeks on tuesday", or a position such as "on the 2nd tuesday".'
            )
        elif not self.positions.read("on"):
            raise words.unexpected(
                'a whole interval such as "90 minutes", or a day such as "monday"'
            )

    def _is_plainly_position(self) -> bool:
        words = self.words
        if words.peek() in ("first", "1st", "last"):
            return True
        if unit := UNITS.get(words.peek(1)):  # "every 3rd hour of the day" may well be a rate
            is_no_rate = unit == "day" and words.peek()[:2].isdigit() and words.peek() != "10th"
            return is_no_rate and words.peek(2) == "of"
        return "of" in (words.peek(1), words.peek(2 + (words.peek(1) in BUSINESS)))

    def _is_nth_weekday(self) -> bool:
        following = self.words.peek(1)
        return self.words.peek() == "second" and any(
            following in names for names in (DAY_NAMES, UNITS, MONTH_NUMBERS, BUSINESS)
        )

    def _interval(self, count: int) -> None:
        words = self.words
        expected = 'a unit such as "seconds", "minutes", "hours" or "days"'
        unit = UNITS[words.expect(UNITS, expected)]
        while unit in SECONDS and words.peek().isdigit() and words.peek(1) in UNITS:  # 1h30m
            more, finer = words.number() or 0, UNITS[words.expect(UNITS, expected)]
            if _ROUGH_SECONDS[finer] >= SECONDS[unit]:
                raise ScheduleError('expected an interval with the larger unit first: "1h 30m".')
            count, unit = count * SECONDS[unit] // SECONDS[finer] + more, finer
        if not 1 <= count * _ROUGH_SECONDS[unit] <= _LONGEST_INTERVAL:
            raise ScheduleError("expected an interval from 1 second to 10 years.")
        if not self.positions.read_steps(count, unit):
            self._repeat(count, unit)

    def _repeat(self, count: int, unit: str) -> None:
        draft = self.draft
        is_short = SECONDS.get(unit, DAY) < DAY
        if draft.interval if is_short else draft.period:
            raise ScheduleError('it gives two intervals. Join two schedules with "also".')
        if is_short:
            draft.interval = count * SECONDS[unit]
            return
        draft.period = unit
        if count > 1:
            draft.filters.append(Filter(f"every {count} {unit}s", unit, every=count))

    def _at(self) -> None:
        words = self.words
        if words.part("date"):
            self._dates()
        elif self._is_minute(0):
            minutes = words.series(self._minute, self._is_minute)
            self.draft.set(MINUTE, field(MINUTE, ",".join(minutes)))
            self.draft.has_bare_minute = True
        elif words.peek() == "the":
            self.positions.read("on")
        else:
            if self.draft.clocks:
                raise ScheduleError('it has "at" twice. Join two schedules with "also".')
            self.draft.clocks = words.series(
                self._clock, lambda ahead: words.part("time", ahead + (words.peek(ahead) == "at"))
            )

    def _is_minute(self, ahead: int) -> bool:
        return self.words.peek(ahead).startswith(":") and self.words.peek(ahead) != ":"

    def _minute(self) -> str:
        self.words.position += 1
        return self.words.peek(-1)[1:]

    def _clock(self) -> int:
        if self.words.peek(-1) != "at":
            self.words.take(("at",))
        return self.words.clock()

    def _bound(self, word: str) -> None:
        """Read a limit. As in Later.js, "after" a time includes it, and "before" does not."""
        words, draft = self.words, self.draft
        if word == "starting":
            words.take(("on", "at", "from"))
            if not words.part("date"):  # a time of day would not say whether it sets the phase
                raise words.unexpected("a date")
        if words.part("date"):
            first, last = self._date()
            if word in ("after", "starting"):
                draft.start = max(
                    draft.start, last + 1 if word == "after" and first < last else first
                )
                draft.starts_interval |= word == "starting"
            else:
                draft.end = min(draft.end, first - 1 if word == "before" else last)
        elif words.peek() == "the" or (words.is_rank() and words.peek(1) in UNITS):
            self.positions.read_bound(word)
        elif word == "after":
            self._hours(opens=words.clock())
        else:
            self._hours(closes=self._closing(inclusive=word == "until"))

    def _between(self, word: str) -> None:
        words = self.words
        joints = ("and", *THROUGH) if word == "between" else THROUGH
        if words.part("date"):
            first, _ = self._date()
            if word == "from" and words.peek() not in joints:
                self.draft.start = max(self.draft.start, first)
                self.draft.starts_interval = True
                return
            words.expect(joints, '"and"')
            self._refuse_more_dates()
            self._add_span(first, self._date()[1])
        elif words.peek() in DAY_NAMES or words.peek() in MONTH_NUMBERS or words.peek() == "the":
            words.read_as_range(joints)
            self.positions.read("on")
        else:
            self._hours(opens=words.clock())
            self.draft.opens_interval = word == "from"
            if word == "between" or words.peek() in joints:
                words.expect(joints, '"and"')
                self._hours(closes=self._closing(inclusive=True))

    def _closing(self, inclusive: bool) -> int:
        if self.words.take(("24:00",)):
            return DAY
        return self.words.clock() + inclusive

    def _hours(self, opens: int | None = None, closes: int | None = None) -> None:
        draft = self.draft
        if (draft.opens if closes is None else draft.closes) is not None:
            raise ScheduleError('it limits the hours twice. Join two schedules with "also".')
        if closes is None:
            draft.opens = opens
        else:
            draft.closes = closes

    def _dates(self) -> None:
        words = self.words
        self._refuse_more_dates()
        for (first, _), (_, last) in words.ranges(self._date, lambda n: words.part("date", n)):
            self._add_span(first, last)

    def _refuse_more_dates(self) -> None:
        if self.draft.spans:
            raise ScheduleError('it gives dates twice. Join two schedules with "also".')

    def _add_span(self, first: int, last: int) -> None:
        if first > last:
            raise ScheduleError("it has dates that hold no time; expected the earlier one first.")
        if first == last and first % 60 == 0 and self.draft.is_exception:
            last += 59
        self.draft.spans.append((first, last))

    def _date(self) -> tuple[int, int]:
        """Read a date as its first and last second. With a time of day, the two are the same."""
        words, zone = self.words, self.draft.zone
        date, clock, fraction, offset = map(words.part, ("date", "clock", "fraction", "offset"))
        if not date:
            raise words.unexpected('a date such as "2027-03-01"')
        words.position += 1
        day = read_date(date)
        if not clock:
            return instant_of(zone, day), instant_of(zone, day + 1) - 1
        if offset and offset[0] == "-" and clock.count(":") < 2 and "t" not in words.peek(-1):
            raise ScheduleError(
                f'"{clock}{offset}" could be a range or a UTC offset. Write either '
                f'"{date} {clock} to {date} {offset[1:]}" or "{date}T{clock}{offset}".'
            )
        instant = read_moment(zone, day, read_clock(clock), offset)
        instant += bool(fraction and fraction[1:].strip("0"))  # a slot is never early
        return instant, instant
