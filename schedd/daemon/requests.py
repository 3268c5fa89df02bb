"""The operations of the control socket. Each docstring gives the arguments and the reply."""

import os
import time
from collections.abc import Callable
from types import GeneratorType
from typing import Any

from schedd import __version__
from schedd.config.job import Job
from schedd.daemon import enqueuing
from schedd.daemon.arguments import Arguments
from schedd.daemon.loop import NEVER
from schedd.daemon.scheduler import RUNS_A_TURN, Scheduler
from schedd.daemon.server import Answer, Peer
from schedd.engine import steering
from schedd.engine.state import Entry
from schedd.errors import ScheddError
from schedd.model import FAILED, Run

_SETTLE_SECONDS = 10


def answer(scheduler: Scheduler, peer: Peer, request: dict[str, Any]) -> Answer:
    arguments = Arguments(request)
    op = arguments.required("op", str)
    if op not in _OPERATIONS:
        raise ScheddError(f"The daemon (version {__version__}) does not know {op!a}. Restart it.")
    if not peer.is_admin and op not in ("enqueue", "wait"):
        raise ScheddError(f"Permission denied: only the daemon's user may {op}. Use sudo.")
    while not scheduler.is_ready and op != "status":
        yield NEVER
    reply = _OPERATIONS[op](scheduler, peer, arguments)
    return (yield from reply) if isinstance(reply, GeneratorType) else reply


def _status(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> dict[str, Any]:
    """What only a live daemon knows."""
    return {
        "pid": os.getpid(),
        "version": __version__,
        "since": scheduler.since,
        "ready": scheduler.is_ready,
        "faults": scheduler.faults(),
        **({"cluster": scheduler.cluster.report()} if scheduler.cluster else {}),
    }


def _reload(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> Answer:
    """Read every file again: {added, changed, removed: [job], broken: {job: error}, errors}."""
    changes = yield from scheduler.reload()
    catalog, reloader = scheduler.catalog, scheduler.reloader
    report: dict[str, Any] = {"added": [], "changed": [], "removed": []}
    for name, change in sorted(changes.items()):
        report[change].append(name)
    report["jobs"] = len(catalog.signatures)
    report["broken"] = catalog.conflicts | catalog.errors
    report["errors"] = [*filter(None, (reloader.settings_error, reloader.folder_error))]
    return report


def _pause(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> list[str]:
    """job or all; reason. The reply lists the jobs that were not paused before."""
    note = arguments.optional("reason", str)
    reason = f"paused: {note}" if note else "paused"
    entries = _entries(scheduler, arguments)
    return [entry.job.name for entry in entries if steering.pause(scheduler.engine, entry, reason)]


def _resume(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> list[str]:
    """job or all. The reply lists the jobs that were paused."""
    entries = _entries(scheduler, arguments)
    return [entry.job.name for entry in entries if steering.resume(scheduler.engine, entry)]


def _cancel(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> Answer:
    """run, job or all. The reply is {"waiting": how many were cancelled, "running": [run]}."""
    engine = scheduler.engine
    if run := _run(scheduler, arguments):
        if not steering.cancel(engine, run, steering.CANCELLED):
            raise ScheddError(f"Run {run.id} has already ended: {run.state}.")
        is_active = run.id in engine.places
        return {"waiting": int(not is_active), "running": [run.id] * is_active}
    cancelled, stopped = 0, []
    names = scheduler.ledger.jobs_with_open_runs()
    if engine.fleet:  # any job may have runs on other hosts
        names = sorted({*names, *engine.jobs})
    for name in _names_with_runs(scheduler, arguments, names):
        if name.startswith("@") and arguments.optional("all", bool):
            continue
        if engine.fleet and (name not in engine.jobs or engine.fleet_of(engine.jobs[name].job)):
            engine.fleet.operations.append(["cancel", name])
        waiting, running = yield from scheduler.cancel_job(name)
        cancelled += waiting
        stopped += running
    return {"waiting": cancelled, "running": stopped}


def _retry(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> Answer:
    """run, job or all. The reply is the number of runs that now wait again.

    For a job: every failed run that was enqueued, and the latest other one if none succeeded since.
    """
    engine, ledger = scheduler.engine, scheduler.ledger
    if run := _run(scheduler, arguments):
        if run.state not in (*FAILED, "cancelled"):
            raise ScheddError(
                f"Run {run.id} is {run.state.replace('claimed', 'starting')}, and only one that "
                "failed or was cancelled can be retried. To run the job now: schedd trigger"
            )
        scheduler.entry(run.job)
        steering.retry(engine, run)
        return 1
    count = 0
    for name in _names_with_runs(scheduler, arguments, ledger.jobs_with_failures()):
        if (entry := engine.jobs.get(name)) is None:
            continue
        after, state = 0, entry.state
        while failed := ledger.failed(name, after, RUNS_A_TURN):
            after = failed[-1].id
            for run in failed:
                if run.trigger == "enqueue" or run.id == state.last_failure > state.last_success:
                    steering.retry(engine, run)
                    count += 1
            yield None
    return count


def _hold(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> Answer:
    """pid, concurrency: of a `run-once` that has written its hold. Replies what is in its way."""
    scheduler.holds.refresh()
    engine, pid = scheduler.engine, arguments.required("pid", int)
    place = scheduler.holds.places.get(pid)
    if place is None:
        raise ScheddError("The daemon cannot see this process. Is it in another container?")
    deadline = time.monotonic() + _SETTLE_SECONDS
    while not steering.is_settled(engine, place) and time.monotonic() < deadline:
        yield deadline
    job = Job(place.name, "", {"concurrency": arguments.required("concurrency", int)})
    obstacle, entry = steering.refusal(engine, place, job), engine.jobs.get(place.name)
    if not obstacle and scheduler.cluster and entry and engine.fleet_of(entry.job):
        return (yield from scheduler.cluster.obstacle_to(pid, entry))
    return obstacle


def _entries(scheduler: Scheduler, arguments: Arguments) -> list[Entry]:
    if arguments.optional("all", bool):  # but not the built-in jobs: alerts must still go out
        return [entry for name, entry in scheduler.engine.jobs.items() if name[0] != "@"]
    return [scheduler.entry(arguments.required("job", str))]


def _names_with_runs(scheduler: Scheduler, arguments: Arguments, names: list[str]) -> list[str]:
    """Runs outlast their job's file, so a job that is gone can still be named."""
    if arguments.optional("all", bool):
        return names
    name = arguments.required("job", str)
    return [name if name in names else scheduler.entry(name).job.name]


def _run(scheduler: Scheduler, arguments: Arguments) -> Run | None:
    run_id = arguments.optional("run", int)
    if run_id is None:
        return None
    run = scheduler.ledger.get(run_id)
    if run is None:
        raise ScheddError(f"There is no run {run_id}. `schedd history` lists the runs.")
    return run


_OPERATIONS: dict[str, Callable[[Scheduler, Peer, Arguments], Any]] = {
    "cancel": _cancel,
    "enqueue": enqueuing.enqueue,
    "hold": _hold,
    "pause": _pause,
    "reload": _reload,
    "resume": _resume,
    "retry": _retry,
    "status": _status,
    "trigger": enqueuing.trigger,
    "wait": enqueuing.wait,
}
