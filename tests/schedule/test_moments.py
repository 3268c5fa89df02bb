from zoneinfo import ZoneInfo

import pytest

from schedd.schedule import ScheduleError, parse_time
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
        ("25:00", "there is no time"),
        ("0001-01-01", "from 1970 to 9998"),
        ("2027-03-01 09:00+99:00", "no UTC offset"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ScheduleError, match=message):
        read(text)
