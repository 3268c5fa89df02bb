"""How quickly `schedd web` answers, and whether jobs start as promptly while it is busy."""

import http.client
import multiprocessing
import re
import sys
import time
from contextlib import closing
from itertools import cycle
from statistics import median

from schedd.daemon.pruning import _MOST_UNINDEXED
from schedd.store import times
from schedd.store.database import Database
from tests.benchmarks.arena import Arena, Job, timed
from tests.benchmarks.instance import PROGRAM, Schedd
from tests.benchmarks.report import Limit, Table
from tests.benchmarks.starts import coming_delays, spread

_CALLERS = 8
_FAILED = "state=failed,timed_out,lost"
_PATHS = [
    *("/", "/?match=idle99", "/?only=failing", "/?only=running", "/?offset={last_page}"),
    *("/?inside=sales/", "/?inside=sales/sync@"),
    *("/timeline", "/timeline?hours=168", "/timeline?at={soon}&reach=600"),
    *("/runs", f"/runs?{_FAILED}", "/runs?state=waiting", "/runs?after=100", "/runs?since=1m"),
    *("/runs?until=20d", f"/runs?since=21d&until=20d&{_FAILED}", "/runs?until=300d"),
    *("/runs?job=busy&until=25d", "/runs?folder=sales", "/runs?folder=sales&until=20d"),
    *("/runs?folder=none", "/runs/retry", "/runs/retry?folder=sales&since=7d", "/runs/cancel"),
    *("/jobs/idle7", "/jobs/busy", "/jobs/tick", "/jobs/etl", "/runs/97", "/runs/{flow}"),
    *("/runs/{run}", "/runs/{run}?skip=0", "/runs/{run}?stderr=true", "/runs/{run}?find=absent"),
    *("/api/status", "/api/jobs", "/api/jobs?limit=1000", "/api/jobs/busy", "/api/jobs/busy/log"),
    *("/api/runs", "/api/runs?job=busy&state=failed", "/api/runs?until=20d", "/api/runs/{run}"),
    *("/api/runs/{run}/log", "/healthz", "/metrics"),
]
_STEPS = 20


def _write_jobs(schedd, count, lines):
    """Returns the numbers of plain jobs and of instances, which are a tenth and in a folder."""
    instances = [str(n) for n in range(max(2, count // 10))]
    idle = max(10, count - len(instances) - _STEPS - 3)
    schedd.load(schedd.arena.idle_jobs(idle))
    (schedd.jobs / "sales").mkdir()
    schedd.write_job("sales/_defaults")
    schedd.write_job("sales/sync", command="true", instances=instances)
    schedd.write_job("etl", steps={f"step{n}": {"command": "true"} for n in range(_STEPS)})
    schedd.write_job("busy", command=f"yes {'x' * 79} | head -n {lines}")
    return idle, len(instances)


def _is_indexed(schedd):
    """Whether the daemon has made up for the history's having been written behind its back."""
    with closing(Database(schedd.home / "state/schedd.db", writer=False)) as database:
        return len(times.unindexed(database)) <= _MOST_UNINDEXED


def _write_history(schedd, idle, instances, runs):
    """A month's runs, written straight to the database. A tenth are one job's; 1 in 97 failed."""
    with closing(Database(schedd.home / "state/schedd.db", writer=True)) as database:
        database.write(
            """
            WITH RECURSIVE series(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ?1),
                 made AS (SELECT n, ?3 - 29 * 86400 * (?1 - n) / ?1 AS t, n % 97 AS ok FROM series)
            INSERT INTO runs (job, trigger, priority, slot, attempt, state, created, started,
                              finished, exit_code, cpu, memory, reason)
            SELECT CASE n % 10 WHEN 0 THEN 'busy' WHEN 1 THEN 'sales/sync@' || (n / 10 % ?4)
                   ELSE 'idle' || ((n - n / 10 * 2) % ?2) END, 'schedule', 0, t, 1,
                   iif(ok, 'succeeded', 'failed'), t, t + 0.001, t + 1 + n % 7, NOT ok, 0.1, 9e6,
                   iif(ok, NULL, 'exit status 1')
            FROM made""",
            *(runs, idle, int(time.time()) - 10, instances),
        )
        for kind in ("state", "'kept'"):
            database.write(
                f"INSERT INTO totals SELECT job, {kind}, count(*) FROM runs GROUP BY 1, 2"
                " ON CONFLICT DO UPDATE SET count = excluded.count"
            )
        database.write(
            """
            UPDATE job_states SET last_run = last, last_success = good, last_failure = bad,
                recent = 'SSSSSSSSS' || iif(last = bad, 'F', 'S'),
                trouble = iif(last = bad, 'run ' || bad || ' failed: exit status 1', '')
            FROM (SELECT job, max(id) AS last, max(id * (state = 'succeeded')) AS good,
                         max(id * (state = 'failed')) AS bad FROM runs GROUP BY job)
            WHERE job = name"""
        )
        database.connection.commit()


def _fetch(port, token, path):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        reply = connection.getresponse()
        body = reply.read()
    if reply.status != 200:
        raise RuntimeError(f"{path}: {reply.status} {body[:200]}")


def _keep_calling(port, token, paths, served):
    for path in cycle(paths):
        _fetch(port, token, path)
        with served.get_lock():
            served.value += 1


def _lateness_under_load(arena, slots, port, token, paths):
    context = multiprocessing.get_context("fork")
    served = context.Value("i")
    callers = [
        context.Process(target=_keep_calling, args=(port, token, paths[n:] + paths[:n], served))
        for n in range(_CALLERS)
    ]
    began = time.monotonic()
    for caller in callers:
        caller.start()
    samples = coming_delays(arena, slots)
    rate = served.value / (time.monotonic() - began)
    if not all(caller.is_alive() for caller in callers):
        raise RuntimeError("a request failed under load")
    for caller in callers:
        caller.kill()
        caller.join()
    return samples, rate


def web(plan):
    jobs, runs = plan.size(10_000), plan.size(1_000_000)
    with Arena() as arena:
        schedd = Schedd(arena, history_max_runs=runs)
        idle, instances = _write_jobs(schedd, jobs, runs // 10)
        schedd.start()
        schedd.stop()
        _write_history(schedd, idle, instances, runs)
        schedd.load([Job("tick", arena.probe("tick"))])
        schedd.start()
        client = schedd.client()
        client.wait(run := client.trigger("busy"))
        client.wait(flow := client.trigger("etl"))
        arena.until(lambda: _is_indexed(schedd), "the index of times", pause=0.5)
        arena.spawn(PROGRAM, "--home", schedd.home, "web", "--port", 0)
        output = arena.path / "output"
        said = arena.until(lambda: re.search(r"Serving \S+:(\d+)/", output.read_text()), "the port")
        caller = int(said[1]), (schedd.home / "state/web-token").read_text().strip()
        soon, last_page = int(time.time()) + 4 * 3600, max(0, idle - 25)
        paths = [it.format(run=run, flow=flow, soon=soon, last_page=last_page) for it in _PATHS]

        def time_requests():
            first = timed(_fetch, *caller, "/metrics") * 1000
            repeats = range(2 * plan.rounds + 1)
            return {
                f"`{path}`, ms": median(timed(_fetch, *caller, path) for _ in repeats) * 1000
                for path in paths
            } | {"the first `/metrics`, ms": first}

        table = Table(
            f"Pages and API calls, with {jobs:,} jobs and {runs:,} runs",
            f"Each is the median of {2 * plan.rounds + 1} requests. The history is made up, and "
            f"a tenth of it is the job `busy`'s. Run {run} logged {runs // 10:,} lines.",
            {f"`{path}`, ms": [Limit(100)] for path in paths}
            | {"the first `/metrics`, ms": [Limit(100)]},
        )
        table.fill("schedd", time_requests)
        yield table

        quiet, loaded, rates = [], [], []
        for _ in range(plan.rounds):  # in turns, to share any noise
            quiet += coming_delays(arena, 10)
            samples, rate = _lateness_under_load(arena, 10, *caller, paths)
            loaded += samples
            rates.append(rate)
        table = Table(
            "Start lateness under HTTP load",
            f"{len(quiet)} slots each, while {_CALLERS} callers fetch all of the above in turn.",
        )
        table.fill("no requests", spread, quiet)
        table.fill("under load", lambda: spread(loaded) | {"requests a second": median(rates)})
        yield table


def main():
    from tests.benchmarks.__main__ import main as suite

    suite(["web", *sys.argv[1:]])


if __name__ == "__main__":
    main()
