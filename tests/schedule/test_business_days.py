"""Business days, and the waits that a schedule may give in place of times."""

import random
from datetime import date, timedelta

import pytest

from schedd.schedule import ScheduleError
from tests.schedule.helpers import MONDAY, at, make, upcoming

HOLIDAYS = ["jan 1", "2027-01-05", "2027-02-25 to 2027-03-01", "last monday of may"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("on the 3rd business day", ["01-07", "02-03", "03-04"]),
        ("at 9am on the last working day of the month", ["01-29", "02-24", "03-31"]),
        ("on the first and last business day of may", ["05-03", "05-28", "05-01"]),
        ("every month on the 2nd through 3rd business day", ["01-06", "01-07", "02-02"]),
        ("every 3rd business day of the month", ["01-07", "02-03", "03-04"]),
        ("every 3 months on the 1st business day", ["01-04", "04-01", "07-01"]),
        ("on the 20th business day", ["01-29", "02-24", "03-29"]),  # holidays leave 19 and 18
        ("on the 23rd business day", ["03-31", "12-31", "03-31"]),  # as with the 31st
        ("every business day", ["01-04", "01-06", "01-07"]),
        ("every weekday except on business days", ["01-01", "01-05", "02-25"]),
    ],
)
def test_a_holiday_moves_the_slot(text, expected):
    assert upcoming(text, 3, "2026-12-31 12:00", form="%m-%d", holidays=HOLIDAYS) == expected


def test_random_holidays_agree_with_counting_by_hand():
    draw, year = random.Random(1), [date(2028, 1, 1) + timedelta(n) for n in range(366)]
    for rank in (1, 2, 7, 19, 20, "last"):
        off = set(draw.sample(year, 50))
        expected = []
        for month in range(1, 13):
            days = [it for it in year if it.month == month and it.weekday() < 5 and it not in off]
            expected.append(str(days[-1] if rank == "last" else days[:rank][-1]))
        text = f"on the {rank}{'' if rank == 'last' else 'th'} business day"
        options = {"form": "%Y-%m-%d", "holidays": sorted(map(str, off))}
        assert upcoming(text, 12, "2027-12-31 12:00", "Asia/Tokyo", **options) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("every 2 business days", "every second business day", "every 3rd business day"),
        *("in 3 business days", "on 3 business days", "on the 24th business day"),
        *("on the 0th business day", "on the 2nd to last business day", "on the last business"),
        *("on the 3rd business day after the 1st", "on the last business day on friday"),
        *("on the last business day of the week", "on the last business day of the quarter"),
        *("on the first business day of the year", "on the first business day of 2028"),
        *("every month on business days", "during business hours", "every day except holidays"),
        *("after each run", "0s after each run", "1.5h after boot", "1 month after boot"),
        *("3M after boot", "30m 1h after boot", "5m after boot on monday", "every 5m after boot"),
        *("15m after each run except sunday", "every day except 5m after boot", "5m after"),
        *("5m after boot also 6m after boot", "at boot", "15 after each run", "11y after boot"),
    ],
)
def test_a_phrase_is_taken_whole_or_refused(text):
    with pytest.raises(ScheduleError):
        make(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("15min After Each Run", "15 minutes after the end of each run"),
        ("1h30m after reboot", "1 hour 30 minutes after boot"),
        ("0s after boot", "at boot"),
        (
            "5m after boot, then 2d after every run also @daily",
            "5 minutes after boot and 2 days after the end of each run; also at 00:00 every day",
        ),
        (
            "at 9am on the 1st and last business day",
            "at 09:00 on the 1st and last business day of the month",
        ),
    ],
)
def test_words(text, words):
    assert make(text).describe() == words


def test_why_names_the_holiday_that_moved_the_day():
    third = make("on the 3rd business day", holidays=HOLIDAYS)
    assert third.why_not(at("2027-01-05")).endswith(
        "2027-01-05 is a holiday: in that month it runs on the 7th, given the holidays on the 1st "
        "and 5th"
    )


def test_holidays_that_have_run_out_or_fill_a_month_are_warned_of():
    def warnings(*holidays):
        return make("on the last business day", holidays=holidays).warnings(at(MONDAY))

    assert warnings(*HOLIDAYS) == []
    assert "no date after 2026" in warnings("2026-12-25")[0]
    assert "August 2027 no business day" in warnings("2027-08-01 to 2027-08-31")[0]
