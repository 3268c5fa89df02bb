"""Whatever is killed, and whenever: no slot starts twice or early, and none goes unrecorded."""

import math
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from schedd.lifecycle import FINAL
from tests.soak.harm import strike
from tests.soak.sizes import amount, size
from tests.support import lines_of, new_home, until

KILLS = amount(12, 1000)
HOMES = size(2, 8)

NOTE = 'echo "$SCHEDD_SLOT $(date +%s)" >>$SCHEDD_JOB.starts'
ALONE = "flock -n {0}.lock sleep {1} || echo $SCHEDD_JOB >>overlaps"
JOBS = {
    "quick": {"command": NOTE},
    "list": {"command": ["sh", "-c", NOTE], "catch_up": "all"},
    "slow": {"command": f"{NOTE}; {ALONE.format('slow', 1.3)}", "catch_up": "none"},
    "crowded": {"command": f"{NOTE}; sleep 1.5", "overlap": "allow"},
    "jittered": {"command": NOTE, "jitter": "1s"},
    "left": {"command": f"{NOTE}; {ALONE.format('shared', 0.2)}", "lock": "a", "overlap": "wait"},
    "right": {"command": f"{NOTE}; {ALONE.format('shared', 0.2)}", "lock": "a"},
}


def torment(path, seed):
    chance, tally = random.Random(seed), Counter()
    with new_home(path) as home:
        for name, keys in JOBS.items():
            home.write_job(name, schedule="every 1s", workdir=str(path), **keys)
        home.start()
        while tally.total() < KILLS // HOMES:
            # Half of the kills fall between the arming of a slot and the end of a quick run.
            moment = chance.choice([chance.random(), chance.uniform(-0.25, 0.05)])
            time.sleep((moment - time.time()) % 1)
            victim = chance.choice(["daemon", "daemon", "runner", "runner", "both"])
            tally[f"kills of {victim}"] += strike(home, victim)
            if victim == "runner":
                time.sleep(chance.random())
        # It still schedules.
        home.wait_for("quick", "succeeded", count=len(home.runs("quick", "succeeded")) + 2)
        for name in JOBS:
            (home.instance.jobs / f"{name}.toml").unlink()
        until(lambda: not home.definitions(), "the jobs to go")
        until(lambda: all(run.state in FINAL for name in JOBS for run in home.runs(name)))
        home.stop()
        assert lines_of(path / "overlaps") == []
        for name in JOBS:
            tally += audit(home, name)
    return tally


def audit(home, name):
    starts = Counter()
    for line in lines_of(home.path / f"{name}.starts"):
        slot, second = line.split()
        slot = int(datetime.fromisoformat(slot).timestamp())
        assert int(second) >= slot, f"{name} started early"
        starts[slot] += 1
    states = {}
    for run in home.runs(name):
        slots = range(run.slot, (run.last_slot or run.slot) + 1)
        assert len(slots) == run.count, run
        assert not states.keys() & slots, f"recorded twice: {run}"
        states |= dict.fromkeys(slots, run.state)
    [(since, removed)] = home.rows("SELECT since, until FROM past_definitions WHERE name = ?", name)
    assert set(range(math.floor(since) + 1, math.floor(removed) + 1)) - states.keys() == set(), name
    assert starts.keys() <= states.keys(), name
    allowed = {"succeeded": {1}, "lost": {0, 1}, "skipped": {0}, "missed": {0}, "cancelled": {0}}
    for slot, state in states.items():
        assert starts[slot] in allowed.get(state, ()), (name, slot, state, starts[slot])
    return Counter(states.values())


@pytest.mark.slow
def test_random_kills(scratch):
    with ThreadPoolExecutor(HOMES) as pool:
        tallies = pool.map(lambda seed: torment(scratch / str(seed), seed), range(HOMES))
        tally = sum(tallies, Counter())
    print(f"\n{dict(sorted(tally.items()))}")
