"""How long the commands take."""

import sys
from statistics import median

from tests.benchmarks.arena import Arena, timed
from tests.benchmarks.instance import Schedd
from tests.benchmarks.queues import wait_for_success
from tests.benchmarks.report import Ratio, Table

_BASELINE = "`import click`"
_WITH_GOAL = [
    *("status", "status busy", "trigger small", "enqueue small"),
    *("history", "history busy", "logs small", "run-once small"),
]
_OTHERS = ["history --state failed", "why idle0", "list"]


def _label(command):
    return f"`{command}`, ms"


def _time_commands(table, jobs, runs, repeats):
    with Arena() as arena:
        schedd = Schedd(arena, history_max_runs=runs)
        schedd.load(arena.idle_jobs(jobs - 2))
        schedd.write_task("busy", "nothing", worker="warm")
        schedd.write_job("small", command="echo hello")
        schedd.start()
        client = schedd.client()
        wait_for_success(client, client.enqueue_many("busy", [None] * runs)[-1])

        def time_one(command):
            ours, baseline = [], []
            for _ in range(repeats if command in _WITH_GOAL else 1):  # in turns, to share any noise
                ours.append(timed(schedd.run, *command.split()))
                baseline.append(timed(arena.run, sys.executable, "-c", "import click"))
            table.columns.setdefault(_BASELINE, {})[_label(command)] = median(baseline) * 1000
            return {_label(command): median(ours) * 1000}

        for command in _WITH_GOAL + _OTHERS:
            table.fill("schedd", time_one, command)


def commands(plan):
    jobs, runs = plan.size(10_000), plan.size(1_000_000)
    table = Table(
        f"Commands, with {jobs:,} jobs and {runs:,} runs",
        "The runs are in the history of the job `busy`. The job `small` prints one line. "
        'The baseline is `python -c "import click"`.',
        {_label(command): [Ratio(3, _BASELINE)] for command in _WITH_GOAL},
    )
    _time_commands(table, jobs, runs, 2 * plan.rounds + 1)
    yield table


def _files(count):
    with Arena() as arena:
        jobs = arena.idle_jobs(count)
        schedd, importing = Schedd(arena), Schedd(arena, "importing")
        schedd.load(jobs)
        importing.jobs.unlink()  # it syncs what it writes, so it needs the disk
        importing.jobs.mkdir()
        crontab = arena.path / "crontab"
        crontab.write_text("".join(f"{j.minute} {j.hour} * * * {j.command}\n" for j in jobs))
        seconds = {"`check`": timed(schedd.run, "check")}
        seconds["`list`, before any daemon"] = timed(schedd.run, "list")
        seconds["`import-crontab`"] = timed(importing.run, "import-crontab", crontab)
        schedd.start()
        seconds["`list`"] = timed(schedd.run, "list")
        return {f"{command}, ms": figure * 1000 for command, figure in seconds.items()}


def files(plan):
    table = Table("Commands that read or write every job", "The largest size has one round.")
    for count, rounds in ((5, plan.rounds), (200, plan.rounds), (plan.size(5000), 1)):
        table.fill(f"{count:,} jobs", _files, count, rounds=rounds)
    yield table
