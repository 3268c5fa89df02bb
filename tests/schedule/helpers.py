from datetime import datetime
from zoneinfo import ZoneInfo

from schedd.schedule import parse

MONDAY = "2027-01-04 10:00"


def at(text, zone="UTC"):
    when = datetime.fromisoformat(text)
    return int((when if when.tzinfo else when.replace(tzinfo=ZoneInfo(zone))).timestamp())


def make(text, zone="UTC", **options):
    return parse(text, ZoneInfo(zone), **options)


def slots(schedule, after, count):
    found = []
    while len(found) < count and (after := schedule.next_after(after)) is not None:
        found.append(after)
    return found


def upcoming(text, count, after=MONDAY, zone="UTC", form="%Y-%m-%d %H:%M", **options):
    found = slots(make(text, zone, **options), at(after, zone), count)
    return [datetime.fromtimestamp(slot, ZoneInfo(zone)).strftime(form) for slot in found]
