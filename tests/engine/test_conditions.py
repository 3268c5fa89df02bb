"""`only_if` and `wait_up_to`, where they meet slots, limits, retries and restarts."""

from itertools import pairwise

import pytest

from tests.simulation.host import NOON
from tests.simulation.world import taking

NO, YES = taking(0.01, "failed"), taking(0.01)
WAITS = {"only_if": "ready", "wait_up_to": "10m"}


def states(host, name):
    return [run["state"] for run in host.runs(name)]


def tries(world):
    return [process.started - NOON for process in world.conditions]


def test_an_unmet_slot_is_skipped_and_nobody_is_told(world, host):
    world.answer = NO
    keys = {"notify": "ops", "ping": "https://example.org/p", "retries": 3, "rate_limit": "1/1h"}
    host.write("a", schedule="every 1m", only_if="ready", **keys)
    host.run_to(150)
    host.down_for(1)
    host.run_to(190)
    assert states(host, "a") == ["skipped"] * 3
    assert host.runs("a")[0]["reason"].startswith("only_if was not met")
    assert not (world.starts or world.deliveries or host.failing() or host.log.events("warning"))
    world.answer = YES
    host.run_to(250)
    assert [(it.slot - NOON, it.attempt) for it in world.starts] == [(240, 1)]


def test_tries_grow_apart_and_the_last_is_at_the_deadline(world, host):
    world.answer = NO
    host.write("a", **WAITS, retries=3, notify="ops")
    run = host.enqueue("a")
    host.run_for(200)
    assert "its only_if to be met" in host.run(run)["waiting_for"]
    host.down_for(1)
    host.run_for(1000)
    first, *_, last = times = tries(world)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert gaps[0] == pytest.approx(1, abs=0.1) and max(gaps) == pytest.approx(60, abs=2)
    assert last - first == pytest.approx(600, abs=0.1) and len(times) < 25
    (record,) = host.runs("a")
    assert record["state"] == "failed" and "not met within 10m" in record["reason"]
    assert len(host.run(run)["attempts"]) == len(world.messages()) == 1

    host.call("retry", run)
    host.run_for(300)
    assert states(host, "a") == ["waiting"]


def test_a_waiting_run_leaves_its_capacity_to_others(world, host):
    world.answer = lambda process: (YES if process.data else NO)(process)
    host.write("a", **WAITS, entrypoint="app:main", worker="warm")
    host.enqueue("a", data=False)
    for _ in range(20):
        host.enqueue("a", data=True)
    host.run_for(60)
    assert states(host, "a") == ["waiting", *["succeeded"] * 20]


@pytest.mark.parametrize(
    ("overlap", "slots"),
    [("skip", [60]), ("wait", [60, 120]), ("replace", [240]), ("allow", [60, 120, 180, 240])],
)
def test_a_waiting_slot_counts_for_overlap(world, host, overlap, slots):
    world.answer = NO
    host.write("a", schedule="1-4 12 * * *", timezone="UTC", overlap=overlap, **WAITS)
    host.run_to(250)
    world.answer = YES
    host.run_to(400)
    assert sorted(process.slot - NOON for process in world.starts) == slots


def test_a_slow_condition_is_shown_and_holds_up_no_later_slot(world, host):
    world.answer = taking(90)
    host.write("a", schedule="every 1m", only_if="ready")
    host.run_to(100)
    host.down_for(1)
    host.run_to(130)
    first, second = host.runs("a")
    assert (first["waiting_for"], second["state"]) == ("its only_if to answer", "skipped")
    assert "waits for its only_if" in host.command("why", "a", "12:01").output
    host.run_to(170)
    assert states(host, "a") == ["succeeded", "skipped"]
    assert host.runs("a")[0]["reason"] is None and len(world.conditions) == 1


@pytest.mark.parametrize("answer", [NO, taking(100, "failed")])
def test_a_cancel_ends_the_wait(world, host, answer):
    world.answer = answer
    host.write("a", **WAITS)
    run = host.enqueue("a")
    host.run_for(30)
    host.call("cancel", run)
    count = len(world.conditions)
    host.run_for(1000)
    assert (states(host, "a"), len(world.conditions)) == (["cancelled"], count)


def test_a_skip_does_not_hide_the_failure_before_it(world, host):
    world.behave = taking(1, "failed")
    world.answer = lambda process: (NO if world.starts else YES)(process)
    host.write("a", only_if="ready", retries=5, retry_delay="1s")
    host.enqueue("a")
    host.run_for(100)
    assert (states(host, "a"), host.failing(), len(world.conditions)) == (["failed"], {"a"}, 2)


def test_a_clock_that_is_set_back_does_not_lengthen_the_wait(world, host):
    world.answer = NO
    host.write("a", **WAITS)
    host.enqueue("a")
    host.run_for(300)
    host.step_clock(-3600)
    host.run_for(400)
    assert states(host, "a") == ["failed"]


def test_a_flow_waits_for_the_condition_of_its_first_step(world, host):
    world.answer = NO
    host.write("etl", **WAITS, steps={"a": {}, "b": {}})
    host.write("parent", only_if="ready")
    host.write("child", depends_on=["parent"])
    host.enqueue("etl")
    host.enqueue("parent")
    host.run_for(100)
    world.answer = YES
    host.run_for(100)
    assert [process.job for process in world.starts] == ["etl:a", "etl:b"]
    assert [states(host, name) for name in ("etl", "parent", "child")] == [
        ["succeeded"],
        ["skipped"],
        ["skipped"],
    ]
