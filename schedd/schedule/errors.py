"""The error for text that is no schedule or no time."""

from schedd.errors import ScheddError
from schedd.text import printable, shortened

MOST_RULES = 2000


class ScheduleError(ScheddError):
    """Names the field or word at fault, what was expected, and the nearest spelling."""


class ForeignSyntax(ScheduleError):
    """The text is a schedule, but for another system."""


def quoted(text: str) -> str:
    return f'"{printable(shortened(text))}"'


def too_many_rules() -> ScheduleError:
    return ScheduleError(f"a schedule may list at most {MOST_RULES:,} times or dates.")
