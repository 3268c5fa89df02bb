"""The state's files are deleted, moved or replaced while the daemon runs."""

import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from schedd.control.connection import Connection
from schedd.errors import ScheddError


def replace_with_copy(path):
    path.rename(old := path.with_name("old"))
    subprocess.run(["cp", "-a", old, path], check=True)


def move(path):
    path.rename(path.with_name("old"))


@pytest.mark.parametrize(
    ("name", "harm", "is_kept"),
    [
        ("", shutil.rmtree, False),
        ("", move, False),
        ("", replace_with_copy, True),
        ("schedd.db", move, False),
        ("schedd.db", replace_with_copy, None),
        ("schedd.db", lambda path: path.write_bytes(b""), False),
        ("schedd.db-wal", lambda path: path.unlink(), True),
        ("schedd.db-shm", lambda path: path.unlink(), True),
        ("daemon.lock", lambda path: path.unlink(), True),
        ("control.sock", lambda path: path.unlink(), True),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
@pytest.mark.slow
def test_it_acknowledges_nothing_more_and_says_why(home, name, harm, is_kept):
    home.write_job("a", command="true")
    daemon = home.start()
    with Connection(home.instance) as connection:
        first = connection.request("enqueue", job="a", items=[None], delay=3600)["first"]
        daemon.send_signal(signal.SIGSTOP)  # so that it finds the change and the request together
        harm(home.instance.state / name)
        daemon.send_signal(signal.SIGCONT)
        with pytest.raises(ScheddError):
            connection.request("enqueue", job="a", items=[None])
    assert daemon.wait(30) == 1 and "while the daemon ran" in home.stderr()
    if harm is move:
        moved = (home.instance.state / name).with_name("old")
        with closing(sqlite3.connect(moved if name else moved / "schedd.db")) as database:
            assert database.execute("SELECT id FROM runs").fetchall() == [(first,)]
    home.start()
    if is_kept is not None:
        assert [run.id for run in home.runs("a")] == [first] * is_kept


@pytest.mark.slow
def test_a_daemon_that_waits_for_space_does_not_take_over_a_moved_state(home):
    home.write_job("a", command="true", schedule="every 1s")
    daemon = home.start()
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    home.told("STATUS=no job can start")
    daemon.send_signal(signal.SIGSTOP)
    replace_with_copy(home.instance.state)
    daemon.send_signal(signal.SIGCONT)
    assert daemon.wait(30) == 1 and "state was replaced" in home.stderr()


def test_an_idle_daemon_notices_and_leaves_the_next_one_its_socket(home):
    first = home.start()
    first.send_signal(signal.SIGSTOP)
    shutil.rmtree(home.instance.state)
    try:
        home.start()
    finally:
        first.send_signal(signal.SIGCONT)
    assert first.wait(30) == 1 and home.ask("status")


@pytest.mark.slow
def test_without_the_lock_file_a_second_daemon_is_still_refused(home):
    home.start().send_signal(signal.SIGSTOP)
    home.instance.daemon_lock.unlink()
    assert "already running" in home.run("daemon", status=1, timeout=20).stderr


@pytest.mark.slow
def test_a_backup_that_is_copied_over_the_live_database_stays_sound(home, scratch):
    home.write_job("a", command="true")
    daemon = home.start()
    first = home.enqueue("a", delay=3600)
    home.run("backup", scratch / "copy")
    home.ask("enqueue", job="a", items=[None] * 500, delay=3600)
    shutil.copyfile(scratch / "copy", home.instance.database)
    assert daemon.wait(30) == 1 and "overwritten with a backup" in home.stderr()
    home.start()
    assert [run.id for run in home.runs("a")] == [first]
    assert home.rows("PRAGMA integrity_check") == [("ok",)]
