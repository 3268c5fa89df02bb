"""What a schedule says about itself."""

import pytest

from tests.schedule.helpers import MONDAY, at, make

BERLIN = "Europe/Berlin"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("30 2 * * mon-fri", "at 02:30 on Monday through Friday"),
        ("* * * * * *", "every second"),
        ("*/15 9-17 * * *", "every 15 minutes in hours 9 through 17"),
        ("5 * * * *", "at minute 5 of every hour"),
        ("0 0 13 * 5", "at 00:00 on the 13th of the month, and also on Friday"),
        ("0 0 * * 5L", "at 00:00 on the last Friday of the month"),
        ("@yearly", "at 00:00 on the 1st of January"),
        ("at 9am in march", "at 09:00 every day in March"),
        ("every 1h30m", "every 90 minutes"),
        ("every 2 weeks", "at 00:00 every 2 weeks on Thursday"),
        (
            "at 10:15 am and 5pm except dec 25",
            "at 10:15 and 17:00 every day, except on 25 December",
        ),
        ("at 2027-03-01 9am", "once, at 2027-03-01 09:00"),
        (["@reboot", "@hourly"], "at boot; also every hour"),
    ],
)
def test_describe(text, words):
    assert make(text, BERLIN).describe() == words


@pytest.mark.parametrize(
    ("text", "when", "reason"),
    [
        ("30 2 * * *", "2027-01-04 02:30", None),
        ("30 2 * * *", "2027-01-04 14:30", "the hour field (2) does not match 14"),
        ("30 2 * * *", "2027-01-04 02:31", "the minute field (30) does not match 31"),
        ("0 0 * * sun", "2027-01-04", "the day-of-week field (sun) does not match Monday"),
        ("0 0 * 2 *", "2027-01-04", "the month field (2) does not match January"),
        (
            "@daily except 2027-01-01 to 2027-01-06",
            "2027-01-04",
            "an exception covers it (from 2027-01-01 through 2027-01-06)",
        ),
        ("every 5m after 09:00", "2027-01-04 08:00", "it runs only from 09:00"),
        ("at 2027-03-01 09:00", "2027-01-04", "it runs only at 2027-03-01 09:00"),
        (
            "every 7m",
            "1970-01-01 01:10",
            "the interval (every 7 minutes) falls on 1970-01-01 01:07 and 1970-01-01 01:14",
        ),
        (
            "30 2 * * *",
            "2027-10-31 02:30+01:00",
            "daylight saving repeated that time, and a fixed time runs in the first pass only",
        ),
        (
            "30 2 * * *",
            "2027-03-28 03:30",
            "daylight saving skipped from 02:00 to 03:00, which moved the run to 03:00",
        ),
        (
            "*/20 2 * * *",
            "2027-03-28 03:00",
            "the clocks skipped from 02:00 to 03:00, and nothing runs in that gap",
        ),
        ("@reboot", "2027-01-04", "it runs only at boot"),
    ],
)
def test_why_not(text, when, reason):
    assert make(text, BERLIN).why_not(at(when, BERLIN)) == reason


def test_the_window_is_explained():
    schedule = make("@daily", start=at("2027-02-01"), end=at("2027-03-01 12:00"))
    assert schedule.describe() == "at 00:00 every day, from 2027-02-01 through 2027-03-01 12:00"
    assert schedule.why_not(at("2027-01-05")) == "the schedule starts at 2027-02-01 00:00"
    assert schedule.why_not(at("2027-04-01")) == "the schedule ended at 2027-03-01 12:00"
    assert schedule.warnings(at("2027-04-01")) == ["the schedule ended at 2027-03-01 12:00"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("*/5 * * * *", []),
        ("0 */2 * * *", []),
        ("30 4 * * *", []),
        ("30 2 * * mon", []),
        ("every 7 minutes", []),
        ("at 2027-03-01 09:00", []),
        ("*/7 * * * *", ['write "every 7 minutes"']),
        ("0 0 */2 * *", ['write "every 2 days"']),
        ("30 2 * * *", ["2027-03-28 daylight saving skips", "2027-10-31 daylight saving repeats"]),
        ("*/20 2 * * *", ["does not run in that gap", "both passes"]),
        ("at 2020-01-01 09:00", ["the one-off at 2020-01-01 09:00 has passed"]),
        ("0 0 0 * * * 2020", ["all of its times have passed"]),
    ],
)
def test_warnings(text, expected):
    found = make(text, BERLIN).warnings(at(MONDAY))
    for warning, part in zip(found, expected, strict=True):
        assert part in warning
