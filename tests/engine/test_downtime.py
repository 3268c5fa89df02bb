import pytest

from schedd.engine import recovery
from tests.engine.test_slots import summary, taking
from tests.engine.world import NOON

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
def test_catch_up(world, outage, keys, records):
    world.write("a", schedule="* * * * *", **keys)
    getattr(world, outage)(270)
    world.run_for(10)
    assert summary(world, "a") == records
    assert [it.slot - NOON for it in world.starts] == [r[1] for r in records if r[0] != "missed"]


def test_catching_up_on_all_is_capped_and_scheduling_goes_on(world):
    world.behave = taking(0.0001)
    world.write("a", schedule="every 1s", catch_up="all")
    world.down_for(3000)
    world.run_for(2)
    assert summary(world, "a")[0] == ("missed", 1, 2000)
    assert [it.slot - NOON for it in world.starts] == list(range(2001, 3003))


def test_nothing_is_caught_up_from_before_the_schedule_existed(world):
    world.write("a", schedule="@yearly")
    world.kill_daemon()
    world.write("a", schedule="* * * * *")
    world.write("b", schedule="* * * * *")
    world.run_for(200)
    world.boot_daemon()
    world.run_to(239)
    assert world.ledger.select("1") == []


def test_a_claim_that_never_started_is_caught_up_after_a_crash(world):
    world.write("a", schedule="* * * * *")
    world.run_to(59.9)
    world.down_for(5)
    world.run_for(5)
    assert [(run.trigger, run.state) for run in world.runs("a")] == [("catch_up", "succeeded")]


def test_a_claim_that_may_have_started_is_lost_after_a_power_cut(world):
    world.write("a", schedule="* * * * *")
    world.run_to(59.9)
    world.cut_power()
    world.run_for(20)
    world.boot_daemon()
    world.run_for(5)
    assert summary(world, "a") == [("lost", 60, 1)]
    assert world.engine.troubled == {"a"}


def test_a_slot_that_waited_does_not_start_after_a_long_downtime(world):
    world.behave = taking(100)
    world.write("a", schedule="1 12 * * *", lock="x")
    world.write("b", schedule="1 12 * * *", lock="x")
    world.run_to(70)
    world.down_for(7200)
    world.run_for(5)
    assert summary(world, "b") == [("missed", 60, 1)]


def test_an_interval_keeps_its_pace_when_the_clock_is_set_back(world):
    world.write("a", schedule="every 10s")
    world.run_to(203)
    world.step_clock(-120)
    world.run_for(20)
    assert world.started("a")[-3:] == [200, 90, 100]


def test_a_small_step_back_just_after_a_slot_does_not_double_it(world):
    world.write("a", schedule="0 * * * *")
    world.run_to(3601)
    world.step_clock(-30)
    world.run_to(7205)
    assert world.started("a") == [3600, 7200]


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize(("hours", "starts"), [(2, [1800]), (4, [1800, 1800])])
def test_a_fixed_time_repeats_only_after_a_correction(world, hours, starts, is_down):
    world.write("a", schedule="30 12 * * *")
    world.run_to(1900)
    if is_down:
        world.kill_daemon()
    world.step_clock(-hours * 3600)
    if is_down:
        world.boot_daemon()
    world.run_to(4000)
    assert world.started("a") == starts


def test_ten_years_ahead_and_back_again(world):
    world.write("a", schedule="every 1s", rate_limit="100/s")
    world.step_clock(10 * YEAR)
    world.run_for(2)
    assert summary(world, "a")[0] == ("missed", 1, 10 * YEAR - 1)
    assert world.ledger.clock.doubted_until > world.now
    world.step_clock(-10 * YEAR)
    world.down_for(0)
    world.run_for(2)
    assert world.started("a")[-2:] == [3, 4]


def test_a_retry_is_not_put_off_by_a_clock_set_back(world):
    world.behave = taking(1, "failed")
    world.write("a", retries=1, retry_delay="1m")
    world.enqueue("a")
    world.run_for(10)
    world.step_clock(-YEAR)
    world.run_for(52)
    assert len(world.starts) == 2


def test_boot_jobs_honour_enabled_and_the_window(world):
    world.write("a", schedule=["@reboot", "@yearly"])
    world.write("off", schedule="@reboot", enabled=False)
    world.write("over", schedule="@reboot", end_at="2029-01-01")
    world.write("daily", schedule="@daily")
    recovery.start_boot_jobs(world.engine)
    world.run_for(1)
    assert [it.job.name for it in world.starts] == ["a"]
