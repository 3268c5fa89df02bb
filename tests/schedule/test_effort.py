"""No schedule takes unbounded work. Work is counted in Python calls, never in time."""

import sys
from datetime import date, timedelta

import pytest

from schedd.schedule import ScheduleError
from tests.schedule.helpers import MONDAY, at, make, upcoming

MOST_CALLS = 350_000
INTERVALS = [f"every {n}s" for n in range(7, 200) if 60 % n and n % 60]
DATES = [str(date(2027, 1, 1) + timedelta(n)) for n in range(2000)]
CLOCKS = [f"{n % 60} {n // 60} * * *" for n in range(1440)]
WORKING_DAYS = ",".join(f"{n}W" for n in range(1, 32))


def bounded(function, *arguments, **options):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"
        assert calls < MOST_CALLS

    sys.setprofile(count)
    try:
        return function(*arguments, **options)
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize(
    ("texts", "excepting"),
    [
        (INTERVALS[:10], INTERVALS[:10]),
        (INTERVALS[:75], INTERVALS[:75]),
        (INTERVALS[:3], INTERVALS[:3]),
        ([" also ".join(INTERVALS[:5]) + " except " + " also ".join(INTERVALS[:5])] * 9, []),
        (["every 14m"], ["every 7m from 2030-01-01 to 2090-01-01"]),
        (["every 14m"], ["every 7m in 2045-2090"]),
        (["every 86401s between 00:00 and 01:00"], []),
        (CLOCKS, DATES),
        ([f"0 0 {WORKING_DAYS} * *"], ["on weekdays"]),
        ([f"at {n // 60}:{n % 60:02} on feb 29 on monday" for n in range(1000)], []),
    ],
    ids=range(10),
)
def test_a_costly_schedule_is_refused_quickly(texts, excepting):
    with pytest.raises(ScheduleError, match=r"never fire|too much work"):
        bounded(make, texts, "Europe/Berlin", excepting=excepting)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("texts", "excepting", "first"),
    [
        (["every 5m"], DATES[::-1], "2032-06-23 00:00"),
        (CLOCKS, [], "2027-01-04 10:01"),
        (CLOCKS[:12], DATES[:400], "2028-02-05 00:00"),
        (["every 14m"], ["every 7m in jan-nov"], "2027-12-01 00:12"),
        (["at 8am, noon, 12:30, 1pm, 1:30pm"], ["between 12:00 and 14:00"], "2027-01-05 08:00"),
    ],
    ids=range(5),
)
def test_what_is_accepted_is_right_and_stays_cheap(texts, excepting, first):
    schedule = bounded(make, texts, excepting=excepting)
    assert upcoming(texts, 1, excepting=excepting) == [first]
    for when in (at(MONDAY), at("2035-02-01"), at("2070-06-01")):
        slot = bounded(schedule.next_after, when)
        assert bounded(schedule.previous, slot) == slot
        assert (bounded(schedule.previous, slot - 1) or 0) <= when
        assert bounded(schedule.count, when, when + 10**9)[0] > 0


@pytest.mark.parametrize(("texts", "excepting"), [(CLOCKS, []), (["every 1m"], DATES[100:])])
def test_catching_up_does_not_search_a_long_list_for_each_slot(texts, excepting):
    def walk_back(slot):
        for _ in range(1000):
            slot = schedule.previous(slot - 1)
        return slot

    schedule = make(texts, excepting=excepting)
    assert bounded(walk_back, at(MONDAY)) == at(MONDAY) - 60_000


@pytest.mark.parametrize("day", ["2027-03-27", "2027-10-30"])
def test_the_kept_slots_of_a_day_are_those_of_a_search(monkeypatch, day):
    def slots():
        times = range(int(at(day)), int(at(day)) + 3 * 86400, 1700)
        return [(schedule.previous(it), schedule.next_after(it)) for it in times]

    texts = [*CLOCKS[::50], "every 7h", "*/40 1-3 * * *", "OnCalendar=*-*-* 02:15 Asia/Tokyo"]
    schedule = make(texts, "Europe/Berlin", start=at(day) + 5000, end=at(day) + 200_000)
    kept = slots()
    monkeypatch.setattr("schedd.schedule.schedule._MANY", 1000)
    schedule._searches.clear()
    assert kept == slots()


def test_the_longest_list_of_one_offs_is_accepted():
    schedule = bounded(make, [f"at {it} 09:30" for it in DATES])
    assert schedule.next_after(at(MONDAY)) == at("2027-01-05 09:30")


def test_jobs_with_one_costly_schedule_share_the_work():
    def load_many():
        schedules = (
            make(["every 14s"], seed=f"job{n}", excepting=["every 7s in 2027"]) for n in range(300)
        )
        return {schedule.next_after(at(MONDAY) + n) for n, schedule in enumerate(schedules)}

    assert len(bounded(load_many)) == 1


def test_a_search_that_gives_up_names_no_slot_since_it_may_not_be_the_nearest(monkeypatch):
    texts = ["at 2027-02-10 09:00", "every 14h except every 7h from 2027-01-01 to 2027-01-31"]
    schedule = make(texts)
    monkeypatch.setattr("schedd.schedule.schedule.SEARCH", 600)
    assert schedule.next_after(at(MONDAY)) is None
    assert schedule.gives_up_after(at(MONDAY))
    assert at("2027-02-01") <= schedule.next_after(at("2027-01-30")) < at("2027-02-02")
