"""Files of steps: their order, results, failures, retries, approvals and edits."""

import pytest

from schedd.engine.flows import fanout
from tests.engine.flows import DAY, ok, order, refusal, starts, states

DIAMOND = {
    "dump": {},
    "left": {},
    "right": {"after": "dump"},
    "load": {"after": ["left", "right"]},
    "tidy": {"when": "always"},
}
FAN_OUT = {"list": {}, "export": {"for_each": "list", "concurrency": 2}, "publish": {}}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(fanout, "ITEMS_A_PART", 4)


def run_flow(host, *options, seconds=60):
    ok(host, "trigger", "etl", *options)
    host.run_for(seconds)
    return host.runs("etl")[-1]


def test_steps_follow_each_other_with_no_pause_and_pass_their_results_on(host, work):
    work.seconds["etl:right"] = 3
    host.write("etl", steps=DIAMOND, schedule="at 12:01")
    host.run_to(100)
    assert [host.started(f"etl:{it}") for it in DIAMOND] == [[60], [61], [61], [64], [65]]
    [flow], [load] = host.runs("etl"), starts(host, "etl:load")
    assert (flow["state"], flow["duration"], flow["result"]) == ("succeeded", 6, "etl:load 5")
    results = {"dump": "etl:dump 2", "left": "etl:left 3", "right": "etl:right 4"}
    assert load.inputs == {"data": None, "results": results}
    assert starts(host, "etl:left")[0].inputs["results"].keys() == {"dump"}
    assert {(it.slot - it.previous_slot, it.flow) for it in host.starts} == {(DAY, load.flow)}


def test_the_data_of_the_first_run_reaches_every_step(host, work):
    host.write("etl", steps={"a": {}, "b": {}}, data={"region": "eu", "size": 1})
    run_flow(host, "--data", '{"size": 2}')
    assert [it.inputs["data"] for it in host.starts] == [{"region": "eu", "size": 2}] * 2
    assert [it.data["size"] for it in host.starts] == [2, 2]


def test_a_failure_sends_one_alert_and_a_retry_repeats_only_it_and_what_follows(world, host, work):
    work.fail("etl:left")
    host.write("etl", steps=DIAMOND, notify="ops")
    flow = run_flow(host)
    assert order(host) == ["dump", "left", "right", "tidy"]
    assert (flow["state"], flow["reason"]) == ("failed", "step left failed: exit status 1")
    assert host.runs("etl:load")[0]["reason"] == "held back: etl:left failed in run 3"
    [(_, alert)] = world.messages()
    assert "step left failed" in alert["reason"] and "it broke" in alert["output"]

    host.down_for(5)
    ok(host, "retry", "etl")
    host.run_for(60)
    assert order(host)[4:] == ["left", "load", "tidy"]
    assert starts(host, "etl:load")[0].inputs["results"]["right"] == "etl:right 4"
    assert [(run["id"], run["state"], run["attempt"]) for run in host.runs("etl")] == [
        (flow["id"], "succeeded", 2)
    ]
    assert [message["event"] for _, message in world.messages()] == ["failure", "recovery"]
    assert "no step of it has failed" in refusal(host, "retry", flow["id"])


def test_retry_from_a_step_repeats_a_success_with_the_same_inputs(host, work):
    host.write("etl", steps=DIAMOND)
    flow = run_flow(host, "--data", "7")
    assert 'Did you mean "right"' in refusal(host, "retry", flow["id"], "--from", "rigth")
    ok(host, "retry", flow["id"], "--from", "right")
    host.run_for(60)
    assert order(host)[5:] == ["right", "load", "tidy"]
    first, second = starts(host, "etl:right")
    assert first.inputs == second.inputs and second.inputs["data"] == 7
    [again] = host.runs("etl")
    assert [attempt["state"] for attempt in again["attempts"]] == ["succeeded"] * 2


def test_a_flow_cannot_be_retried_while_what_follows_the_failure_runs(host, work):
    work.fail("etl:left")
    work.seconds["etl:tidy"] = 100
    host.write("etl", steps=DIAMOND)
    flow = run_flow(host)
    assert "etl:tidy is still going" in refusal(host, "retry", flow["id"])


def test_one_branch_is_retried_while_the_other_still_runs(host, work):
    work.fail("etl:left")
    work.seconds["etl:right"] = 100
    host.write("etl", steps=DIAMOND)
    ok(host, "retry", run_flow(host)["id"])
    host.run_for(100)
    assert order(host) == ["dump", "left", "right", "left", "load", "tidy"]
    assert states(host, "etl") == ["succeeded"]


@pytest.mark.parametrize(
    ("failing", "ran", "state"),
    [("etl:a", ["a", "mend"], "failed"), (None, ["a", "b"], "succeeded")],
)
def test_a_step_for_failures_sees_those_further_up_too(host, work, failing, ran, state):
    work.fail(failing)
    host.write("etl", steps={"a": {}, "b": {}, "mend": {"when": "failure"}})
    assert run_flow(host)["state"] == state
    assert order(host) == ran and len(host.runs()) == 4


def test_a_disabled_step_is_no_success(host, work):
    host.write("etl", steps={"a": {"enabled": False}, "b": {}})
    assert run_flow(host)["state"] == "skipped" and not host.starts
    assert host.runs("etl:b")[0]["reason"] == "etl:a is disabled"


def test_items_run_side_by_side_and_their_results_keep_their_order(host, work):
    items = [3, {"shop": "é"}, None, [1], "x", 1.5, True, 8, 9, 10, 11]
    work.results = {"etl:list": items, "etl:export": lambda process: [process.data]}
    host.write("etl", steps=FAN_OUT)
    assert run_flow(host)["state"] == "succeeded"
    assert [it.data for it in starts(host, "etl:export")] == items
    assert host.started("etl:export") == [1.5 + number // 2 for number in range(11)]
    assert starts(host, "etl:publish")[0].inputs["results"]["export"] == [[it] for it in items]


def test_one_fan_out_feeds_another(host, work):
    work.results = {"etl:list": [*range(10)], "etl:export": lambda process: process.data * 2}
    host.write("etl", steps=FAN_OUT | {"publish": {"for_each": "export"}})
    assert run_flow(host)["state"] == "succeeded"
    assert [it.data for it in starts(host, "etl:publish")] == [*range(0, 20, 2)]


def test_failed_items_stop_no_others_and_are_all_that_a_retry_repeats(world, host, work):
    work.results = {"etl:list": [*range(10)], "etl:export": lambda process: process.data}
    work.fail("etl:export", 2, lambda process: process.data in (1, 6))
    host.write("etl", steps=FAN_OUT, notify="ops")
    assert "step export failed: 2 of 10 items failed" in run_flow(host)["reason"]
    assert len(world.messages()) == 1 and host.job("etl:export")["failing"]
    ok(host, "retry", "etl:export")
    host.run_for(60)
    assert [it.data for it in starts(host, "etl:export")] == [*range(10), 1, 6]
    assert starts(host, "etl:publish")[0].inputs["results"]["export"] == [*range(10)]
    assert states(host, "etl:export") == ["succeeded"] * 10 and not host.failing()


def test_an_empty_list_succeeds(host, work):
    work.results["etl:list"] = []
    host.write("etl", steps=FAN_OUT)
    assert run_flow(host)["state"] == "succeeded"
    assert order(host) == ["list", "publish"]
    assert host.starts[1].inputs["results"] == {"list": [], "export": []}


@pytest.mark.parametrize(("result", "words"), [({"a": 1}, "an object"), (None, "empty")])
def test_a_result_that_is_no_list_fails_the_step(host, work, result, words):
    work.results["etl:list"] = result
    host.write("etl", steps=FAN_OUT)
    flow = run_flow(host)
    assert flow["state"] == "failed" and f"the result of etl:list is {words}" in flow["reason"]
    assert states(host, "etl:export") == ["failed"] and order(host) == ["list"]


def test_cancelling_a_fan_out_drops_the_items_that_have_no_run_yet(host, work):
    work.results["etl:list"] = [*range(20)]
    host.write("etl", steps=FAN_OUT)
    flow = run_flow(host, seconds=1.5)
    ok(host, "cancel", "etl:export")
    host.run_for(60)
    assert "20 of 20 items were cancelled, of which 16" in host.run(flow["id"])["reason"]
    ok(host, "retry", flow["id"])
    host.run_for(60)
    assert [it.data for it in starts(host, "etl:export")] == [0, 1, *range(20)]


@pytest.mark.parametrize(
    ("answer", "ran", "state"),
    [("approve", ["a", "b", "tidy"], "succeeded"), ("cancel", ["a", "tidy"], "cancelled")],
)
def test_an_approval_is_asked_for_once_and_outlasts_a_restart(
    world, host, work, answer, ran, state
):
    steps = {"a": {}, "b": {"approve": True}, "tidy": {"when": "always"}}
    host.write("etl", steps=steps, notify="ops")
    run_flow(host)
    host.down_for(2 * DAY)
    [(_, message)], [waiting] = world.messages(), host.runs("etl:b")
    assert (message["event"], message["run_id"], order(host)) == ("approval", waiting["id"], ["a"])
    ok(host, answer, waiting["id"])
    host.run_for(60)
    assert order(host) == ran and states(host, "etl") == [state]


def test_one_approval_is_for_all_items(host, work):
    work.results["etl:list"] = [1, 2]
    host.write("etl", steps={"list": {}, "export": {"for_each": "list", "approve": True}})
    flow = run_flow(host)
    assert order(host) == ["list"]
    ok(host, "approve", flow["id"])
    host.run_for(60)
    assert [it.data for it in starts(host, "etl:export")] == [1, 2]


@pytest.mark.parametrize("cancels", [1, 2])
def test_a_cancel_spares_the_steps_that_always_run_and_a_second_does_not(host, work, cancels):
    work.seconds = {"etl:left": 100, "etl:tidy": 10}
    host.write("etl", steps=DIAMOND)
    flow = run_flow(host, seconds=5)
    for _ in range(cancels):
        host.call("cancel", flow["id"])
        host.run_for(1)
    host.run_for(60)
    assert states(host, "etl") == states(host, "etl:left") == ["cancelled"]
    assert states(host, "etl:tidy") == ["succeeded" if cancels == 1 else "cancelled"]
    assert not starts(host, "etl:load")


def test_a_flow_is_cancelled_with_the_daemon_down(host, work):
    work.seconds["etl:a"] = 100
    host.write("etl", steps={"a": {}, "b": {}})
    run_flow(host, seconds=5)
    host.stop()
    ok(host, "cancel", "etl")
    host.run_for(1)
    assert host.starts[0].outcome == "stopped"
    host.start()
    host.run_for(60)
    assert states(host, "etl") == ["cancelled"] and order(host) == ["a"]


@pytest.mark.parametrize(
    ("overlap", "begun"), [("skip", [10, 40]), ("wait", [10, 34]), ("allow", [10, 20, 30, 40])]
)
def test_overlap_is_of_whole_flows(host, work, overlap, begun):
    work.seconds = {"etl:a": 12, "etl:b": 12}
    host.write("etl", steps={"a": {}, "b": {}}, schedule="every 10s", overlap=overlap)
    host.run_to(41)
    assert host.started("etl:a") == begun


def test_a_flow_takes_none_of_max_running_itself(world, work):
    host = world.add_host(max_running=1)
    host.write("etl", steps=DIAMOND)
    assert run_flow(host)["state"] == "succeeded"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_flow_keeps_the_steps_that_it_began_with(host, work, restarts):
    work.seconds["etl:a"] = 20
    host.write("etl", steps={"a": {}, "b": {"command": "old"}, "gone": {}})
    run_flow(host, seconds=1)
    for command in ("newer", "newest"):
        host.write("etl", steps={"a": {}, "b": {"command": command}, "added": {}})
        if restarts:
            host.down_for(1)
    run_flow(host, seconds=100)
    assert order(host) == ["a", "b", "gone", "a", "b", "added"]
    assert [it.spec["script"] for it in starts(host, "etl:b")] == ["old", "newest"]
    assert "etl:gone" in refusal(host, "pause", "etl:gone")


def test_a_retry_uses_the_steps_as_they_are_now(host, work):
    work.fail("etl:b")
    host.write("etl", steps={"a": {}, "b": {"command": "broken"}, "c": {}})
    run_flow(host)
    host.write("etl", steps={"a": {}, "mend": {}, "b": {"command": "mended"}, "c": {}})
    ok(host, "retry", "etl")
    host.run_for(60)
    assert order(host) == ["a", "b", "mend", "b", "c"]
    assert host.starts[3].spec["script"] == "mended"


def test_removing_the_file_lets_the_running_step_finish_and_cancels_the_rest(host, work):
    work.seconds["etl:a"] = 20
    host.write("etl", steps={"a": {}, "b": {}, "tidy": {"when": "always"}})
    run_flow(host, seconds=1)
    host.remove("etl")
    host.run_for(60)
    ended = {run["job"]: run["state"] for run in host.runs()}
    assert order(host) == ["a"] and ended.pop("etl:a") == "succeeded"
    assert ended == dict.fromkeys(("etl", "etl:b", "etl:tidy"), "cancelled")


def test_a_file_of_steps_is_a_child_and_a_parent_in_one_flow(host, work):
    host.write("fetch")
    host.write("etl", steps={"a": {}, "b": {}}, depends_on="fetch")
    host.write("early", depends_on="etl:a")
    host.write("report", depends_on="etl")
    host.call("trigger", "fetch")
    host.run_for(60)
    assert [host.started(it) for it in ("etl:a", "early", "report")] == [[1.5], [2.5], [3.5]]
    assert [*starts(host, "etl:b")[0].inputs["results"]] == ["fetch", "a"]
    assert [*starts(host, "report")[0].inputs["results"]] == ["fetch", "etl", "etl:a", "etl:b"]
    assert len({it.flow for it in host.starts}) == 1

    work.fail("fetch")
    host.call("trigger", "fetch")
    host.run_for(60)
    assert [states(host, it)[1] for it in ("etl", "early", "report")] == ["skipped"] * 3
    ok(host, "retry", "fetch")
    host.run_for(60)
    assert order(host)[5:] == ["fetch", "fetch", *order(host)[1:5]]


def test_a_step_is_not_triggered_by_itself(host):
    host.write("etl", steps=DIAMOND)
    assert "is a step" in refusal(host, "trigger", "etl:load")
    assert "is a step" in refusal(host, "enqueue", "etl:load")


def test_a_long_chain_is_held_back_whole(host, work):
    work.fail("etl:s0")
    host.write("etl", steps={f"s{number}": {} for number in range(1000)})
    assert run_flow(host)["state"] == "failed" and len(host.runs(None, "skipped")) == 999


def test_a_success_of_the_flow_clears_the_trouble_of_a_step_that_it_did_not_need(host, work):
    work.fail("etl:a")
    work.fail("etl:mend")
    host.write("etl", steps={"a": {}, "mend": {"when": "failure"}})
    run_flow(host)
    run_flow(host)
    assert not host.failing()


@pytest.mark.parametrize("failures", [0, 1])
def test_a_key_goes_to_the_next_flow_when_one_has_ended(host, work, failures):
    work.fail("etl:b", failures)
    host.write("etl", steps={"a": {}, "b": {}}, concurrency=2)
    host.call("enqueue_many", "etl", range(3), key="shop")
    host.run_for(30)
    assert order(host) == ["a", "b"] * 3
    assert [it.data for it in starts(host, "etl:a")] == [0, 1, 2]


@pytest.mark.parametrize(
    ("before", "after", "data"),
    [("list", "other", [7, 8, 9]), (None, "other", [7, 8, 9]), ("list", None, [None])],
)
def test_a_retry_starts_a_step_afresh_if_its_for_each_has_changed(host, work, before, after, data):
    def export(source):
        return {"for_each": source} if source else {}

    work.results |= {"etl:list": [1, 2], "etl:other": [7, 8, 9]}
    work.results["etl:export"] = lambda process: [process.data]
    work.fail("etl:export")
    host.write("etl", steps={"list": {}, "export": export(before), "publish": {}})
    assert run_flow(host)["state"] == "failed"
    earlier = len(starts(host, "etl:export"))
    host.write("etl", steps={"list": {}, "other": {}, "export": export(after), "publish": {}})
    assert "other, export, publish" in ok(host, "retry", "etl")
    host.run_for(60)
    assert [it.data for it in starts(host, "etl:export")[earlier:]] == data
    [publish] = starts(host, "etl:publish")
    assert publish.inputs["results"]["export"] == ([[it] for it in data] if after else data)


def test_a_retry_asks_for_an_approval_that_was_added_since(host, work):
    work.fail("etl:b")
    host.write("etl", steps={"a": {}, "b": {}})
    run_flow(host)
    host.write("etl", steps={"a": {}, "b": {"approve": True}})
    ok(host, "retry", "etl")
    host.run_for(10)
    assert order(host) == ["a", "b"]
    ok(host, "approve", "etl")
    host.run_for(10)
    assert order(host) == ["a", "b", "b"] and states(host, "etl") == ["succeeded"]


def test_an_item_that_fails_early_in_a_long_list_still_sends_its_alert(world, work):
    host = world.add_host("small", history_max_runs=3)
    work.results["list"], work.seconds["export"] = [*range(30)], 20
    work.fail("export")
    host.write("list")
    host.write("export", depends_on="list", for_each="list", notify="ops")
    ok(host, "trigger", "list")
    host.run_for(700)
    [(_, alert)] = world.messages()
    assert "1 of 30 items failed" in alert["reason"] and "exit status 1" in alert["reason"]
    assert len(host.runs("export")) < 10


def test_a_long_list_that_succeeds_ends_the_trouble_of_its_job(world, work):
    host = world.add_host("small", history_max_runs=3)
    work.results["list"], work.seconds["export"] = [*range(30)], 20
    work.fail("export")
    host.write("list")
    host.write("export", depends_on="list", for_each="list", notify="ops")
    for _ in range(2):
        ok(host, "trigger", "list")
        host.run_for(700)
    assert [message["event"] for _, message in world.messages()] == ["failure", "recovery"]
