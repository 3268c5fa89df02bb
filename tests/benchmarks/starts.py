"""How promptly scheduled jobs start."""

import math
import os
import sys
import time
from itertools import pairwise
from statistics import median

from tests.benchmarks.arena import Arena, Job, next_multiple, sleep_until
from tests.benchmarks.instance import Schedd
from tests.benchmarks.peers import PEERS, APScheduler, Busybox
from tests.benchmarks.report import Limit, Ratio, Table, medians, percentile

P50, P99 = "p50, ms", "p99, ms"
EARLY = 0.05  # some peers fire a little before the slot
_BURST_PERIOD = 5


def schedulers(plan):
    return [Schedd, *plan.peers(*PEERS)]


def _fill_with_all(table, plan, measure, *arguments):
    """Busybox must wait for a new minute, so it takes its turn when one is near."""
    pending = schedulers(plan)
    table.columns = {kind.name: {} for kind in pending}
    while pending:
        is_near = Busybox in pending and 40 < time.time() % 60 < 57
        kind = Busybox if is_near else min(pending, key=lambda kind: kind is Busybox)
        pending.remove(kind)
        table.fill(kind.name, measure, plan, kind, *arguments)


def delays(arena, slots):
    """For each slot, the ms until "tick" next started. A dropped slot waits for a later one."""
    sleep_until(slots[-1] + 0.1)
    arena.until(lambda: max(arena.starts()["tick"], default=0) > slots[-1] - EARLY, "a start", 30)
    starts = arena.starts()["tick"]
    return [(min(at for at in starts if at > slot - EARLY) - slot) * 1000 for slot in slots]


def coming_delays(arena, count):
    """Leaves out the first start, which may load code."""
    arena.until(lambda: arena.starts()["tick"], "the first start", 30)
    first = next_multiple(1)
    return delays(arena, range(first, first + count))


def spread(samples):
    return {P50: median(samples), P99: percentile(samples, 99)}


def _lateness(plan, kind, idle):
    with Arena() as arena:
        scheduler = kind(arena)
        scheduler.load([*arena.idle_jobs(idle), Job("tick", arena.probe("tick"))])
        scheduler.start()
        if kind is Busybox:
            return spread(delays(arena, [next_multiple(60)]))
        return spread(coming_delays(arena, plan.slots))


def lateness(plan, idle=0):
    table = Table(
        f"Start lateness, {f'among {idle:,} jobs' if idle else 'alone'}",
        f"From the slot to the probe's first line, over {plan.slots} slots a second apart. Below "
        "100 slots, p99 is the worst one. busybox crond has one slot; it is started on a "
        "whole second, and would otherwise be up to a second later.",
        {P50: [Ratio(0.5)], P99: [Ratio(0.5)]},
    )
    _fill_with_all(table, plan, _lateness, idle)
    yield table


def crowded(plan):
    return lateness(plan, plan.size(10_000))


def _burst_figures(starts, count, since):
    """`starts` has the start times, within one round, of each job."""
    delays = [(times[0] - since) * 1000 for times in starts if times]
    return {
        "median start, ms": median(delays),
        "last start, ms": max(delays),
        "dropped": count - len(delays),
    }


def _burst_round(arena, slot, count):
    def starts():
        span = slot - EARLY, slot + _BURST_PERIOD - EARLY
        return [[at for at in ats if span[0] < at < span[1]] for ats in arena.starts().values()]

    for seconds in range(1, _BURST_PERIOD + 1):  # looks seldom, to leave the CPUs to the burst
        sleep_until(slot + seconds)
        if sum(map(bool, starts())) == count:
            break
    return starts()


def _burst(plan, kind, count, seconds):
    with Arena() as arena:
        scheduler = kind(arena)
        every = f"*/{_BURST_PERIOD}"
        scheduler.load([Job(f"job{n}", arena.probe(n, seconds), every) for n in range(count)])
        scheduler.start()
        if kind is Busybox:
            starts = _burst_round(arena, next_multiple(60), count)
            return _burst_figures(starts, count, min(filter(None, starts))[0])
        first = next_multiple(_BURST_PERIOD, ahead=1.5)
        slots = range(first, first + plan.rounds * _BURST_PERIOD, _BURST_PERIOD)
        return medians([_burst_figures(_burst_round(arena, at, count), count, at) for at in slots])


def burst(plan):
    count = plan.size(1000)
    goals = {
        "median start, ms": [Ratio(0.5)],
        "last start, ms": [Ratio(0.5, APScheduler.name), Ratio(1, Busybox.name)],
        "dropped": [Limit(0)],
    }
    for seconds, title in enumerate(["instant jobs", "one-second jobs"]):
        table = Table(
            f"{count:,} {title} due at once",
            f"A job that has not started {_BURST_PERIOD} s after its slot counts as dropped. "
            "busybox crond has one round, timed from its first start to leave out its lateness.",
            {"dropped": goals["dropped"]} if seconds else goals,
        )
        _fill_with_all(table, plan, _burst, count, seconds)
        yield table


def _python_in_schedd(count, worker):
    with Arena() as arena:
        schedd = Schedd(arena)
        schedd.write_task("tick", "probe", schedule="every 1s", worker=worker)
        schedd.start()
        return {f"{worker}, ms": median(coming_delays(arena, count))}


def _python_in_pool(count):
    with Arena() as arena:
        arena.env["PYTHONPATH"] = str(arena.path)
        peer = APScheduler(arena)
        peer.load([Job("tick", "tasks:probe")])
        peer.start()
        return {"warm, ms": median(coming_delays(arena, count))}


def _new_python(count):
    python = os.path.realpath(sys.executable)  # without the path hooks of our virtualenv
    with Arena() as arena:
        samples = []
        for _ in range(count):
            time.sleep(0.2)
            began = time.time()
            arena.run(python, "-c", "import tasks; tasks.probe()")
            samples.append((arena.starts()["tick"][-1] - began) * 1000)
        return {"fresh, ms": median(samples)}


def python(plan):
    count = plan.slots // 2
    table = Table(
        "Start of a Python job",
        f"To the function's first line; the median of {count}.",
        {"fresh, ms": [Ratio(0.5)], "warm, ms": [Ratio(0.5)]},
    )
    for worker in ("fresh", "warm"):
        table.fill("schedd", _python_in_schedd, count, worker)
    table.fill("`python -c`", _new_python, count)
    if plan.peers(APScheduler):
        table.fill("APScheduler's process pool", _python_in_pool, count)
    yield table


def _in_sandbox(count, keys):
    figures = {}
    for kind in ("string", "list", "fresh", "warm"):
        with Arena() as arena:
            schedd = Schedd(arena)
            own = {"schedule": "every 1s", **keys}
            if keys:
                own["writable"] = str(arena.path)
            if kind in ("fresh", "warm"):
                schedd.write_task("tick", "probe", worker=kind, **own)
            else:
                command = arena.probe("tick")
                schedd.write_job(
                    "tick", command=command.split() if kind == "list" else command, **own
                )
            schedd.start()
            figures[f"{kind}, ms"] = median(coming_delays(arena, count))
    return figures


class _Sandboxed(Schedd):
    def load(self, jobs):
        super().load(jobs, sandbox=True, writable=str(self.arena.path))


def sandbox(plan):
    count = plan.slots // 2
    table = Table(
        "Start lateness in a sandbox",
        f"Of a string and a list command, and of a fresh and a warm worker; the median of {count}.",
        {},
    )
    table.fill("no sandbox", _in_sandbox, count, {})
    table.fill("`sandbox = true`", _in_sandbox, count, {"sandbox": True})
    table.fill("and `network = false`", _in_sandbox, count, {"sandbox": True, "network": False})
    yield table
    count = plan.size(300)
    table = Table(f"{count:,} sandboxed jobs due at once", "", {"dropped": [Limit(0)]})
    for name, kind in {"no sandbox": Schedd, "`sandbox = true`": _Sandboxed}.items():
        table.fill(name, _burst, plan, kind, count, 0)
    yield table


def _pool(count, period, cycles):
    with Arena() as arena:
        schedd = Schedd(arena)
        for n in range(count):
            schedd.write_job(n, schedule=f"every {period}s", spread="pool", command=arena.probe(n))
        schedd.start()
        # Members may wait for their first whole cycle. From then on, any interval will do.
        first = next_multiple(period) + period / count / 2
        last = first + cycles * period
        sleep_until(last)
        starts = sorted(at for ats in arena.starts().values() for at in ats if first < at < last)
        gaps = [(later - earlier) * 1000 for earlier, later in pairwise(starts)]
        return {
            "shortest gap, ms": min(gaps),
            "median gap, ms": median(gaps),
            "longest gap, ms": max(gaps),
            "dropped": count * cycles - len(starts),
        }


def pool(plan):
    count, period = (20, 2) if plan.quick else (100, 10)
    table = Table(
        f"A pool of {count} jobs at `every {period}s`",
        "An even gap between starts is 100 ms.",
        {"dropped": [Limit(0)]},
    )
    table.fill("schedd", _pool, count, period, math.ceil(plan.rounds / 3))
    yield table
