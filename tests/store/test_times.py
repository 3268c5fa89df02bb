"""The index of runs by time."""

import math
import random
import time

import pytest

from schedd.control import reports
from schedd.lifecycle import FINAL
from schedd.model import Period, RunRecord, latest_attempt
from schedd.store import lookup, times
from tests.reports.conftest import past
from tests.support import until

__all__ = ["past"]

THEN = 1_700_000_000
JOBS = ("a/one", "a/b/two", "a0", "other")


def blocks(past):
    return past.database.value("SELECT count(*) FROM run_blocks")


@pytest.mark.parametrize("long_queue", [0, 10**9])
def test_a_search_finds_the_same_runs_however_the_history_has_changed(
    past, monkeypatch, long_queue
):
    monkeypatch.setattr(times, "BLOCK", 8)
    monkeypatch.setattr(lookup, "_LONG_QUEUE", long_queue)
    chance, store, runs = random.Random(3), past.store, []
    for job in JOBS:
        past.state(job)
    for n in range(200):
        state = chance.choice(["succeeded"] * 4 + ["failed", "ready"])
        started = None if state == "ready" else THEN + 10 * n
        runs.append(past.run(chance.choice(JOBS), state, "manual", created=THEN, started=started))

    def end_anew(run):
        if run.state in FINAL:
            run.state = "ready"
            store.reopen(run)
        run.state, run.started = (
            chance.choice(["succeeded", "failed"]),
            THEN + chance.randrange(2000),
        )
        run.finished = run.started + chance.choice([1, 300])
        store.close([run])

    for _ in range(12):
        assert not any(store.index_times()) and blocks(past) > 20
        for run in chance.sample(runs, 4):
            end_anew(run)
        store.commit()
        for _ in range(8):
            start = THEN + chance.randrange(2000)
            period = Period(
                chance.choice([-math.inf, start]), chance.choice([math.inf, start + 40])
            )
            folder, states = chance.choice([None, "a", "a/b"]), chance.choice([FINAL, ["failed"]])
            wanted = [
                run.id
                for run in runs
                if run.state in states and run.job.startswith(f"{folder}/" if folder else "")
                if run.started <= period.end and run.finished >= period.start
            ]
            edge, limit = chance.randrange(200), chance.choice([2, 500])
            asked = {"folder": folder, "states": states, "period": period, "limit": limit}
            older = reports.list_runs(past.instance, before=edge, **asked)
            newer = reports.list_runs(past.instance, after=edge, **asked)
            assert [it["id"] for it in older] == [it for it in wanted if it < edge][::-1][:limit]
            assert [it["id"] for it in newer] == [it for it in wanted if it > edge][:limit][::-1]


def test_each_kind_of_change_drops_the_entry_of_its_block(past):
    store, run = past.store, past.run("job", "missed", slot=THEN, last_slot=THEN)
    for change in (
        lambda: store.extend_range(run, RunRecord(0, "job", "schedule", last_slot=THEN + 9)),
        lambda: store.rewrite(run),
        lambda: store.add_attempts([latest_attempt(run, "failed")]),
        lambda: store.add(RunRecord(store.reserve(1), "job", "manual", state="failed")),
    ):
        assert not any(store.index_times()) and blocks(past) == 1
        change()
        assert blocks(past) == 0


def test_the_daemon_indexes_a_history_that_it_finds(home, past):
    now = time.time()
    for n in range(20):
        past.store.reserve(times.BLOCK - 1)
        past.run("job", "succeeded", started=now - 1000 + 10 * n)
    past.store.commit()
    home.start()
    until(lambda: blocks(past) == 20, "the index")
    everything = range(times.BLOCK, 21 * times.BLOCK)
    assert times.narrowed(past.database, everything, Period(now - 951, now - 945)) == [
        range(6 * times.BLOCK, 7 * times.BLOCK)
    ]
