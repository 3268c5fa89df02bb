"""From a schedule's text to its slots. Pure: nothing here reads a clock, or any file but tzdata.

Reading: `parsing` is the way in. It passes each text to `cron`, `on_calendar`, `delays` or
`phrases`. The last splits it into `words`, reads the clauses with the help of `positions`, and
gathers them in a `draft`. `foreign` recognises other schedulers' syntax for the error message.

The result: a `Schedule` is a union of rules, and a `rule` is a set of `days` and a set of `times`.
Such sets are integers, with one bit for each day of a month or each second of a day. `zones` cuts
time into segments in which the wall clock runs evenly. `search` finds the nearest slot with bounded
`effort`, and `listing` finds many at once. `describe` and `explain` put rules into words.

An exception is a rule too, but is read with `is_exception`: it then covers all the time that it
does not narrow down, so "monday" is that whole day and not its first second.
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
