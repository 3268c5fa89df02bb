"""From a schedule's text to its slots. Pure: nothing here reads a clock, or any file but tzdata.

`parsing` has `cron`, `phrases` and `on_calendar` turn text into rules. A `rule` is a set of `days`
and a set of `times`; `zones` cuts time into segments in which the wall clock runs evenly; a
`Schedule` is the union of its rules, and `search` finds its slots with bounded `effort`. `delays`
reads the waits after a boot or a run, which the engine turns into times.
"""

from schedd.schedule.errors import ForeignSyntax, ScheduleError
from schedd.schedule.moments import parse_time
from schedd.schedule.parsing import has_business_days, parse, text_problems
from schedd.schedule.schedule import SEARCH_STEP, Schedule

__all__ = [
    "SEARCH_STEP",
    "ForeignSyntax",
    "Schedule",
    "ScheduleError",
    "has_business_days",
    "parse",
    "parse_time",
    "text_problems",
]
