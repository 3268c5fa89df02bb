import pytest

from schedd.schedule import Schedule
from tests.simulation.host import NOON, instant
from tests.simulation.world import taking


def summary(host, name):
    return [(run["state"], instant(run["slot"]) - NOON, run["count"]) for run in host.runs(name)]


def test_a_job_that_appears_mid_minute_first_runs_on_the_next(host):
    host.run_to(30)
    host.write("a", schedule="* * * * *")
    host.run_to(125)
    assert host.started("a") == [60, 120]


def test_a_one_off_weeks_away_runs_then_and_once(host):
    host.write("a", schedule="at 2030-02-01 12:00")
    host.run_for(30 * 86400)
    host.down_for(1)
    host.run_for(60)
    assert host.started("a") == [25 * 86400]


def test_only_slots_in_the_window_and_outside_exceptions_count(host):
    window = {"start_at": "2030-01-07 12:02", "end_at": "2030-01-07 12:05"}
    host.write("a", schedule="* * * * *", **window, **{"except": ["3 12 * * *"]})
    host.run_to(600)
    assert summary(host, "a") == [("succeeded", slot, 1) for slot in (120, 240, 300)]


def test_a_slot_is_claimed_ahead_and_started_on_the_dot(host):
    host.write("a", schedule="every 10s")
    host.run_to(9.9)
    assert host.armed() == [("a", 10)]
    assert host.started("a") == []


def test_a_run_that_ends_just_before_the_next_slot_is_not_in_its_way(world, host):
    world.behave = taking(0.95)
    host.write("a", schedule="every 1s")
    host.run_to(3.5)
    assert host.started("a") == [1, 2, 3]


@pytest.mark.parametrize(
    ("keys", "starts", "states"),
    [
        ({}, [10, 40], ["succeeded", "skipped", "running"]),
        ({"overlap": "wait"}, [10, 35], ["succeeded", "running", "skipped", "waiting"]),
        ({"overlap": "replace"}, [10, 20.001, 30.001, 40.001], ["cancelled"] * 3 + ["running"]),
        ({"overlap": "allow"}, [10, 20, 30, 40], ["succeeded"] + ["running"] * 3),
        ({"concurrency": 2}, [10, 20, 40], ["succeeded", "running", "skipped", "running"]),
    ],
)
def test_overlap(world, host, keys, starts, states):
    world.behave = taking(25)
    host.write("a", schedule="every 10s", **keys)
    host.run_to(41)
    assert host.started("a") == starts
    assert [run["state"] for run in host.runs("a")] == states


def test_skipped_slots_with_one_reason_are_one_record_and_then_trouble(world, host):
    world.behave = taking(100)
    host.write("a", schedule="every 10s")
    host.run_to(31)
    assert not host.failing()
    host.run_to(51)
    assert summary(host, "a") == [("running", 10, 1), ("skipped", 20, 4)]
    assert host.runs("a")[1]["reason"] == "overlap: run 1 was still running"
    assert host.failing() == {"a"}


@pytest.mark.parametrize(("lock", "starts"), [("one", [60, 65, 70]), ("pair", [60, 60, 65])])
def test_jobs_wait_for_a_lock(world, host, lock, starts):
    world.behave = taking(5)
    for name in "abc":
        host.write(name, schedule="* * * * *", lock=lock)
    host.run_to(80)
    assert [host.started(name)[0] for name in "abc"] == starts
    assert host.runs("c")[0]["waited_for"] == f'lock "{lock}", held by run 1 of a'


def test_runs_beyond_max_running_wait(host):
    for number in range(7):
        host.write(f"j{number}", schedule="* * * * *")
    host.run_to(65)
    assert sorted(it.started - NOON for it in host.starts) == [60] * 5 + [60.5] * 2


def test_an_armed_slot_gives_way_to_a_run_that_comes_before_it_is_due(world, host):
    world.behave = taking(3)
    host.write("a", schedule="every 10s")
    host.run_to(9.9)
    host.call("trigger", "a")
    host.run_to(15)
    assert host.started("a") == [9.9]
    assert [run["state"] for run in host.runs("a")] == ["succeeded", "skipped"]


def test_a_slot_is_armed_when_the_run_that_was_in_its_way_ends(world, host):
    world.behave = taking(9.9)
    host.write("a", schedule="every 10s")
    host.run_to(19.85)
    assert host.armed() == []
    host.run_to(19.95)
    assert host.armed() == [("a", 20)]
    host.run_to(25)
    assert host.started("a") == [10, 20]


@pytest.mark.parametrize("keys", [{"schedule": "@yearly"}, {"enabled": False}, None])
def test_a_change_after_arming_leaves_no_trace_of_the_slot(host, keys):
    host.write("a", schedule="every 10s")
    host.run_to(9.9 if keys else 9.6)  # a removal takes effect 0.3 s later
    host.write("a", **{"schedule": "every 10s", **keys}) if keys else host.remove("a")
    host.run_to(25)
    assert host.starts == []
    assert host.runs() == []


def test_a_pause_accounts_for_its_slots_and_survives_a_restart(host):
    host.write("a", schedule="every 10s", catch_up="all")
    host.run_to(9.9)
    host.call("pause", "a")
    host.run_to(25)
    host.down_for(30)
    host.call("resume", "a")
    host.run_to(61)
    assert summary(host, "a") == [("skipped", 10, 5), ("succeeded", 60, 1)]


def test_jitter_is_the_same_after_a_reload_or_a_restart_during_the_delay(world, host):
    keys = {"schedule": "0 13 * * *", "jitter": "30m"}
    undisturbed = world.add_host("b")
    undisturbed.nodename = host.nodename  # jitter is drawn from it
    for each in (host, undisturbed):
        each.write("a", **keys)
    host.run_to(3601)
    host.write("a", **keys, description="edited")
    host.down_for(1)
    host.run_to(6000)
    [due] = undisturbed.started("a")
    assert 3602 < due < 5400
    assert host.started("a") == [due]
    assert host.runs("a")[0]["trigger"] == "schedule"


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize("change", [None, {"schedule": "0 14 * * *"}, {"enabled": False}])
def test_a_slot_that_an_edit_ends_in_its_jitter_delay_is_no_failure(host, change, is_restarted):
    keys = {"schedule": "0 13 * * *", "jitter": "30m"}
    host.write("a", **keys)
    host.run_to(3601)
    if is_restarted:
        host.stop()
    host.write("a", **keys | change) if change else host.remove("a")
    if is_restarted:
        host.start()
    host.run_to(6000)
    assert summary(host, "a") == [("skipped", 3600, 1)]
    assert not host.log.events("error") and not host.failing()


def test_jitter_longer_than_the_interval_loses_no_slot(world, host):
    world.behave = taking(0.001)
    host.write("a", schedule="every 10s", jitter="1h")
    host.run_to(109.999)
    assert [it.slot - NOON for it in host.starts] == list(range(10, 101, 10))


def test_a_pool_is_spread_evenly_and_rebalances_from_the_next_cycle(world, host):
    world.behave = taking(0.01)
    for number in range(100):
        host.write(f"j{number:02}", schedule="every 10s", spread="pool")

    def cycle(slot):
        return [round(it.started - it.slot, 3) for it in host.starts if it.slot == NOON + slot]

    host.run_to(25)
    assert cycle(10) == [number / 10 for number in range(100)]
    for number in range(25):
        host.write(f"a{number:02}", schedule="every 10s", spread="pool")
    host.run_to(39.99)
    assert cycle(20) == cycle(10)
    assert cycle(30) == [round(number * 0.08, 3) for number in range(125)]
    host.remove(*(f"j{number:02}" for number in range(25, 100)))
    host.run_to(59.9)
    assert cycle(50) == [round(number * 0.2, 3) for number in range(50)]
    assert {run["state"] for run in host.runs("j00")} == {"succeeded"}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_whose_next_slot_is_beyond_one_search_runs_when_it_comes(host, monkeypatch, restarts):
    monkeypatch.setattr("schedd.schedule.schedule.SEARCH", 600)  # about ten days of this one
    keys = {"schedule": "every 14h", "except": ["every 7h from 2030-01-01 to 2030-01-31"]}
    host.write("a", **keys)
    host.run_for(1)
    assert host.job("a")["next"] is None
    if restarts:
        host.down_for(3 * 86400)
    host.run_to(26 * 86400)
    slots = range(0, int(NOON) + 26 * 86400, 14 * 3600)
    expected = [slot - NOON for slot in slots if slot - NOON >= 24.5 * 86400]
    assert host.started("a") == expected != []


def test_removing_a_job_searches_nothing_and_resuming_one_searches_once(host, monkeypatch):
    for name in "ab":
        host.write(name, schedule="0 0 1 1 *")
    host.call("pause", "b")
    host.down_for(1)
    host.run_for(1)
    searches, search = [], Schedule.next_after
    monkeypatch.setattr(Schedule, "next_after", lambda *it: searches.append(it) or search(*it))
    host.remove("a")
    host.run_for(1)
    assert not searches
    host.call("resume", "b")
    assert len(searches) == 1


def test_a_run_that_is_replaced_on_its_way_to_the_runner_has_had_no_attempt(host):
    host.write("a", schedule="every 10s", overlap="replace", rate_limit="1/20s")
    host.run_to(35)
    assert host.started("a") == [10, 30]
    assert [(run["state"], len(run["attempts"])) for run in host.runs("a")] == [
        ("succeeded", 1),
        ("cancelled", 0),
        ("succeeded", 1),
    ]


def test_a_limit_that_is_lowered_holds_for_a_slot_that_was_armed(host):
    host.write("a", schedule="every 10s")
    host.write("b")
    host.run_to(9.9)
    host.call("trigger", "b")
    host.configure(max_running=1)
    host.run_to(15)
    assert host.started("a") == [10.4]
