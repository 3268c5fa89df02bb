"""The data of a run that has succeeded leaves every file within 15 seconds."""

import random
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.simulation.world import taking

LIMIT = 15


@pytest.fixture
def host(host):
    host.world.behave = taking(0.001)
    host.write("a", entrypoint="a:b", worker="warm")
    host.run_for(LIMIT)
    return host


def holders(folder, text="s3cr3t"):
    # Not in this process: closing the database's file here would drop the daemon's locks.
    return subprocess.run(["grep", "-rlF", text, folder], capture_output=True).stdout.split()


def succeed(host, items=("s3cr3t",)):
    host.call("wait", host.call("enqueue_many", "a", items))
    assert holders(host.home)


def test_on_an_idle_daemon_with_a_connection_open(host):
    with closing(sqlite3.connect(host.instance.database)) as reader:
        reader.execute("SELECT * FROM runs").fetchall()
        succeed(host)
        host.run_for(LIMIT)
        assert not holders(host.home)
        succeed(host)
        host.stop()
        assert not holders(host.home)


@pytest.mark.slow
@pytest.mark.parametrize("crash", [False, True])
def test_rows_that_moved_between_pages_leave_nothing(host, returning, monkeypatch, crash):
    chance = random.Random(1)
    returning(lambda run: run * 37 % 3000)
    host.enqueue("a", data="still needed", delay=3600)
    host.call("pause", "a")
    for _ in range(15):  # rows move when they grow out of turn
        items = ["s3cr3t" * chance.randrange(1, 300) for _ in range(200)]
        host.call("enqueue_many", "a", items, priority=chance.randrange(3))
    host.call("resume", "a")
    host.call("wait", range(2, 3002))
    if crash:
        with monkeypatch.context() as patch:  # a killed process does nothing on its way out
            patch.setattr("schedd.store.database.Database.erase_deleted", lambda *_, **__: False)
            host.down_for(1)
    host.run_for(LIMIT)
    assert not holders(host.home)
    with closing(sqlite3.connect(host.instance.database)) as reader:
        assert reader.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert host.run(1)["data"] == "still needed"


def test_the_wal_is_merged_between_calls_before_a_commit_has_to(host):
    wal, sizes = host.instance.database.with_name("schedd.db-wal"), []
    for _ in range(120):  # each writes about a dozen pages
        host.call("wait", host.enqueue("a", data="s3cr3t"))
        sizes.append(wal.stat().st_size)
    assert 900 <= max(sizes) // (4096 + 24) < 1000
    host.run_for(LIMIT)
    assert not holders(host.home)


def test_a_batch_that_came_in_parts(host, monkeypatch):
    monkeypatch.setattr("schedd.control.client.queue.MAX_ITEMS", 20)
    succeed(host, ["s3cr3t" * 1000] * 50)
    host.run_for(LIMIT)
    assert not holders(host.home)


def test_a_daemon_that_always_has_a_slot_near(host):
    for number in range(10):
        host.write(f"tick{number}", schedule="every 1s", spread="all")
    succeed(host)
    host.run_for(LIMIT)
    assert not holders(host.home)


def test_a_reader_in_a_transaction_is_reported_and_holds_up_no_slot(host):
    host.write("tick", schedule="every 10s")
    with closing(sqlite3.connect(host.instance.database)) as reader:
        reader.executescript("BEGIN; SELECT * FROM runs")
        succeed(host)
        host.run_to(91)
        assert "a reader keeps a transaction open" in str(host.health())
    assert host.started("tick") == list(range(20, 91, 10))
    host.run_for(1)
    assert not holders(host.home) and "a reader" not in str(host.health())


def test_no_sync_comes_just_before_a_slot(host):
    host.write("tick", schedule="every 10s")
    host.run_to(24.9)
    succeed(host)
    host.run_to(29.999)
    assert holders(host.home)
    host.run_to(31)
    assert not holders(host.home)


def test_a_failed_run_loses_its_data_when_it_is_pruned(host):
    host.configure(history_max_age="1m")
    host.world.behave = taking(0.001, "failed")
    host.enqueue("a", data="s3cr3t")
    host.enqueue("a")
    host.run_for(50)
    assert holders(host.home)
    host.run_for(70 + LIMIT)
    assert not holders(host.home)
