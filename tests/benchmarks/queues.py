"""Runs a second through the queue, beside huey and BullMQ."""

import json
import sys

from tests.benchmarks import supplies
from tests.benchmarks.arena import Arena, timed
from tests.benchmarks.instance import Schedd
from tests.benchmarks.report import Ratio, Table

BULK, DRAIN, SINGLE = "bulk enqueue", "warm drain", "single enqueue"
TOGETHER, SLOWLY = "runs a second", "with 5 ms added to each sync"
BULLMQ, UNSYNCED = "BullMQ", "BullMQ, default Redis"


def _rates(many, few, seconds):
    bulk, drain, single = seconds
    return {BULK: many / bulk, DRAIN: many / drain, SINGLE: few / single}


def through_schedd(schedd, many, few, env=None, settle=lambda: None):
    """`settle` is timed with the bulk enqueue, and waits for whatever that leaves to do."""
    schedd.write_task("nothing", "nothing", worker="warm")
    schedd.start(env)
    client = schedd.client()
    client.wait(client.enqueue("nothing"))
    client.pause("nothing")
    runs = []

    def bulk():
        runs.extend(client.enqueue_many("nothing", [{"n": n} for n in range(many)]))
        settle()

    def drain():
        client.resume("nothing")
        wait_for_success(client, runs[-1])

    def singly():
        for n in range(few):
            client.enqueue("nothing", {"n": n})

    seconds = [timed(bulk), timed(drain)]
    client.pause("nothing")
    return _rates(many, few, [*seconds, timed(singly)])


def wait_for_success(client, run):
    """One worker takes the runs in order, so when this one has ended, so have those before it."""
    ended = client.wait(run, timeout=600)
    if ended["state"] != "succeeded":
        raise RuntimeError(f"a run did not succeed: {ended}")


def _schedd(many, few, env):
    with Arena() as arena:
        return through_schedd(Schedd(arena), many, few, env)


def _huey(many, few, env):
    with Arena() as arena:
        said = arena.run(supplies.python(), supplies.PROGRAMS / "with_huey.py", many, few, env=env)
        return _rates(many, few, json.loads(said))


def bullmq(many, few, env=None, synced=True):
    node, node_env = supplies.node()
    with Arena() as arena:
        port = arena.redis(synced, env)
        said = arena.run(node, supplies.PROGRAMS / "with_bullmq.js", many, few, port, env=node_env)
        return _rates(many, few, json.loads(said))


def _table(plan, title, few, env, goals):
    many = plan.size(10_000)
    table = Table(
        title,
        f"No-op runs: {many:,} in bulk and drained, {few:,} singly. schedd and huey use SQLite "
        "with full sync, and BullMQ's Redis has `appendfsync always`. By default Redis syncs no "
        "write, so that is no part of a goal. BullMQ has the better of two concurrencies. huey "
        f"has no bulk call, and gets {few:,} runs.",
        goals,
    )
    table.fill("schedd", _schedd, many, few, env, rounds=plan.rounds)
    if not plan.only_schedd:
        table.fill("huey", _huey, few, few, env, rounds=plan.rounds)
        table.fill(BULLMQ, bullmq, many, few, env, rounds=plan.rounds)
        if not env:  # a slow sync makes no difference to it
            table.fill(UNSYNCED, bullmq, many, few, env, False, rounds=plan.rounds)
    return table


def queue(plan):
    twice = [Ratio(2, at_least=True, shown_only=(UNSYNCED,))]
    goals = {BULK: twice, DRAIN: twice, SINGLE: [Ratio(0.8, "huey", at_least=True)]}
    yield _table(plan, "Queue, runs a second", plan.size(3000), {}, goals)
    yield _table(plan, "Queue with 5 ms added to each sync", plan.size(100), _slow_disk(), goals)


def _slow_disk():
    # Of schedd's processes only the daemon syncs. The runner would not inherit the variable.
    return {"LD_PRELOAD": str(supplies.compiled("slow_fsync", "-shared", "-fPIC"))}


def _together(name, count, each, env):
    with Arena() as arena:
        if name == "huey":
            python, queue = supplies.python(), name
        else:
            schedd = Schedd(arena)
            schedd.write_task("nothing", "nothing", worker="warm")
            schedd.start(env)
            schedd.client().pause("nothing")
            python, queue = sys.executable, schedd.home
        said = arena.run(python, supplies.PROGRAMS / "callers.py", queue, count, each, env=env)
        return count * each / float(said)


def callers(plan):
    count, many, few = 8, plan.size(1000), plan.size(40)
    twice = [Ratio(2, "huey", at_least=True)]
    table = Table(
        f"Single enqueue by {count} callers",
        f"Each is a process that adds {many:,} runs one by one, or {few} with the slow sync. No "
        "worker takes any meanwhile.",
        {TOGETHER: twice, SLOWLY: twice},
    )

    def rates(name):
        return {
            TOGETHER: _together(name, count, many, {}),
            SLOWLY: _together(name, count, few, _slow_disk()),
        }

    for name in ("schedd", *plan.peers("huey")):
        table.fill(name, rates, name, rounds=plan.rounds)
    yield table
