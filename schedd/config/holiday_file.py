"""A file of holidays, as people keep one: a day on each line, often with its name."""

import re
from functools import lru_cache

from schedd.config.problems import shown
from schedd.schedule import ScheduleError
from schedd.schedule.holidays import MOST_DAYS, MOST_YEARLY, read_holiday, tidied, too_many
from schedd.schedule.moments import DATE

_MOST_PROBLEMS, _LONGEST_LINE = 5, 4096
_THROUGH = r" ?(?:to|through|thru|until|-|\.\.|/) ?"
_MIDNIGHT = r"(?:[t ]00:00(?::00)?(?![\w:+-]))?"  # as a spreadsheet or a database writes a date
_DATES = re.compile(rf"(?<![\d-])({DATE})(?!\d){_MIDNIGHT}(?:{_THROUGH}({DATE})(?!\d){_MIDNIGHT})?")
# After a date, these are no name: a time of day, or the end of a range that is not a whole date.
_NO_NAME = re.compile(
    rf"\0(?:[t ,;]+\d\d?(?::\d| ?[ap]m\b)|{_THROUGH}\d+\b| (?:to|through|thru|until) )"
)
_HEADING = re.compile(r"\b(?:dates?|datum|fecha|holidays?)\b")


@lru_cache(maxsize=16)  # many jobs may name one file
def read_lines(lines: tuple[tuple[int, str], ...]) -> tuple[list[str], list[str]]:
    """The holidays as the key would list them, and what is wrong."""
    holidays: list[str] = []
    problems: list[str] = []
    if lines and lines[0][1].upper().startswith("BEGIN:VCALENDAR"):
        return [], ["it is an iCalendar file; expected a date such as 2027-12-25 on each line"]
    if len(lines) > MOST_DAYS:
        return [], [f"expected at most {MOST_DAYS:,} lines"]
    first = lines[0][1].lower() if lines else ""
    has_heading, phrases = bool(_HEADING.search(first)) and not re.search(r"\d", first), 0
    for number, line in lines[has_heading:]:
        try:
            for item in _items(line, is_table=has_heading):
                phrases += not isinstance(read_holiday(item)[0], range)
                if phrases > MOST_YEARLY or len(holidays) == MOST_DAYS:
                    return [], [f"line {number}: {too_many()}"]
                holidays.append(item)
        except ScheduleError as error:
            problems.append(f"line {number}: {error}")
            if len(problems) == _MOST_PROBLEMS:
                break
    if not (holidays or problems):
        problems.append("it has no date; expected one such as 2027-12-25 on each line")
    return list(dict.fromkeys(holidays)), problems


def _items(line: str, is_table: bool) -> list[str]:
    if len(line) > _LONGEST_LINE:
        raise ScheduleError("it is too long; expected a date on each line.")
    text = tidied(line)
    if not text.strip(",;\"' "):  # an empty row of a table
        return []
    if not (dates := _DATES.findall(text)):
        return [text.strip("\"',; ")]
    rest = _DATES.sub("\0", text)
    has_several = dates[1:] and (is_table or re.search(r"\w", rest))
    if has_several or _NO_NAME.search(rest):
        raise ScheduleError(
            'expected one date, or a range such as "2027-12-24 to 2027-12-31", and at most its '
            f"name, but found {shown(line)}."
        )
    return [f"{first} to {last}" if last else first for first, last in dates]
