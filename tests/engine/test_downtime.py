import pytest

from tests.engine.test_slots import summary
from tests.simulation.host import NOON
from tests.simulation.world import taking

YEAR = 365 * 86400


@pytest.mark.parametrize("outage", ["down_for", "step_clock"])
@pytest.mark.parametrize(
    ("keys", "records"),
    [
        ({}, [("missed", 60, 3), ("succeeded", 240, 1)]),
        ({"catch_up": "none"}, [("missed", 60, 4)]),
        ({"catch_up": "all"}, [("succeeded", slot, 1) for slot in (60, 120, 180, 240)]),
        (
            {"catch_up": "all", "catch_up_within": "100s"},
            [("missed", 60, 2), ("succeeded", 180, 1), ("succeeded", 240, 1)],
        ),
        ({"catch_up_within": "20s"}, [("missed", 60, 4)]),
    ],
)
def test_catch_up(host, outage, keys, records):
    host.write("a", schedule="* * * * *", **keys)
    getattr(host, outage)(270)
    host.run_for(10)
    assert summary(host, "a") == records
    assert [it.slot - NOON for it in host.starts] == [r[1] for r in records if r[0] != "missed"]


def test_catching_up_on_all_is_capped_and_scheduling_goes_on(world, host):
    world.behave = taking(0.0001)
    host.write("a", schedule="every 1s", catch_up="all")
    host.down_for(3000)
    host.run_for(2)
    assert summary(host, "a")[0] == ("missed", 1, 2000)
    assert [it.slot - NOON for it in host.starts] == list(range(2001, 3003))


def test_nothing_is_caught_up_from_before_the_schedule_existed(host):
    host.write("a", schedule="@yearly")
    host.kill()
    host.write("a", schedule="* * * * *")
    host.write("b", schedule="* * * * *")
    host.run_for(200)
    host.start()
    host.run_to(239)
    assert host.runs() == []


def test_a_claim_that_never_started_is_caught_up_after_a_crash(host):
    host.write("a", schedule="* * * * *")
    host.run_to(59.9)
    host.down_for(5)
    host.run_for(5)
    assert [(run["trigger"], run["state"]) for run in host.runs("a")] == [("catch_up", "succeeded")]


def test_a_claim_that_may_have_started_is_lost_after_a_power_cut(host):
    host.write("a", schedule="* * * * *")
    host.run_to(59.9)
    host.cut_power()
    host.run_for(20)
    host.start()
    host.run_for(5)
    assert summary(host, "a") == [("lost", 60, 1)]
    assert host.failing() == {"a"}


def test_a_slot_that_waited_does_not_start_after_a_long_downtime(world, host):
    world.behave = taking(100)
    host.write("a", schedule="1 12 * * *", lock="x")
    host.write("b", schedule="1 12 * * *", lock="x")
    host.run_to(70)
    host.down_for(7200)
    host.run_for(5)
    assert summary(host, "b") == [("missed", 60, 1)]


def test_an_interval_keeps_its_pace_when_the_clock_is_set_back(host):
    host.write("a", schedule="every 10s")
    host.run_to(203)
    host.step_clock(-120)
    host.run_for(20)
    assert host.started("a")[-3:] == [200, 90, 100]


def test_a_small_step_back_just_after_a_slot_does_not_double_it(host):
    host.write("a", schedule="0 * * * *")
    host.run_to(3601)
    host.step_clock(-30)
    host.run_to(7205)
    assert host.started("a") == [3600, 7200]


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize(("hours", "starts"), [(2, [1800]), (4, [1800, 1800])])
def test_a_fixed_time_repeats_only_after_a_correction(host, hours, starts, is_down):
    host.write("a", schedule="30 12 * * *")
    host.run_to(1900)
    if is_down:
        host.kill()
    host.step_clock(-hours * 3600)
    if is_down:
        host.start()
    host.run_to(4000)
    assert host.started("a") == starts


def test_ten_years_ahead_and_back_again(host):
    host.write("a", schedule="every 1s", rate_limit="100/s")
    host.step_clock(10 * YEAR)
    host.run_for(2)
    assert summary(host, "a")[0] == ("missed", 1, 10 * YEAR - 1)
    host.step_clock(-10 * YEAR)
    host.down_for(0)
    host.run_for(2)
    assert host.started("a")[-2:] == [3, 4]


def test_a_clock_that_leaps_ahead_prunes_nothing_by_age_for_a_day(host):
    host.write("a")
    host.enqueue("a", count=3)
    host.run_for(5)
    host.step_clock(YEAR)
    host.write("busy", schedule="@hourly")
    host.run_for(23 * 3600)
    assert len(host.runs("a")) == 3
    host.run_for(3 * 3600)
    assert len(host.runs("a")) == 1


def test_a_retry_is_not_put_off_by_a_clock_set_back(world, host):
    world.behave = taking(1, "failed")
    host.write("a", retries=1, retry_delay="1m")
    host.enqueue("a")
    host.run_for(10)
    host.step_clock(-YEAR)
    host.run_for(52)
    assert len(host.starts) == 2


def test_boot_jobs_honour_enabled_and_the_window(host):
    host.write("a", schedule=["@reboot", "@yearly"])
    host.write("off", schedule="@reboot", enabled=False)
    host.write("over", schedule="@reboot", end_at="2029-01-01")
    host.write("daily", schedule="@daily")
    host.cut_power()
    host.start()
    host.run_for(1)
    assert [it.job for it in host.starts] == ["a"]


@pytest.mark.parametrize("overlap", ["skip", "wait", "replace", "allow"])
@pytest.mark.parametrize(
    ("catch_up", "slots"), [("latest", [28]), ("none", []), ("all", list(range(4, 29, 4)))]
)
def test_the_last_seconds_of_a_freeze_are_downtime_too(world, host, overlap, catch_up, slots):
    world.behave = taking(0.1)
    host.write("a", schedule="every 4s", overlap=overlap, catch_up=catch_up)
    host.run_to(1)
    host.freeze_for(28)
    host.run_to(31)
    assert [it.slot - NOON for it in host.starts] == slots
    missed = [("missed", 4, 7 - len(slots))] * (catch_up != "all")
    assert summary(host, "a") == missed + [("succeeded", slot, 1) for slot in slots]


def test_a_slot_that_is_caught_up_ends_a_row_of_overlaps(world, host):
    world.behave = taking(150)
    host.write("a", schedule="* * * * *")
    host.run_to(200)  # 60 runs, and 120 and 180 are skipped
    host.down_for(50)
    host.run_to(310)  # 240 is caught up, and 300 is skipped
    assert [state for state, _, _ in summary(host, "a")][-2:] == ["running", "skipped"]
    assert host.failing() == set()


def test_the_retry_of_a_claim_lost_before_its_slot_does_not_start_early(host):
    host.write("a", schedule="every 10s", retries=1, retry_delay=0)
    host.run_to(9.85)
    host.cut_power()
    host.start()
    host.run_to(15)
    assert host.started("a") == [10]
