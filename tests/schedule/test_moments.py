from zoneinfo import ZoneInfo

import pytest

from schedd.schedule import ScheduleError, parse_time
from schedd.text import wall_time
from tests.schedule.helpers import MONDAY, at

BERLIN = "Europe/Berlin"


def read(text, **options):
    return parse_time(text, ZoneInfo(BERLIN), at(MONDAY, BERLIN), **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now", MONDAY),
        ("2027-03-01", "2027-03-01 00:00"),
        (" 2027-03-01\u00a0 9:00 ", "2027-03-01 09:00"),
        ("2027-03-01T09:00:00Z", "2027-03-01 10:00"),
        ("2027-03-01 09:00:00-05:00", "2027-03-01 15:00"),
        ("2027-03-01 09:00 +0530", "2027-03-01 04:30"),
        ("2027-03-01 09:00 UTC", "2027-03-01 10:00"),
        ("20270301T0900Z", "2027-03-01 10:00"),
        ("2027-03-01T09", "2027-03-01 09:00"),
        ("02:30", "2027-01-05 02:30"),
        ("5 PM", "2027-01-04 17:00"),
        ("yesterday 02:30", "2027-01-03 02:30"),
        ("tomorrow at 9am", "2027-01-05 09:00"),
        ("noon tomorrow", "2027-01-05 12:00"),
        ("in 10 minutes", "2027-01-04 10:10"),
        ("In 1h 30m", "2027-01-04 11:30"),
        ("in an hour and 5 mins", "2027-01-04 11:05"),
        ("in 1.5 days", "2027-01-05 22:00"),
        ("in 12 weeks", "2027-03-29 10:00"),  # across the change to summer time
        ("2 days ago", "2027-01-02 10:00"),
        ("3 hours from now", "2027-01-04 13:00"),
        ("last tuesday", "2026-12-29 00:00"),
        ("last monday 02:30", "2026-12-28 02:30"),
        ("3am last Sun", "2027-01-03 03:00"),
        ("next monday at noon", "2027-01-11 12:00"),
        ("monday noon", "2027-01-04 12:00"),
        ("on monday 9am", "2027-01-11 09:00"),
        ("2027-060T09:00:00,000+01", "2027-03-01 09:00"),
        ("2027-W09-1", "2027-03-01 00:00"),
        ("today", "2027-01-04 00:00"),
        ("2027-03-28 02:30", "2027-03-28 03:00"),
        ("2027-10-31 02:30", "2027-10-31 02:30+02:00"),
    ],
)
def test_forms(text, expected):
    assert read(text) == at(expected, BERLIN)


def test_a_fraction_of_a_second_is_kept():
    assert read("2027-03-01T09:00:00.25+00:00") == at("2027-03-01 09:00") + 0.25


def test_a_bare_time_may_be_in_the_past():
    assert read("02:30", prefer="past") == at("2027-01-04 02:30", BERLIN)
    assert read("5pm", prefer="past") == at("2027-01-03 17:00", BERLIN)
    assert read("monday", prefer="past") == at("2027-01-04", BERLIN)
    assert read("monday 5pm", prefer="past") == at("2026-12-28 17:00", BERLIN)


def test_an_end_date_includes_its_day():
    assert read("2027-03-01", end_of_day=True) == at("2027-03-01 23:59:59", BERLIN)
    assert read("2027-03-01 00:00", end_of_day=True) == at("2027-03-01", BERLIN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a time"),
        ("9", "is not a time"),
        ("09:00 sharp", "is not a time"),
        ("tomorow 9am", 'Did you mean "tomorrow"'),
        ("2027-02-29", "there is no date"),
        ("in 3M", "minutes or months"),
        ("in 2 months", "days or weeks"),
        ("in 5 minutes ago", "is not a time"),
        ("10 minutes", "is not a time"),
        ("in 999999999 weeks", "out of range"),
        ("25:00", "there is no time"),
        ("0001-01-01", "from 1970 to 9998"),
        ("2027-03-01 09:00+99:00", "no UTC offset"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ScheduleError, match=message):
        read(text)


@pytest.mark.parametrize("zone", ["UTC", BERLIN, "Asia/Dubai", "America/Sao_Paulo", "Pacific/Guam"])
@pytest.mark.parametrize("when", ["2027-03-01 09:00", "2027-10-31 00:30", "2027-10-31 01:30"])
def test_a_time_that_schedd_prints_can_be_pasted_back(zone, when):
    assert parse_time(wall_time(at(when), ZoneInfo(zone)), ZoneInfo(zone), 0) == at(when)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Tue 2027-03-01 09:00:00 CET", "2027-03-01 is a Monday"),
        ("Mon 2027-03-01 09:00:00 EST", "Europe/Berlin, which has CET then"),
        ("Mon, 04 Jan 2027 14:16", 'or "in 10 minutes".$'),
    ],
)
def test_a_wrong_weekday_or_zone_is_named(text, message):
    with pytest.raises(ScheduleError, match=message):
        read(text)
