"""`except`, `start_at` and `end_at`."""

import pytest

from schedd.schedule import ScheduleError
from tests.schedule.helpers import at, make, upcoming

BERLIN = "Europe/Berlin"


@pytest.mark.parametrize(
    ("exception", "first", "resumes"),
    [
        ("2027-12-25", "2027-12-25", "2027-12-26"),
        ("2027-10-31", "2027-10-31", "2027-11-01"),  # 25 hours long
        ("2027-12-20 to 2028-01-03", "2027-12-20", "2028-01-04"),
        ("2027-12-20 - 2127-12-20", "2027-12-20", "2127-12-21"),
        ("2027-12-20 18:00 to 2027-12-21 08:00", "2027-12-20 18:00", "2027-12-21 08:00:01"),
        ("2027-12-20 18:00", "2027-12-20 18:00", "2027-12-20 18:01"),
        ("on 2027-12-20 at 6pm", "2027-12-20 18:00", "2027-12-20 18:01"),
        ("dec 25", "2031-12-25", "2031-12-26"),
        ("Dec 24-26", "2027-12-24", "2027-12-27"),
        ("on sunday", "2027-01-10", "2027-01-11"),
        ("weekends", "2027-01-09", "2027-01-11"),
        ("in august", "2027-08-01", "2027-09-01"),
        ("in 2028", "2028-01-01", "2029-01-01"),
        ("* * * * * * 2028-2090", "2028-01-01", "2091-01-01"),
        ("in december except dec 6", "2027-12-01", "2027-12-06"),
        ("0-29 3 * * *", "2027-01-05 03:00", "2027-01-05 03:30"),
        ("0 0 3 * * *", "2027-01-05 03:00", "2027-01-05 03:00:01"),
        ("at noon", "2027-01-05 12:00", "2027-01-05 12:01"),
        ("every hour", "2027-01-05 12:00", "2027-01-05 12:01"),
        ("every 7 minutes", "1970-01-02 01:02", "1970-01-02 01:03"),
        ("on the 12th hour", "2027-01-05 12:00", "2027-01-05 13:00"),
        ("after 22:00 before 06:00", "2027-01-05 22:00", "2027-01-06 06:00"),
    ],
)
def test_what_an_exception_covers(exception, first, resumes):
    schedule = make("* * * * * *", BERLIN, excepting=[exception])
    first, resumes = at(first, BERLIN), at(resumes, BERLIN)
    assert schedule.next_after(first - 2) == first - 1
    assert schedule.next_after(first - 1) == resumes
    assert schedule.previous(resumes - 1) == first - 1
    assert schedule.count(first - 2, resumes) == (2, True)


def test_an_exception_in_one_text_leaves_the_others_alone():
    texts = ["at 9am except on tuesday", "at 5pm"]
    assert upcoming(texts, 3, form="%a %H") == ["Mon 17", "Tue 17", "Wed 09"]


def test_an_exception_may_cover_all_of_the_past():
    found = upcoming("every weekday at 9am", 1, excepting=["on weekdays until 2027-06-01"])
    assert found == ["2027-06-02 09:00"]
    assert found == upcoming("at 9am on mon-fri", 1, excepting=["until 2027-06-01 except sunday"])


@pytest.mark.parametrize("exception", ["* 2 * * 0", "* 3 * * 0"])
def test_a_moved_run_is_excepted_by_its_old_time_or_its_new(exception):
    found = upcoming("30 2 * * *", 1, "2027-03-27 12:00", BERLIN, excepting=[exception])
    assert found == ["2027-03-29 02:30"]


def test_the_window_includes_both_ends():
    start, end = at("2027-02-01 09:00"), at("2027-02-02 09:00")
    schedule = make("0 9 * * *", start=start, end=end)
    assert [schedule.next_after(t) for t in (0, start, end)] == [start, end, None]
    assert [schedule.previous(t) for t in (start - 1, float("inf"))] == [None, end]
    assert schedule.count(float("-inf"), float("inf")) == (2, True)
    assert make("0 9 * * *", start=start + 0.5).next_after(0) == end
    assert make("every 10s", start=start, end=end).count(0, 2e9) == (8641, True)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("0 9 * * 0", {"excepting": ["on sunday"]}, "exceptions remove every"),
        ("0 9,21 * * *", {"excepting": ["before noon", "after noon"]}, "exceptions remove every"),
        ("every 14m", {"excepting": ["every 7m"]}, "exceptions remove every"),
        ("at 2027-12-25 09:00", {"excepting": ["dec 25"]}, "exceptions remove every"),
        ("@daily", {"start": 2e9, "end": 1e9}, "end is before its start"),
        ("@yearly", {"start": at("2027-02-01"), "end": at("2027-12-01")}, "between its start"),
        ("@daily", {"excepting": ["2027-02-01 to 2027-01-01"]}, "earlier one first"),
        ("@daily", {"excepting": ["2027-13-01"]}, "there is no date"),
        ("@daily", {"excepting": ["@reboot"]}, "cannot be an exception"),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(ScheduleError, match=message):
        make(text, **options)


def test_a_part_that_exceptions_remove_is_dropped():
    schedule = make(["at 9am on sunday", "at 5pm"], excepting=["on sunday"])
    assert schedule.describe() == "at 17:00 every day, except on Sunday"
