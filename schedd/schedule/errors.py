"""The error for text that is no schedule or no time."""

from schedd.errors import ScheddError
from schedd.text import printable


class ScheduleError(ScheddError):
    """Names the field or word at fault, what was expected, and the nearest spelling."""


def quoted(text: str) -> str:
    return f'"{printable(text if len(text) <= 80 else text[:77] + "...")}"'
