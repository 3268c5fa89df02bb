"""Coroutines that share a worker, and forked runs, beside arq, BullMQ for Python and RQ."""

import json
import re
import time
from pathlib import Path

from tests.benchmarks import supplies
from tests.benchmarks.arena import Arena, descendants
from tests.benchmarks.instance import Schedd
from tests.benchmarks.report import Floor, Ratio, Table

# Each in a virtualenv of its own, since they need different versions of redis-py.
PINS = {"arq": ["arq==0.28.0"], "bullmq": ["bullmq==3.4.4"], "rq": ["rq==3.1.0", "Django==5.2.20"]}
WAITING, NO_OP = "coroutines that wait 0.1 s, a second", "no-op coroutines, a second"
MEMORY, ISOLATED = "worker of those that wait, MB", "isolated runs, a second"
PRELOADED = "RQ, imported ahead"
AT_ONCE = 200


def _drain(client, job, items, at_once):
    """Runs a second, from a full queue until the result of its last run is stored."""
    client.wait(client.enqueue(job, items[0]))
    client.pause(job)
    runs = client.enqueue_many(job, items)
    began = time.perf_counter()
    client.resume(job)
    client.wait(runs[-1], timeout=300)
    seconds = time.perf_counter() - began
    last = [client.wait(run) for run in runs[-at_once:]]
    if failed := [run for run in last if run["state"] != "succeeded"]:
        raise RuntimeError(f"a run did not succeed: {failed[0]}")
    return len(runs) / seconds


def _worker_megabytes(job):
    for pid in descendants():
        if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(f"\0{job}\0".encode()):
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
            return int(peak) * 1024 / 1e6
    raise RuntimeError("the worker has gone")


def _schedd_coroutines(count, env):
    with Arena() as arena:
        schedd = Schedd(arena)
        keys = {"entrypoint": "coroutines:for_schedd", "workdir": str(supplies.PROGRAMS)}
        for job in ("waiting", "nothing"):
            schedd.write_job(job, **keys, worker="warm", per_worker=AT_ONCE)
        schedd.start(env)
        client = schedd.client()
        return {
            WAITING: _drain(client, "waiting", [0.1] * count, AT_ONCE),
            MEMORY: _worker_megabytes("waiting"),
            NO_OP: _drain(client, "nothing", [0] * count, AT_ONCE),
        }


def _peer_coroutines(peer, count, env):
    def drain(seconds):
        with Arena() as arena:
            program = supplies.python(PINS[peer]), supplies.PROGRAMS / "with_asyncio_queue.py", peer
            arguments = arena.redis(True, env), count, seconds, AT_ONCE
            arena.run(*program, "fill", *arguments)
            return json.loads(arena.run(*program, "drain", *arguments))

    waiting, megabytes = drain(0.1)
    return {WAITING: count / waiting, MEMORY: megabytes, NO_OP: count / drain(0)[0]}


def coroutines(plan):
    slow = {"LD_PRELOAD": str(supplies.compiled("slow_fsync", "-shared", "-fPIC"))}
    for title, count, env, rounds in (
        ("Coroutines", plan.size(4000), {}, plan.rounds),
        ("Coroutines with 5 ms added to each sync", plan.size(1000), slow, 1),
    ):
        table = Table(
            title,
            f"One worker drains {count:,} runs, {AT_ONCE} at a time. schedd has full sync, and the "
            "peers' Redis has `appendfsync always`. arq polls every 5 ms.",
            {WAITING: [Floor(1900)], MEMORY: [Ratio(1, "arq")], NO_OP: [Ratio(2, at_least=True)]},
        )
        table.fill("schedd", _schedd_coroutines, count, env, rounds=rounds)
        for name, peer in plan.peers(("arq", "arq"), ("BullMQ for Python", "bullmq")):
            table.fill(name, _peer_coroutines, peer, count, env, rounds=rounds)
        yield table


def _schedd_isolated(count):
    with Arena() as arena:
        schedd, python = Schedd(arena), str(supplies.python(PINS["rq"]))
        keys = {"entrypoint": "heavy:nothing", "workdir": str(supplies.PROGRAMS), "python": python}
        schedd.write_job("heavy", **keys, worker="forked", concurrency=2)
        schedd.start()
        return {ISOLATED: _drain(schedd.client(), "heavy", [None] * count, 2)}


def _rq(count, *preloaded):
    with Arena() as arena:
        program = supplies.python(PINS["rq"]), supplies.PROGRAMS / "with_rq.py"
        return {ISOLATED: count / float(arena.run(*program, arena.redis(True), count, *preloaded))}


def isolated(plan):
    table = Table(
        "Isolated runs of a module that imports Django",
        "A process for each run, two at a time. By default RQ imports the module in each. It "
        "does so once if the program that starts its workers imports it, which is no part of the "
        "goal. Its Redis has `appendfsync always`.",
        {ISOLATED: [Ratio(4, "RQ", at_least=True)]},
    )
    table.fill("schedd", _schedd_isolated, plan.size(300), rounds=plan.rounds)
    if not plan.only_schedd:
        table.fill("RQ", _rq, plan.size(40), rounds=plan.rounds)
        table.fill(PRELOADED, _rq, plan.size(300), "heavy", rounds=plan.rounds)
    yield table
