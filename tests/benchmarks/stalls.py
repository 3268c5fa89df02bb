"""Whether scheduled jobs stay on time beside jobs whose paths or lookups never answer."""

import os
import time
from contextlib import ExitStack

from tests.benchmarks.arena import Arena, Job, next_multiple
from tests.benchmarks.instance import Schedd
from tests.benchmarks.report import Limit, Table
from tests.benchmarks.starts import delays
from tests.benchmarks.supplies import Missing
from tests.hanging import dead_lookups, dead_mount, jobs_that_hang, private_mounts, user_at_home_in

_WORST = ("worst lateness, ms", "worst lateness after a restart, ms")


def _dead_mount(arena, faults):
    dead = faults.enter_context(dead_mount(arena.path / "dead", unkillable=True))
    user = faults.enter_context(user_at_home_in(dead, arena.path))
    return {name: keys for name, (keys, _) in jobs_that_hang(dead, arena.path, user).items()}


def _dead_lookups(arena, faults):
    faults.enter_context(dead_lookups(arena.path))
    return {f"user{n}": {"command": "true", "user": str(50_000 + n)} for n in range(10)}


def _small_logs(arena, faults):
    return {"flood": {"command": "seq 30000", "log_keep": 999, "log_max_size": "1kB"}}


def _beside(make_jobs, slots, keys):
    if os.geteuid() or not os.path.exists("/dev/fuse"):
        raise Missing("sudo modprobe fuse; sudo make bench")
    # The faults end first, or nothing could end the processes that wait for them.
    with private_mounts(), Arena() as arena, ExitStack() as faults:
        schedd = Schedd(arena)
        schedd.load([Job("tick", arena.probe("tick"))], **keys)
        for name, job in make_jobs(arena, faults).items():
            schedd.write_job(name, schedule="every 1s", overlap="allow", **job)
        arena.path.chmod(0o755)
        (arena.path / "starts").touch()
        (arena.path / "starts").chmod(0o666)
        figures = {}
        for measure in _WORST:
            schedd.start()
            first = next_multiple(1, ahead=0.25)
            figures[measure] = max(delays(arena, range(first, first + slots)))
            began = time.monotonic()
            schedd.stop()
            figures["stop, ms"] = (time.monotonic() - began) * 1000
        return figures


def stalls(plan):
    table = Table(
        "Beside jobs that cannot start",
        f"The lateness is that of a healthy job, due every second: the worst of {plan.slots} slots "
        "from the daemon's start on. The other jobs are due every second too.",
        {measure: [Limit(100)] for measure in _WORST},
    )
    for title, make_jobs, keys in (
        ("dead mount", _dead_mount, {}),
        ("dead mount; the healthy job has `user`", _dead_mount, {"user": "nobody"}),
        ("dead lookups", _dead_lookups, {}),
        ("999 logs of 1 kB", _small_logs, {}),
    ):
        table.fill(title, _beside, make_jobs, plan.slots, keys)
    yield table
