"""`trigger` with a slot or data, and waiting for a flow."""

import json
from datetime import UTC, date, datetime

import pytest

from schedd import Client
from schedd.errors import Conflict, WaitTimeout
from tests.control.helpers import STEPS, refusal, slots, started
from tests.simulation.host import instant
from tests.simulation.world import taking


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("2030-01-03", "01-03 01:30"),
        ("last tuesday", "01-01 01:30"),
        ("yesterday 2:30am", "01-06 01:30"),
        ("02:30", "01-07 01:30"),
        ("2030-01-03T01:30:00Z", "01-03 01:30"),
        ("2029-03-25", "03-25 01:00"),  # the clocks skip 02:30
        ("2029-03-25 02:30", "03-25 01:00"),
        ("2029-10-28", "10-28 00:30"),  # and repeat it
        (date(2029, 7, 1), "07-01 00:30"),
        (datetime(2029, 7, 1, 2, 30), "07-01 00:30"),
        (datetime(2029, 7, 1, 0, 30, tzinfo=UTC), "07-01 00:30"),
        (instant("2029-07-01T00:30Z"), "07-01 00:30"),
    ],
)
def test_a_slot_is_read_in_the_zone_of_the_job(host, typed, expected):
    host.write("a", schedule="at 02:30", timezone="Europe/Berlin")
    host.call("trigger", "a", slot=typed)
    assert slots(host, "a") == [expected]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("2030-01-03 09:00", "Try 2030-01-03T02:00:00+00:00 or 2030-01-03T14:00:00+00:00."),
        ("2030-01-03", "several slots"),
        ("today 14:00", "The latest slot was 2030-01-07T02:00:00+00:00."),
        ("2031-01-01 09:00", "Try 2030-01-07T02:00:00+00:00."),
        ("", "is not a time"),
        ("lsat tuesday", "is not a time"),
    ],
)
def test_anything_but_a_past_slot_is_refused(host, typed, expected):
    host.write("a", schedule="0 2,14 * * *")
    assert expected in refusal(host, "trigger", "a", "--slot", typed)


def test_a_job_further_down_takes_the_slots_of_the_slowest_above(host):
    host.write("hourly", schedule="0 * * * *")
    host.write("nightly", schedule="at 02:00", timezone="Asia/Tokyo")
    host.write("join", depends_on=["hourly", "nightly"])
    host.write("last", depends_on=["join"])
    host.call("trigger", "last", slot="2030-01-04")
    (process,) = host.starts
    assert process.slot == instant("2030-01-04T02:00+09:00")
    assert process.previous_slot == instant("2030-01-03T02:00+09:00")
    assert "has no slot" in refusal(host, "trigger", "last", "--slot", "2030-01-04 03:00")


@pytest.mark.parametrize("keys", [{}, {"schedule": "@reboot"}])
def test_a_job_with_no_slots_takes_any_past_time(host, keys):
    host.write("a", **keys)
    host.call("trigger", "a", slot="2030-01-04 09:15")
    assert slots(host, "a") == ["01-04 09:15"]


def test_data_reaches_the_flow(host):
    host.write("etl", steps=STEPS)
    assert "not valid JSON" in refusal(host, "trigger", "etl", "--data", "{")
    assert host.command("trigger", "etl", "--data", '{"a": 1}', "--wait").exit_code == 0
    assert [it.data for it in host.starts] == [{"a": 1}, None, None]
    assert host.starts[-1].inputs["data"] == {"a": 1}


def test_a_step_takes_no_runs_of_its_own(host):
    host.write("etl", steps=STEPS)
    for command in ("trigger", "enqueue"):
        assert 'is a step, which runs only in a flow of "etl"' in refusal(host, command, "etl:load")
    with pytest.raises(Conflict, match="is a step"):
        host.call("enqueue_many", "etl:load", range(12_000))
    host.down_for(1)
    assert host.is_up and host.runs() == []


def test_wait_shows_the_steps_as_they_end(host, broken):
    host.write("etl", steps={"list": {}, "each": {"for_each": "list"}, "load": {}, "report": {}})
    host.write("after", depends_on=["etl"])
    broken.add("etl:load")
    result = host.command("trigger", "etl", "--wait")
    assert result.exit_code == 3
    assert result.stderr.replace(f"--home {host.home} ", "").splitlines() == [
        "schedd: etl:list succeeded",
        "schedd: etl:each succeeded: 3 items",
        "schedd: etl:load failed: exit status 3",
        "schedd: to see its output: schedd logs --run 6",
        "schedd: etl:report held back: etl:load failed in run 6",
        "schedd: run 1 failed: step load failed: exit status 3",
    ]


def test_wait_says_how_to_approve(world, host):
    host.write("etl", steps={"dump": {}, "publish": {"approve": True}})

    def approve_later():
        world.tasks.wait(deadline=world.now + 10)
        with Client(host.home) as client:
            client.approve("publish")

    world.tasks.spawn(approve_later, host)
    result = host.command("trigger", "etl", "--wait")
    assert result.exit_code == 0
    assert result.stderr.count(f"awaits approval: schedd --home {host.home} approve 3\n") == 1
    assert "has not started" not in result.stderr


@pytest.mark.parametrize("command", ["trigger", "enqueue"])
def test_wait_flow_fails_with_a_job_that_follows(host, broken, command):
    host.write("a")
    host.write("b", depends_on=["a"])
    assert host.command(command, "a", "--wait-flow").exit_code == 0
    assert started(host) == ["a", "b"]
    broken.add("b")
    result = host.command(command, "a", "--wait-flow")
    assert result.exit_code == 3
    assert result.stderr.endswith("schedd: flow 3 failed: b failed in run 4: exit status 3\n")
    result = host.command(command, "a", "--wait-flow", "--json")
    assert (result.exit_code, json.loads(result.stdout)["state"]) == (3, "failed")
    assert host.command(command, "a", "--wait").exit_code == 0


def test_a_client_waits_for_flows_until_the_moment_they_end(host, broken):
    host.write("a")
    host.write("b", depends_on=["a"])
    host.write("alone")
    first, began = host.call("trigger", "a"), host.now
    with pytest.raises(WaitTimeout):
        host.call("wait_flow", first, timeout=0.7)
    assert host.call("wait_flow", first)["state"] == "succeeded"
    assert host.now - began == pytest.approx(1, abs=0.05)
    assert [step["job"] for step in host.call("flow", first)["steps"]] == ["a", "b"]
    broken.add("alone")
    ids = [*host.call("enqueue_many", "a", range(3)), host.call("trigger", "alone")]
    flows = host.call("wait_flow", ids)
    assert [(it["id"], it["state"]) for it in flows] == [
        *((run, "succeeded") for run in ids[:3]),
        (ids[3], "failed"),
    ]


def test_a_skipped_flow_is_no_success(world, host):
    world.answer = taking(0.01, "failed")
    host.write("etl", steps=STEPS, only_if="false")
    assert [host.command("trigger", "etl", it).exit_code for it in ("--wait", "--wait-flow")] == [
        75,
        75,
    ]
