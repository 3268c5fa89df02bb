"""What a flow tells its channels and its monitor."""

import pytest

from tests.control.helpers import STEPS
from tests.simulation.world import taking


def told(world):
    return [(it["event"], it["job"], it["reason"]) for _, it in world.messages()]


def pings(world):
    sent = (it.data for it in world.deliveries if it.job == "@ping")
    return [(it["job"], it["event"], it["outcome"]) for it in sent]


def test_a_failed_flow_sends_one_alert_however_much_of_it_failed(world, broken):
    host = world.add_host(defaults={"notify": "ops"})
    steps = {"list": {}, "each": {"for_each": "list"}, "side": {"after": ["list"]}, "last": {}}
    host.write("etl", schedule="at 02:00", steps=steps)
    host.write("mail", depends_on=["etl"])
    broken.update({"etl:each", "etl:side"})
    host.call("trigger", "etl", slot="today")
    host.run_for(7200)
    ((_, message),) = world.messages()
    assert message["reason"].startswith("run 1 failed: step each failed: 3 of 3 items failed")
    assert message["output"] == "the disk is on fire\n"
    assert (message["job"], message["slot"]) == ("etl", "2030-01-07T02:00:00+00:00")
    broken.clear()
    host.call("retry", "etl")
    host.run_for(60)
    assert [it[:2] for it in told(world)] == [("failure", "etl"), ("recovery", "etl")]


def test_approval_is_asked_for_once_whatever_notify_on_says(world, host):
    host.write("a", notify="ops", notify_on="success")
    host.write("b", depends_on=["a"], approve=True)
    host.call("trigger", "a")
    host.run_for(5)
    host.down_for(5)
    host.run_for(7200)
    assert told(world)[1:] == [("approval", "a", "b awaits approval")]
    (run,) = host.runs("b")
    assert world.messages()[1][1]["approve"] == f"schedd --home {host.home} approve {run['id']}"


@pytest.mark.parametrize(
    ("keys", "end"),
    [
        ({}, ("success", "")),
        ({"steps": {"load": {}, "bad": {}}}, ("failure", "run 1 failed: exit status 3")),
        ({"only_if": "false"}, ("failure", "run 1 was skipped")),
    ],
)
def test_a_file_of_steps_pings_as_one_run(world, host, broken, keys, end):
    broken.add("etl:bad")
    world.answer = taking(0.01, "failed")
    host.write("etl", **{"ping": "https://monitor.invalid/1", "steps": STEPS} | keys)
    host.call("trigger", "etl")
    host.run_for(0.005)
    assert pings(world) == [("etl", "start", "")]
    host.run_for(60)
    assert pings(world)[1:] == [("etl", *end)]


def test_a_backfill_tells_nothing(world, host, broken):
    broken.add("etl:load")
    host.write("etl", schedule="at 02:00", notify="ops", ping="https://a.invalid/1", steps=STEPS)
    assert host.command("backfill", "etl", "--from=yesterday", "--to=now", "--wait").exit_code == 1
    host.run_for(7200)
    assert world.deliveries == []
