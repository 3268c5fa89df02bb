"""What the daemon, the reports and `check` make of files that cannot simply be read."""

import json
import os
import shutil
import sqlite3
import time
import zoneinfo
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest

from schedd.config.settings import Settings
from schedd.daemon.disk import Disk, Wanted
from schedd.daemon.inotify import Watcher, Watches
from schedd.daemon.slow_files import SlowFiles
from schedd.errors import ScheddError
from tests.daemon.helpers import error_of, expect, in_force, source
from tests.hanging import dead_mount, private_mounts
from tests.support import until


def test_a_file_held_open_for_writing_is_said_to_be(home):
    said = "has it open for writing"
    home.start()
    with (home.instance.jobs / "a.toml").open("w") as file:
        print(source("true"), file=file, flush=True)
        os.chmod(file.name, 0o644)
        assert said in until(lambda: home.events("job file is broken"))[0]["error"]
        with pytest.raises(ScheddError, match=said):
            home.ask("trigger", job="a")
        assert said in home.run("check", status=1).stderr
        assert said in home.run("status", status=None).stdout
        home.stop()
        assert said in home.run("list", "--json").stdout
        home.start()
    expect(home, a="true")
    assert not error_of(home, "a")


def test_settings_held_open_for_writing_are_said_to_be(home):
    path = home.write_settings(max_running=5)
    home.start()
    with path.open("a"):
        assert "open for writing" in home.ask("reload")["errors"][0]
    until(lambda: home.json("status", status=None)["ok"])


def next_slot(home, name):
    rows = home.rows("SELECT next_slot FROM job_states WHERE name = ?", name)
    return rows and rows[0][0]


@pytest.mark.parametrize("restart", [False, True], ids=["running", "stopped"])
def test_an_update_of_tzdata_takes_effect(home, scratch, restart):
    def install(rules):
        system = next(Path(it) for it in zoneinfo.TZPATH if Path(it, rules).exists())
        shutil.copy(system / rules, zones / "new")
        (zones / "new").rename(zones / "Asia/Tokyo")

    def hour():
        return datetime.fromtimestamp(next_slot(home, "a") or 0, UTC).hour

    zones = scratch / "zoneinfo"
    (zones / "Asia").mkdir(parents=True)
    install("Asia/Tokyo")
    home.env["PYTHONTZPATH"] = str(zones)
    home.start()
    home.write_job("a", command="true", schedule="at 12:00 on feb 29", timezone="Asia/Tokyo")
    until(lambda: hour() == 3)
    if restart:
        home.stop()
    install("Asia/Dubai")
    if restart:
        home.start()
    until(lambda: hour() == 8)


def store_as_an_earlier_release_did(home, schedule):
    """A job with this schedule in its file, in force and in a past version, and a slot due."""
    path = home.write_job("a", command="true", schedule="@yearly", jitter=1)
    home.start()
    home.stop()
    path.write_text(path.read_text().replace("@yearly", schedule))
    status, now = path.stat(), int(time.time())
    signature = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    with closing(sqlite3.connect(home.instance.database)) as database, database:
        database.execute(
            "UPDATE definitions SET keys = replace(keys, '@yearly', ?), signature = ?, since = ?",
            (schedule, signature, now - 3600),
        )
        database.execute(
            "INSERT INTO past_definitions (name, since, until, keys)"
            " SELECT name, 0, since, keys FROM definitions"
        )
        database.execute("UPDATE job_states SET next_slot = ?, cursor = ?", (now - 5, now - 3000))
        database.execute("DELETE FROM facts WHERE name LIKE '%fingerprint'")
    return path


@pytest.mark.parametrize("file", ["unchanged", "broken too", "unreadable"])
def test_a_stored_schedule_that_is_now_refused_is_broken_and_has_no_slots(home, file):
    from schedd.control import reports
    from schedd.control.forecast.timeline import timeline

    path, spelling = store_as_an_earlier_release_did(home, "in 10 minutes"), '"every 10 minutes"'
    if file == "broken too":
        path.write_text("command = ")
    elif file == "unreadable":
        path.parent.rename(home.path / "aside")
        path.parent.touch()
    for is_running in (False, True):
        if is_running:
            home.start()
        (job,) = reports.list_jobs(home.instance, in_words=True)["jobs"]
        assert spelling in job["error"]
        assert job["error"].count("so the job has no slots") == 1
        assert job["next"] is None
        assert spelling in reports.show_job(home.instance, "a", in_words=True)["error"]
        assert not reports.health(home.instance)["ok"]
        assert timeline(home.instance, 86400, "", 0, 10)["lanes"][0]["marks"] == []
        for when in (None, "now", "yesterday", "2020-01-01 10:10"):
            why = reports.why(home.instance, "a", when)
            assert why["answer"] == "broken"
            assert spelling in " ".join(why["details"])
    assert next_slot(home, "a") is None
    assert home.runs("a") == []
    assert home.result(home.ask("trigger", job="a"))["state"] == "succeeded"


def is_still_scheduling(home):
    return home.wait_for("clock", "succeeded", count=len(home.runs("clock", "succeeded")) + 2)


@pytest.mark.slow
@pytest.mark.parametrize("unkillable", [False, True])
@pytest.mark.parametrize("link", ["jobs.d/a.toml", "jobs.d", "schedd.toml", "jobs.d/scripts"])
def test_a_link_into_a_mount_that_never_answers(home, scratch, link, unkillable):
    def is_said():
        report = home.json("status", status=None)
        return "dead does not answer" in str([report["faults"], report["broken"]])

    home.write_job("clock", command="true", schedule="every 1s")
    home.write_job("a", command="true")
    home.write_settings(max_running=5)
    path, aside = home.path / link, scratch / "aside"
    with private_mounts():
        home.start()
        with dead_mount(scratch / "dead", unkillable=unkillable) as dead:
            if path.exists():
                path.rename(aside)
            path.symlink_to(dead / "target")
            for _ in ("before a restart", "after it"):
                home.ask("reload")
                until(lambda: is_said() != link.endswith("scripts"))
                assert is_still_scheduling(home)
                assert home.result(home.ask("trigger", job="a"))["state"] == "succeeded"
                with pytest.raises(ScheddError):
                    home.ask("trigger", job="unknown")
                home.stop()
                home.start()
        if aside.exists():  # the mount is gone, and what was under it answers
            aside.rename(dead / "target")
        until(lambda: home.json("status", status=None)["ok"])


def test_a_small_file_with_many_costly_instances_is_read_by_a_helper(home, monkeypatch):
    monkeypatch.setattr("schedd.daemon.disk._FILE_SECONDS", 0.001)
    keys = 'schedule = "every {}m"\nexcept = "every 7m in jan-nov"\n'
    tables = (f"[instances.i{n}]\n{keys.format(14 * n)}" for n in range(1, 9))
    (home.instance.jobs / "a.toml").write_text('command = "true"\n' + "".join(tables))
    task = partial(Disk.files, wanted=[Wanted("a", None)], settings=Settings({}))
    with closing(Watcher()) as watcher, closing(SlowFiles(home.instance, watcher, list)) as slow:
        assert slow.ask("a", task, {}) is None
        assert len(until(lambda: slow.ask("a", task, {}))[0].reading.jobs) == 8


def test_a_change_is_not_lost_while_a_helpers_watch_is_on_its_way(scratch):
    (path := scratch / "file").touch()
    with closing(Watcher()) as watcher:
        (added := Watches(watcher.descriptor)).follow(str(path), "a")
        path.write_text("early")
        assert not list(watcher.changes())
        assert watcher.adopt(added, 0) == [("a", "", False)]
        path.write_text("late")
        assert list(watcher.changes()) == [("a", "", False)]


def test_a_large_file_is_read_by_a_helper(home):
    data = list(range(5000))
    home.write_job("a", command="true", data=data, schedule="@yearly")
    home.write_job("b", command="true", data=data, nice=99)
    home.start()
    assert in_force(home, "data") == {"a": json.dumps(data, separators=(",", ":"))}
    assert "nice = 99" in error_of(home, "b")
    assert next_slot(home, "a")
    home.write_job("a", command="false", data=data)
    assert home.ask("reload")["changed"] == ["a"]
