"""What is written for another scheduler is not misread, and the refusal gives our spelling."""

import pytest

from schedd.schedule import ScheduleError
from tests.schedule.helpers import MONDAY, at, make, upcoming


@pytest.mark.parametrize(
    ("text", "system", "spelling"),
    [
        ("rate(10 minutes)", "AWS", "every 10 minutes"),
        ("rate(1 day)", "AWS", "every 1 day"),
        ("cron(0 6 * * ? *)", "AWS", "0 6 * * *"),
        ("cron(0/15 8 ? * 2-6 2028)", "AWS", "0 0/15 8 * * mon-fri 2028"),
        ("15 10 ? * 6L *", "AWS", "15 10 * * fril"),
        ("at(2027-03-01T09:00:00)", "AWS", "at 2027-03-01t09:00:00"),
        ("*-*-* 04:20:00", "systemd", "20 4 * * *"),
        ("Mon..Fri *-*-* 09:00:30", "systemd", "30 0 9 * * mon-fri"),
        ("*:0/15", "systemd", "0/15 * * * *"),
        ("*-01,07-01", "systemd", "0 0 1 1,7 *"),
        ("quarterly", "systemd", "every 3 months"),
        ("Sat *-*-1..7 18:00", "systemd", None),  # cron would take either day field
        ("*-*-* 04:20 Europe/Berlin", "systemd", None),
        ("PT10M", "ISO 8601", "every 10 minutes"),
        ("P3M", "ISO 8601", "every 3 months"),
        ("RRULE:FREQ=DAILY;BYHOUR=9", "iCalendar", None),
        ("rate(often)", "AWS", None),
    ],
)
def test_the_system_is_named(text, system, spelling):
    with pytest.raises(ScheduleError, match=system) as caught:
        make(text)
    assert str(caught.value).partition("Here, write ")[2] == (f'"{spelling}".' if spelling else "")
    assert "Did you mean" not in str(caught.value)


@pytest.mark.parametrize(
    ("days", "quartz", "cron"),
    [
        ("2-6", "mon-fri", "tue-sat"),
        ("1,7", "sun,sat", "mon,sun"),
        ("6#3", "fri#3", "sat#3"),
        ("6L", "fril", "satl"),
        ("2/2", "mon/2", "tue/2"),
    ],
)
def test_numbered_weekdays_in_the_form_of_quartz(days, quartz, cron):
    with pytest.raises(ScheduleError, match="Quartz") as caught:
        make(f"0 30 7 ? * {days} *")
    for names in (quartz, cron):
        assert f'"0 30 7 ? * {names} *"' in str(caught.value)
    six_fields = make(f"0 30 7 ? * {days}")
    assert six_fields.describe() == make(f"0 30 7 ? * {cron} *").describe()
    warning, *_ = six_fields.warnings(at(MONDAY))
    assert f'Quartz, where Sunday is 1, write "{quartz}"' in warning


@pytest.mark.parametrize(
    "fields", ["? * MON-FRI *", "? * 1-7 *", "? * 0-4 *", "* * 1-5 *", "5 * ?"]
)
def test_what_quartz_reads_alike_or_not_at_all_is_accepted(fields):
    assert upcoming(f"0 30 7 {fields}", 1) == ["2027-01-05 07:30"]
    assert make(f"0 30 7 {fields}").warnings(at(MONDAY)) == []


def test_check_add_and_next_name_the_days_of_six_fields(home):
    text = "0 30 7 ? * 2-6"
    for command in (["add", "a", "--schedule", text, "true"], ["check"], ["next", text]):
        assert "read as Tuesday through Saturday" in home.run(*command).stderr
