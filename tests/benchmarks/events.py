"""How soon a watched file's run starts, and how long a large folder takes."""

import sqlite3
import time
from contextlib import closing
from statistics import median

from tests.benchmarks.arena import Arena
from tests.benchmarks.instance import Schedd
from tests.benchmarks.report import Limit, Table, percentile

_SETTLE = 0.1
_MEDIAN = "from settling to the start, median, ms"


def _watching(old_files, files):
    with Arena() as arena:
        schedd, folder, figures = Schedd(arena), arena.folder_in_memory(), {}
        for number in range(old_files):
            (folder / f"old{number}.csv").touch()
        keys = {"watch": f"{folder}/*.csv", "watch_settle": _SETTLE}
        schedd.write_job("load", command=arena.probe("load"), **keys)
        schedd.run("pause", "load")
        schedd.start()
        began = time.monotonic()
        with closing(sqlite3.connect(schedd.home / "state/schedd.db")) as database:
            last = "SELECT ifnull(max(id), 0) FROM runs"
            arena.until(lambda: database.execute(last).fetchone()[0] >= old_files, "the runs", 600)
        if old_files:
            figures["until each old file has its run waiting, s"] = time.monotonic() - began
            schedd.run("cancel", "load")
        schedd.run("resume", "load")
        time.sleep(3)  # for the runs that were cancelled to be put away
        settled = []
        for number in range(files):
            (draft := folder / "draft").write_text("rows")
            settled.append(time.time() + _SETTLE)
            draft.rename(folder / f"new{number}.csv")
            time.sleep(2 * _SETTLE)
        arena.until(lambda: len(arena.starts()["load"]) >= files, "the starts")
        starts = zip(arena.starts()["load"], settled, strict=True)
        delays = [(at - due) * 1000 for at, due in starts]
        return {_MEDIAN: median(delays), "95th percentile, ms": percentile(delays, 95), **figures}


def watch(plan):
    files = 20 if plan.quick else 100
    table = Table(
        "Watched files",
        f"{files} files are renamed into a folder one by one. The time runs from the end of "
        "`watch_settle` to the first instruction of the job's program, and includes one sync.",
        {_MEDIAN: [Limit(10)]},
    )
    for old_files in (0, plan.size(100_000)):
        table.fill(f"{old_files:,} old files", _watching, old_files, files, rounds=plan.rounds)
    yield table
