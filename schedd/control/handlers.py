"""The control operations. `operation.py` says how one is defined."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from schedd.config.enqueue import check_enqueue, check_key, refuse_built_in
from schedd.control.connection import MAX_ITEMS
from schedd.control.operation import (
    OPERATIONS,
    Access,
    Caller,
    Context,
    DaemonContext,
    Route,
    Steps,
    operation,
)
from schedd.control.parameters import About
from schedd.control.replies import Awaited, Cancelled, Enqueued, as_added, as_changed, as_retried
from schedd.control.reports.runs import run_report
from schedd.engine.actions import Request
from schedd.errors import (
    Conflict,
    InvalidRequest,
    NotFound,
    PermissionDenied,
    ScheddError,
    Unavailable,
)
from schedd.lifecycle import FINAL, shown_state
from schedd.model import MAX_WAITING, RunRecord
from schedd.store import intake, lookup, reader
from schedd.store.budget import bytes_for_runs
from schedd.store.database import Database
from schedd.system import space

__all__ = ["OPERATIONS"]

_TURN_SECONDS = 0.02

RunId = Annotated[int, About(minimum=1)]
Count = Annotated[int, About(minimum=1, maximum=MAX_ITEMS)]
Reason = Annotated[str, About("A note to show with the pause.")]
Since = Annotated[float, About("Only runs that failed at this time or later.", time="past")]
DryRun = Annotated[bool, About("Count the runs, and retry none.")]

_SETTLE_SECONDS = 10
_LONGEST_WAIT = 30.0
_BYTES_A_REPLY = 2 * 2**20
_REPORTS_A_REPLY = 250


# Adding runs. With `client` and `serial`, asking again adds nothing and gets the same reply.


@operation(access=Access.ENQUEUER)
def enqueue(
    context: DaemonContext,
    caller: Caller,
    *,
    job: str,
    items: list[str | None],
    priority: int = 0,
    delay: float | None = None,
    at: float | None = None,
    key: str | None = None,
    more: bool = False,
    client: str | None = None,
    serial: int = 0,
) -> Steps[Enqueued | None]:
    """Add a run for each item, which is its data as JSON text or None.

    With `more`, the items are put aside for the next request on this connection, and all are
    added with the last one or not at all.
    """
    engine, store, database = context.engine, context.store, context.store.database
    if caller.is_admin:
        _require_job(context, job)
    else:
        yield from _require_right(context, caller, job)
        if caller.is_gone:  # during a lookup, and so nothing would drop what it puts aside
            return None
    if not 0 < len(items) <= MAX_ITEMS:
        raise InvalidRequest(f"One request holds 1 to {MAX_ITEMS} items.")
    checked = check_enqueue(job, items, engine.now, priority=priority, delay=delay, at=at, key=key)
    count = len(items) + (intake.size_of(database, caller.batch) if caller.on_leave else 0)
    if key is not None:
        check_key(key, count + more)
    sender = client and f"{caller.uid}:{client}"
    first = intake.receipt(database, sender, serial) if sender else None
    if first is None:
        if key is not None and (holder := store.with_key(job, key)):
            if not _may_see(caller, [holder.owner]):
                raise PermissionDenied("Permission denied: another user's run has this id.")
            return {"first": holder.id, "added": False, "state": shown_state(holder.state)}
        _check_backlog(context, job, count)
        _require_space(context, needs := bytes_for_runs(job, items, key), space.FOR_ENQUEUES)
        is_in_parts = more or caller.on_leave is not None
        if is_in_parts:
            intake.put_aside(database, caller.batch, items, needs)
            caller.on_leave = partial(intake.abandon, database, caller.batch) if more else None
        if more:
            return None
        first = store.reserve(count)
        owner = None if caller.is_admin else caller.uid
        request = Request(job, "enqueue", None, priority, checked.due or 0.0, key, owner)
        if is_in_parts:
            intake.accept(store, caller.batch, first, request._asdict())
            context.is_unpacking = True
        else:
            engine.submit(request, items, first)
        if sender:
            intake.give_receipt(database, sender, serial, first, engine.now)
    elif more:
        return None
    while context.is_unpacking and intake.holds_from(database, job, first):
        caller.outcome = {"first": first, "added": True}
        yield None
    return {"first": first, "added": True}


@operation(Route("trigger", "/jobs/{job}/trigger", "Run a job now", present=as_added))
def trigger(
    context: DaemonContext, caller: Caller, *, job: str, client: str | None = None, serial: int = 0
) -> int:
    """Run a job now, even if it is paused. Returns the run's id."""
    refuse_built_in(job)
    context.require_job(job)
    engine, database = context.engine, context.store.database
    sender = client and f"{caller.uid}:{client}"
    if sender and (known := intake.receipt(database, sender, serial)):
        return known
    _check_backlog(context, job, 1)
    _require_space(context, bytes_for_runs(job, [None]), space.FOR_TRIGGERS)
    run = engine.submit(Request(job, "manual"))
    if sender:
        intake.give_receipt(database, sender, serial, run.id, engine.now)
    return run.id


def _require_job(context: DaemonContext, job: str) -> None:
    """Refuse unless some host has the job."""
    refuse_built_in(job)
    if not (context.cluster and job in context.cluster.membership):
        context.require_job(job)


def _require_right(context: DaemonContext, caller: Caller, job: str) -> Steps[None]:
    """Refuse unless the job's file, as it is now, has the caller in `enqueue_users`."""
    if (yield from context.may_enqueue(caller.uid, job)):
        try:
            _require_job(context, job)  # which reads the file again if it has changed
        except ScheddError:
            pass  # the text may name other jobs, or quote the file
        else:
            if (yield from context.may_enqueue(caller.uid, job)):
                return
    raise PermissionDenied(
        f'Permission denied: no job "{job}" has uid {caller.uid} in its enqueue_users.'
    )


def _require_space(context: DaemonContext, needs: int, use: float) -> None:
    if not context.store.budget.grant(needs, use):
        raise Unavailable(
            f"The disk of {context.store.database.path.parent} has too little space for this, "
            "beside what is kept for the runs it has and for slots. Nothing was added."
        )


def _check_backlog(context: DaemonContext, job: str, count: int) -> None:
    held = context.store.total(job, "open")
    if context.is_unpacking:
        held += intake.size_of(context.store.database, job)
    if held + count > MAX_WAITING:
        raise Conflict(
            f'The queue of "{job}" is full: the limit is {MAX_WAITING:,} runs. Nothing was added.'
        )


# Waiting for runs.


@operation(access=Access.ENQUEUER)
def wait_for_reports(
    context: DaemonContext, caller: Caller, *, first: int, count: Count = 1, timeout: float = 0
) -> Steps[Awaited]:
    """Reply once `count` runs from `first` on have all ended, or at the timeout."""
    describe = partial(_report, context.store.database, reader.host_name(context.store.database))
    return _wait(context, caller, range(first, first + count), timeout, describe, _REPORTS_A_REPLY)


@operation(access=Access.ENQUEUER)
def wait(
    context: DaemonContext, caller: Caller, *, first: int, count: Count = 1, timeout: float = 0
) -> Steps[Awaited]:
    """`wait_for_reports` as the `Client` of 0.1.0 asks for it."""
    return _wait(context, caller, range(first, first + count), timeout, _as_in_0_1_0, MAX_ITEMS)


def _wait(
    context: DaemonContext,
    caller: Caller,
    ids: range,
    timeout: float,
    describe: Callable[[RunRecord], dict[str, Any]],
    most: int,
) -> Steps[Awaited]:
    database, deadline = context.store.database, time.monotonic() + min(timeout, _LONGEST_WAIT)
    if ids[0] < 1 or ids[-1] >= context.store.next_run:
        _require_own(caller, [None])
        raise NotFound(f"There is no run {ids[0] if ids[0] < 1 else ids[-1]}.")
    # A run that has its id and no row yet must not be taken for one that was pruned.
    while context.is_unpacking and (owners := intake.owners_of_packed(database, ids)):
        _require_own(caller, owners)
        yield None
    rows = intake.states(database, ids)
    _require_own(caller, (owner for _, _, owner in rows))
    unfinished = {run for run, state, _ in rows if state not in FINAL}
    while unfinished and not caller.is_gone and time.monotonic() < deadline:
        yield deadline
        unfinished -= unfinished & context.just_closed
    if unfinished:
        return {"unfinished": len(unfinished), "runs": [], "count": len(ids)}
    runs: list[dict[str, Any]] = []
    size = 0
    for run in intake.records(database, ids):
        if size > _BYTES_A_REPLY or len(runs) == most:
            return {"unfinished": 0, "runs": runs, "count": run.id - ids[0]}
        _require_own(caller, [run.owner])
        if run.state not in FINAL:  # it was retried a moment after it ended
            return {"unfinished": 1, "runs": [], "count": len(ids)}
        runs.append(describe(run))
        size += len(run.result or "") + len(run.progress or "")
    return {"unfinished": 0, "runs": runs, "count": len(ids)}


def _report(database: Database, host: str, run: RunRecord) -> dict[str, Any]:
    """A run's report, with what the job wrote left as JSON text: the loop parses none of that."""
    written = {"result": run.result, "progress": run.progress}
    bare = replace(run, result=None, progress=None) if run.result or run.progress else run
    return {**run_report(bare, lookup.attempts(database, [run]).get(run.id, []), host), **written}


def _as_in_0_1_0(run: RunRecord) -> dict[str, Any]:
    """A run that has ended. That client fails on any other field, state or type of value."""
    return {
        "id": run.id,
        "job": run.job,
        "trigger": run.trigger,
        "priority": run.priority,
        "slot": run.slot,
        "attempt": run.attempt,
        "key": run.key,
        "state": run.state,
        "created": run.created,
        "due": 0.0,
        "host": run.host,
        "waited_for": run.waited_for,
        "started": run.started,
        "finished": run.finished,
        "exit_code": run.exit_code,
        "cpu": run.cpu,
        "memory": run.memory,
        "result": run.result,
        "progress": run.progress,
        "reason": run.reason,
        "count": run.count,
        "last_slot": run.last_slot,
    }


def _may_see(caller: Caller, owners: Iterable[int | None]) -> bool:
    return caller.is_admin or all(owner == caller.uid for owner in owners)


def _require_own(caller: Caller, owners: Iterable[int | None]) -> None:
    if not _may_see(caller, owners):
        raise PermissionDenied("Permission denied: you can wait only for runs that you enqueued.")


# Steering. Each takes one of `run`, `job` and `all`.


@operation(
    Route("pause", "/jobs/{job}/pause", "Pause a job", ["reason"], as_changed), works_offline=True
)
def pause(
    context: Context,
    caller: Caller,
    *,
    job: str | None = None,
    all: bool = False,
    reason: Reason | None = None,
) -> list[str]:
    """Returns the jobs that were not paused before."""
    if job and job.startswith("@"):
        raise InvalidRequest(f'"{job}" is built in, and cannot be paused: alerts must go out.')
    text = f"paused: {reason}" if reason else "paused"
    return [name for name in _jobs(context, job, all) if context.engine.pause(name, text)]


@operation(Route("resume", "/jobs/{job}/resume", "Resume a job", present=as_changed))
def resume(
    context: Context, caller: Caller, *, job: str | None = None, all: bool = False
) -> Steps[list[str]]:
    """Returns the jobs that were paused."""
    resumed, turn_ends = [], time.monotonic() + _TURN_SECONDS
    for name in _jobs(context, job, all):
        if context.engine.job(name) and context.engine.resume(name):  # it may be removed by now
            resumed.append(name)
        if time.monotonic() > turn_ends:  # each one searches its schedule
            yield None
            turn_ends = time.monotonic() + _TURN_SECONDS
    return resumed


@operation(
    Route("cancel", "/jobs/{job}/cancel", "Cancel all of a job's runs"),
    Route("cancel_run", "/runs/{run}/cancel", "Cancel a run"),
    works_offline=True,
)
def cancel(
    context: Context,
    caller: Caller,
    *,
    run: RunId | None = None,
    job: str | None = None,
    all: bool = False,
) -> Steps[Cancelled]:
    """Cancel a run, or every waiting and running run of a job."""
    engine = context.engine
    if run is not None:
        waiting, running = engine.cancel_run(_run(context, run))
        return {"waiting": waiting, "running": running}
    cancelled: Cancelled = {"waiting": 0, "running": []}
    names = context.store.jobs_with_open_runs()
    if engine.settings.cluster:  # any job may have runs on other hosts
        names = sorted({*names, *engine.job_names()})
    for name in _jobs_with_runs(context, job, all, names):
        if not (all and name.startswith("@")):
            waiting, running = yield from engine.cancel_job(name)
            cancelled["waiting"] += waiting
            cancelled["running"] += running
    return cancelled


# A daemon of 0.1.0 passes over arguments that it does not know, and would carry out a dry run.
# It refuses this name.
@operation(
    Route(
        "retry", "/jobs/{job}/retry", "Retry a job's failed runs", ["since", "dry_run"], as_retried
    ),
    Route(
        "retry_run", "/runs/{run}/retry", "Retry a failed or cancelled run", ["dry_run"], as_retried
    ),
    former_name="retry",
)
def retry_runs(
    context: Context,
    caller: Caller,
    *,
    run: RunId | None = None,
    job: str | None = None,
    all: bool = False,
    since: Since | None = None,
    dry_run: DryRun = False,
) -> Steps[int]:
    """Try a run again, or the failed runs of a job. Returns how many it took."""
    if run is None:
        if job and not context.engine.job(job) and _has_shared_failures(context, job):
            return (yield from context.engine.retry_job(job, since or 0.0, dry_run=dry_run))
        count = 0
        for name in _jobs_with_runs(context, job, all, context.store.jobs_with_failures()):
            if context.engine.job(name):
                count += yield from context.engine.retry_job(name, since or 0.0, dry_run=dry_run)
        return count
    if since is not None:
        raise InvalidRequest(
            '"since" chooses among the runs of a job, so it does not go with a run.'
        )
    record = _run(context, run)
    if not (record.ref and record.trigger == "enqueue"):  # which any host of a cluster may run
        context.require_job(record.job)
    context.engine.retry_run(record, dry_run=dry_run)
    return 1


@operation()
def hold(
    context: DaemonContext, caller: Caller, *, pid: int, concurrency: int
) -> Steps[str | None]:
    """Count a `run-once` that has written its hold. Returns what is in its way, if anything."""
    engine, holds = context.engine, context.holds
    holds.refresh()
    allocation = holds.allocation_of(pid)
    deadline = time.monotonic() + _SETTLE_SECONDS
    while allocation and not engine.is_settled(allocation) and time.monotonic() < deadline:
        yield deadline
        allocation = holds.allocation_of(pid)  # it may have been killed meanwhile
    if allocation is None:
        raise NotFound("The daemon cannot see this process. Is it in another container?")
    obstacle, job = engine.obstacle_to(allocation, concurrency), engine.job(allocation.name)
    if not obstacle and context.cluster and job:
        return (yield from context.cluster.obstacle_to(pid, job))
    return obstacle


def _jobs(context: Context, job: str | None, every: bool) -> list[str]:
    if every:  # but not the built-in jobs: alerts must still go out
        return [name for name in context.all_jobs() if not name.startswith("@")]
    context.require_job(name := _required(job))
    return [name]


def _jobs_with_runs(context: Context, job: str | None, every: bool, names: list[str]) -> list[str]:
    """All of `names`, or the one job. Runs outlast a job's file, so it need not have one."""
    if every:
        return names
    name = _required(job)
    if name not in names:
        context.require_job(name)
    return [name]


def _has_shared_failures(context: Context, job: str) -> bool:
    """Whether the job has failed runs that any host of a cluster may run."""
    return any(run.ref for run in context.store.failed_enqueued(job, 0).runs)


def _required(job: str | None) -> str:
    if job is None:
        raise InvalidRequest('"job" is missing.')
    return job


def _run(context: Context, run: int) -> RunRecord:
    if (record := context.store.get(run)) is None:
        raise NotFound(f"There is no run {run}. `schedd history` lists the runs.")
    return record
