import random

import pytest

from schedd.lifecycle import FAILED, FINAL, WAITING
from schedd.model import JobState, RunRecord
from schedd.store import receipts, retention
from schedd.store.runs import RunStore

NOW = 1_000_000.0
OPEN = ("ready", "retrying", "claimed", "running")


def add(store, state="succeeded", trigger="schedule", age=1000, job="a", key=None):
    run = RunRecord(store.reserve(1), job, trigger, key=key, state=state, finished=NOW - age)
    store.add(run)
    if state in FINAL:
        store.close([run])
    return run


def finish(steps):
    """Returns what the generator does."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value


def ids(store):
    return {run for (run,) in store.database.rows("SELECT id FROM runs")}


@pytest.mark.parametrize("seed", range(5))
def test_what_goes_and_what_stays(store, seed):
    chance = random.Random(seed)
    runs = [
        add(
            store,
            chance.choice([*FINAL, *OPEN]),
            chance.choice(["schedule", "enqueue", "manual"]),
            chance.choice([5, 1000, 5000]),
            chance.choice("aaab"),
            chance.choice([None, None, None, str(number)]),
        )
        for number in range(3000)
    ]
    own = [run for run in runs if run.job == "a"]
    state = JobState("a", 0)
    state.last_success = next(
        r.id for r in own if r.state == "succeeded" and r.finished < NOW - 2000
    )
    state.last_failure = next(r.id for r in own if r.state == "failed" and r.finished < NOW - 2000)
    counts = {kind: store.total("a", kind) for kind in FINAL}
    ended = [r for r in own if r.state in FINAL]
    prunable = [r for r in ended if r.id not in (state.last_success, state.last_failure)]

    keep = chance.randrange(1, 300)
    oldest_kept = [r.id for r in own if r.state not in (*WAITING, "claimed")][-keep]
    gone = {
        run.id
        for run in prunable
        if run.id < oldest_kept
        and run.key is None
        and not (run.trigger == "enqueue" and run.state in FAILED)
        and not (run.trigger != "schedule" and run.finished > NOW - 60)
    }
    finish(retention.by_count(store, state, keep, NOW))
    assert gone and ids(store) == {run.id for run in runs} - gone

    gone |= {run.id for run in prunable if run.finished < NOW - 2000}
    finish(retention.by_age(store, state, NOW - 2000))
    assert ids(store) == {run.id for run in runs} - gone
    assert store.total("a", "kept") == len(ended) - len(gone)
    assert {kind: store.total("a", kind) for kind in FINAL} == counts


def test_it_says_when_fresh_runs_are_left_for_later(store):
    for age in (5, 1000, 1000, 1000):
        add(store, trigger="enqueue", age=age)
    state = JobState("a", 0)
    assert (finish(retention.by_count(store, state, 1, NOW)), ids(store)) == (False, {1, 4})
    assert (finish(retention.by_count(store, state, 1, NOW + 60)), ids(store)) == (True, {4})


def test_the_id_of_a_pruned_run_is_not_used_again(store):
    run = add(store)
    finish(retention.by_age(store, JobState("a", 0), NOW))
    store.commit()
    assert not ids(store) and RunStore(store.database).reserve(1) > run.id


def test_receipts_go_by_their_own_age(store):
    for client, age in (("recent", 600), ("old", 2 * 86400)):
        receipts.add(store.database, client, 1, 7, NOW - age)
    retention.tidy(store, NOW, max_age=1)
    assert [receipts.first_run(store.database, name, 1) for name in ("recent", "old")] == [7, None]
