"""Random schedules against a model that looks at the wall clock once a minute, as cron does."""

import calendar
import random
from bisect import bisect_right
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from schedd.schedule import ScheduleError, parse
from tests.schedule.helpers import at

pytestmark = pytest.mark.slow

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("UTC", "2028-02-29"),
    ("Asia/Kathmandu", "2027-12-31"),
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/New_York", "2024-03-10"),
    ("America/New_York", "2024-11-03"),
    ("Australia/Lord_Howe", "2024-04-07"),  # half an hour
    ("Australia/Lord_Howe", "2024-10-06"),
    ("Antarctica/Troll", "2024-03-31"),  # two hours
    ("Antarctica/Troll", "2024-10-27"),
    ("Antarctica/Casey", "2009-10-18"),  # three hours
    ("America/Santiago", "2024-04-07"),  # at midnight
    ("America/Santiago", "2024-09-08"),
    ("America/Havana", "2024-11-03"),
    ("America/Nuuk", "2024-03-31"),  # skips the last hour of a day
    ("America/St_Johns", "2006-10-29"),  # goes back from 00:01 into the day before
    ("Pacific/Chatham", "2024-09-29"),
    ("Pacific/Apia", "2011-12-30"),  # skips this whole day
]


def random_field(rng, low, high, likely, star):
    """A field's text, and its values."""
    values = list(range(low, high + 1))
    if rng.random() < star:
        step = rng.choice([1, 1, 1, 2, 3, 7])
        return ("*" if step == 1 else f"*/{step}"), set(values[::step])
    items, chosen = [], set()
    for _ in range(rng.randint(1, 3)):
        first = rng.choice(likely if rng.random() < 0.8 else values)
        last, step = rng.choice([first, first, rng.choice(values)]), rng.randint(1, 4)
        run = (values * 2)[first - low :]
        chosen |= set(run[: run.index(last) + 1 : step])
        items.append(str(first) if first == last and step < 3 else f"{first}-{last}/{step}")
    return ",".join(items), chosen


class Cron:
    def __init__(self, rng, near):
        days = [near + timedelta(shift) for shift in range(-2, 3)]
        minute, self.minutes = random_field(rng, 0, 59, [0, 1, 15, 30, 45, 59], 0.3)
        hour, self.hours = random_field(rng, 0, 23, [23, 0, 1, 2, 3], 0.3)
        day, self.days = random_field(rng, 1, 31, [each.day for each in days], 0.6)
        month, self.months = random_field(rng, 1, 12, [each.month for each in days], 0.5)
        weekday, self.weekdays = random_field(rng, 0, 6, [6, 0, 1], 0.6)
        self.text = f"{minute} {hour} {day} {month} {weekday}"
        self.fixed = minute[0] != "*" and hour[0] != "*"
        self.both = day[0] == "*" or weekday[0] == "*"

    def matches(self, wall, instant):
        if wall.minute not in self.minutes or wall.hour not in self.hours:
            return False
        hits = wall.day in self.days, wall.isoweekday() % 7 in self.weekdays
        return wall.month in self.months and (all(hits) if self.both else any(hits))


class Interval:
    fixed = False

    def __init__(self, rng, near):
        self.minutes = rng.choice([7, 11, 90, 300, 1500])
        self.hours = rng.choice([None, (1, 4), (22, 2)])
        self.text = f"every {self.minutes} minutes"
        if self.hours:
            self.text += " after {}:00 before {}:00".format(*self.hours)

    def matches(self, wall, instant):
        opens, closes = self.hours or (0, 0)
        is_open = not self.hours or (wall.hour - opens) % 24 < (closes - opens) % 24
        return is_open and instant % (self.minutes * 60) == 0


class Weekday:
    fixed = False

    def __init__(self, rng, near):
        self.day = rng.randrange(7)
        self.text = "on " + ["mon", "tue", "wed", "thu", "fri", "sat", "sun"][self.day]

    def matches(self, wall, instant):
        return wall.weekday() == self.day


def model(parts, exceptions, minutes):
    def excepted(wall, instant):
        return any(exception.matches(wall, instant) for exception in exceptions)

    found, latest = [], minutes[0][1] - MINUTE
    for instant, wall in minutes:
        jumped = (wall - latest) // MINUTE - 1
        skipped = [latest + MINUTE * (n + 1) for n in range(jumped)] if jumped < 180 else []
        for part in parts:
            due = part.matches(wall, instant) and (wall > latest or not part.fixed)
            if part.fixed and skipped:
                due |= any(
                    part.matches(time, None) and not excepted(time, None) for time in skipped
                )
            if due and not excepted(wall, instant):
                found.append(instant)
                break
        latest = max(latest, wall)
    return found


@pytest.mark.parametrize(("name", "day"), CHANGES)
def test_slots_are_those_of_the_model(name, day):
    rng, zone, near = random.Random(name + day), ZoneInfo(name), datetime.fromisoformat(day)
    first, last = at(day) - 4 * 86400, at(day) + 3 * 86400
    minutes = [
        (instant, datetime.fromtimestamp(instant, zone).replace(tzinfo=None))
        for instant in range(first, last + 1, 60)
    ]
    with_slots = 0
    for _ in range(60):
        kinds = rng.choices([Cron, Interval], [6, 1], k=rng.choice([1, 1, 2]))
        parts = [kind(rng, near) for kind in kinds]
        exceptions = [
            k(rng, near) for k in rng.choices([Cron, Weekday], k=rng.choice([0, 0, 1, 2]))
        ]
        texts, excepting = [part.text for part in parts], [each.text for each in exceptions]
        expected = model(parts, exceptions, minutes)
        try:
            schedule = parse(texts, zone, excepting=excepting)
        except ScheduleError as error:
            assert "never fire" in str(error)
            assert not expected or not all(model([p], [], minutes) for p in parts + exceptions)
            continue
        with_slots += bool(expected)
        probes = [rng.uniform(first, last) for _ in range(20)] + [first]
        probes += [t + d for t in rng.sample(expected, min(len(expected), 30)) for d in (-0.5, 0)]
        probes += range(at(day) - 86400, at(day) + 86400, 1800)
        for t in probes:
            case = (texts, excepting, t)
            index = bisect_right(expected, t)
            following, before = schedule.next_after(t), schedule.previous(t)
            if index < len(expected):
                assert following == expected[index], case
            else:
                assert following is None or following > last, case
            if index:
                assert before == expected[index - 1], case
            else:
                assert before is None or before < first, case
            until = rng.uniform(t, last)
            assert schedule.count(t, until) == (bisect_right(expected, until) - index, True), case
            assert (schedule.why_not(t) is None) == (int(t) in expected[index - 1 : index]), case
    assert with_slots > 25


def test_moving_days_are_those_of_the_calendar():
    utc = ZoneInfo("UTC")
    for year, month in [(year, month) for year in range(2024, 2031) for month in range(1, 13)]:
        length = calendar.monthrange(year, month)[1]
        weekday = {
            day: (calendar.weekday(year, month, day) + 1) % 7 for day in range(1, length + 1)
        }
        working = [day for day in weekday if 1 <= weekday[day] <= 5]
        expected = {"L * *": [length], "L-3 * *": [length - 3], "LW * *": working[-1:]}
        for day in (1, 15, 29, 30, 31):
            nearest = min(working, key=lambda other: abs(other - day))
            expected[f"{day}W * *"] = [nearest] if day <= length else []
        for number in range(8):
            days = [day for day in weekday if weekday[day] == number % 7]
            expected[f"* * {number}L"] = days[-1:]
            expected |= {f"* * {number}#{nth}": days[nth - 1 : nth] for nth in range(1, 6)}
        start = at(f"{year}-{month:02}-01")
        for fields, days in expected.items():
            slot = parse(f"0 0 {fields}", utc).next_after(start - 1)
            day = (slot - start) // 86400 + 1
            assert ([day] if day <= length else []) == days, (fields, year, month)
