"""Daylight saving, and clocks that jump."""

import time

import pytest

from tests.schedule.helpers import MONDAY, at, make, slots, upcoming

TEN_YEARS = 3653 * 86400


@pytest.mark.parametrize(
    ("text", "zone", "after", "expected"),
    [
        ("0 * * * *", "America/Los_Angeles", "2021-03-14 00:30", "14 01:00-0800, 14 03:00-0700"),
        ("30 * * * *", "Europe/Helsinki", "2017-10-29 03:45+02:00", "29 04:30+0200"),
        ("0,30 2 * * *", "Europe/Berlin", "2027-03-28 00:00", "28 03:00+0200, 29 02:00+0200"),
        ("30 2 * * *", "Europe/Berlin", "2027-10-31 00:00", "31 02:30+0200, 01 02:30+0100"),
        ("*/60 2 * * *", "Europe/Berlin", "2027-10-31 00:00", "31 02:00+0200, 31 02:00+0100"),
        ("15 2 * * *", "Australia/Lord_Howe", "2024-10-06 00:00", "06 02:30+1100"),
        ("0 12 * * *", "Pacific/Apia", "2011-12-29 00:00", "29 12:00-1000, 31 12:00+1400"),
        ("30 23 * * 6", "America/Nuuk", "2024-03-25 00:00", "31 00:00-0100"),
        ("at 2027-03-28 02:30", "Europe/Berlin", MONDAY, "28 03:00+0200"),
        ("at 2027-10-31 02:30", "Europe/Berlin", MONDAY, "31 02:30+0200"),
        ("at 2027-10-31T02:30+01:00", "Europe/Berlin", MONDAY, "31 02:30+0100"),
    ],
)
def test_daylight_saving(text, zone, after, expected):
    found = upcoming(text, expected.count(",") + 1, after, zone, "%d %H:%M%z")
    assert ", ".join(found) == expected


def test_the_hosts_zone_does_not_touch_a_job_with_its_own(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/London")
        time.tzset()
        found = upcoming("30 1 * * *", 2, "2027-03-27 12:00", "Etc/UTC")
    time.tzset()
    assert found == ["2027-03-28 01:30", "2027-03-29 01:30"]


def test_a_minutely_job_first_asked_mid_minute_waits_for_the_next():
    assert make("* * * * *").next_after(at(MONDAY) + 31.7) == at(MONDAY) + 60


def test_after_a_step_back_fixed_times_do_not_repeat_and_intervals_keep_their_pace():
    reached = at(MONDAY) + 30
    now = reached - 120

    def following(text, count=1):
        return slots(make(text).without_fixed_until(reached), now, count)

    assert following("every 10s", 2) == [now + 10, now + 20]
    assert following("0 10 * * *") == [at("2027-01-05 10:00")]
    assert following(f"at {MONDAY}") == []
    assert following(["0 10 * * *", "59 * * * *"], 2) == [at(MONDAY) - 60, at(MONDAY) + 3540]
    stepped = make("0 10 * * *").without_fixed_until(reached)
    assert stepped.count(now, reached) == (0, True)
    assert "clock was set back" in stepped.why_not(at(MONDAY))


def test_a_jump_of_ten_years_is_counted_without_walking_it():
    now = at(MONDAY)
    every_second = make("* * * * * *", "Europe/Berlin")
    assert every_second.count(now, now + TEN_YEARS) == (TEN_YEARS, True)
    assert every_second.previous(now + TEN_YEARS + 0.5) == now + TEN_YEARS
    assert every_second.next_after(now) == now + 1
    assert make("@yearly").count(now, now + TEN_YEARS) == (10, True)
    assert make("@daily").count(now, now + 365 * 86400) == (365, True)
    at_least, exact = make("* * 9 * * *").count(now, now + TEN_YEARS)
    assert not exact
    assert 365 * 3600 < at_least < 3653 * 3600


@pytest.mark.parametrize(
    ("text", "interval"),
    [
        ("every 10s", 10),
        ("every 7 minutes", 420),
        ("3-59/5 * * * *", 300),
        ("0,30 * * * *", 1800),
        ("17 * * * *", 3600),
        ("30 2 * * *", 86400),
        ("@weekly", 604800),
        ("every 2 days", 172800),
        ("every 2 weeks", 1209600),
        ("*/7 * * * *", None),
        ("*/5 9-17 * * *", None),
        ("every 5m on monday", None),
        ("every 7m after 09:00", None),
        ("@monthly", None),
        ("@reboot", None),
        ("at 2027-03-01 09:00", None),
    ],
)
def test_interval(text, interval):
    assert make(text).interval == interval
