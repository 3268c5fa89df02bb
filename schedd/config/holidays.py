"""Putting the dates of a file of holidays in place of its path."""

from collections.abc import Mapping
from typing import Any

from schedd.config.problems import shown
from schedd.config.sources import Sources


def resolve(
    own: dict[str, Any], defaults: Mapping[str, Any], sources: Sources, problems: list[str]
) -> None:
    """Leave a list in `own`. A job with no business days does not depend on a default's file."""
    holidays = own.get("holidays", defaults.get("holidays"))
    if not holidays:
        return
    from schedd.schedule import has_business_days

    excepting = own.get("excepting", defaults.get("excepting", []))
    if not ("holidays" in own or has_business_days([*own.get("schedule", ()), *excepting])):
        own["holidays"] = []
    elif isinstance(holidays, str):
        from schedd.config.holiday_file import read_lines

        own["holidays"], found = read_lines(tuple(sources.lines(holidays)))
        problems += [f"holidays = {shown(holidays)}: {problem}" for problem in found]
