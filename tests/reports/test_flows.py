"""What the reports say of flows, with a real daemon on a simulated clock."""

import json
import random
from contextlib import suppress

import pytest

from schedd import ScheddError
from schedd.control import reports
from schedd.control.forecast.timeline import timeline
from schedd.text import iso, wall_time
from tests.simulation.host import NOON
from tests.simulation.runner import Behaviour
from tests.simulation.world import World

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400


@pytest.fixture
def host(scratch, monkeypatch):
    """Each attempt takes ten seconds, and fails if its job or its data is in `host.bad`."""
    monkeypatch.setenv("COLUMNS", "160")
    with World(scratch) as world:
        host = world.add_host()
        host.bad, host.results = [], {}

        def behave(process):
            is_bad = process.job in host.bad or process.data in host.bad
            return Behaviour(
                10, "failed" if is_bad else "succeeded", result=host.results.get(process.job)
            )

        world.behave = behave
        yield host


def flow(host, run):
    return host.report(reports.show_flow, run)


def standing(host, run):
    return {it["job"]: (it["state"], it["waiting_for"]) for it in flow(host, run)["steps"]}


def said(host, *words):
    return " ".join(host.command(*words).output.split())


def test_a_flow_shows_each_step_and_what_it_waits_for(host):
    steps = {"dump": {}, "load": {}, "publish": {"approve": True}}
    host.write("etl", steps=steps, schedule="0 13 * * *")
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
    host.write("etl", steps={"dump": {}, "load": {}})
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
    host.write("etl", steps={"dump": {}, "load": {}, "tidy": {}})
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


def why(host, job, when=None, **options):
    report = host.report(reports.why, job, when, **options)
    return report["answer"], " ".join([report["text"], *report["details"]])


@pytest.mark.parametrize("is_down", [False, True])
def test_a_failed_flow_is_one_line_of_trouble_and_holds_its_children_back(host, is_down):
    host.write("etl", steps={"dump": {}, "load": {}})
    host.write("report", depends_on=["etl"], steps={"draw": {}})
    host.write("mail", depends_on=["report"])
    host.bad.append("etl:dump")
    run = host.call("trigger", "etl")
    host.run_for(1)
    if is_down:
        host.kill()
    host.run_for(20)
    health = host.health()
    [failing] = health["failing"]
    assert failing["job"] == "etl" and "step dump failed" in failing["reason"]
    assert [it["job"] for it in health["held_back"]] == ["mail", "report"]
    assert "1 failing, 2 held back" in said(host, "status")
    held = host.report(reports.list_jobs, only="held_back")["jobs"]
    assert [it["name"] for it in held] == ["etl:load", "mail", "report", "report:draw"]
    for job in ("etl:load", "mail", "report", "report:draw"):
        assert said(host, "status", job).startswith(f"{job}: held back")
        answer, text = why(host, job)
        assert answer == "held_back" and "failed in run" in text and f"retry {run}" in text

    host.bad.clear()
    if is_down:
        host.start()
    host.call("retry", run)
    host.run_for(5)
    answer, text = why(host, "mail")
    assert answer == "waiting" and "report to end" in text and "etl:dump is running" in text
    host.run_for(10)
    assert host.job("etl:load")["held_back"] is None and host.job("mail")["held_back"]
    host.run_for(60)
    assert "no trouble" in said(host, "status") and why(host, "mail")[0] == "succeeded"


@pytest.mark.parametrize("is_down", [False, True])
def test_an_approval_is_prominent(host, is_down):
    host.write("etl", steps={"publish": {"approve": True}, "tidy": {}}, concurrency=2)
    first, _ = host.call("trigger", "etl", 1), host.call("trigger", "etl", 2)
    if is_down:
        host.kill()
    waiting = host.runs("etl:publish")[0]["id"]
    [entry] = host.health()["approvals"]
    assert (entry["job"], entry["runs"], entry["run"]) == ("etl:publish", 2, waiting)
    assert entry["flow"] == first
    shown = said(host, "status")
    assert f"approve {waiting}" in shown and "no trouble" not in shown
    assert said(host, "status", "etl").startswith("etl: awaits approval, 2 running")
    assert "etl:publish waits for approval" in why(host, "etl:tidy")[1]


def test_steps_are_listed_under_their_file_and_its_fault_once(host):
    host.write("etl", steps={"zip": {}, "ask": {}, "é": {"after": []}})
    host.write("etl-old")
    names = ["etl", "etl:zip", "etl:ask", "etl:é", "etl-old"]
    assert [it["name"] for it in host.report(reports.list_jobs)["jobs"]] == names
    page = host.report(reports.list_jobs, offset=2, limit=2)
    assert [it["name"] for it in page["jobs"]] == names[2:4] and page["total"] == 5
    assert "etl:zip with etl" in said(host, "list") and "etl:ask after zip" in said(host, "list")
    host.write("etl", steps={"zip": {"comand": "true"}})
    assert [it["job"] for it in host.health()["broken"]] == ["etl"]
    assert host.report(reports.list_jobs, only="broken")["total"] == 1
    assert said(host, "list").count(" broken ") == 2  # the row, and the hint below


@pytest.mark.parametrize("is_down", [False, True])
def test_items_are_counted_and_the_failed_ones_named(host, is_down):
    host.write("etl", steps={"list": {}, "export": {"for_each": "list", "concurrency": 20}})
    host.results["etl:list"] = items = ["\x1b[2J", *range(1, 40)]
    host.bad += [items[0], *range(25, 37)]
    run = host.call("trigger", "etl")
    host.run_for(25)

    def export():
        return flow(host, run)["steps"][2]

    assert export()["items"]["counts"] == {"failed": 1, "succeeded": 19, "running": 20}
    assert host.run(run)["activity"] == "export is running (20 of 40 items ended, 1 failed)"
    if is_down:
        host.kill()
    host.run_for(10)
    assert (export()["state"], export()["run"]) == ("failed", None)
    assert export()["items"]["counts"] == {"failed": 13, "succeeded": 27}
    assert [it["data"] for it in export()["items"]["failed"]] == [items[0], *range(25, 34)]
    shown = host.command("history", "--flow", run).output
    assert "\x1b" not in shown and "and 3 more" in shown and shown.count("\n") < 30
    assert "13 of 40 items failed" in why(host, "etl:export")[1]

    if is_down:
        host.start()
    host.call("pause", "etl:export")
    host.call("retry", run)
    assert export()["items"]["counts"] == {"succeeded": 27, "waiting": 13}
    assert (export()["waiting_for"], export()["items"]["failed"]) == ("the job to be resumed", [])


def test_a_step_says_which_lock_or_condition_it_waits_for(host):
    host.write("vacuum", lock="db")
    steps = {"load": {"lock": "db"}, "fetch": {"after": [], "only_if": "x", "wait_up_to": "1h"}}
    host.write("etl", steps=steps)
    host.world.answer = lambda process: Behaviour(0.01, "failed")
    host.call("trigger", "vacuum")
    run = host.call("trigger", "etl")
    host.run_for(0.5)
    steps = standing(host, run)
    assert "db" in steps["etl:load"][1] and "only_if" in steps["etl:fetch"][1]
    assert all(words in said(host, "status") for words in ("load waits for", "fetch waits for"))


def test_a_join_names_the_other_parent_and_its_slot(host):
    host.write("early", schedule="0 13 * * *")
    host.write("late", schedule="0 15 * * *")
    host.write("both", depends_on=["early", "late"])
    host.run_to(2 * HOUR)
    awaited = f"late (its slot {wall_time(NOON + 3 * HOUR)}) to succeed"
    assert host.job("both")["awaits"] == awaited and host.job("both")["held_back"] is None
    assert awaited in why(host, "both")[1] and awaited in why(host, "both", "13:00")[1]
    step = flow(host, 1)["steps"][1]
    assert step["state"] == "other_flow" and awaited in step["reason"]

    host.bad.append("late")
    host.run_to(4 * HOUR)
    assert "late failed" in host.job("both")["held_back"]
    for when in (None, "13:00", "15:00", "today"):
        assert why(host, "both", when)[0] == "held_back", when


def test_why_takes_the_slot_of_a_flow_and_knows_what_made_it_good(host):
    host.write("etl", steps={"dump": {}, "load": {}}, schedule="0 13 * * *")
    host.write("report", depends_on=["etl"])
    host.bad.append("etl:dump")
    host.run_to(2 * HOUR)
    host.bad.clear()
    host.call("pause", "etl")
    host.run_for(DAY)
    host.call("resume", "etl")
    host.run_for(DAY)
    for job in ("etl:load", "report"):
        assert why(host, job, "2030-01-07")[0] == "held_back"
        assert why(host, job, "2030-01-07 13:00")[0] == "held_back"
        answer, text = why(host, job, "2030-01-08")
        assert answer == "skipped" and "follows etl" in text and "paused" in text
        assert why(host, job, "today")[0] == "succeeded"
        assert why(host, job, "tomorrow")[0] == "due"
    assert not host.report(reports.why, "etl", "2030-01-07")["made_good"]

    host.call("trigger", "etl", slot="2030-01-07")
    host.run_for(60)
    host.call("backfill", "etl", "2030-01-06", "2030-01-09")
    host.run_for(100)
    for day, answer, how in (("07", "failed", "by hand"), ("08", "skipped", "backfill")):
        report = host.report(reports.why, "etl", f"2030-01-{day}")
        assert (report["answer"], report["made_good"]) == (answer, True)
        assert how in " ".join(report["details"]) and "retry" not in " ".join(report["details"])
    for job in ("etl:load", "report"):
        assert {why(host, job, f"2030-01-0{day}")[0] for day in "6789"} == {"succeeded"}
    assert why(host, "etl", "2030-01-06")[0] == "succeeded"  # before the file was there
    assert not host.report(reports.why, "etl", "2030-01-09")["made_good"]


@pytest.mark.parametrize("keys", [{}, {"steps": {"load": {}}}], ids=["plain", "steps"])
@pytest.mark.parametrize("is_down", [False, True])
def test_a_backfill_shows_its_progress_and_its_failed_slots(host, keys, is_down):
    host.write("etl", schedule="0 3 * * *", **keys)
    host.call("backfill", "etl", "2030-01-01", "2030-01-05")
    host.run_for(5)
    host.bad += ["etl", "etl:load"]
    host.run_for(10)
    if is_down:
        host.kill()
    host.run_for(10)
    backfill, second = host.job("etl")["backfill"], NOON - 9 * HOUR - 5 * DAY
    assert (backfill["slots"], backfill["ended"], backfill["failed"]) == (5, 2, 1)
    assert (backfill["going"], backfill["waiting"]) == ((0, 3) if is_down else (1, 2))
    assert backfill["failed_slots"] == [{"slot": iso(second), "run": 2}]
    assert "2 of 5 slots ended" in said(host, "status", "etl")
    if is_down:
        host.start()
    assert host.run(5)["waiting_for"] == "its turn in the backfill"

    host.bad.clear()
    host.run_for(60)
    assert "a backfill has failed" in said(host, "status", "etl")
    host.call("backfill", "etl", "2030-01-01", "2030-01-05")
    host.run_for(60)
    assert host.job("etl")["backfill"] is None


def test_a_step_that_has_left_its_file_still_says_what_it_waits_for(host):
    host.write("vacuum", lock="db")
    host.write("etl", steps={"old": {"lock": "db"}})
    host.call("trigger", "vacuum")
    run = host.call("trigger", "etl")
    host.write("etl", steps={"new": {}})
    host.run_for(1)
    assert "db" in standing(host, run)["etl:old"][1]
    assert "old waits for" in said(host, "status", "etl")
    assert why(host, "etl:new")[0] == "not_due"


def test_a_running_flow_is_on_the_timeline_and_only_its_steps_are_busy(host):
    host.write("etl", steps={"load": {}})
    host.call("trigger", "etl")
    host.run_for(5)
    page = host.report(timeline, HOUR, "", 0, 50)
    assert [(lane["job"], lane["marks"][0][2]) for lane in page["lanes"]] == [
        ("etl", "running"),
        ("etl:load", "running"),
    ]
    assert max(page["active"]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_what_is_shown_with_no_daemon_is_what_the_next_one_stores(host, seed):
    draw = random.Random(seed)
    steps = {
        "list": {},
        "each": {"for_each": "list", "concurrency": 2},
        "side": {"after": ["list"], "approve": draw.random() < 0.5},
        "join": {"after": ["each", "side"]},
        "tidy": {"when": "always"},
    }
    host.write("etl", steps=steps, schedule="*/2 * * * *", concurrency=2)
    host.write("other", schedule="*/2 * * * *")
    host.write("child", depends_on=["etl:each"], steps={"only": {}})
    host.write("both", depends_on=["etl", "other"])
    jobs = [it["name"] for it in host.report(reports.list_jobs)["jobs"]]

    def flows():
        return {
            run["flow"]: flow(host, run["flow"]) for run in host.runs("etl")[-3:] if run["flow"]
        }

    for _ in range(12):
        host.bad[:] = draw.sample([*jobs, 1], 2)
        host.results["etl:list"] = draw.choice([[1, 2, 3], [2], [], "no list"])
        with suppress(ScheddError):
            host.call(draw.choice(["trigger", "trigger", "retry", "approve", "cancel"]), "etl")
        host.run_for(draw.uniform(0, 45))
        host.kill()
        host.run_for(draw.uniform(0, 15))
        before = flows()
        job = draw.choice(jobs)
        for words in (["status"], ["status", job], ["why", job], ["why", job, "today"]):
            assert job in said(host, *words) or words == ["status"]
        assert host.health()["counts"]["running"] == len(host.runs(None, "running"))
        assert host.health()["counts"]["waiting"] == len(host.runs(None, "waiting"))
        host.start()
        for number, shown in before.items():
            stored = flow(host, number)
            assert shown["state"] in (stored["state"], "running")
            for step, later in zip(shown["steps"], stored["steps"], strict=True):
                assert step["state"] in (later["state"], "waiting", "running")
                for each in (step, later):
                    assert bool(each["waiting_for"]) == (each["state"] == "waiting")
