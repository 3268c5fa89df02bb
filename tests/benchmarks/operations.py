"""How long each way of steering takes, as a command and as a call, at three sizes."""

import time
from datetime import UTC, datetime, timedelta

from tests.benchmarks.arena import Arena, timed
from tests.benchmarks.instance import Schedd
from tests.benchmarks.queues import wait_for_success
from tests.benchmarks.report import Table

_RUNS_A_JOB = 10
_DAYS = 365


def _start(arena, jobs):
    """A daemon with idle jobs, a history, a paused daily flow and a flow that needs approval."""
    schedd = Schedd(arena, history_max_runs=jobs * _RUNS_A_JOB)
    schedd.load(arena.idle_jobs(jobs - 10))
    schedd.write_task("busy", "nothing", worker="warm")
    schedd.write_job("small", command="true")
    step = {"command": "true"}
    schedd.write_job("etl", schedule="0 0 * * *", steps={"dump": step, "load": step})
    schedd.write_job("ship", steps={"build": step, "publish": step | {"approve": True}})
    schedd.start()
    client = schedd.client()
    runs = client.enqueue_many("busy", [None] * jobs * _RUNS_A_JOB)
    wait_for_success(client, runs[-1])
    client.pause("etl")
    return schedd, client, runs


def _awaiting_approval(arena, client):
    flow = client.trigger("ship")
    arena.until(lambda: client.history("ship:publish", state="waiting"), "the wait for approval")
    return flow


def _operations(jobs):
    with Arena() as arena:
        schedd, client, runs = _start(arena, jobs)
        today = datetime.now(UTC).date()
        first, last = str(today - timedelta(_DAYS)), str(today - timedelta(1))
        seconds = {}

        def command(line, *more):
            seconds[f"`{line}`"] = timed(schedd.run, *line.split(), *more)

        def call(name, *arguments, **options):
            began = time.perf_counter()
            reply = getattr(client, name)(*arguments, **options)
            seconds[f"`Client.{name}`"] = time.perf_counter() - began
            return reply

        command("approve", _awaiting_approval(arena, client))
        call("approve", flow := _awaiting_approval(arena, client))
        call("wait_flow", flow)
        call("flow", flow)
        call("retry", flow, from_step="ship:publish", dry_run=True)
        command("backfill etl", "--from", first, "--to", last)
        command("cancel etl")
        call("backfill", "etl", first, last)
        call("cancel", "etl")
        command("retry etl")
        command("drain")
        command("undrain")
        call("drain")
        call("undrain")
        command("at in 1 hour -- true")
        call("enqueue", "small", delay=3600, unique=True)
        call("get_runs", runs[:1000])
        call("history", "busy", since="1h")
        command("history idle*")
        command("pause idle*")
        command("resume idle*")
        command("audit")
        command("plan")
        command("backup", arena.path / "backup")
        return {f"{name}, ms": figure * 1000 for name, figure in seconds.items()}


def operations(plan):
    table = Table(
        "Commands and calls that steer",
        f"Each is timed once. The history has {_RUNS_A_JOB} runs for each job. `etl` is a paused "
        f"flow of two steps, and its backfill is of {_DAYS} days. `idle*` matches nearly all jobs. "
        "`get_runs` asks for up to 1,000 runs.",
    )
    for jobs in (20, plan.size(10_000), plan.size(100_000)):
        table.fill(f"{jobs:,} jobs", _operations, jobs)
    yield table
