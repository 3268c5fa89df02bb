"""Policies that must hold where they meet each other, a restart, an edit or a stopped daemon."""

import math
import sqlite3
from contextlib import closing

import pytest

from schedd import ScheddError
from schedd.control import reports
from schedd.control.connection import ask
from schedd.control.forecast.timeline import timeline
from schedd.store.database import Database
from schedd.store.runs import RunStore
from tests.simulation.host import NOON, instant
from tests.simulation.world import taking


def states(host, name):
    return [run["state"] for run in host.runs(name)]


def test_overlapping_runs_go_on_overlapping_after_a_restart_across_a_slot(world, host):
    world.behave = taking(3)
    host.write("a", schedule="every 1s", overlap="allow")
    host.run_to(10.5)
    host.down_for(1)
    host.run_to(30.5)
    assert host.started("a")[-19:] == list(range(12, 31))


def test_a_rate_limit_counts_retries_through_an_edit_and_a_restart(world, host):
    world.behave = taking(1, "failed")
    keys = {"rate_limit": "3/1h", "retries": 20, "retry_delay": "1s", "retry_backoff": 1}
    host.write("a", **keys)
    host.enqueue("a")
    host.run_for(60)
    host.write("a", **keys, description="edited")
    host.run_for(60)
    host.down_for(1)
    host.run_for(60)
    assert len(host.starts) == 3
    host.run_for(3600)
    assert len(host.starts) == 6


def test_alerts_go_out_although_hung_jobs_fill_max_running(world):
    world.behave = taking(10_000)
    host = world.add_host(max_running=1)
    host.write("a", schedule="every 10s", notify="ops", ping="http://localhost/ping")
    host.run_for(60)
    assert [message["event"] for _, message in world.messages()] == ["failure"]
    assert [it.data["event"] for it in world.deliveries if it.job == "@ping"] == [
        "start",
        "failure",
    ]


@pytest.mark.parametrize("is_running", [False, True])
def test_removing_a_job_cancels_the_retry_of_a_triggered_run(world, host, is_running):
    world.behave = taking(2, "failed")
    host.write("a", retries=3, retry_delay="1m")
    host.call("trigger", "a")
    host.run_for(1 if is_running else 5)
    host.remove("a")
    host.run_for(100)
    host.write("a", command="another")
    host.run_for(100)
    assert len(host.starts) == 1
    assert states(host, "a") == ["cancelled"]


def test_a_disabled_job_holds_the_retries_of_a_triggered_run(world, host):
    world.behave = taking(1, "failed")
    host.write("a", retries=1)
    host.call("trigger", "a")
    host.run_for(5)
    host.write("a", retries=1, enabled=False)
    host.run_to(100)
    assert (len(host.starts), states(host, "a")) == (1, ["waiting"])
    host.write("a", retries=1)
    assert host.started("a") == [0.5, 100]


def fail_while_the_daemon_is_down(world, host):
    world.behave = taking(5, "failed")
    host.write("a", notify="ops")
    run = host.call("trigger", "a")
    host.kill()
    host.run_for(10)
    return run


def test_cancelling_with_the_daemon_down_leaves_a_failure_and_its_alert(world, host):
    fail_while_the_daemon_is_down(world, host)
    assert host.call("cancel", "a") == 0
    host.start()
    host.run_for(1)
    assert states(host, "a") == ["failed"]
    assert [message["event"] for _, message in world.messages()] == ["failure"]


def test_cancelling_all_with_the_daemon_down_leaves_queued_alerts(world, host):
    world.behave = world.deliver = taking(1, "failed")
    host.write("a", notify="ops")
    host.call("trigger", "a")
    host.run_for(3)
    host.kill()
    assert host.command("cancel", "--all").exit_code == 0
    assert states(host, "@notify") == ["waiting"]


def test_a_failure_with_the_daemon_down_shows_in_the_status(world, host):
    run = fail_while_the_daemon_is_down(world, host)
    job = host.job("a")
    assert job["trouble"] and job["last_failure"]["id"] == run
    assert host.failing() == {"a"}
    assert host.report(reports.list_jobs, only="failing")["total"] == 1


def test_a_failure_with_the_daemon_down_shows_in_the_timeline(world, host):
    fail_while_the_daemon_is_down(world, host)
    [lane] = host.report(timeline, 3600, "", 0, 10)["lanes"]
    assert [mark[:3] for mark in lane["marks"]] == [[NOON + 0.5, NOON + 5.5, "failed"]]


def test_retrying_a_job_takes_its_newest_failure_although_an_older_one_failed_later(world, host):
    host.write("a")
    for outcome in ("failed", "succeeded", "failed"):
        world.behave = taking(1, outcome)
        newest = host.call("trigger", "a")
        host.run_for(2)
    host.call("retry", host.starts[0].run)
    host.run_for(2)
    assert host.call("retry", "a") == 1
    assert host.starts[-1].run == newest


def test_the_last_failure_is_not_a_run_that_has_since_succeeded(world, host):
    world.behave = taking(1, "failed")
    host.write("a")
    run = host.call("trigger", "a")
    host.run_for(2)
    world.behave = taking(1)
    host.call("retry", run)
    host.run_for(2)
    failure = host.job("a")["last_failure"]
    assert failure is None or (failure["state"], failure["exit_code"]) == ("failed", 1)


def test_the_wait_for_a_retry_is_no_part_of_a_cancelled_run(world, host):
    world.behave = taking(2, "failed")
    host.write("a", retries=1, retry_delay="1h")
    run = host.call("trigger", "a")
    host.run_for(600)
    host.call("cancel", run)
    assert (host.run(run)["state"], host.run(run)["duration"]) == ("cancelled", 2)


def test_the_age_of_an_overdue_job_is_current(host):
    host.write("a", expect_success_within="1h")
    host.run_for(5 * 3600)
    assert "5h" in host.job("a")["trouble"]
    assert "5h" in host.health()["overdue"][0]["reason"]


def test_a_failing_job_that_becomes_overdue_is_both(world, host):
    world.behave = taking(1, "failed")
    host.write("a", expect_success_within="1h")
    host.call("trigger", "a")
    host.run_for(2 * 3600)
    for kind in ("failing", "overdue"):
        assert host.report(reports.list_jobs, only=kind)["total"] == 1, kind


def test_a_built_in_job_cannot_be_triggered(world, host):
    host.write("a", notify="ops", notify_on="success")
    host.call("trigger", "a")
    host.run_for(2)
    with pytest.raises(ScheddError, match="built in"):
        host.call("trigger", "@notify")
    assert len(world.deliveries) == 1


def test_a_failed_constraint_is_not_taken_for_a_full_disk(host):
    host.write("a")
    with closing(sqlite3.connect(host.instance.database)) as database:
        database.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON runs BEGIN SELECT RAISE(ABORT, 'a rule'); END"
        )
    with pytest.raises((ScheddError, sqlite3.IntegrityError), match="a rule") as caught:
        host.call("trigger", "a")
    assert "free space" not in str(caught.value)


def test_the_first_release_s_client_finds_the_fields_that_it_waits_for(host):
    """It makes a record of them, and fails on one that it does not know."""
    known = (
        "id job trigger priority slot attempt retried losses ref key state created due owner host "
        "waited_for runner started finished exit_code cpu memory result progress reason count "
        "last_slot"
    )
    host.write("a")
    [run] = host.report(ask, "wait", first=host.enqueue("a"), count=1, timeout=5)["runs"]
    assert set(run) <= set(known.split())
    assert (run["state"], run["exit_code"], run["started"]) == ("succeeded", 0, NOON + 0.5)


def test_the_history_keeps_every_attempt(world, host):
    world.behave = lambda it: taking(it.attempt, "succeeded" if it.attempt == 3 else "failed")(it)
    host.write("a", retries=2, retry_backoff=1)
    run = host.enqueue("a")
    host.run_for(60)
    facts = [
        (it["number"], instant(it["started"]) - NOON, it["duration"], it["state"], it["exit_code"])
        for it in host.run(run)["attempts"]
    ]
    assert facts == [
        (1, 0.5, 1, "failed", 1),
        (2, 11.5, 2, "failed", 1),
        (3, 23.5, 3, "succeeded", 0),
    ]


def test_a_run_that_awaits_a_retry_says_so_and_can_be_started_now(world, host):
    world.behave = taking(1, "failed")
    host.write("a", retries=1, retry_delay="1h")
    run = host.enqueue("a")
    host.run_to(10)
    assert host.run(run)["waiting_for"]
    assert host.call("retry", run) == 1
    assert host.started("a") == [0.5, 10]


def test_cancelling_a_run_frees_its_key(host):
    host.write("a")
    first = host.enqueue("a", id="invoice-7", delay=60)
    assert host.enqueue("a", id="invoice-7") == first
    host.call("cancel", first)
    assert host.enqueue("a", id="invoice-7") != first


def test_a_rate_limit_outlasts_pruning_and_a_restart(world):
    host = world.add_host(history_max_runs=2)
    host.write("a", rate_limit="10/1h")
    host.enqueue("a", count=15)
    host.run_for(600)
    host.down_for(1)
    host.run_for(600)
    assert len(host.starts) == 10


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize(("asked", "gap"), [(10, 30), (110, 110)])
def test_a_rate_limit_keeps_true_time_after_a_step_back_and_a_restart(
    world, host, asked, gap, is_down
):
    host.write("a", rate_limit="1/30s")
    host.call("trigger", "a")
    host.run_for(5)
    if is_down:
        host.stop()
    host.step_clock(-100)
    if is_down:
        host.start()
    host.run_for(asked - 6)
    host.down_for(1)
    host.call("trigger", "a")
    host.run_for(60)
    first, second = (it.began for it in world.starts)
    # A daemon that is down cannot measure the step, only how far it is behind its last look.
    assert gap - 0.1 <= second - first <= gap + (6 if is_down else 0.1)


def test_overlapping_catch_ups_go_in_order_and_hold_up_no_live_slot(world, host):
    world.behave = taking(25)
    host.write("a", schedule="every 10s", overlap="allow", catch_up="all")
    host.down_for(35)
    host.call("trigger", "a")
    host.run_to(101)
    slots = {it.slot - NOON: it.started - NOON for it in host.starts if it.slot}
    assert slots == {10: 35.5, 20: 60.5, 30: 85.5, **{slot: slot for slot in range(40, 101, 10)}}


def test_a_cancel_that_comes_too_late_for_an_attempt_stops_only_its_retry(world, host):
    world.behave = taking(5, "failed")
    host.write("a", retries=2)
    run = host.call("trigger", "a")
    host.kill()
    host.run_for(10)
    assert host.run(run)["waiting_for"] == "the daemon to run"
    assert host.call("cancel", "a") == 1
    host.start()
    host.run_for(100)
    record = host.run(run)
    assert (record["state"], [it["state"] for it in record["attempts"]]) == (
        "cancelled",
        ["failed"],
    )


def test_a_job_becomes_overdue_with_the_daemon_down(host):
    host.write("a", expect_success_within="1h")
    host.kill()
    assert not host.job("a")["overdue"]
    host.run_for(2 * 3600)
    assert [it["job"] for it in host.health()["overdue"]] == ["a"]


def test_a_cancelled_run_is_not_retried_once_another_has_its_key(host):
    host.write("a")
    first = host.enqueue("a", id="invoice-7", delay=60)
    host.call("cancel", first)
    second = host.enqueue("a", id="invoice-7")
    with pytest.raises(ScheddError, match=f"its id is now that of run {second}"):
        host.call("retry", first)


def test_retrying_a_job_twice_does_not_reach_back_to_an_older_failure(world, host):
    world.behave = taking(1, "failed")
    host.write("a")
    for _ in range(2):
        host.call("trigger", "a")
        host.run_for(2)
    assert [host.call("retry", "a") for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "run 1"),
        ({"concurrency": 2, "lock": "x"}, 'lock "x", held by run 1 of a'),
        ({"concurrency": 2, "rate_limit": "1/1h"}, "rate_limit"),
        ({"enabled": False}, "the job to be enabled"),
        (None, "a valid file for the job"),
    ],
)
def test_a_waiting_run_says_what_it_waits_for(world, host, keys, words):
    world.behave = taking(100)
    host.write("a", **{key: value for key, value in (keys or {}).items() if key != "enabled"})
    host.enqueue("a")
    second = host.enqueue("a")
    host.remove("a") if keys is None else host.write("a", **keys)
    host.run_for(1)
    assert host.run(second)["waiting_for"] == host.job("a")["held_by"] == words


@pytest.mark.parametrize("who_hears", ["the next daemon", "an offline command"])
def test_a_parent_that_ends_with_the_daemon_down_releases_its_child(world, host, who_hears):
    world.behave = taking(5)
    host.write("parent")
    host.write("child", depends_on=["parent"])
    host.write("other")
    host.call("trigger", "parent")
    host.kill()
    host.run_for(10)
    if who_hears == "an offline command":
        host.call("pause", "other")
    host.start()
    host.run_for(10)
    assert states(host, "child") == ["succeeded"]


def test_a_run_that_is_cancelled_and_retried_before_it_starts_shows_only_its_success(host):
    host.write("a")
    run = host.enqueue("a", delay=60)
    host.call("cancel", run)
    host.call("retry", run)
    host.run_for(2)
    record = host.run(run)
    assert (record["state"], record["reason"], record["due"]) == ("succeeded", None, None)


def test_runs_with_large_data_are_cancelled_a_few_at_a_time_and_all_of_them(host):
    host.write("a", enabled=False)
    host.call("enqueue_many", "a", ["x" * 600_000] * 5)
    with closing(Database(host.instance.database, writer=False)) as database:
        runs, has_more = RunStore(database).waiting("a", math.inf)
    assert (len(runs), has_more) == (2, True)
    assert host.call("cancel", "a") == 5
