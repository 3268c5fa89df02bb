"""Waiting for runs and flows to end."""

import time
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from schedd.control.access import Access
from schedd.control.connection import MAX_FLOWS, MAX_ITEMS
from schedd.control.handlers.targets import may_see
from schedd.control.operation import Caller, Context, DaemonContext, Steps, operation
from schedd.control.parameters import MAX_JSON_INTEGER, About
from schedd.control.replies import Awaited, AwaitedFlows, FlowResult, StepProgress
from schedd.control.reports.own_flows import own_part
from schedd.control.reports.runs import run_report
from schedd.errors import InvalidRequest, NotFound, PermissionDenied
from schedd.lifecycle import FINAL
from schedd.model import Flow, RunRecord, taken_by
from schedd.store import concealing, intake, lookup, reader, wait_lookup
from schedd.store.database import Database
from schedd.text import iso

Count = Annotated[int, About(minimum=1, maximum=MAX_ITEMS)]
FlowCount = Annotated[int, About(minimum=1, maximum=MAX_FLOWS)]

_LONGEST_WAIT = 30.0
_POLL_SECONDS = 1.0
_BYTES_A_REPLY = 2 * 2**20
_REPORTS_A_REPLY = 250


@operation(access=Access.WAITER, is_action=False)
def wait_for_reports(
    context: DaemonContext,
    caller: Caller,
    *,
    first: int,
    count: Count = 1,
    timeout: float = 0,
    brief: bool = False,
) -> Steps[Awaited]:
    """Reply once `count` runs from `first` on have all ended, or at the timeout.

    With `brief`, the report of a run that has succeeded holds little but its result.
    """
    database = context.store.database
    host = "" if brief else reader.host_name(database)

    def describe(run: RunRecord) -> dict[str, Any]:
        if brief and run.state == "succeeded":
            return {"id": run.id, "state": run.state, "result": run.result, "progress": None}
        return _report(database, host or reader.host_name(database), run)

    return _wait(context, caller, range(first, first + count), timeout, describe, _REPORTS_A_REPLY)


@operation(access=Access.WAITER, is_action=False)
def wait(
    context: DaemonContext, caller: Caller, *, first: int, count: Count = 1, timeout: float = 0
) -> Steps[Awaited]:
    """`wait_for_reports` as the `Client` of 0.1.0 asks for it."""
    return _wait(context, caller, range(first, first + count), timeout, _as_in_0_1_0, MAX_ITEMS)


@operation(access=Access.WAITER, is_action=False)
def get_runs(
    context: DaemonContext, caller: Caller, *, ids: list[int]
) -> list[dict[str, Any] | None]:
    """The reports of these runs as they stand, or of as many of the first as fit in a reply.

    None stands for a run that the history does not hold, or that is not the caller's.
    """
    if not all(type(run) is int and 0 < run <= MAX_JSON_INTEGER for run in ids[:_REPORTS_A_REPLY]):
        raise InvalidRequest('"ids" must be a list of the ids of runs.')
    return _reports(context, caller, ids)


def _reports(context: Context, caller: Caller, ids: list[int]) -> list[dict[str, Any] | None]:
    database, size = context.store.database, 0
    host, reports = reader.host_name(database), list[dict[str, Any] | None]()
    for run in map(context.store.get, ids[:_REPORTS_A_REPLY]):
        if run is None or not may_see(caller, [(run.job, run.owner)]):
            reports.append(None)
            continue
        reports.append(_report(database, host, _as_seen(caller, run)))
        if (size := size + len(run.result or "") + len(run.progress or "")) > _BYTES_A_REPLY:
            break
    return reports


@operation(access=Access.WAITER, is_action=False)
def wait_for_any(
    context: DaemonContext, caller: Caller, *, ids: list[int], timeout: float = 0
) -> Steps[list[tuple[int, dict[str, Any] | None]]]:
    """Reply once one of the runs has ended, or at the timeout, with those that have.

    Each comes as its id and what `get_runs` gives. A run for which that is None counts as ended.
    """
    if len(ids) > MAX_ITEMS or not all(type(run) is int for run in ids):
        raise InvalidRequest(f'"ids" must be a list of up to {MAX_ITEMS} ids of runs.')
    deadline = time.monotonic() + min(timeout, _LONGEST_WAIT)
    rows = wait_lookup.open_among(context.store.database, ids)
    unfinished = {run for run, job, owner in rows if may_see(caller, [(job, owner)])}
    ended = [run for run in ids if run not in unfinished]
    while not ended and not caller.is_gone and time.monotonic() < deadline:
        yield deadline
        ended = sorted(unfinished & context.just_closed)
    if impossible := [run for run in ended if not 0 < run <= MAX_JSON_INTEGER]:
        return [(run, None) for run in impossible]
    reports = zip(ended, _reports(context, caller, ended), strict=False)
    # A run may be retried a moment after it has ended.
    return [(run, it) for run, it in reports if it is None or it["state"] in FINAL]


def _wait(
    context: DaemonContext,
    caller: Caller,
    ids: range,
    timeout: float,
    describe: Callable[[RunRecord], dict[str, Any]],
    most: int,
) -> Steps[Awaited]:
    database, deadline = context.store.database, time.monotonic() + min(timeout, _LONGEST_WAIT)
    rows = yield from _visible_states(context, caller, ids)
    unfinished = {run for run, state, *_ in rows if state not in FINAL}
    while unfinished and not caller.is_gone and time.monotonic() < deadline:
        yield deadline
        unfinished -= unfinished & context.just_closed
    if unfinished:
        return {"unfinished": len(unfinished), "runs": [], "count": len(ids)}
    runs: list[dict[str, Any]] = []
    size = 0
    for run in wait_lookup.records(database, ids):
        if size > _BYTES_A_REPLY or len(runs) == most:
            return {"unfinished": 0, "runs": runs, "count": run.id - ids[0]}
        _require_own(caller, [(run.job, run.owner)])
        if run.state not in FINAL:  # it was retried a moment after it ended
            return {"unfinished": 1, "runs": [], "count": len(ids)}
        runs.append(describe(_as_seen(caller, run)))
        size += len(run.result or "") + len(run.progress or "")
    return {"unfinished": 0, "runs": runs, "count": len(ids)}


@operation(access=Access.WAITER, is_action=False)
def wait_for_flows(
    context: DaemonContext,
    caller: Caller,
    *,
    first: int,
    count: FlowCount = 1,
    timeout: float = 0,
    with_steps: bool = False,
) -> Steps[AwaitedFlows]:
    """Reply once the flow of the run `first` has ended, or at the timeout.

    The reply goes on to the runs after it, as far as their flows have ended too. A run that nothing
    follows is a flow by itself. For a slot that another host's backfill took, that flow counts.
    """
    store, ids = context.store, range(first, first + count)
    deadline = time.monotonic() + min(timeout, _LONGEST_WAIT)
    yield from _visible_states(context, caller, ids)
    awaited = wait_lookup.open_flows(store.database, ids[:1]).get(first)
    while awaited and not caller.is_gone and time.monotonic() < deadline:
        yield deadline
        if awaited in context.just_closed:
            awaited = wait_lookup.open_flows(store.database, ids[:1]).get(first)
    while not caller.is_gone and time.monotonic() < deadline and _is_elsewhere(context, first):
        next_poll = min(deadline, time.monotonic() + _POLL_SECONDS)
        while time.monotonic() < next_poll:
            yield next_poll
    stand_ins = store.flows.left_to_other_hosts(ids)
    unfinished = {*wait_lookup.open_flows(store.database, ids)}
    unfinished |= {run for run, other in stand_ins.items() if _is_awaited(context, run, other)}
    ended = range(first, min(unfinished, default=ids.stop))
    results = {
        run.id: _flow_result(context, caller, store.get(stand_ins.get(run.id) or 0) or run)
        for run in wait_lookup.records(store.database, ended, with_results=False)
    }
    reply: AwaitedFlows = {"unfinished": len(unfinished), "flows": list(map(results.get, ended))}
    if with_steps and (run := store.get(first)) and caller.rights.sees(run.job):
        flow = store.flows.get(run.flow or 0)
        reply["steps"] = _steps(context, caller, flow) if flow else []
    return reply


def _is_elsewhere(context: DaemonContext, run: int) -> bool:
    """Whether another host has taken this run's slot, and has yet to report the end."""
    pairs = context.store.flows.left_to_other_hosts(range(run, run + 1)).items()
    return any(_is_awaited(context, *pair) for pair in pairs)


def _is_awaited(context: DaemonContext, own: int, other: int | None) -> bool:
    """Whether the end is still to be reported of the flow that another host runs for `own`."""
    if other is not None:
        return bool(wait_lookup.open_flows(context.store.database, range(other, other + 1)))
    run = context.store.get(own)
    if not (context.cluster and run and (job := context.engine.job(run.job))):
        return False
    # A file of steps is adopted when its host goes silent. Of any other job nothing more is heard.
    hosts = context.cluster.membership.names(with_silent=bool(job.steps))
    return run.reason in [taken_by(host) for host in hosts]


def _flow_result(context: Context, caller: Caller, run: RunRecord) -> FlowResult:
    """How the flow of this run has ended. An operator is told of their own part of it."""
    flow, sees = context.store.flows.get(run.flow or 0), caller.rights.sees
    if flow and sees(run.job) and not all(map(sees, flow.nodes)):
        flow, step = own_part(flow, context.store.flows.steps(flow.id), sees)
    else:
        step = context.engine.deciding_step(flow) if flow and flow.state != "succeeded" else None
    job, slot = (flow.job, flow.slot) if flow else (run.job, run.slot or run.as_of)
    defined = context.engine.job(job)
    result: FlowResult = {
        "id": flow.id if flow else run.id,
        "job": job,
        "slot": iso(slot, defined.zone if defined else None) if slot else None,
        "state": flow.state if flow else run.state,
        "reason": None,
        "exit_code": None,
    }
    if result["state"] == "succeeded":
        return result
    if not caller.rights.sees_all:
        run, step = concealing.in_run(run, sees), step and concealing.in_step(step, sees)
    if step is None or step.run == run.id:
        result["reason"], result["exit_code"] = step.reason if step else run.reason, run.exit_code
    elif sees(step.job):
        deciding = context.store.get(step.run or 0)
        result["reason"] = ": ".join(dict.fromkeys(filter(None, (step.cause, step.reason))))
        result["exit_code"] = deciding.exit_code if deciding else None
    else:
        result["reason"] = "a job that follows it did not succeed"
    return result


def _steps(context: Context, caller: Caller, flow: Flow) -> list[StepProgress]:
    """The steps that are decided and that the caller sees, in the flow's order."""
    steps = context.store.flows.steps(flow.id)
    if not (rights := caller.rights).sees_all:
        steps = [concealing.in_step(step, rights.sees) for step in steps if rights.sees(step.job)]
    stored = {step.job: step for step in steps}
    held = {run.id for run in context.store.flows.awaiting_approval(flow.id)}
    return [
        {
            "job": name,
            "group": node.group,
            "run": step.run,
            "state": "awaits_approval" if step.run in held else step.state,
            "reason": step.reason,
            "items": step.items,
        }
        for name, node in flow.nodes.items()
        if (step := stored.get(name)) and step.state not in ("ahead", "joining", "absent")
    ]


def _visible_states(
    context: DaemonContext, caller: Caller, ids: range
) -> Steps[list[tuple[int, str, str, int | None]]]:
    """As `wait_lookup.states`. It refuses runs that were never added, or are not the caller's."""
    database = context.store.database
    if ids[0] < 1 or ids[-1] >= context.store.next_run:
        _require_own(caller, [("", None)])
        raise NotFound(f"There is no run {ids[0] if ids[0] < 1 else ids[-1]}.")
    # A run that has its id and no row yet must not be taken for one that was pruned.
    while context.is_unpacking and (owners := intake.owners_of_packed(database, ids)):
        _require_own(caller, owners)
        yield None
    rows = wait_lookup.states(database, ids)
    _require_own(caller, (row[2:] for row in rows))
    return rows


def _as_seen(caller: Caller, run: RunRecord) -> RunRecord:
    return run if caller.rights.sees_all else concealing.in_run(run, caller.rights.sees)


def _report(database: Database, host: str, run: RunRecord) -> dict[str, Any]:
    """A run's report, with what the job wrote left as JSON text: the loop parses none of that."""
    attempts = lookup.attempts(database, [run]).get(run.id, [])
    return {**run_report(run, attempts, host, decode=lambda text: text)}


def _as_in_0_1_0(run: RunRecord) -> dict[str, Any]:
    """The report of an ended run for a client of 0.1.0, which fails on any other field or type."""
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


def _require_own(caller: Caller, runs: Iterable[tuple[str, int | None]]) -> None:
    if not may_see(caller, runs):
        hint = " Otherwise you can wait only for runs that you enqueued."
        raise PermissionDenied(f"{caller.rights.refusal(Access.VIEWER, 'see that run')}{hint}")
