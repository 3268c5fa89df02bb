import os
import resource
import signal
import subprocess
import sys

import pytest

from schedd.control import reports
from schedd.system.processes import start_time, stop_tree
from tests.support import is_alive, need_root, until


def by_name(home, **options):
    return {job["name"]: job for job in reports.list_jobs(home.instance, **options)["jobs"]}


def test_before_any_daemon_the_files_are_shown_and_nothing_is_written(home):
    home.write_job("nightly", command="true", schedule="30 2 * * *", timezone="UTC")
    home.write_job("off", command="true", schedule="@daily", enabled=False)
    home.write_job("typo", comand="true")
    home.write_job("orphan", command="true", depends_on=["nobody"])
    jobs = {job["name"]: job for job in home.json("list")}
    assert jobs["nightly"]["next"] == home.json("next", "nightly", "--timezone", "UTC")[0]
    assert by_name(home, in_words=True)["nightly"]["in_words"].endswith("(UTC)")
    assert (jobs["off"]["next"], jobs["off"]["enabled"]) == (None, False)
    assert "comand" in jobs["typo"]["error"] and "nobody" in jobs["orphan"]["error"]
    assert "nobody" in home.json("status", "orphan", status=1)["error"]
    text = home.run("status", status=1).stdout
    assert "not running" in text and "4 jobs, 2 broken" in text
    assert home.json("history") == [] and home.json("logs", "nightly") == []
    assert os.listdir(home.path) == ["jobs.d"]


def test_with_the_daemon_down_edits_show_and_broken_files_keep_their_last_good_version(home):
    for name in ("edited", "broken", "switched", "removed", "same"):
        home.write_job(name, command="true", schedule="@daily")
    home.write_job("child", command="true", depends_on=["removed"])
    home.start()
    home.stop()
    stored = home.instance.database.read_bytes()
    home.write_job("edited", command="true", schedule="@hourly")
    home.write_job("broken", command="true", schedule="nonsense")
    home.write_job("switched", comand="true", enabled=False)
    home.write_job("added", command="true")
    (home.instance.jobs / "removed.toml").unlink()
    home.write_settings(defaults={"timeout": "5m"})
    jobs = by_name(home)
    assert jobs["edited"]["schedule"] == "@hourly" and jobs["broken"]["schedule"] == "@daily"
    assert [name for name, job in jobs.items() if job["error"]] == ["broken", "child", "switched"]
    assert reports.show_job(home.instance, "same")["keys"]["timeout"] == 300
    assert reports.show_job(home.instance, "removed")["file"] is None
    assert home.instance.database.read_bytes() == stored
    home.start()
    for name, job in by_name(home).items():  # the daemon agrees, but an hour may have begun
        fields = ("schedule", "enabled", "error")
        assert [job[field] for field in fields] == [*map(jobs.pop(name).get, fields)]
    assert not jobs


def test_trouble_comes_first_then_runs_queues_and_slots(home):
    code = "import time\ndef work(run):\n    run.progress('3 of 7')\n    time.sleep(600)\n"
    (home.path / "tasks.py").write_text(code)
    home.write_job("busy", entrypoint="tasks:work", workdir=str(home.path))
    home.write_job("fails", command="exit 1")
    home.write_job("late", command="true", expect_success_within="1s")
    home.write_job("resting", command="true", schedule="@daily")
    home.write_job("weekly", command="true", schedule="@weekly")
    home.write_job("typo", comand="true")
    home.start()
    home.run("enqueue", "busy", "--from", "-", input="1\n2\n3\n")
    home.run("trigger", "fails", "--wait", status=1)
    home.run("pause", "resting")
    home.write_settings(max_runing=1)

    def settled():
        report = reports.health(home.instance)
        runs = report["running"]
        return report["overdue"] and report["faults"] and runs and runs[0]["progress"] and report

    report = until(settled)
    assert not report["ok"] and report["daemon"]["pid"] == home.daemon.pid
    assert report["queues"] == [{"job": "busy", "waiting": 2, "held_by": "run 1"}]
    assert [each["job"] for each in report["next"]] == ["weekly"]
    text = home.run("status").stdout
    marks = ["max_runing", "typo.toml", "fails", "late", "resting", "3 of 7", "for run 1", "weekly"]
    assert sorted(marks, key=text.index) == marks
    for kind, name in {"broken": "typo", "failing": "fails", "overdue": "late"}.items():
        assert [*by_name(home, only=kind)] == [each["job"] for each in report[kind]] == [name]
    page = reports.list_jobs(home.instance, only="trouble", offset=1, limit=2)
    assert (page["total"], [job["name"] for job in page["jobs"]]) == (4, ["late", "resting"])
    assert [job["name"] for job in home.json("list", "EEK")] == ["weekly"]
    assert "failing" in home.run("list").stdout and "3 of 7" in home.run("status", "busy").stdout


def test_all_is_well(home):
    home.write_job("job", command="true")
    home.start()
    assert home.json("status")["ok"] and "1 job, no trouble" in home.run("status").stdout


def test_with_the_daemon_dead_the_journal_says_what_still_runs(home):
    wait = f"echo $$ > {home.path}/$SCHEDD_JOB; until [ -e {home.path}/go ]; do sleep .05; done"
    home.write_job("ends", command=f"{wait}; exit 3")
    home.write_job("stays", command=f"echo $$ > {home.path}/stays; exec sleep 600")
    home.start()
    for job in ("ends", "stays"):
        home.run("trigger", job)
        home.wait_for(job, "running")
    home.stop(signal.SIGKILL)

    def states():
        return {run["job"]: run["state"] for run in reports.list_runs(home.instance)}

    assert states() == {"ends": "running", "stays": "running"}
    (home.path / "go").touch()
    until(lambda: states()["ends"] != "running")
    assert states() == {"ends": "failed", "stays": "running"}
    assert reports.list_runs(home.instance, states=["failed"])[0]["exit_code"] == 3
    assert by_name(home)["ends"]["last_state"] == "failed"
    report = home.json("status", status=1)
    assert [run["job"] for run in report["running"]] == ["stays"] and not report["queues"]
    assert report["daemon"]["stopped_cleanly"] is False

    job = int(until((home.path / "stays").read_text))
    try:
        for runner in home.runner_pids():
            os.kill(runner, signal.SIGKILL)
            until(lambda runner=runner: not is_alive(runner))
        assert states()["stays"] == "running"
    finally:
        stop_tree(job, start_time(job) or 0, signal.SIGKILL)
    until(lambda: states()["stays"] == "lost")


def test_a_frozen_daemon_is_reported_and_the_reports_still_come(home, monkeypatch):
    home.write_job("job", command="true")
    home.start()
    home.daemon.send_signal(signal.SIGSTOP)
    listed = home.run("list")
    assert "\njob " in listed.stdout and "The daemon is unresponsive" in listed.stderr
    monkeypatch.setattr("schedd.control.reports.view._PATIENCE", 0.1)
    daemon = reports.health(home.instance)["daemon"]
    assert (daemon["state"], daemon["running"]) == ("unresponsive", False)


def test_a_daemon_that_cannot_write_its_database_says_why(home):
    home.write_job("job", command="true", schedule="every 1s")
    home.start()
    resource.prlimit(home.daemon.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    until(lambda: reports.health(home.instance)["daemon"]["state"] == "stalled")

    def complaint():  # each time that it tries again, it is "starting" for a moment
        done = home.run("status", status=None)
        return done.returncode == 1 and done.stdout

    text = until(complaint)
    assert "cannot start jobs" in text and "disk I/O error" in text


def test_deliveries_that_wait_for_a_retry_are_shown(home, past):
    past.state("@notify")
    past.run("@notify", "retrying", "enqueue", attempt=1, due=5e9, reason="ops: refused")
    past.store.commit()
    report = home.json("status", status=1)
    assert report["deliveries"] == [{"job": "@notify", "waiting": 1, "error": "ops: refused"}]
    assert "ops: refused" in home.run("history", "@notify").stdout
    assert home.run("status", "@notify", status=1).stdout.startswith("@notify: built in")
    assert home.json("list") == home.json("logs", "@ping") == []


def test_no_report_shows_a_secret(home):
    home.write_settings(
        channels={"ops": "json://hunter2@localhost/"}, defaults={"env": {"A": "hunter2"}}
    )
    secrets = {"env": {"TOKEN": "hunter2"}, "ping": "http://localhost/hunter2", "stdin": "hunter2"}
    home.write_job("job", command="true", notify="ops", data={"password": "hunter2"}, **secrets)
    home.start()
    for command in (["list"], ["status"], ["status", "job"], ["why", "job"]):
        assert "hunter2" not in home.run(*command).stdout + home.run(*command, "--json").stdout
    assert "TOKEN" in home.run("status", "job").stdout


def test_a_damaged_database_is_named(home):
    home.instance.state.mkdir()
    home.instance.database.write_bytes(b"rubbish" * 1000)
    assert "is damaged" in home.run("list", status=1).stderr


@pytest.mark.parametrize("mode", [0o700, 0o711])
def test_another_user_is_told_which_instance_is_closed_to_them(home, mode):
    need_root()
    home.write_job("job", command="true")
    home.start()
    home.instance.state.chmod(mode)
    # The checkout may be closed to that user too, so all is imported first.
    script = (
        "import os, schedd.cli as c, schedd.cli.status, schedd.cli.logs, schedd.cli.why, shlex;"
        "import locale, schedd.control.reports.remote, schedd.system.identity;"
        "os.setuid(65534); c.main()"
    )
    for command in (["status"], ["list"], ["history"], ["logs", "job"], ["why", "job"]):
        done = subprocess.run(
            [sys.executable, "-c", script, *command], env=home.env, capture_output=True, text=True
        )
        assert done.returncode == 1 and "read_groups" in done.stderr, done.stderr
        assert "nobody" in done.stderr and (mode == 0o711 or str(home.path) in done.stderr)
