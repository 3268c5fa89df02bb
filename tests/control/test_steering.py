"""Approving, retrying, cancelling and pausing flows."""

import json

import pytest

from tests.control.helpers import STEPS, refusal, started
from tests.simulation.runner import Behaviour
from tests.simulation.world import taking

GATED = {"dump": {}, "publish": {"approve": True}}


def test_each_way_to_name_what_to_approve(host):
    host.write("etl", steps=GATED)
    for target in ("{step}", "{flow}", "etl", "etl:publish", "publish"):
        flow = host.call("trigger", "etl")
        host.run_for(5)
        result = host.command("approve", target.format(flow=flow, step=flow + 2))
        assert result.stdout == f"Approved etl:publish: run {flow + 2}, in flow {flow}.\n"
        assert host.call("wait_flow", flow)["state"] == "succeeded"


def test_a_name_approves_only_what_is_beyond_doubt(host):
    host.write("etl", steps=GATED, concurrency=2)
    assert 'No run of "publish" awaits approval.' in refusal(host, "approve", "publish")
    assert "etk" in refusal(host, "approve", "etk")
    host.enqueue("etl", 2)
    host.run_for(5)
    both = "run 5 (etl:publish, flow 1), run 6 (etl:publish, flow 2)."
    assert f"give an id: {both}" in refusal(host, "approve", "etl")
    assert "Run 3 does not await approval. In its flow" in refusal(host, "approve", 3)
    assert host.call("approve", 5) == [5]
    assert "approved already" in refusal(host, "approve", 5)


def test_a_job_that_follows_is_approved_by_the_name_of_the_first(host):
    host.write("a")
    host.write("b", depends_on=["a"], approve=True)
    host.call("trigger", "a")
    host.run_for(5)
    assert host.call("approve", "a") == [2]


def test_approval_works_with_the_daemon_down(host):
    host.write("etl", steps={"list": {}, "each": {"for_each": "list", "approve": True}})
    host.world.behave = taking(0.5, result=[1, 2])
    flow = host.call("trigger", "etl")
    host.run_for(5)
    host.stop()
    assert host.command("approve", "each").exit_code == 0
    host.start()
    assert host.call("wait_flow", flow)["state"] == "succeeded"
    assert started(host) == ["etl:list", "etl:each", "etl:each"]


def test_retry_says_what_it_repeats_and_repeats_just_that(host, broken):
    host.write("etl", schedule="at 02:00", steps=STEPS)
    broken.add("etl:load")
    host.command("trigger", "etl", "--slot", "today", "--wait")
    broken.clear()
    flow = "flow 1 of etl for 2030-01-07T02:00:00+00:00"
    assert (
        host.command("retry", "etl", "--dry-run").stdout == f"Would retry {flow}: load, report.\n"
    )
    assert host.command("retry", 3).stdout == f"Retrying {flow}: load, report.\n"
    host.run_for(5)
    assert host.command("retry", "etl").stdout == "Nothing to retry.\n"
    assert 'Did you mean "report"' in refusal(host, "retry", "etl", "--from", "reprot")
    assert "not with all" in refusal(host, "retry", "--all", "--from", "load")
    assert host.call("retry", 1, from_step="report") == 1
    host.run_for(5)
    assert [name[4:] for name in started(host)] == ["dump", "load", "load", "report", "report"]


def test_a_step_that_was_renamed_still_names_its_flow(host, broken):
    host.write("etl", steps=STEPS)
    broken.add("etl:load")
    host.command("trigger", "etl", "--wait")
    host.write("etl", steps={"dump": {}, "store": {}})
    assert host.command("retry", 3).exit_code == 0
    assert host.call("wait_flow", 1)["state"] == "succeeded"
    assert started(host) == ["etl:dump", "etl:load", "etl:store"]


def test_retry_all_takes_each_failed_flow_once(host, broken):
    host.write("etl", steps=STEPS)
    host.write("a")
    host.write("b", depends_on=["a"])
    host.write("filled", schedule="at 02:00", steps=STEPS)
    host.write("plain", schedule="at 02:00")
    broken.update({"etl:load", "b", "filled:load", "plain"})
    for job in ("etl", "a"):
        host.call("trigger", job)
    for job in ("filled", "plain"):
        host.call("backfill", job, "today", "today")
    host.run_for(5)
    broken.clear()
    before = len(host.starts)
    planned = json.loads(host.command("retry", "--all", "--dry-run", "--json").stdout)
    assert (planned["retried"], planned["flow_count"]) == (4, 3)
    assert json.loads(host.command("retry", "--all", "--json").stdout) == planned
    host.run_for(5)
    again = ["b", "etl:load", "etl:report", "filled:load", "filled:report", "plain"]
    assert sorted(started(host)[before:]) == again


def test_retry_all_goes_past_a_flow_that_it_cannot_take(world, host):
    host.write("etl", steps={"load": {}, "tidy": {"when": "always"}})
    host.write("other")
    world.behave = lambda it: Behaviour(100) if it.job == "etl:tidy" else Behaviour(1, "failed")
    for job in ("etl", "other"):
        host.call("trigger", job)
    host.run_for(5)
    result = host.command("retry", "--all")
    assert (result.exit_code, result.stdout) == (1, "Retrying 1 run.\n")
    assert result.stderr.startswith("Not retried: etl:tidy is still going in flow 1.")


def test_cancel_counts_what_it_stops_in_a_flow(world, host):
    steps = {"list": {}, "each": {"for_each": "list", "concurrency": 2}, "tidy": {"when": "always"}}
    host.write("etl", steps=steps)
    world.behave = lambda it: Behaviour(1 if it.job == "etl:list" else 100, result=[0] * 2010)
    host.call("trigger", "etl")
    host.run_for(5)
    assert host.command("cancel", "etl").stdout.splitlines() == [
        "Cancelled flow 1.",
        "Cancelled 1,998 waiting runs.",
        "Dropped 10 items that had no run yet.",
        "Stopping runs 1, 3, 4.",
        'Still to run, for when = "always": etl:tidy. Cancel again to stop.',
    ]
    host.run_for(5)
    reply = json.loads(host.command("cancel", 1, "--json").stdout)
    assert reply == {"waiting": 0, "running": [1, 2003], "flows": [1]}
    host.run_for(5)
    assert len(host.runs("etl:each", "cancelled")) == 2000
    assert host.runs(None, "running", "waiting") == []


def test_cancel_of_a_flow_that_only_waits_stops_nothing(host):
    host.write("etl", steps=GATED)
    host.call("trigger", "etl")
    host.run_for(5)
    assert host.command("cancel", 1).stdout == "Cancelled flow 1.\nCancelled 1 waiting run.\n"


def test_cancel_of_a_first_run_spares_a_job_that_always_follows(world, host):
    host.write("a")
    host.write("b", depends_on=["a"])
    host.write("tidy", depends_on=["a"], when="always")
    world.behave = lambda it: Behaviour(1 if it.job == "a" else 100)
    host.call("trigger", "a")
    host.run_for(5)
    running = {it.job: it.run for it in host.starts}
    reply = json.loads(host.command("cancel", 1, "--json").stdout)
    assert reply == {"waiting": 0, "running": [running["b"]], "flows": [1], "spared": ["tidy"]}


def test_a_paused_step_holds_its_flow(host):
    host.write("etl", steps=STEPS)
    host.stop()
    assert host.command("pause", "etl:load").stdout == "Paused etl:load.\n"
    host.start()
    flow = host.call("trigger", "etl")
    host.run_for(60)
    assert started(host) == ["etl:dump"]
    assert host.command("resume", "etl:load").stdout == "Resumed etl:load.\n"
    assert host.call("wait_flow", flow)["state"] == "succeeded"


@pytest.mark.slow
def test_the_audit_record_shows_durations_as_people_type_them(home):
    home.write_job("a", command="true")
    home.start()
    home.run("enqueue", "a", "--delay", "1h", "--debounce", "90s")
    assert "delay: 1h, debounce: 1m30s" in home.run("audit").stdout
    (entry,) = home.json("audit")
    assert entry["details"] == {"delay": 3600, "debounce": 90}
