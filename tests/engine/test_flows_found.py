"""Faults of flows that the simulation found, each cut down to its cause."""

import pytest

from tests.engine.flows import order, starts, states
from tests.simulation.runner import Behaviour


def test_a_first_step_that_was_approved_has_the_flow_s_data(host, work):
    host.write("etl", steps={"load": {"approve": True}})
    flow = host.call("enqueue", "etl", {"region": "eu"})
    host.call("approve", flow)
    assert [it.data for it in starts(host, "etl:load")] == [{"region": "eu"}]


def test_a_step_that_failed_gives_no_list_to_one_that_always_runs(host, work):
    steps = {"list": {}, "get": {"for_each": "list"}, "put": {"for_each": "get", "when": "always"}}
    host.write("etl", steps=steps)
    work.results["etl:list"] = [1, 2]
    work.fail("etl:get")
    host.call("trigger", "etl")
    host.run_for(10)
    assert order(host) == ["list", "get", "get"]
    [run] = host.runs("etl:put")
    assert run["state"] == "failed"
    assert "etl:get has no result" in run["reason"]


def test_a_join_may_lose_its_parents_while_one_of_them_runs(host, work):
    host.write("left")
    host.write("right")
    host.write("join", depends_on=["left", "right"])
    host.call("trigger", "left")
    host.write("join")
    host.run_for(10)
    assert host.is_up
    assert (states(host, "left"), states(host, "join")) == (["succeeded"], [])


def test_a_step_has_not_succeeded_if_its_file_ran_as_a_command(host, work):
    host.write("dump")
    host.write("etl", depends_on=["dump"], steps={"load": {}})
    host.write("report", depends_on=["etl:load"])
    host.call("trigger", "dump")
    host.write("etl", depends_on=["dump"])
    host.run_for(10)
    assert order(host) == ["dump", "etl"]
    assert host.runs("report")[0]["reason"] == "etl no longer has steps"


def test_a_flow_that_is_cancelled_as_it_tidies_up_holds_its_children_back(host, work):
    host.write("etl", steps={"load": {}, "tidy": {"when": "always"}})
    host.write("report", depends_on=["etl"])
    flow = host.call("trigger", "etl")
    host.run_for(1.5)
    host.call("cancel", flow)
    host.run_for(10)
    assert (states(host, "etl:tidy"), states(host, "etl")) == (["succeeded"], ["cancelled"])
    assert host.runs("report")[0]["held_back"]


def test_a_flow_that_is_still_going_keeps_no_enqueued_one_from_its_retry(host, work):
    steps = {"load": {}, "tidy": {"when": "always"}}
    host.write("etl", steps=steps)
    work.fail("etl:load", times=2)
    enqueued = host.call("enqueue", "etl")
    host.run_for(5)
    host.call("trigger", "etl")
    host.run_for(1.5)
    assert "etl:tidy is still going" in host.command("retry", "etl").output
    host.run_for(10)
    assert host.run(enqueued)["state"] == "succeeded"


def test_a_flow_that_succeeds_makes_way_for_the_next_with_its_key(host, work):
    host.write("etl", concurrency=2, steps={"load": {}})
    host.enqueue("etl", 3, key="shop-7")
    host.run_for(10)
    assert host.started("etl:load") == [0.5, 1.5, 2.5]


def test_with_the_daemon_down_a_flow_that_has_ended_does_not_count_as_waiting(host, work):
    host.write("dump")
    host.write("etl", depends_on=["dump"], steps={"load": {}})
    host.enqueue("dump", 2)
    host.run_for(1.5)
    host.kill()
    host.run_for(5)
    assert (states(host, "etl"), host.job("etl")["waiting"]) == (["succeeded"], 0)


def test_a_retry_joins_anew_if_the_step_now_needs_more_of_its_parents(host, work):
    work.fail("child")
    host.write("a")
    host.write("b")
    host.write("child", depends_on=["a", "b"], when="always")
    run = host.call("enqueue", "a")
    host.run_for(10)
    host.write("child", depends_on=["a", "b"])
    host.call("retry", run)
    host.run_for(10)
    assert len(host.started("child")) == 1 and host.job("child")["held_back"]


@pytest.mark.parametrize("failing", ["slow", "quick"])
@pytest.mark.parametrize("way", [1, -1])
def test_flows_that_end_with_no_daemon_count_in_the_order_of_their_ends(world, host, failing, way):
    host.write("etl", steps={"load": {"concurrency": 2}}, concurrency=2)
    for name, seconds in (("slow", 20), ("quick", 10))[::way]:
        outcome = "failed" if name == failing else "succeeded"
        world.behave = lambda _, it=Behaviour(seconds, outcome, "it broke"): it  # noqa: B008
        host.call("enqueue", "etl")
        host.run_for(1)
    host.stop()
    host.run_for(30)
    wanted = [failing == "slow"] * 2
    assert [bool(host.job(it)["trouble"]) for it in ("etl", "etl:load")] == wanted
    host.start()
    host.run_for(1)
    assert [bool(host.job(it)["trouble"]) for it in ("etl", "etl:load")] == wanted
