import pytest

from schedd.engine import backlog, steering
from tests.engine.world import NOON


def taking(seconds, outcome="succeeded"):
    return lambda process: (seconds, outcome)


def summary(world, name):
    return [(run.state, run.slot - NOON, run.count) for run in world.runs(name)]


def test_a_job_that_appears_mid_minute_first_runs_on_the_next(world):
    world.run_to(30)
    world.write("a", schedule="* * * * *")
    world.run_to(125)
    assert world.started("a") == [60, 120]


def test_a_one_off_weeks_away_runs_then_and_once(world):
    world.write("a", schedule="at 2030-02-01 12:00")
    world.run_for(30 * 86400)
    world.down_for(1)
    world.run_for(60)
    assert world.started("a") == [25 * 86400]


def test_only_slots_in_the_window_and_outside_exceptions_count(world):
    window = {"start_at": "2030-01-07 12:02", "end_at": "2030-01-07 12:05"}
    world.write("a", schedule="* * * * *", **window, **{"except": ["3 12 * * *"]})
    world.run_to(600)
    assert summary(world, "a") == [("succeeded", slot, 1) for slot in (120, 240, 300)]


def test_a_slot_is_claimed_ahead_and_started_on_the_dot(world):
    world.write("a", schedule="every 10s")
    world.run_to(9.9)
    assert [run.slot for run in world.ledger.active()] == [NOON + 10]
    assert world.started("a") == []


def test_a_run_that_ends_just_before_the_next_slot_is_not_in_its_way(world):
    world.behave = taking(0.95)
    world.write("a", schedule="every 1s")
    world.run_to(3.5)
    assert world.started("a") == [1, 2, 3]


@pytest.mark.parametrize(
    ("keys", "starts", "states"),
    [
        ({}, [10, 40], ["succeeded", "skipped", "running"]),
        ({"overlap": "wait"}, [10, 35], ["succeeded", "running", "skipped", "waiting"]),
        ({"overlap": "replace"}, [10, 20, 30, 40], ["cancelled"] * 3 + ["running"]),
        ({"overlap": "allow"}, [10, 20, 30, 40], ["succeeded"] + ["running"] * 3),
        ({"concurrency": 2}, [10, 20, 40], ["succeeded", "running", "skipped", "running"]),
    ],
)
def test_overlap(world, keys, starts, states):
    world.behave = taking(25)
    world.write("a", schedule="every 10s", **keys)
    world.run_to(41)
    assert world.started("a") == starts
    assert [run.state for run in world.runs("a")] == states


def test_skipped_slots_with_one_reason_are_one_record_and_then_trouble(world):
    world.behave = taking(100)
    world.write("a", schedule="every 10s")
    world.run_to(31)
    assert not world.engine.troubled
    world.run_to(51)
    assert summary(world, "a") == [("running", 10, 1), ("skipped", 20, 4)]
    assert world.runs("a")[1].reason == "overlap: run 1 was still running"
    assert world.engine.troubled == {"a"}


@pytest.mark.parametrize(("lock", "starts"), [("one", [60, 65, 70]), ("pair", [60, 60, 65])])
def test_jobs_wait_for_a_lock(world, lock, starts):
    world.behave = taking(5)
    for name in "abc":
        world.write(name, schedule="* * * * *", lock=lock)
    world.run_to(80)
    assert [world.started(name)[0] for name in "abc"] == starts
    assert world.runs("c")[0].waited_for == f'lock "{lock}", held by run 1 of a'


def test_runs_beyond_max_running_wait(world):
    for number in range(7):
        world.write(f"j{number}", schedule="* * * * *")
    world.run_to(65)
    assert sorted(it.started - NOON for it in world.starts) == [60] * 5 + [60.5] * 2


def test_an_armed_slot_gives_way_to_a_run_that_comes_before_it_is_due(world):
    world.behave = taking(3)
    world.write("a", schedule="every 10s")
    world.run_to(9.9)
    backlog.add(world.engine, world.engine.jobs["a"], "manual")
    world.run_to(15)
    assert world.started("a") == [9.9]
    assert [run.state for run in world.runs("a")] == ["succeeded", "skipped"]


@pytest.mark.parametrize("keys", [{"schedule": "@yearly"}, {"enabled": False}, None])
def test_a_change_after_arming_leaves_no_trace_of_the_slot(world, keys):
    world.write("a", schedule="every 10s")
    world.run_to(9.9)
    world.write("a", **{"schedule": "every 10s", **keys}) if keys else world.remove("a")
    world.run_to(25)
    assert world.starts == []
    assert world.ledger.select("job = 'a'") == []


def test_a_pause_accounts_for_its_slots_and_survives_a_restart(world):
    world.write("a", schedule="every 10s", catch_up="all")
    world.run_to(9.9)
    steering.pause(world.engine, world.engine.jobs["a"], "paused")
    world.run_to(25)
    world.down_for(30)
    steering.resume(world.engine, world.engine.jobs["a"])
    world.run_to(61)
    assert summary(world, "a") == [("skipped", 10, 5), ("succeeded", 60, 1)]


def test_jitter_is_the_same_after_a_reload_or_a_restart_during_the_delay(world):
    keys = {"schedule": "0 13 * * *", "jitter": "30m"}
    world.write("a", **keys)
    due = world.engine.jobs["a"].due - NOON
    assert 3600 < due < 5400
    world.run_to((3600 + due) / 2)
    world.write("a", **keys, description="edited")
    world.down_for((due - 3600) / 4)
    world.run_to(6000)
    assert world.started("a") == [round(due, 3)]
    assert world.runs("a")[0].trigger == "schedule"


def test_jitter_longer_than_the_interval_loses_no_slot(world):
    world.behave = taking(0.001)
    world.write("a", schedule="every 10s", jitter="1h")
    world.run_to(109.999)
    assert [it.slot - NOON for it in world.starts] == list(range(10, 101, 10))


def test_a_pool_is_spread_evenly_and_rebalances_from_the_next_cycle(world):
    world.behave = taking(0.01)
    for number in range(100):
        world.write(f"j{number:02}", schedule="every 10s", spread="pool")

    def cycle(slot):
        return [round(it.started - it.slot, 3) for it in world.starts if it.slot == NOON + slot]

    world.run_to(25)
    assert cycle(10) == [number / 10 for number in range(100)]
    for number in range(25):
        world.write(f"a{number:02}", schedule="every 10s", spread="pool")
    world.run_to(39.99)
    assert cycle(20) == cycle(10)
    assert cycle(30) == [round(number * 0.08, 3) for number in range(125)]
    for number in range(25, 100):
        world.remove(f"j{number:02}")
    world.run_to(59.9)
    assert cycle(50) == [round(number * 0.2, 3) for number in range(50)]
    assert {run.state for run in world.ledger.select("job = 'j00' AND state != 'claimed'")} == {
        "succeeded"
    }
