"""From a schedule's text to its slots. Pure: nothing here reads a clock or a file.

`parsing` has `cron` and `phrases` turn text into rules. A `rule` is a set of `days` and a set of
`times`; `zones` cuts time into stretches in which the wall clock runs evenly; a `Schedule` is the
union of its rules.
"""

from schedd.schedule.errors import ScheduleError
from schedd.schedule.moments import parse_time
from schedd.schedule.parsing import parse
from schedd.schedule.schedule import Schedule

__all__ = ["Schedule", "ScheduleError", "parse", "parse_time"]
