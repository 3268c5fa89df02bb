"""A migration that is long, is killed, or meets a full disk."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.daemon.test_disks import fill, small_disk
from tests.releases.recordings import FOLDER, load_home
from tests.releases.released import format_of, stored
from tests.support import SCHEDD, until

__all__ = ["small_disk"]

pytestmark = pytest.mark.slow

RUNS = "SELECT id, job, data, key, attempt, exit_code FROM runs WHERE job = 'old'"


def load_with_history(home, count):
    """The recorded state, with so many more failed runs. Returns those."""
    load_home(FOLDER / "0.1.0", home)
    with closing(sqlite3.connect(home.instance.database)) as database, database:
        database.execute(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
            " INSERT INTO runs (id, job, trigger, priority, data, key, attempt, state, created,"
            " started, finished, exit_code, reason)"
            " SELECT 100 + i, 'old', 'enqueue', 0, i, 'key ' || i, 1, 'failed', created, started,"
            " finished, exit_code, reason FROM n, runs WHERE job = 'flaky'",
            [count],
        )
    home.write_settings(history_max_age="36500d", history_max_runs=count)
    return stored(home, RUNS)


def assert_whole(home, runs):
    assert format_of(home) > 1
    assert stored(home, "PRAGMA integrity_check") == [("ok",)]
    assert stored(home, RUNS) == runs
    assert len(home.runs("echo", "waiting")) == 3
    assert [len(run["attempts"]) for run in home.json("history", "-n", 2)] == [1, 1]


def test_a_kill_in_the_middle_loses_nothing(home):
    runs = load_with_history(home, 100_000)
    log = home.instance.database.with_name("schedd.db-wal")
    home.daemon = subprocess.Popen([*SCHEDD, "daemon"], env=home.env)
    until(lambda: log.exists() and log.stat().st_size > 2**20, "the migration to begin")
    home.daemon.kill()
    home.daemon.wait()
    assert (format_of(home), stored(home, RUNS)) == (1, runs)
    home.start()
    assert_whole(home, runs)


def test_systemd_is_asked_to_wait_for_a_long_migration(home):
    runs = load_with_history(home, 100_000)
    home.launch(env={"WATCHDOG_USEC": "1000"})
    assert home.told("").startswith("EXTEND_TIMEOUT_USEC=")
    assert home.told("") == "STATUS=preparing the database"
    assert home.told("").startswith("EXTEND_TIMEOUT_USEC=")  # and no watchdog is started yet
    home.told("READY=1")
    assert_whole(home, runs)


def test_a_backup_by_this_release_of_the_old_format_can_be_restored(home, scratch):
    runs = load_with_history(home, 10)
    home.run("backup", scratch / "backup.db")
    assert format_of(home) == 1
    home.start()
    home.run("cancel", "echo")
    home.stop()
    until(lambda: not home.runner_pids(), "the runner to leave")
    home.run("restore", scratch / "backup.db")
    home.start()
    assert stored(home, RUNS) == runs
    assert len(home.runs("echo", "waiting")) == 3


def test_a_full_disk_is_waited_out(home, small_disk):
    small_disk(home.instance.state)
    runs = load_with_history(home, 5000)
    (spare := home.instance.state / "spare").write_bytes(bytes(200_000))  # enough to begin
    make_space = fill(home.instance.state)
    spare.unlink()
    home.launch()
    home.told("disk is full")
    assert (format_of(home), stored(home, RUNS)) == (1, runs)
    make_space()
    home.told("READY=1")
    assert_whole(home, runs)
