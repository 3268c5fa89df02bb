"""Holidays in a job file, and in a file of their own."""

import re

import pytest

from schedd.config.advice import job_warnings
from tests.schedule.helpers import MONDAY, at
from tests.simulation.world import World

JOB = 'command = "true"\ntimezone = "UTC"\nschedule = "on the 3rd business day"\n'
DAYS = ["2027-01-01", "2027-01-05"]


@pytest.fixture
def save(home):
    def save(content):
        data = content if isinstance(content, bytes) else content.encode()
        (home.instance.jobs / "off.txt").write_bytes(data)
        return JOB + 'holidays = "off.txt"'

    return save


@pytest.mark.parametrize(
    "content",
    [
        "2027-01-01\n2027-01-05",
        "\ufeff# Ours\r\n\r\n  2027-01-01  # New Year\r\n2027\u201301\u201305\u00a0\r\n",
        "2027-01-01\n2027-01-05\n2027-01-01",
        "2027-01-01\r2027-01-05\r",
        "2027-01-01, 2027-01-05",
        "sep=;\nPublic holidays 2027\nDate;Name\n2027/01/01;Bank holiday\n2027.01.05;",
        "2027-01-01 New Year's Day\n2027-01-05\t12th Night",
        "2027-01-01 - 1st of the year\n2027-01-05: Tomorrow's eve",
        'Date,Name\n"2027-01-01","New Year, again"\n,\n2027-01-05 00:00:00,Día\n',
        "Name;Datum\nNeujahr;2027-01-01\nBrückentag;2027-01-05;\n",
    ],
)
def test_a_file_is_read_as_people_save_it(load, save, content):
    job = load(save(content))
    assert job.holidays == DAYS
    assert job.timetable.next_after(at(MONDAY)) == at("2027-01-07")


def test_a_file_may_have_ranges_and_phrases(load, save):
    job = load(save("2027-01-04..2027-01-06 Shutdown\nJan 1\n2027-02-01/2027-02-02"))
    assert job.holidays == ["2027-01-04 to 2027-01-06", "jan 1", "2027-02-01 to 2027-02-02"]
    assert job.timetable.next_after(at(MONDAY)) == at("2027-01-11")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it has no date"),
        ("2027-01-01\n03/04/2027", 'line 2: expected whole days.*"03/04/2027"'),
        ("03/04/2027 Bank holiday\n2027-01-01", "line 1"),
        ("last monday of may, a holiday\n2027-01-01", "line 1"),
        ("2027-02-30", "line 1: there is no date"),
        ("2027-12-24 12:00", "line 1: expected one date"),
        ("2027-12-24 to 26", "line 1: expected one date"),
        ("2027-12-24-26", "line 1: expected one date"),
        ("2027-12-31 to 2027-12-24", "the earlier one first"),
        ("First date,Last date\n2027-12-24,2027-12-31", "line 2: expected one date"),
        ("2027-01-01\nChristmas", "line 2"),
        ("2027-01-01\nMarch", "line 2"),
        ("2027-01-01 to 2099-01-01", "at most 10,000 days"),
        pytest.param("2027-01-01\n" * 20_000, "at most 10,000 lines", id="many lines"),
        pytest.param("date " * 9000 + "1", "line 1: it is too long", id="a long line"),
        pytest.param("jan 1\n" * 99, "line 51: there may be at most", id="many phrases"),
        ("BEGIN:VCALENDAR\nDTSTART:20270101", "iCalendar"),
        ("2027-01-01".encode("utf-16"), "UTF-"),
    ],
)
def test_what_might_be_misread_is_refused(refusal, save, content, cause):
    assert re.search(cause, str(refusal(save(content))))


@pytest.mark.parametrize(
    "value", ['["2027-13-01"]', '"2027-02-30"', "[2027-01-01T09:00:00]", "[5]", '"gone.txt"']
)
def test_a_bad_value_is_named(refusal, value):
    assert ("gone.txt" if "gone" in value else "holidays = ") in str(
        refusal(f"{JOB}holidays = {value}")
    )


def test_a_default_serves_only_the_jobs_that_have_business_days(home, load, save):
    save("\n".join(DAYS))
    path = home.instance.jobs / "off.txt"
    home.instance.settings_file.write_text(f'[defaults]\nholidays = "{path}"')
    assert load(JOB).holidays == DAYS
    assert load(JOB.replace('command = "true"', "") + '[steps.a]\ncommand = "x"').holidays == DAYS
    assert load(JOB + "holidays = []").holidays == []
    path.unlink()
    assert "holidays" not in load('command = "true"\nschedule = "every weekday"').values


def test_holidays_with_no_business_days_are_warned_of(load):
    job = load('command = "true"\nschedule = "every weekday"\nholidays = 2027-01-01')
    assert "holidays: has no effect" in job_warnings(job, at(MONDAY))[0]


def test_the_daemon_follows_the_file_and_keeps_the_last_good_dates(scratch):
    def rewrite(text):
        (scratch / "new").write_text(text)
        (scratch / "new").rename(scratch / "off.txt")
        world.run_for(5)
        return host.job("a")["next"][:10], bool(host.job("a")["error"])

    with World(scratch) as world:
        host = world.add_host()
        (scratch / "off.txt").write_text("2030-01-01")
        host.write("a", schedule="on the last business day", holidays=str(scratch / "off.txt"))
        assert rewrite("2030-01-31") == ("2030-01-30", False)
        assert rewrite("31.1.2030") == ("2030-01-30", True)
        host.stop()
        (scratch / "off.txt").write_text("2030-01-30 to 2030-01-31")
        host.start()
        world.run_for(30 * 86400)
        assert [run["slot"][:10] for run in host.runs("a")] == ["2030-01-29"]
