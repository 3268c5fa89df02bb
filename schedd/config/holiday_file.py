"""Parsing a file of holidays: a day on each line, often with its name."""

import re
from functools import lru_cache
from itertools import takewhile

from schedd.config.problems import shown
from schedd.schedule import ScheduleError
from schedd.schedule.fields import MONTH_NUMBERS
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
_HEADING = re.compile(r"\b(?:dates?|datum|fecha|holidays?)\b|^sep=.$")
_OF_A_DAY = re.compile(rf"\d|\b(?:{'|'.join(MONTH_NUMBERS)})\b(?!=)")


@lru_cache(maxsize=16)  # many jobs may name one file
def read_lines(lines: tuple[tuple[int, str], ...]) -> tuple[list[str], list[str]]:
    """Returns the holidays, in the form of the `holidays` key's list, and the problems."""
    holidays: list[str] = []
    problems: list[str] = []
    if lines and lines[0][1].upper().startswith("BEGIN:VCALENDAR"):
        return [], ["it is an iCalendar file; expected a date such as 2027-12-25 on each line"]
    if len(lines) > MOST_DAYS:
        return [], [f"expected at most {MOST_DAYS:,} lines"]
    headings, phrases = list(takewhile(_is_heading, (line for _, line in lines))), 0
    for number, line in lines[len(headings) :]:
        try:
            for item in _items(line, is_table=bool(headings)):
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


def _is_heading(line: str) -> bool:
    """A title such as "Holidays 2027", or the names of a table's columns."""
    text = re.sub(r"(?<!\S)20\d\d(?!\S)", "", line.lower())
    return bool(_HEADING.search(text)) and not _OF_A_DAY.search(text)


def _items(line: str, is_table: bool) -> list[str]:
    if len(line) > _LONGEST_LINE:
        raise ScheduleError("it is too long; expected a date on each line.")
    text = re.sub(r"\b(\d{4})([./])(\d\d?)\2(\d\d?)\b", r"\1-\3-\4", tidied(line))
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
