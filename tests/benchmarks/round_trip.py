"""From enqueueing a task to holding its result, beside four queues; and the cost of imports."""

import json
import sys
from statistics import median

from tests.benchmarks import supplies
from tests.benchmarks.arena import Arena
from tests.benchmarks.instance import Schedd
from tests.benchmarks.report import Limit, Ratio, Table, percentile

APPS = supplies.PROGRAMS / "round_trip"
PEERS = [
    *("huey==3.6.1", "dramatiq==2.2.1", "redis==8.2.1", "potatoq==26.1a8"),
    *("django-tasks-db==0.13.0", "django-tasks==0.12.0", "Django==5.2.20"),
]
P50, P99 = "p50, ms", "p99, ms"

_POLL_SECONDS = (0.0001, 0.001)  # the shorter can lose, where looking takes a lock or a sync
_IMPORTS = {
    "`schedd.Client`": "from schedd import Client",
    "`schedd.AsyncClient`": "from schedd import AsyncClient",
    "`@schedd.task`": "import schedd; schedd.task(job='a', name='f')(lambda: 0)",
}
_FIRST_CALL = {"that, and a first call's result": "import on_schedd; on_schedd.round_trip(0)"}


def _call(arena, python, app, count, env):
    seconds = json.loads(arena.run(python, APPS / "caller.py", app, count, env=env, timeout=120))
    return {P50: median(seconds) * 1000, P99: percentile(seconds, 99) * 1000}


def _start_schedd(arena, env=None):
    """Returns the environment for its callers."""
    schedd = Schedd(arena)
    schedd.write_job("adding", tasks="on_schedd", workdir=str(APPS))
    schedd.start(env)
    return {"SCHEDD_HOME": str(schedd.home), "PYTHONPATH": str(APPS)}


def _schedd(count, env):
    with Arena() as arena:
        return _call(arena, sys.executable, "on_schedd", count, _start_schedd(arena, env))


def _peer(app, worker, count, env, *, on_redis=False, set_up=None):
    """`worker` is a command of the peers' environment, and `set_up` is Python's arguments."""
    python = supplies.python(PEERS)
    with Arena() as arena:
        env = {**env, "PYTHONPATH": str(APPS)}
        if on_redis:
            env["REDIS"] = f"redis://127.0.0.1:{arena.redis(True, env)}"
        else:  # or the worker and the caller would both create the tables
            arena.run(python, *(set_up or ["-m", app]), env=env)
        program, *arguments = worker.split()
        arena.spawn(python.with_name(program), *arguments, env=env)
        return _call(arena, python, app, count, env)


def _best(tries):
    return {measure: min(figures[measure] for figures in tries) for measure in (P50, P99)}


def _huey(count, env):
    worker = "huey_consumer on_huey.huey -q -n -d {0} -m {0} -b 1"
    return _best([_peer("on_huey", worker.format(pause), count, env) for pause in _POLL_SECONDS])


def _huey_on_redis(count, env):
    return _peer("on_huey", "huey_consumer on_huey.huey -q -n", count, env, on_redis=True)


def _dramatiq(count, env):
    worker = "dramatiq on_dramatiq --processes 1 --threads 1"
    # It sleeps for a whole number of milliseconds below this: none at all, or one.
    envs = [{**env, "dramatiq_worker_timeout": timeout} for timeout in "12"]
    return _best([_peer("on_dramatiq", worker, count, env, on_redis=True) for env in envs])


def _potatoq(count, env, on_redis=False):
    worker = "potatoq -A on_potatoq:app worker -c 1 -l WARNING --no-scheduler"
    return _peer("on_potatoq", worker, count, env, on_redis=on_redis)


def _django(count, env):
    worker = "python -m on_django db_worker -v 0 --no-startup-delay --interval {}"
    migrate = ["-m", "on_django", "migrate"]
    workers = map(worker.format, _POLL_SECONDS)
    return _best([_peer("on_django", worker, count, env, set_up=migrate) for worker in workers])


def _table(plan, title, count, env, rounds):
    table = Table(
        title,
        f"{count} calls of `add(a, b)`, one at a time, to one idle worker. SQLite has full sync "
        "and Redis has `appendfsync always`. A peer whose worker polls has the better of two "
        "intervals, where it has a setting for that.",
        {P50: [Ratio(0.5)], P99: [Ratio(0.5)]},
    )
    table.fill("schedd", _schedd, count, env, rounds=rounds)
    for name, measure, *arguments in plan.peers(
        ("huey, SQLite", _huey),
        ("huey, Redis", _huey_on_redis),
        ("Dramatiq", _dramatiq),
        ("potatoq, SQLite", _potatoq),
        ("potatoq, Redis", _potatoq, True),
        ("django-tasks-db", _django),
    ):
        table.fill(name, measure, count, env, *arguments, rounds=rounds)
    return table


def roundtrip(plan):
    yield _table(plan, "Enqueue to result", plan.size(300), {}, plan.rounds)
    slow = {"LD_PRELOAD": str(supplies.compiled("slow_fsync", "-shared", "-fPIC"))}
    yield _table(plan, "The same with 5 ms added to each sync, one round", plan.size(100), slow, 1)


def _import_times(repeats):
    timing = "from time import perf_counter as now; began = now(); {}; print(now() - began)"
    with Arena() as arena:
        env = _start_schedd(arena)

        def milliseconds(code):
            return float(arena.run(sys.executable, "-c", timing.format(code), env=env)) * 1000

        return {
            f"{name}, ms": median(milliseconds(code) for _ in range(repeats))
            for name, code in (_IMPORTS | _FIRST_CALL).items()
        }


def imports(plan):
    repeats = 4 * plan.rounds + 3
    table = Table(
        "Importing",
        f"In a new interpreter, without its own start. The median of {repeats}.",
        {f"{name}, ms": [Limit(10)] for name in _IMPORTS},
    )
    table.fill("schedd", _import_times, repeats)
    yield table
