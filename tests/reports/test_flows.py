"""What the reports say of flows, with a real daemon on a simulated clock."""

import json

import pytest

from schedd import ScheddError
from schedd.control import reports
from schedd.text import iso
from tests.simulation.host import NOON
from tests.simulation.runner import Behaviour
from tests.simulation.world import World

HOUR = 3600
STEP = {"command": "true"}


@pytest.fixture
def host(scratch, monkeypatch):
    """Each attempt takes ten seconds, and fails if its job or its data is in `host.bad`."""
    monkeypatch.setenv("COLUMNS", "160")
    with World(scratch) as world:
        host = world.add_host()
        host.bad = []

        def behave(process):
            is_bad = process.job in host.bad or process.data in host.bad
            return Behaviour(10, "failed" if is_bad else "succeeded")

        world.behave = behave
        yield host


def write_steps(host, name, steps, **keys):
    steps = {step: STEP | own for step, own in steps.items()}
    host._save(host.instance.jobs / f"{name}.toml", {"timezone": "UTC", **keys, "steps": steps})


def flow(host, run):
    return host.report(reports.show_flow, run)


def standing(host, run):
    return {it["job"]: (it["state"], it["waiting_for"]) for it in flow(host, run)["steps"]}


def said(host, *words):
    return " ".join(host.command(*words).output.split())


def test_a_flow_shows_each_step_and_what_it_waits_for(host):
    steps = {"dump": {}, "load": {}, "publish": {"approve": True}}
    write_steps(host, "etl", steps, schedule="0 13 * * *")
    host.run_to(HOUR + 15)
    [head] = host.runs("etl")
    [load] = host.runs("etl:load")
    assert (load["flow"], load["item"], load["slot"]) == (head["id"], None, iso(NOON + HOUR))
    assert head["activity"] == "load is running"
    assert standing(host, load["id"]) == {
        "etl": ("running", None),
        "etl:dump": ("succeeded", None),
        "etl:load": ("running", None),
        "etl:publish": ("waiting", "load to end"),
    }
    host.run_for(10)
    [publish] = host.runs("etl:publish")
    assert (publish["awaits_approval"], publish["waiting_for"]) == (True, "approval")
    assert f"approve {publish['id']}" in said(host, "history", "--flow", head["id"])
    as_json = host.command("history", "--flow", load["id"], "--json").output
    assert json.loads(as_json) == flow(host, head["id"])


@pytest.mark.parametrize("is_down", [False, True])
def test_a_failed_flow_reads_the_same_with_no_daemon(host, is_down):
    write_steps(host, "etl", {"dump": {}, "load": {}})
    host.write("report", depends_on=["etl"])
    host.bad.append("etl:dump")
    run = host.call("trigger", "etl")
    host.run_for(1)
    if is_down:
        host.kill()
    host.run_for(20)
    assert {job: state for job, (state, _) in standing(host, run).items()} == {
        "etl": "failed",
        "etl:dump": "failed",
        "etl:load": "held_back",
        "report": "held_back",
    }
    assert f"retry {run}" in said(host, "history", "--flow", run)
    assert host.run(run)["state"] == "failed"
    assert host.health()["counts"]["running"] == host.health()["counts"]["waiting"] == 0


def test_the_next_step_waits_for_a_daemon_that_is_down(host):
    write_steps(host, "etl", {"dump": {}, "load": {}, "tidy": {}})
    run = host.call("trigger", "etl")
    host.run_for(1)
    host.kill()
    host.run_for(20)
    assert standing(host, run) == {
        "etl": ("running", None),
        "etl:dump": ("succeeded", None),
        "etl:load": ("waiting", "the daemon to run"),
        "etl:tidy": ("waiting", "load to end"),
    }
    assert [(it["job"], it["activity"]) for it in host.health()["running"]] == [
        ("etl", "load waits for the daemon to run")
    ]
    assert [it["job"] for it in host.runs()] == ["etl", "etl:dump"]


def test_a_flow_that_is_only_armed_is_not_going(host):
    host.write("fetch", schedule="0 13 * * *")
    host.write("load", depends_on=["fetch"])
    host.run_to(HOUR - 0.01)
    assert host.armed() == [("fetch", HOUR)]
    assert flow(host, 1)["state"] == "waiting"
    assert standing(host, 1)["fetch"] == ("waiting", "its slot")


@pytest.mark.parametrize(
    ("typed", "words"),
    [(1, "is not part of a flow"), (2, "no run 2"), ("9" * 5000, "no flow"), ("\x1b", r"\\x1b")],
    ids=["plain", "unknown", "huge", "control"],
)
def test_what_is_no_flow_is_refused_with_the_cause(host, typed, words):
    host.write("plain")
    host.call("trigger", "plain")
    with pytest.raises(ScheddError, match=words):
        flow(host, typed)
