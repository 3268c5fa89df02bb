"""An entry's time fields, as a schedule that has the same slots.

schedd's grammar is wider than cron's. A form that only schedd understands is refused here: cron
ran it at other times or not at all, and an import must not start to run it differently.
"""

import re

from schedd.errors import ScheddError
from schedd.schedule import fields

_ALIASES = ("reboot", "hourly", "daily", "midnight", "weekly", "monthly", "yearly", "annually")
_ORDER = (fields.MINUTE, fields.HOUR, fields.MONTH_DAY, fields.MONTH, fields.WEEKDAY)
_VALUE = r"(\d{1,8}|[a-z]{3,9})"
_ITEM = re.compile(rf"{_VALUE}|(?:\*|{_VALUE}-{_VALUE}|{_VALUE}?~{_VALUE}?)(?:/\d+)?", re.ASCII)
_DAY = "|".join(fields.WEEKDAY_NUMBERS)
_FIELD_ITEM = rf"(?:[*?]|\d+|{_DAY})(?:[-~/#](?:\d+|{_DAY}))*l?"
_FIELD = re.compile(rf"{_FIELD_ITEM}(?:,{_FIELD_ITEM})*", re.ASCII | re.IGNORECASE)


def is_time_field(word: str) -> bool:
    """Whether it could be the weekday or the year of a form with more than five fields."""
    return bool(_FIELD.fullmatch(word))


def schedule_of(words: list[str]) -> str:
    if len(words) == 1:
        if words[0][1:] not in _ALIASES:
            raise ScheddError(f'cron has no "{words[0][:20]}": it has @{", @".join(_ALIASES)}')
        return words[0]
    for name, word in zip(_ORDER, words, strict=True):
        for item in word.lower().split(","):
            _check(name, item)
    return " ".join(words)


def _check(name: str, item: str) -> None:
    found = f'the {name} field has "{item[:20]}"'
    match = _ITEM.fullmatch(item)
    if not match and (stepped := re.fullmatch(r"(\d+)(/\d+)", item)):
        meant = f"{stepped[1]}-{fields.LIMITS[name][1]}{stepped[2]}"
        raise ScheddError(f'{found}, and cron takes a step only after a range: write "{meant}"')
    names = fields.NAMES.get(name, {})
    typed = [value for value in match.groups() if value] if match else []
    if not match or not all(value.isdigit() or value in names for value in typed):
        raise ScheddError(f"{found}; cron takes *, a value, a range such as 1-5, or a step")
    values = [int(value) if value.isdigit() else names[value] for value in typed]
    if values != sorted(values):
        low, high = fields.LIMITS[name]
        meant = f"{values[0]}-{max(high, values[0])},{low}-{values[1]}"
        raise ScheddError(f'{found}, a backward range, which cron never ran: write "{meant}"')
