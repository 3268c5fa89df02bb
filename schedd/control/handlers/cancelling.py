"""Cancelling runs, and counting what that stops in their flows."""

import sys
from collections.abc import Iterable

from schedd.control.access import Access, Role
from schedd.control.dispatch import attribution
from schedd.control.handlers.targets import (
    RunId,
    RunIds,
    find_run,
    flow_named,
    jobs_with_runs,
    own_runs,
    several,
)
from schedd.control.operation import Caller, Context, Route, Steps, operation
from schedd.control.replies import Cancelled
from schedd.control.rights import Rights
from schedd.control.state.unpacking import unpack_part
from schedd.engine.api import CANCELLED
from schedd.errors import Conflict, InvalidRequest, PermissionDenied
from schedd.lifecycle import FINAL
from schedd.model import RunRecord, is_delivery, runs_elsewhere
from schedd.store.flows import IS_COPY
from schedd.text import printable

_RUNS_A_TURN = 200


@operation(
    Route("cancel", "/jobs/{job}/cancel", "Cancel all of a job's runs"),
    Route("cancel_run", "/runs/{run}/cancel", "Cancel a run, or the flow that it began"),
    access=Access.ENQUEUER,
    works_offline=True,
    is_repeatable=False,  # a second cancel also stops a flow's steps with when = "always"
)
def cancel(
    context: Context,
    caller: Caller,
    *,
    run: RunId | None = None,
    runs: RunIds | None = None,
    only_waiting: bool = False,
    job: str | None = None,
    jobs: list[str] | None = None,
    all: bool = False,
) -> Steps[Cancelled]:
    """Cancel a run, or every waiting and running run of a job, or of those `jobs` that have any.

    Of `runs`, it passes over each that has ended or, with `only_waiting`, has started.
    """
    engine = context.engine
    cancelled: Cancelled = {"waiting": 0, "running": []}
    rights, reason = caller.rights, CANCELLED + attribution(caller)
    if runs is not None:
        runs = own_runs(context, caller, "cancel", runs, run, job, jobs, all)
        yield from _cancel_each(context, runs, only_waiting, reason, cancelled)
        return _own_part(context, rights, cancelled, None)
    if only_waiting:
        raise InvalidRequest('"only_waiting" goes only with "runs".')
    run = run or flow_named(context, caller, job)
    named = [None] if all else several(jobs) if jobs else [job]
    for each in () if rights.controls_all else named:
        _require_own(context, caller, run, each)
    if run is not None:
        _cancel_run(context, find_run(context, run), reason, cancelled)
        return _own_part(context, rights, cancelled, run)
    # Otherwise the rest of a large backfill or batch would be added after the cancel.
    for each in named:
        while (all or each) and unpack_part(engine, context.store.database, each):
            yield None
    names = context.store.jobs_with_open_runs()
    if engine.settings.cluster:  # any job may have runs on other hosts
        names = sorted({*names, *engine.job_names()})
    if jobs and not all:
        names = sorted({*names} & {*jobs})
    for name in jobs_with_runs(context, job, all or bool(jobs), names):
        if rights.controls(name) and not (all and is_delivery(name)):
            steps = _OpenSteps(context, context.store.flows.begun_with(name), but_job=name)
            waiting, running = yield from engine.cancel_job(name, reason=reason)
            cancelled["waiting"] += waiting
            cancelled["running"] += running
            steps.add_to(cancelled)
            if elsewhere := _running_elsewhere(context, name):  # their owners have been told
                cancelled["flows"] = sorted({*cancelled.get("flows", ()), *elsewhere})
    return _own_part(context, rights, cancelled, None)


def _running_elsewhere(context: Context, name: str) -> list[int]:
    """The flows of a file of steps that other hosts are running."""
    job, store = context.engine.job(name), context.store
    if not (job and job.steps and context.engine.settings.cluster):
        return []
    flows = store.flows.select(f"state = 'running' AND {IS_COPY} AND job = ?", name)
    return [it.id for it in flows if (first := store.get(it.id)) and runs_elsewhere(first)]


def _cancel_run(context: Context, run: RunRecord, reason: str, cancelled: Cancelled) -> None:
    flows = [run.flow] if run.flow and run.item is None else []
    steps = _OpenSteps(context, flows, but_run=run.id)
    waiting, running = context.engine.cancel_run(run, reason)
    cancelled["waiting"] += waiting
    cancelled["running"] += running
    steps.add_to(cancelled)
    flow = context.store.flows.get(run.id)
    if flow and flow.is_copy and flow.id not in cancelled.get("flows", ()):
        cancelled.setdefault("flows", []).append(flow.id)  # its owner has been asked


def _cancel_each(
    context: Context, runs: list[int], only_waiting: bool, reason: str, cancelled: Cancelled
) -> Steps[None]:
    for count, run in enumerate(runs, 1):
        record = context.store.get(run)
        # A second cancel of a flow would stop even its steps with when = "always".
        is_open = record and record.state not in FINAL and not record.cancel_request
        if (
            record
            and is_open
            and not (only_waiting and (record.state == "running" or runs_elsewhere(record)))
        ):
            _cancel_run(context, record, reason, cancelled)
        elif not (record and not is_open and record.flow in cancelled.get("flows", ())):
            cancelled["passed_over"] = cancelled.get("passed_over", 0) + 1
        if count % _RUNS_A_TURN == 0 or (record and record.flow and record.item is None):
            yield None
    if "flows" in cancelled:
        cancelled["flows"] = sorted({*cancelled["flows"]})


def _require_own(context: Context, caller: Caller, run: int | None, job: str | None) -> None:
    """Refuse unless the caller operates the job, or has enqueued the run."""
    rights = caller.rights
    if run is None and (rights.controls(job) if job else Role.OPERATOR in rights.roles):
        return
    record = context.store.get(run or 0)
    if record is None or not (record.owner == caller.uid or rights.controls(record.job)):
        what = f"run {run}" if run else f'"{printable(job)}"' if job else "all jobs"
        refusal = rights.refusal(Access.OPERATOR, f"use cancel on {what}")
        raise PermissionDenied(f"{refusal} Otherwise you can cancel only runs that you enqueued.")
    flow = context.store.flows.get(record.id)
    if record.state in FINAL and not (flow and all(map(rights.controls, flow.nodes))):
        # The jobs that follow it are not the caller's.
        raise Conflict(f"Run {record.id} has already ended: {record.state}.")


def _own_part(context: Context, rights: Rights, cancelled: Cancelled, run: int | None) -> Cancelled:
    """Remove from the reply the runs and steps that the caller may not see."""
    if not rights.sees_all:
        going = filter(None, map(context.store.get, cancelled["running"]))
        cancelled["running"] = [it.id for it in going if it.id == run or rights.sees(it.job)]
        if spared := [*filter(rights.sees, cancelled.pop("spared", ()))]:
            cancelled["spared"] = spared
    return cancelled


class _OpenSteps:
    """What some flows have under way before a cancel, to tell afterwards what that has stopped.

    The engine counts only the runs that the cancel names. Their flows then stop the others.
    """

    def __init__(
        self, context: Context, flows: Iterable[int], *, but_run: int = 0, but_job: str = ""
    ) -> None:
        self._context, self._flows = context, set(flows)
        store, active = context.store.flows, context.engine.active
        self._steps = [it for flow in self._flows for it in store.steps(flow) if it.state == "open"]
        others = (step for step in self._steps if step.job != but_job)
        waiting = (run.id for step in others for run in store.waiting_runs(step))
        self._waiting = [run for run in waiting if run != but_run]
        running = (held.runs[run] for run, held in active.items()) if self._flows else ()
        self._running = [
            run for run in running if run.flow in self._flows and not run.cancel_request
        ]

    def add_to(self, cancelled: Cancelled) -> None:
        if not self._flows:
            return
        engine, store = self._context.engine, self._context.store
        engine.advance_flows(sys.maxsize)
        waited = filter(None, map(store.get, self._waiting))
        cancelled["waiting"] += sum(run.state == "cancelled" for run in waited)
        told = {*cancelled["running"], *(run.id for run in self._running if run.cancel_request)}
        # The run of a file of steps ends at once if none of them is running.
        going = filter(None, map(store.get, sorted(told)))
        cancelled["running"] = [run.id for run in going if run.state not in FINAL]
        for before in self._steps:
            after = store.flows.step(before.flow, before.job) or before
            if after.next_item == after.items and (dropped := before.items - before.next_item):
                cancelled["items"] = cancelled.get("items", 0) + dropped
        for flow in filter(None, map(store.flows.get, sorted(self._flows))):
            steps = {step.job: step for step in store.flows.steps(flow.id)}
            stopped = {name for name, step in steps.items() if step.cancels}
            if flow.cancels or stopped or flow.state == "cancelled":
                cancelled.setdefault("flows", []).append(flow.id)
            for name, node in flow.nodes.items() if flow.state == "running" else ():
                group = steps.get(node.group or "")
                cancels = max(flow.cancels, group.cancels if group else 0)
                is_over = name in steps and steps[name].has_ended
                if node.when == "always" and cancels == 1 and not is_over:
                    cancelled["spared"] = list(dict.fromkeys([*cancelled.get("spared", ()), name]))
