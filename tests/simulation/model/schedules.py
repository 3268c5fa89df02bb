"""The slots of the schedules that the simulation draws, worked out from docs/schedules.md alone."""

import math
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

INTERVALS = {f"every {seconds}s": seconds for seconds in (2, 5, 7, 10, 20, 47)}
_HOURS, _MINUTES = range(24), range(60)
CRON = {
    "* * * * *": (_MINUTES, _HOURS),
    "*/5 * * * *": (_MINUTES[::5], _HOURS),
    "*/2 1-3 * * *": (_MINUTES[::2], (1, 2, 3)),
    "30 1,2,3 * * *": ((30,), (1, 2, 3)),
    "0,10,20,30,40,50 0-5 * * *": (_MINUTES[::10], range(6)),
    "0-59 0-23 * * *": (_MINUTES, _HOURS),
}
# The `on_calendar` of a job that has the same slots as each of these.
EVENTS = {
    "every 5s": "*:*:0/5",
    "every 20s": "*-*-* *:*:00,20,40",
    "* * * * *": "minutely",
    "*/5 * * * *": "*:0/5",
    "30 1,2,3 * * *": "Mon..Sun 1..3:30",
    "0,10,20,30,40,50 0-5 * * *": "*-*-* 0..5:0/10",
}
# The seconds after a boot, and after each run.
WAITS = {
    "3s after each run": (0, 3),
    "8s after each run": (0, 8),
    "45s after each run": (0, 45),
    "6s after boot": (6, 0),
    "20s after boot and 4s after each run": (20, 4),
    "5m after boot and 45s after each run": (300, 45),
}
# A job with `holidays` keeps its interval to this day, which the second list moves to the next.
BUSINESS_DAY = "on the 5th business day"
HOLIDAYS = [["2030-01-05", "2030-01-21"], ["2030-01-21"], ["2030-01-03"]]
EXCEPTION = "*/3 * * * *"
UNKNOWN = object()


def after_boot(keys):
    return WAITS.get(keys.get("schedule"), (0, 0))[0]


def after_run(keys):
    return WAITS.get(keys.get("schedule"), (0, 0))[1]


def is_fixed_time(keys):
    return keys.get("schedule") in CRON and not keys["schedule"].startswith("*")


def slots(keys, after, until):
    """Those of a job that come after one wall time, up to and including another."""
    text = keys.get("schedule")
    if not keys.get("enabled", True) or text not in INTERVALS | CRON:
        return []
    step = INTERVALS.get(text, 60)
    candidates = range((math.floor(after) // step + 1) * step, math.floor(until) + 1, step)
    return [slot for slot in candidates if _is_slot(keys, slot)]


def is_slot(keys, instant):
    return slots(keys, instant - 1, instant) == [instant]


def before(keys, slot):
    """The slot before this one. Only the last two hours are searched."""
    keys = keys | {"enabled": True}
    if keys.get("schedule") not in INTERVALS | CRON:
        return None
    found = slots(keys, slot - 130, slot - 1) or slots(keys, slot - 7200, slot - 1)
    return found[-1] if found else None if "start_at" in keys else UNKNOWN


def pace(keys):
    """The seconds between its slots, if they are all the same. None if it has no schedule."""
    if keys.keys() & {"except", "holidays", "start_at", "end_at"}:
        return UNKNOWN
    return (INTERVALS | {"* * * * *": 60, None: None}).get(keys.get("schedule"), UNKNOWN)


def longest_delay(keys):
    """By `jitter` and `spread`."""
    interval = INTERVALS.get(keys.get("schedule"), 0)
    return keys.get("jitter", 0) + (interval if "spread" in keys else 0)


def _is_slot(keys, slot):
    start, end = keys.get("start_at"), keys.get("end_at")
    if (start and slot < _instant(start)) or (end and slot > _instant(end)):
        return False
    zone = ZoneInfo(keys.get("timezone", "UTC"))
    local = datetime.fromtimestamp(slot, zone)
    if "except" in keys and local.minute % 3 == 0:
        return False
    if "holidays" in keys and not _is_fifth_business_day(local.date(), keys["holidays"]):
        return False
    if keys["schedule"] in INTERVALS:
        return True
    times = [local]
    if is_fixed_time(keys):
        # What the clocks skip runs at the end of the gap, and what they repeat runs once.
        gap = local.utcoffset() - datetime.fromtimestamp(slot - 1, zone).utcoffset()
        skipped = range(1, int(gap.total_seconds()) // 60 + 1)
        times = [] if local.fold else [local, *(local - timedelta(minutes=it) for it in skipped)]
    minutes, hours = CRON[keys["schedule"]]
    return any(it.minute in minutes and it.hour in hours for it in times)


def _is_fifth_business_day(today, holidays):
    days = (today.replace(day=day) for day in range(1, today.day + 1))
    return [it for it in days if it.weekday() < 5 and str(it) not in holidays][4:] == [today]


@cache
def _instant(text):
    return datetime.fromisoformat(text).timestamp()
