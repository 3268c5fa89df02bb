import json
import os
import pty
import shutil
import subprocess
from contextlib import closing
from contextvars import copy_context
from datetime import datetime

import pytest
from click.testing import CliRunner

from schedd.cli import schedd
from schedd.control.forecast import busiest
from schedd.control.forecast import plan as plans
from schedd.control.forecast.timeline import timeline
from schedd.control.reports import view
from schedd.model import Drain
from schedd.store.database import Database
from tests.forecast.history import write_history
from tests.support import SCHEDD

NOON = 1806148800 + 10  # on 2027-03-27 in UTC, the day before the clocks of Berlin go forward


@pytest.fixture
def at_noon(monkeypatch):
    begin = view.View.__init__

    def at_noon(self, *arguments):
        begin(self, *arguments)
        self.now = NOON

    monkeypatch.setattr(view.View, "__init__", at_noon)


def job(home, name, schedule, **keys):
    home.write_job(name, **{"command": "true", "schedule": schedule, "timezone": "UTC", **keys})


def run(home, *arguments, status=0):
    done = CliRunner().invoke(schedd, ["--home", str(home.path), "plan", *map(str, arguments)])
    assert done.exit_code == status, (done.output, done.exception)
    return " ".join(done.output.split())


def offset(moment):
    return datetime.fromisoformat(moment).timestamp() - NOON + 10


def test_the_busiest_instant_is_of_all_jobs_and_nothing_is_written(home, at_noon):
    for count, schedule in ((12, "0 * * * *"), (8, "0 2 * * *"), (14, "30 6 * * *")):
        for number in range(count):
            job(home, f"of{count}-{number}", schedule)
    before = sorted(home.path.rglob("*"))
    report = json.loads(run(home, "--for", "1d", "--json"))
    assert [
        (offset(it["time"]) / 3600, it["runs"], len(it["jobs"])) for it in report["peaks"][:3]
    ] == [
        (14, 20, 20),
        (18.5, 14, 14),
        (1, 12, 12),
    ]
    assert (report["runs"], len(report["no_history"])) == (24 * 12 + 8 + 14, 34)
    busiest = timeline(home.instance, 86400, "", 0, 5)["pile_ups"][0]
    assert busiest[:2] == (NOON - 10 + 14 * 3600, 20)
    assert sorted(home.path.rglob("*")) == before


def test_a_page_of_many_jobs_has_their_locks_and_follows_edits(home, at_noon, monkeypatch):
    def found_at_once(view, reach):
        question = busiest.Question(view.instance, view.daemon, None, reach)
        return copy_context().run(busiest.find, question)  # it sets variables for its process

    monkeypatch.setattr("schedd.control.forecast.timeline._FEW_JOBS", 2)
    monkeypatch.setattr(busiest, "as_known", found_at_once)
    for name in "ab":
        job(home, name, "0 13 * * *", lock="db")
    for name in "xyz":
        job(home, name, "0 14 * * *")
    write_history(home.instance, {"a": 600})
    page = timeline(home.instance, 86400, "b", 0, 5)
    assert [mark[0] for mark in page["lanes"][0]["marks"]] == [NOON - 10 + 4200]
    assert page["pile_ups"][0] == (NOON - 10 + 7200, 3, ["x", "y", "z"])
    job(home, "z", "0 15 * * *")
    assert timeline(home.instance, 86400, "b", 0, 5)["pile_ups"][0][1] == 2


def test_skips_waits_clock_changes_and_gaps(home, at_noon):
    job(home, "backup", "0 13 * * *", lock="db")
    job(home, "report", "10 13 * * *", lock="db")
    job(home, "slow", "0,20,40 12-13 * * *")
    job(home, "night", "30 2 * * *", timezone="Europe/Berlin")
    write_history(home.instance, {"backup": [1800, 5, 1800], "report": 60, "slow": 1500})
    report = plans.plan(home.instance, 23 * 3600)
    assert [
        (it["job"], it["reason"], it["count"], offset(it["first"])) for it in report["skips"]
    ] == [("slow", "overlap: an earlier run was still running", 2, 2400)]
    [wait] = report["waits"]
    assert (wait["job"], wait["reason"], wait["longest"]) == (
        "report",
        'lock "db", held by backup',
        1200,
    )
    assert report["no_history"] == ["night"]
    assert (offset(report["next_quiet"]["since"]), report["next_quiet"]["seconds"]) == (10, 1190)
    assert offset(report["longest_quiet"]["since"]) == 2 * 3600 + 300
    text = run(home, "--for", "23h")
    assert (
        "night: on 2027-03-28 daylight saving skips from 02:00 to 03:00; the job runs once" in text
    )
    assert "Nothing runs from now, for 19m50s." in text
    assert "With no history, a run is taken to end at once: night." in text
    [lane] = timeline(home.instance, 3 * 3600, "slow", 0, 5)["lanes"]
    coming = [(a - NOON + 10, b - a) for a, b, state, *_ in lane["marks"] if state == "coming"]
    assert coming == [(1200, 1500), (3600, 1500), (6000, 1500)]


def test_a_drain_holds_the_latest_slot_and_skips_those_before(home, at_noon):
    job(home, "tick", "*/10 * * * *")
    write_history(home.instance, {"tick": 1})
    for end, runs in ((None, 0), (NOON - 10 + 3 * 3600 + 300, 6)):
        with closing(Database(home.instance.database, writer=True)) as database:
            database.set_fact("drain", Drain(NOON - 1, end, is_on=True))
            database.commit()
        report = plans.plan(home.instance, 4 * 3600 - 60)
        [skip] = report["skips"]
        assert (report["runs"], skip["count"], offset(skip["first"])) == (
            runs,
            17 if end else 22,
            600,
        )
        assert "drained" in skip["reason"] and "drained" in " ".join(report["assumptions"])
        waits = [(it["reason"], it["longest"]) for it in report["waits"]]
        assert waits == ([("the drain", 300)] if end else [])


def test_a_folder_is_compared_with_what_is_in_force(home, at_noon):
    for name in ("same", "edited", "removed"):
        job(home, name, "0 * * * *", workdir=".")
    write_history(home.instance, {"edited": 1500})
    shutil.copytree(home.instance.jobs, draft := home.path / "draft")
    (draft / "removed.toml").rename(draft / "added.toml")
    edited = draft / "edited.toml"
    edited.write_text(edited.read_text().replace("0 *", "*/20 *"))
    changes = json.loads(run(home, draft, "--for", "2h", "--json"))["changes"]
    assert (changes["added"], changes["removed"]) == (["added"], ["removed"])
    assert changes["edited"] == [{"job": "edited", "keys": ["schedule"]}]
    assert [
        (it["job"], it["before"]["runs"], it["after"]["runs"], it["after"]["skipped"])
        for it in changes["effects"]
    ] == [("added", 0, 2, 0), ("edited", 2, 3, 3), ("removed", 2, 0, 0)]
    assert "edited 2 -> 3 0 -> 3" in run(home, draft, "--for", "2h")
    assert "would change Nothing." in run(home, home.instance.jobs)


@pytest.mark.slow
def test_what_cannot_be_planned_is_refused(home):
    (draft := home.path / "draft").mkdir()
    assert "no job" in home.run("plan", draft, status=1).stderr
    (draft / "a.toml").write_text("command = ")
    assert "a.toml" in home.run("plan", draft, status=1).stderr
    assert "366d" in home.run("plan", "--for", "400d", status=1).stderr
    assert "--for" in run(home, "--for", "soon", status=2)
    assert "0 runs of 0 jobs" in run(home)


@pytest.mark.slow
def test_it_goes_on_from_running_and_waiting_runs_and_pauses(home):
    write_history(home.instance, {"long": 7200, "next": 600})
    for name in ("long", "next"):
        home.write_job(name, command=home.held_until("go"), lock="db")
    job(home, "paused", "0 * * * *")
    home.start()
    home.ask("pause", job="paused")
    home.ask("trigger", job="long")
    [going] = home.wait_for("long", "running")
    home.ask("trigger", job="next")
    for is_running in (True, False):
        report = home.json("plan", "--for", "3h")
        [peak] = report["peaks"]
        assert peak["jobs"] == ["next"]
        assert datetime.fromisoformat(peak["time"]).timestamp() == int(going.started + 7200)
        assert [(it["job"], it["reason"]) for it in report["skips"]] == [("paused", "paused")]
        assert [it["reason"] for it in report["waits"]] == ['lock "db", held by long']
        quiet = datetime.fromisoformat(report["next_quiet"]["since"]).timestamp()
        assert quiet == int(going.started + 7800)
        assert any("not running" in it for it in report["assumptions"]) != is_running
        if is_running:
            home.stop()
    assert [run.state for run in home.runs("next")][-1] == "ready"
    home.start()
    home.run("at", "in 150 minutes", "--", "true")
    assert [it["jobs"] for it in home.json("plan", "--for", "3h")["peaks"]] == [["next"], ["@at"]]


@pytest.mark.slow
def test_a_terminal_gets_the_load_by_hour(home):
    job(home, "hourly", "0 * * * *")
    ours, theirs = pty.openpty()
    env = home.env | {"NO_COLOR": "1", "PYTHONUTF8": "1"}
    subprocess.run(
        [*SCHEDD, "plan", "--for", "3d"], stdout=theirs, env=env, check=True, timeout=120
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        text = b""
        while b"Busiest" not in text:
            text += terminal.read(4096)
    assert "█" * 40 in text.decode()
    assert "by hour" not in home.run("plan").stdout
