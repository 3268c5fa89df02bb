"""systemd's calendar events mean here what they mean there."""

import random
import re
import subprocess
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from schedd.config.job_file import build_job
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings
from schedd.schedule import ScheduleError
from tests.schedule.helpers import MONDAY, at, make, slots, upcoming
from tests.support import need_program

ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]
WORDS = ["minutely", "hourly", "daily", "weekly", "monthly", "quarterly", "semiannually", "yearly"]
DAYS = ["Mon", "tue", "Wednesday", "THU", "Fri", "Sat", "Sunday"]


def event(text):
    return f"OnCalendar={text}"


def job(**keys):
    return build_job("a", "/a.toml", {"command": "true", "timezone": "UTC", **keys}, Settings({}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("weekly", ["2027-01-11 00:00", "2027-01-18 00:00"]),
        ("Quarterly", ["2027-04-01 00:00", "2027-07-01 00:00"]),
        ("Sat *-*-1..7 18:00", ["2027-02-06 18:00", "2027-03-06 18:00"]),
        ("*-02~01", ["2027-02-28 00:00", "2028-02-29 00:00"]),
        ("Mon *-05~07/1", ["2027-05-31 00:00", "2028-05-29 00:00"]),
        ("Wed, 17:48", ["2027-01-06 17:48", "2027-01-13 17:48"]),
        ("30-1-2 3:4:00.000", ["2030-01-02 03:04"]),
        ("2199-12-31", ["2199-12-31 00:00"]),
        ("@1830297600", ["2028-01-01 00:00"]),
        ("daily Asia/Tokyo", ["2027-01-04 15:00", "2027-01-05 15:00"]),
        (" *\u2013*\u201301\u00a0 04:00 utc ", ["2027-02-01 04:00", "2027-03-01 04:00"]),
    ],
)
def test_slots(text, expected):
    assert upcoming(event(text), 2) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected"),
        ("dayly", 'Did you mean "daily"'),
        ("Fri..Mon", "runs backwards"),
        ("*:*/5", "a step such as 0/5"),
        ("24:00", "0 to 23"),
        ("*:0/60", "stays within"),
        ("*-02-30", "never fire"),
        ("0:0:1.5", "whole seconds"),
        ("02:00 Europe/Berlim", 'no time zone "Europe/Berlim"'),
        ("30 2 * * *", 'goes in "schedule"'),
    ],
)
def test_a_refusal_names_the_key_and_the_cause(text, cause):
    with pytest.raises(ConfigError, match=f'on_calendar = "{re.escape(text)}": .*{cause}'):
        job(on_calendar=text)


@pytest.mark.parametrize(
    ("text", "expected"), [("*:8/16", ["00:08", "00:24"]), ("*:17,10/24", ["00:10", "00:17"])]
)
def test_a_step_starts_again_after_midnight(text, expected):
    """systemd 252 carries the step over into the next day, and so misses its first times."""
    found = upcoming(event(text), 2, "2027-01-04 23:59")
    assert found == [f"2027-01-05 {time}" for time in expected]


def test_a_range_of_one_second_is_that_second():
    """systemd refuses it, although it takes such a range in any other field."""
    start = at(MONDAY)
    assert slots(make(event("*:*:53..53")), start, 2) == [start + 53, start + 113]


def test_a_fixed_time_follows_our_rule_for_daylight_saving_in_its_own_zone():
    text = event("02:30 Europe/Berlin")
    assert upcoming(text, 2, "2027-03-27 12:00") == ["2027-03-28 01:00", "2027-03-29 00:30"]
    assert upcoming(text, 2, "2027-10-30 12:00") == ["2027-10-31 00:30", "2027-11-01 01:30"]


def test_events_in_several_zones_merge_with_a_schedule():
    both = job(
        schedule="at noon", on_calendar=["21:00 Asia/Tokyo", "02:30 Europe/Berlin"]
    ).timetable
    start = at("2027-03-20")
    found = slots(both, start, 40)
    assert found[:3] == [at(f"2027-03-{it}") for it in ("20 01:30", "20 12:00", "21 01:30")]
    assert both.count(start, found[-1]) == (40, True)
    assert [both.previous(slot - 1) for slot in found[1:]] == found[:-1]
    assert "at 21:00 every day, by the clock of Asia/Tokyo" in both.describe()
    assert "(21) does not match 19, by the clock of Asia/Tokyo" in both.why_not(at(MONDAY))


def test_exceptions_are_read_in_the_zone_of_the_events():
    tokyo = job(on_calendar="daily Asia/Tokyo", **{"except": "2027-01-05"}).timetable
    assert tokyo.next_after(at(MONDAY)) == at("2027-01-06", "Asia/Tokyo")
    with pytest.raises(ConfigError, match="several zones"):
        job(on_calendar=["daily Asia/Tokyo", "daily"], **{"except": "2027-01-05"})


def _field(draw, low, high, star=0.4):
    def item():
        first, last = sorted(draw.randint(low, high + (draw.random() < 0.05)) for _ in "ab")
        step = draw.randint(1, max(2, (high - low) // 2))
        forms = [f"{first}", f"{first:02}", f"{first}..{last}", f"{first}..{last}/{step}"]
        return draw.choice([*forms, f"{first}/{step}"])

    return "*" if draw.random() < star else ",".join(item() for _ in range(draw.choice([1, 1, 2])))


def _event(draw):
    first, last = sorted(draw.sample(range(7), 2))
    days = [DAYS[first], f"{DAYS[first]}..{DAYS[last]}", f"{DAYS[last]},{DAYS[first]}"]
    day = draw.choice([f"-{_field(draw, 1, 31)}", f"~{_field(draw, 1, 20, 0.1)}"])
    year = draw.choice(["", "*-", "*-", f"{_field(draw, 2028, 2036, 0)}-", "31-"])
    time = f"{_field(draw, 0, 23, 0.3)}:{_field(draw, 0, 59, 0.1)}"
    parts = [
        draw.choice([*days, f"{DAYS[first]}-{DAYS[last]},", *[""] * 6]),
        draw.choice([f"{year}{_field(draw, 1, 12, 0.6)}{day}"] * 2 + [""]),
        draw.choice([time, time, f"{time}:{_field(draw, 0, 59, 0.1)}", ""]),
    ]
    word = draw.choice(WORDS)
    return f"{' '.join(filter(None, parts)) or word} {draw.choice([*ZONES, *[''] * 5])}".strip()


def _by_systemd(text, zone, after, count):
    """None if it refuses the event."""
    options = [f"--base-time=@{after}", f"--iterations={count}"]
    done = subprocess.run(
        ["/usr/bin/systemd-analyze", "calendar", *options, text],
        env={"TZ": zone},
        capture_output=True,
        text=True,
        check=False,
    )
    if "Failed to parse" in done.stderr:
        return None
    times = re.findall(r"(?:UTC\)|elapse|#\d+): \w+ (\S+ \S+) UTC", done.stdout)
    return [int(datetime.fromisoformat(it).replace(tzinfo=UTC).timestamp()) for it in times]


def _is_at_a_change(instant, zone):
    times = (datetime.fromtimestamp(instant, UTC) + timedelta(hours=it) for it in (-2, 2))
    return len({it.astimezone(zone).utcoffset() for it in times}) > 1


@pytest.mark.parametrize("seed", range(4))
def test_random_events_agree_with_systemd(seed):
    need_program("systemd-analyze", "systemd")
    draw, compared = random.Random(seed), 0
    for _ in range(100):
        text, zone = _event(draw), draw.choice(ZONES)
        after = at("2030-01-01") + draw.randrange(365 * 86400)
        theirs = _by_systemd(text, zone, after, 12)
        try:
            schedule = make(event(text), zone)
        except ScheduleError as error:
            assert theirs == ([] if "never fire" in str(error) else None), (text, error)
            continue
        assert theirs is not None, text
        ours = slots(schedule, after, 12)
        until = min(ours[-1], theirs[-1]) if len(ours) == len(theirs) == 12 else float("inf")
        own_zone = ZoneInfo(str(schedule.zone))
        ours, theirs = (
            [it for it in found if it <= until and not _is_at_a_change(it, own_zone)]
            for found in (ours, theirs)
        )
        assert ours == theirs, (text, zone, after)
        compared += len(ours)
    assert compared > 600
