"""How long reports take through the daemon, and whether slots stay on time beside them."""

import json
import os
import subprocess
from statistics import median

from tests.access.people import OPERATOR, OWN, READER, SETTINGS, program
from tests.benchmarks.arena import Arena, Job, next_multiple
from tests.benchmarks.instance import Schedd
from tests.benchmarks.queues import wait_for_success
from tests.benchmarks.report import Limit, Table
from tests.benchmarks.starts import delays
from tests.benchmarks.supplies import Missing

_COMMANDS = ["status", "list", "history", "history --state failed", "status small", "logs small"]
_WORST = "worst lateness beside four that read without a break, ms"
_RUN = """
import time
def seconds(line):
    began = time.monotonic()
    words = ["--home", sys.argv[1], *line.split()]
    assert click.testing.CliRunner().invoke(schedd.cli.schedd, words).exit_code == 0
    return time.monotonic() - began
"""
_TIMING = _RUN + "print(json.dumps({it: [seconds(it) for _ in range(5)] for it in sys.argv[2:]}))"
_READING = _RUN + "while True: seconds('history -n 5000 --json'), seconds('list --json')"


def _reading(person, jobs, runs, slots):
    if os.geteuid():
        raise Missing("sudo make bench")
    with Arena() as arena:
        schedd = Schedd(arena, history_max_runs=runs, **SETTINGS)
        schedd.load([*arena.idle_jobs(jobs), Job("tick", arena.probe("tick"))])
        schedd.write_task("busy", "nothing", worker="warm")
        schedd.write_job("small", command="echo hello", **OWN)
        arena.path.chmod(0o755)
        schedd.start()
        schedd.run("trigger", "small", "--wait")
        client = schedd.client()
        wait_for_success(client, client.enqueue_many("busy", [None] * runs)[-1])
        times = json.loads(
            subprocess.check_output([*program(person, _TIMING), schedd.home, *_COMMANDS])
        )
        for _ in range(4):
            arena.spawn("nice", *program(person, _READING), schedd.home)
        first = next_multiple(1, ahead=3)
        figures = {f"`{line}`, ms": median(times[line]) * 1000 for line in _COMMANDS}
        return figures | {_WORST: max(delays(arena, range(first, first + slots)))}


def readers(plan):
    jobs, runs = plan.size(10_000), plan.size(1_000_000)
    table = Table(
        f"Without root, with {jobs:,} jobs and {runs:,} runs",
        "The operator has one job, `small`, whose one run is the oldest. The times leave out the "
        "start of the command's interpreter. The lateness is that of a job due every second.",
        {_WORST: [Limit(100)]},
    )
    for title, person in (("reader", READER), ("operator", OPERATOR)):
        table.fill(title, _reading, person, jobs, runs, plan.slots)
    yield table
