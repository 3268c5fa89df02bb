"""What an idle daemon does, by default, to keep its files from growing for ever."""

import sqlite3
from contextlib import closing

import pytest

from schedd.store.retention import share_of
from tests.simulation.world import taking

DAY = 86400


def rows(host, query):
    with closing(sqlite3.connect(host.instance.database)) as connection:
        return connection.execute(query).fetchall()


def size(host):
    return sum(path.stat().st_size for path in host.instance.state.glob("schedd.db*"))


@pytest.mark.parametrize("is_from_0_1_0", [False, True])
def test_the_largest_history_gives_way_and_the_file_shrinks(host, returning, is_from_0_1_0):
    host.world.behave = taking(0.001)
    host.write("large")
    if is_from_0_1_0:
        host.stop()
        with closing(sqlite3.connect(host.instance.database)) as connection:
            connection.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
        host.start()
    host.configure(history_max_size="1MB")
    host.write("small")
    small = host.enqueue("small", 5)
    returning(lambda run: 100_000 * (run >= small + 5))
    waiting = host.enqueue("large", data="d" * 100_000, delay=DAY)
    keyed = host.enqueue("large", id="once")
    first = host.enqueue("large", 80)
    host.run_for(55)
    assert size(host) > 8_000_000 and len(host.run(first)["result"]) == 100_000
    host.run_for(60)
    assert size(host) < 2_400_000
    kept = [run["id"] for run in host.runs("large")]
    assert kept == [waiting, keyed, *range(first + 72, first + 80)]
    assert "history_max_size" in host.run(keyed)["reason"]
    assert host.enqueue("large", id="once") == keyed and host.run(small)
    assert rows(host, "PRAGMA integrity_check") == [("ok",)]


def test_shares():
    assert share_of({"a": 10, "b": 100, "c": 1000}, 150) == 70
    assert share_of({"a": 10, "b": 100, "c": 1000}, 500) == 390
    assert share_of({"a": 10, "b": 100}, 110) == float("inf")


def test_an_idle_daemon_prunes_by_age_and_spares_the_last_success_and_failure(host):
    host.configure(history_max_age="1d")
    host.write("a")
    for outcome in ("failed", "succeeded"):
        host.world.behave = taking(0.1, outcome)
        host.enqueue("a", 3)
        host.run_for(1)
    host.run_for(DAY + 3700)
    assert rows(host, "SELECT id FROM runs") == [(3,), (6,)]


def write_logs(host, job, size=10):
    log = host.instance.job_log(job)
    log.parent.mkdir(exist_ok=True)
    for suffix in ("", ".1", ".2"):
        log.with_name(log.name + suffix).write_bytes(bytes(size))


def logs(host):
    return sorted(path.name for path in (host.instance.logs / "jobs").iterdir())


def test_a_removed_job_is_forgotten_in_time(host):
    def known():
        tables = "name FROM job_states", "job FROM totals", "job FROM runs"
        return [{job for (job,) in rows(host, f"SELECT {table}")} for table in tables]

    jobs = {"gone", "paused", "queued", "broken", "present"}
    for job in jobs:
        host.write(job)
        host.enqueue(job)
        write_logs(host, job)
    host.run_for(1)
    host.call("pause", "paused")
    host.enqueue("queued", delay=10)
    host.remove("gone", "paused", "queued")
    host.write("broken", comand="true")
    host.run_for(29 * DAY)
    assert known() == [jobs] * 3 and len(logs(host)) == 15
    host.run_for(2 * DAY)
    left = jobs - {"gone", "paused"}
    assert known() == [jobs - {"gone"}, left, left] and len(logs(host)) == 9
    for job in ("gone", "paused"):
        host.write(job)
        host.enqueue(job)
    host.run_for(1)
    assert [host.runs(job)[0]["state"] for job in ("gone", "paused")] == ["succeeded", "waiting"]
    host.down_for(1)
    assert known() == [jobs] * 3


def test_the_logs_of_removed_jobs_are_bounded_together(host):
    host.configure(history_max_size="1MB")
    for job in ("first", "second"):
        host.write(job)
        write_logs(host, job, 300_000)
        host.remove(job)
    host.run_for(DAY - 100)
    assert len(logs(host)) == 6
    host.run_for(4000)
    assert logs(host) == ["second.log", "second.log.1", "second.log.2"]
