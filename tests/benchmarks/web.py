"""How quickly `schedd web` answers, and whether jobs start as promptly while it is busy."""

import http.client
import json
import multiprocessing
import re
import time
from contextlib import closing
from itertools import cycle
from statistics import median

from schedd.daemon.pruning import _MOST_UNINDEXED
from schedd.store import times
from schedd.store.database import Database
from tests.benchmarks.arena import Arena, Job, timed
from tests.benchmarks.instance import PROGRAM, Schedd
from tests.benchmarks.peers import APScheduler
from tests.benchmarks.report import Limit, Ratio, Table
from tests.benchmarks.starts import P50, P99, coming_delays, spread

_CALLERS = 8
_SLOTS_A_ROUND = 34  # three rounds make the p99 more than the worst slot
_FAILED = "state=failed,timed_out,lost"
_PATHS = [
    *("/", "/?match=idle99", "/?only=failing", "/?only=running", "/?offset={last_page}"),
    *("/?inside=sales/", "/?inside=sales/sync@", "/?inside=crawl@", "/login"),
    *("/timeline", "/timeline?hours=168", "/timeline?hours=168&match=idle"),
    "/timeline?at={soon}&reach=600",
    *("/runs", f"/runs?{_FAILED}", "/runs?state=waiting", "/runs?after=100", "/runs?since=1m"),
    *("/runs?until=20d", f"/runs?since=21d&until=20d&{_FAILED}", "/runs?until=300d"),
    *("/runs?job=busy&until=25d", "/runs?folder=sales", "/runs?folder=sales&until=20d"),
    *("/runs?job=sales/*", "/runs?job=idle*&until=20d", f"/runs?job=*@7&{_FAILED}"),
    *("/runs?folder=none", "/runs/retry", "/runs/retry?folder=sales&since=7d", "/runs/cancel"),
    *("/jobs/idle7", "/jobs/busy", "/jobs/tick", "/jobs/etl", "/jobs/crawl@7", "/jobs/wide"),
    *("/runs/97", "/runs/{etl}", "/runs/{etl}?skip=0", "/runs/{wide}", "/runs/{wide}?skip=0"),
    *("/runs/{busy}", "/runs/{busy}?skip=0", "/runs/{busy}?find=absent"),
    *("/runs/{loud}", "/runs/{loud}?stderr=true", "/runs/{loud}?attempt=1"),
    *("/api/status", "/api/jobs", "/api/jobs?limit=1000", "/api/jobs/busy", "/api/jobs/busy/log"),
    *("/api/runs", "/api/runs?job=busy&state=failed", "/api/runs?until=20d", "/api/runs/{busy}"),
    *("/api/runs/{busy}/log", "/api/flows/{wide}", "/api/openapi.json", "/healthz", "/metrics"),
]
_FIRST = "the first `/metrics`, ms"
_WHILE_FINDING = "the slowest `/timeline`, from the first until it has the busiest moments, ms"
_SLOWEST_FIRST = "the slowest first request of any other path, ms"
_REFRESH = 0.5  # of a timeline that lacks them
_COMPARED = "schedd's p99 and the peer's p50, ms"
_STEPS, _POOL = 20, 100


def _printing(lines):
    return f"yes {'x' * 79} | head -n {lines}"


def _write_jobs(schedd, plan):
    """Returns the numbers of plain jobs and of instances, which are a tenth and in a folder."""
    count, lines = plan.size(10_000), plan.size(100_000)
    instances = [str(n) for n in range(count // 10)]
    (schedd.jobs / "sales").mkdir()
    schedd.write_job("sales/_defaults")
    schedd.write_job("sales/sync", command="true", instances=instances)
    members = [str(n) for n in range(_POOL)]
    schedd.write_job("crawl", command="true", schedule="every 1h", spread="web", instances=members)
    step = {"command": _printing(lines // _STEPS)}
    schedd.write_job("etl", steps={f"step{n}": step for n in range(_STEPS)})
    schedd.write_job("busy", command=_printing(lines))
    twice = {"retries": 1, "retry_delay": "1s", "log_max_size": "200MB"}
    schedd.write_job("loud", command=f"{_printing(4 * lines)}; exit 1", **twice)
    (schedd.arena.path / "items").write_text(json.dumps([*range(lines)]))
    each = {"for_each": "list", "entrypoint": "tasks:nothing", "worker": "warm"}
    steps = {"list": {"command": "cat items >$SCHEDD_RESULT"}, "each": each}
    schedd.write_job("wide", workdir=str(schedd.arena.path), steps=steps)
    idle = count - len(instances) - _POOL - _STEPS - 7
    schedd.load(schedd.arena.idle_jobs(idle))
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
                succeeded_at = ifnull((SELECT finished + 0.123456 FROM runs WHERE id = good), 0),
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
    return body


def _keep_calling(port, token, paths, served):
    for path in cycle(paths):
        _fetch(port, token, path)
        with served.get_lock():
            served.value += 1


def _lateness_under_load(arena, port, token, paths):
    context = multiprocessing.get_context("fork")
    served = context.Value("i")
    callers = [
        context.Process(target=_keep_calling, args=(port, token, paths[n:] + paths[:n], served))
        for n in range(0, len(paths), len(paths) // _CALLERS)[:_CALLERS]
    ]
    began = time.monotonic()
    for caller in callers:
        caller.start()
    samples = coming_delays(arena, _SLOTS_A_ROUND)
    rate = served.value / (time.monotonic() - began)
    if not all(caller.is_alive() for caller in callers):
        raise RuntimeError("a request failed under load")
    for caller in callers:
        caller.kill()
        caller.join()
    return samples, rate


def _idle_peer(slots):
    with Arena() as arena:
        peer = APScheduler(arena)
        peer.load([Job("tick", arena.probe("tick"))])
        peer.start()
        figures = spread(coming_delays(arena, slots))
        return figures | {_COMPARED: figures[P50]}


def _start_with_history(arena, plan):
    """Returns the running instance, and the paths to ask for."""
    runs = plan.size(1_000_000)
    schedd = Schedd(arena, history_max_runs=runs)
    idle, instances = _write_jobs(schedd, plan)
    schedd.start()
    schedd.stop()
    _write_history(schedd, idle, instances, runs)
    schedd.load([Job("tick", arena.probe("tick"))])
    schedd.start()
    with schedd.client() as client:
        ids = {job: client.trigger(job) for job in ("busy", "loud", "etl", "wide")}
        client.wait(ids.values())
    arena.until(lambda: _is_indexed(schedd), "the index of times", pause=0.5)
    soon, last_page = int(time.time()) + 4 * 3600, idle - 25
    return schedd, [it.format(**ids, soon=soon, last_page=last_page) for it in _PATHS]


def _serve(schedd):
    """Starts a new `schedd web`, and returns its port and the token."""
    arena = schedd.arena
    output = arena.path / f"web{time.monotonic_ns()}"
    with open(output, "w") as file:
        arena.spawn(PROGRAM, "--home", schedd.home, "web", "--port", 0, stderr=file)
    said = arena.until(lambda: re.search(r"Serving \S+:(\d+)/", output.read_text()), "the port")
    return int(said[1]), (schedd.home / "state/web-token").read_text().strip()


def _time_busiest(caller):
    """Open the timeline, and refresh it as a browser does."""
    began, pages, times = time.monotonic(), [], []
    while not pages or b"being found" in pages[-1]:
        time.sleep(_REFRESH if pages else 0)
        times.append(timed(lambda: pages.append(_fetch(*caller, "/timeline"))))
    if b"as planned at" not in pages[-1]:
        raise RuntimeError("the busiest moments were not found")
    waited = time.monotonic() - began
    return {_WHILE_FINDING: max(times) * 1000, "the wait for those moments, ms": waited * 1000}


def _time_requests(caller, paths, repeats):
    firsts = {_FIRST: timed(_fetch, *caller, "/metrics") * 1000} | _time_busiest(caller)
    times = {it: [timed(_fetch, *caller, it) * 1000 for _ in range(repeats)] for it in paths}
    firsts[_SLOWEST_FIRST] = max(each[0] for each in times.values())
    return firsts | {f"`{path}`, ms": median(each) for path, each in times.items()}


def web(plan):
    repeats = 2 * plan.rounds + 1
    with Arena() as arena:
        schedd, paths = _start_with_history(arena, plan)
        limited = *(f"`{path}`, ms" for path in paths), _FIRST, _WHILE_FINDING, _SLOWEST_FIRST
        pages = Table(
            f"Pages and API calls, with {plan.size(10_000):,} jobs "
            f"and {plan.size(1_000_000):,} runs",
            f"Each is the median of {repeats} requests. The history is made up, and a tenth of it "
            f"is the job `busy`'s. `crawl` is a pool of {_POOL}. In order, the runs are: one with "
            f"no log; a flow of {_STEPS} steps that print; a fan-out of {plan.size(100_000):,}; "
            f"one with {plan.size(100_000):,} lines; and one with {plan.size(800_000):,} lines in "
            "two attempts.",
            {name: [Limit(100)] for name in limited},
        )
        pages.fill("schedd", _time_requests, caller := _serve(schedd), paths, repeats)

        quiet, loaded, rates = [], [], []
        for _ in range(plan.rounds):  # in turns, to share any noise
            quiet += coming_delays(arena, 10)
            samples, rate = _lateness_under_load(arena, *caller, paths)
            loaded += samples
            rates.append(rate)

        schedd.stop()
        paths.remove("/healthz")  # which now answers 503
        pages.fill("with the daemon down", _time_requests, _serve(schedd), paths, repeats)
        schedd.write_job("idle5", command="true", schedule="@daily")
        pages.fill("and with a file edited", _time_requests, _serve(schedd), paths, repeats)
        yield pages

    table = Table(
        "Start lateness under HTTP load",
        f"Over {len(loaded)} slots, while {_CALLERS} callers fetch all of the above without pause, "
        f"and over {len(quiet)} with no requests. APScheduler has one job and no load.",
        {_COMPARED: [Ratio(1, APScheduler.name)]},
    )
    more = {_COMPARED: spread(loaded)[P99], "requests a second": median(rates)}
    table.fill("schedd under load", lambda: spread(loaded) | more)
    table.fill("schedd with no requests", spread, quiet)
    if plan.peers(APScheduler):
        table.fill(APScheduler.name, _idle_peer, len(quiet))
    yield table
