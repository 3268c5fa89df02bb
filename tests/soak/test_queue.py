"""The queue under fire, and under a great weight."""

import itertools
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from schedd.control.connection import MAX_ITEMS, Connection
from schedd.errors import DaemonDown, ScheddError
from schedd.model import MAX_WAITING
from tests.soak.harm import strike
from tests.soak.sizes import PATIENCE, amount, size, total
from tests.support import lines_of, until, usage

pytestmark = pytest.mark.slow

TASK = """
import os, time

done = os.open("done", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

def work(run):
    time.sleep(0.002)
    os.write(done, b"%d %d\\n" % (run.data, int(run.id)))
"""


def feed(home, count, batch):
    """Ask again until each batch is acknowledged. Returns each number's run."""

    def offer(numbers):
        items = list(map(json.dumps, numbers))
        with suppress(DaemonDown):
            return home.ask("enqueue", job="task", items=items, client="feed", serial=numbers[0])

    runs = {}
    for first in range(0, count, batch):
        numbers = range(first, first + batch)
        reply = until(partial(offer, numbers), "an acknowledgement", PATIENCE)
        runs |= zip(numbers, itertools.count(reply["first"]))
        time.sleep(0.1)
    return runs


def test_no_acknowledged_run_is_lost_whatever_is_killed(home):
    count = 1000 * amount(3, 100)
    (home.path / "task.py").write_text(TASK)
    home.write_settings(history_max_runs=count)
    # A killed worker is a failed attempt, so this needs retries as any real job would.
    keys = {"worker": "warm", "concurrency": 4, "retries": 20, "retry_delay": 0}
    home.write_job("task", entrypoint="task:work", workdir=str(home.path), **keys)
    home.start()
    chance, kills = random.Random(1), Counter()
    victims = ["daemon", "runner", "both", "workers"]
    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed, home, count, size(100, 250))
        ended, runs_between_kills = 0, size(1, 1000)
        while not feeding.done() or total(home, "task", "open"):
            until(
                lambda before=ended: (
                    total(home, "task", "kept") >= before + runs_between_kills
                    or (feeding.done() and not total(home, "task", "open"))
                ),
                "progress",
                PATIENCE,
            )
            time.sleep(chance.uniform(0, 0.4))
            if not kills.total() % 4:
                chance.shuffle(victims)
            victim = victims[kills.total() % 4]
            kills[victim] += strike(home, victim)
            ended = total(home, "task", "kept")
        runs = feeding.result()
    done = Counter(tuple(map(int, line.split())) for line in lines_of(home.path / "done"))
    assert done.keys() == set(runs.items())
    assert home.rows("SELECT state, count(*) FROM runs GROUP BY 1") == [("succeeded", count)]
    assert total(home, "task", "succeeded") == count
    print(f"\n{count} runs, {done.total() - count} repeats, kills: {dict(kills)}")


def add_waiting(home, count):
    with Connection(home.instance, PATIENCE) as connection:
        for left in range(count, 0, -MAX_ITEMS):
            items = ['{"to": "someone@example.org"}'] * min(left, MAX_ITEMS)
            connection.request("enqueue", job="task", items=items, more=left > MAX_ITEMS)


def test_a_backlog_costs_no_memory_and_holds_up_no_slot(home):
    count = min(amount(100_000, MAX_WAITING), MAX_WAITING)
    home.write_job("task", command=home.held_until("go"))
    home.write_job("tick", command="true", schedule="every 1s", overlap="allow")
    pid = home.start().pid
    add_waiting(home, count // 5)
    before = usage(pid, "VmRSS")
    began = time.time()
    add_waiting(home, count - count // 5)
    took = time.time() - began
    assert total(home, "task", "open") == count
    if count == MAX_WAITING:
        with pytest.raises(ScheddError, match="is full"):
            home.enqueue("task")

    def five_more_slots():
        home.wait_for("tick", "succeeded", count=len(home.runs("tick", "succeeded")) + 5)

    five_more_slots()
    began = time.monotonic()
    assert home.ask("status")["ready"]
    answer = time.monotonic() - began
    (home.path / "go").touch()
    five_more_slots()
    after = usage(pid, "VmRSS")
    ticks = home.runs("tick")
    assert {run.state for run in ticks} <= {"succeeded", "running", "claimed"}
    assert 0 < total(home, "task", "succeeded") < count
    assert after - before < 8000
    home.stop()
    restarted = usage(home.start().pid, "VmRSS")
    assert restarted < after
    late = sorted(1000 * (run.started - run.slot) for run in ticks if run.started)
    print(
        f"\n{count} waiting, the last four fifths added in {took:.1f} s; daemon {before} kB with "
        f"a fifth, {after} kB with all, {restarted} kB restarted; status {1000 * answer:.1f} ms; "
        f"{len(late)} slots late by {late[len(late) // 2]:.1f} ms (median), {late[-1]:.1f} (most)"
    )
