import subprocess
import sys

import pytest

from schedd.schedule import ScheduleError
from tests.schedule.helpers import MONDAY, at, make, slots, upcoming


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("30 7 * * 4", "Thu 07, Thu 14, Thu 21"),
        ("0 0 * * 7", "Sun 10, Sun 17, Sun 24"),
        ("0 0 * * 0-7", "Tue 05, Wed 06, Thu 07"),
        ("0 0 * * 7-7", "Sun 10, Sun 17, Sun 24"),
        ("0 0 * * 1-7/3", "Thu 07, Sun 10, Mon 11"),
        ("0 0 * * mon-mon", "Mon 11, Mon 18, Mon 25"),
        ("0  0 * JAN Sat-Mon", "Sat 09, Sun 10, Mon 11"),
        ("0\u00a00\t* * friday–saturday", "Fri 08, Sat 09, Fri 15"),
        ("0 0 13 * 5", "Fri 08, Wed 13, Fri 15"),
        ("0 0 */2 * 1", "Mon 11, Mon 25, Mon 01"),
        ("0 0 ? * 2#1", "Tue 05, Tue 02, Tue 02"),
        ("0 0 * * wed,5L", "Wed 06, Wed 13, Wed 20, Wed 27, Fri 29"),
        ("0 0 16W,L * ?", "Fri 15, Sun 31, Tue 16"),
        ("0 0 30-L * *", "Sat 30, Sun 31, Tue 30"),
        ("@weekly", "Sun 10, Sun 17, Sun 24"),
    ],
)
def test_days(text, days):
    assert ", ".join(upcoming(text, days.count(",") + 1, form="%a %d")) == days


def test_seconds_come_first_and_the_year_last():
    assert upcoming("5/20 * * * * *", 4, form="%M:%S") == ["00:05", "00:25", "00:45", "01:05"]
    assert upcoming("0 0 9 1 1 * 2030,2032", 3) == ["2030-01-01 09:00", "2032-01-01 09:00"]


def test_the_rarest_date_is_found():
    assert upcoming("0 0 29 2 */7", 2, "2080-01-01") == ["2088-02-29 00:00", "2128-02-29 00:00"]


def test_a_list_is_a_union_without_doubles():
    both = ["*/20 * * * *", "*/30 * * * *"]
    assert upcoming(both, 4, form="%H:%M") == ["10:20", "10:30", "10:40", "11:00"]


def test_hashed_values_are_stable_and_spread():
    def first(text, seed, form="%H:%M"):
        return upcoming(text, 1, form=form, seed=seed)[0]

    seeds = [f"job-{number}" for number in range(300)]
    assert first("H H * * *", "7") == first("~ ~ * * *", "7") == "02:12"
    assert len({first("H H * * *", seed) for seed in seeds}) > 250
    for text in ("H(10-14) * * * *", "10~14 * * * *"):
        assert {int(first(text, seed, "%M")) for seed in seeds} == set(range(10, 15))
    assert {int(first("0 0 H * *", seed, "%d")) for seed in seeds} == set(range(1, 29))
    assert {make("H/15 * * * *", seed=seed).interval for seed in seeds} == {900}
    assert first("@daily", "any") == "00:00"


def test_reboot_has_no_slots():
    assert make("@reboot").at_boot
    assert make("@reboot").next_after(0) is None
    assert make("@reboot").count(0, 1e9) == (0, True)
    both = make(["@REBOOT", "@hourly"])
    assert both.at_boot
    assert slots(both, at(MONDAY), 1) == [at("2027-01-04 11:00")]
    assert not make("@hourly").at_boot


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "it is empty"),
        ([], "list of schedules is empty"),
        ("1 2 3 4", "found 4 fields"),
        ("5m", 'starts with "every"'),
        ("61 * * * *", 'minute field has "61"; expected 0 to 59'),
        ("0 0 25 * * *", "hour field .* Seconds come first"),
        ("*/0 * * * *", "a step of 1 or more"),
        ("1, * * * *", "empty list item"),
        ("? * * * *", "minute field"),
        ("R * * * *", "minute field"),
        ("0 0 * * fir", 'Did you mean "fri"'),
        ("0 0 * mon *", "month field"),
        ("0 0 * * 3#0", "#1 to #5"),
        ("0 0 0 * * * 2031-2030", "earlier year first"),
        ("H(9-3) * * * *", "low to high"),
        ("@dayly", 'Did you mean "@daily"'),
        ("0 1 * * * root /bin/true", '"root /bin/true" is the command'),
        ("0 0 31 2 *", "never fire"),
        ("0 0 31W 4 *", "never fire"),
        ("0 0 0 29 2 * 2027", "never fire"),
        ("0 0 */31 * 1#2", "never fire"),
        ("0 0 * * \x1b[2J", r"\\x1b"),
        ("0\u200b 0 * * *", r"\\u200b"),
        ("1," * 5000 + "1 * * * *", "at most 4,096 characters"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(ScheduleError, match=message):
        make(text)


def test_croniter_is_loaded_only_when_needed():
    script = (
        "import sys, datetime, schedd.schedule as s; assert 'croniter' not in sys.modules; "
        "s.parse('1-5 * * * *', datetime.UTC); assert 'croniter' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("0 9, 17 * * *", "0 9,17 * * *"),
        ("0 9 * * mon - fri", "0 9 * * mon-fri"),
        ("* /5 * * * *", "*/5 * * * *"),
    ],
)
def test_a_blank_within_a_field_is_named_as_the_cause(text, meant):
    with pytest.raises(ScheduleError) as refusal:
        make(text)
    assert f'cannot hold a blank: write "{meant}"' in str(refusal.value)
