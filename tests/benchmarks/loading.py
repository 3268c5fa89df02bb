"""Many jobs: the time to load them, their memory, and an edit among them."""

import time
from itertools import pairwise
from statistics import median

from tests.benchmarks.arena import Arena, Job, memory, next_multiple, sleep_until
from tests.benchmarks.instance import Schedd
from tests.benchmarks.peers import APScheduler, Cronstable
from tests.benchmarks.report import Limit, Ratio, Table
from tests.benchmarks.starts import delays, schedulers

FIRST, RESTART, MEMORY = "first start, ms", "restart, ms", "memory, MB"
ADDED = "one more, ms"
GAP = "longest watchdog gap, s"


def _loading(kind, count):
    with Arena() as arena:
        scheduler = kind(arena)
        scheduler.load([*arena.idle_jobs(count - 1), Job("tick", arena.probe("tick"))])
        if kind is not Schedd:
            first = restart = scheduler.start()
            return {FIRST: first * 1000, RESTART: restart * 1000, MEMORY: _settled_memory()}
        watched = {"WATCHDOG_USEC": "200000"}  # so that a gap shows a stall, not the interval
        first, fed = scheduler.start(watched), scheduler.fed
        arena.until(arena.starts, "a run, so that the runner is counted")
        megabytes = _settled_memory()
        scheduler.stop()
        restart = scheduler.start(watched)
        gap = max(b - a for pings in (fed, scheduler.fed) for a, b in pairwise(pings))
        return {FIRST: first * 1000, RESTART: restart * 1000, MEMORY: megabytes, GAP: gap}


def _settled_memory():
    sleep_until(next_multiple(1) + 0.3)  # between two runs
    return memory()


def startup(plan):
    count, peer = plan.size(10_000), APScheduler.name
    table = Table(
        f"{count:,} jobs: time to ready, and memory",
        "Memory is the resident size of all of a scheduler's processes, after a run. The peers "
        "store nothing, so their restart is their first start.",
        {
            FIRST: [Ratio(1, peer), Ratio(1, Cronstable.name)],
            RESTART: [Ratio(0.5, peer)],
            MEMORY: [Ratio(1, peer), Limit(40)],
        },
    )
    for kind in schedulers(plan):
        # Only these are part of a goal, and the others are slow to load.
        rounds = plan.rounds if kind in (Schedd, APScheduler, Cronstable) else 1
        table.fill(kind.name, _loading, kind, count, rounds=rounds)
    yield table


def scale(plan):
    many, few = plan.size(100_000), plan.size(10_000)
    tenfold = [Ratio(10, f"{few:,} jobs")]
    table = Table(
        f"{many:,} jobs",
        "One round. The watchdog's limit is the unit's `WatchdogSec`.",
        {FIRST: tenfold, RESTART: tenfold, MEMORY: tenfold, GAP: [Limit(30)]},
    )
    for count in (many, few):
        table.fill(f"{count:,} jobs", _loading, Schedd, count)
    yield table


def _customers(count, as_files):
    with Arena() as arena:
        schedd, names = Schedd(arena), [f"customer{n}" for n in range(count)]
        keys = {"command": "true", "schedule": "H H * * *"}

        def add(new):
            for name in new if as_files else ():
                schedd.write_job(f"sync@{name}", **keys)
            with (schedd.jobs / "customers.txt").open("a") as file:
                file.writelines(f"{name}\n" for name in new)

        add(names)
        if not as_files:
            schedd.write_job("sync", instances="customers.txt", **keys)
        watched = {"WATCHDOG_USEC": "200000"}
        first, fed = schedd.start(watched), schedd.fed
        schedd.stop()
        restart = schedd.start(watched)
        gap = max(b - a for pings in (fed, schedd.fed) for a, b in pairwise(pings))
        log, began = schedd.home / "logs/schedd.log", time.monotonic()
        add(["new"])
        arena.until(lambda: "sync@new" in log.read_text(), "the new job")
        added = time.monotonic() - began
        return {FIRST: first * 1000, RESTART: restart * 1000, ADDED: added * 1000, GAP: gap}


def instances(plan):
    count = plan.size(10_000)
    files = f"{count:,} files"
    table = Table(
        f"One file with {count:,} instances",
        "The names are in a file of their own. One more is timed until the daemon logs it.",
        {FIRST: [Ratio(1, files)], RESTART: [Ratio(1, files)], ADDED: [], GAP: [Limit(30)]},
    )
    table.fill(f"{count:,} instances", _customers, count, False, rounds=plan.rounds)
    table.fill(files, _customers, count, True, rounds=plan.rounds)
    yield table


def _edit(count, edits):
    with Arena() as arena:
        schedd = Schedd(arena)
        schedd.load([*arena.idle_jobs(count), Job("tick", arena.probe("tick"))])
        for n in range(edits):
            schedd.write_job(n, command=arena.probe("old"), enabled=False)
        schedd.start()
        for n in range(edits):
            schedd.client().enqueue(str(n))
        first = next_multiple(1, ahead=1)
        edited = []
        for n in range(edits):
            sleep_until(first + n - 0.05 * (n + 1) / edits)
            edited.append(time.time())
            schedd.write_job(n, command=arena.probe(n))
        lateness = delays(arena, range(first, first + edits))
        arena.until(lambda: arena.starts()[str(edits - 1)], "the last edit")
        starts = arena.starts()
        waits = [(starts[str(n)][0] - at) * 1000 for n, at in enumerate(edited)]
        return {
            "in force, median, ms": median(waits),
            "in force, worst, ms": max(waits),
            "another job's worst lateness, ms": max(lateness),
        }


def edit(plan):
    count, edits = plan.size(10_000), plan.slots // 2
    table = Table(
        f"One file edited among {count:,}",
        f"Each of {edits} edits enables a job that has a run waiting, and is timed to that run's "
        "start. It comes up to 50 ms before another job's slot.",
        {"in force, worst, ms": [Limit(100)], "another job's worst lateness, ms": [Limit(10)]},
    )
    table.fill("schedd", _edit, count, edits)
    yield table
