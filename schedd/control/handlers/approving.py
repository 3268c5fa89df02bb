"""Letting a step with `approve = true` start."""

from collections.abc import Iterator
from dataclasses import replace

from schedd.control.access import Access
from schedd.control.handlers.targets import RunId, find_run, flow_named, required
from schedd.control.operation import Caller, Context, Route, operation
from schedd.control.replies import Approved
from schedd.errors import Conflict, InvalidRequest, NotFound, PermissionDenied
from schedd.model import RunRecord, awaits_approval
from schedd.store.flows import IS_COPY
from schedd.text import abridged

_MOST_NAMED = 10


@operation(
    Route(
        "approve", "/jobs/{job}/approve", "Approve the one run of a job that awaits it", ["in_flow"]
    ),
    Route("approve_run", "/runs/{run}/approve", "Approve a run, or all that await it in a flow"),
    access=Access.OPERATOR,
    works_offline=True,
    is_repeatable=False,  # by then, the name may stand for another run
)
def approve(
    context: Context,
    caller: Caller,
    *,
    run: RunId | None = None,
    job: str | None = None,
    in_flow: RunId | None = None,
) -> Approved:
    """`run` may be a flow's id, and `job` a step's short name, to look for only `in_flow`."""
    controls = caller.rights.controls
    if run and in_flow:
        raise InvalidRequest('"in_flow" goes only with a job.')
    run = run or flow_named(context, caller, required(job))
    record = (
        find_run(context, run) if run else _only_one_of(context, caller, required(job), in_flow)
    )
    flow = context.store.flows.get(record.id)
    is_whole = flow is None or all(map(controls, flow.nodes))
    if flow and flow.is_copy and record.job == flow.job and not is_whole:
        raise Conflict(f"Flow {flow.id} has others' jobs too. Give the command on {flow.host}.")
    chosen = [record]
    if not (awaits_approval(record) or (flow and flow.is_copy)):
        awaiting = context.store.flows.awaiting_approval(record.flow or 0)
        others = [it for it in awaiting if controls(it.job)]
        chosen = chosen if is_whole else others
        if not others or record.id != record.flow:
            step = context.store.flows.step(record.flow or 0, record.job)
            is_late = step and step.is_approved
            why = "has been approved already" if is_late else "does not await approval"
            hint = f" In its flow, these do: {_listed(others)}." if others else ""
            raise Conflict(f"Run {record.id} {why}.{hint}")
    runs = [it for each in chosen for it in context.engine.approve(each)]
    return {"approved": [{"id": it.id, "job": it.job, "flow": it.flow or 0} for it in runs]}


def _only_one_of(context: Context, caller: Caller, name: str, in_flow: int | None) -> RunRecord:
    """The run that awaits approval in the job, in a flow that it began, or in a step so named."""
    controls = caller.rights.controls
    everywhere = *context.store.flows.all_awaiting_approval(), *_awaiting_elsewhere(context)
    awaiting = [run for run in everywhere if controls(run.job) and in_flow in (None, run.flow)]
    found = [run for run in awaiting if run.job == name]
    if not found and controls(name) and context.engine.job(name):
        begun = {it.id for it in context.store.flows.select("state = 'running' AND job = ?", name)}
        found = [run for run in awaiting if run.flow in begun or run.job.startswith(f"{name}:")]
    elif not found:
        found = [run for run in awaiting if run.job.endswith(f":{name}")]
    if len(found) == 1:
        return found[0]
    if found:
        raise Conflict(f"Several runs await approval, so give an id: {_listed(found)}.")
    try:
        context.require_job(name)
    except (NotFound, PermissionDenied):
        names = caller.rights.controlled(context.engine.job_names())
        if not any(known.endswith(f":{name}") for known in names):
            raise
    hint = f" These do: {_listed(awaiting)}." if awaiting else ""
    where = f" in flow {in_flow}" if in_flow else ""
    raise Conflict(f'No run of "{name}" awaits approval{where}.{hint}')


def _awaiting_elsewhere(context: Context) -> Iterator[RunRecord]:
    """The steps of other hosts' flows that await approval, as `Engine.approve` takes them."""
    flows = context.store.flows
    for flow in flows.select(f"state = 'running' AND {IS_COPY} ORDER BY id"):
        for step in filter(flow.awaits_approval, flows.steps(flow.id)):
            yield replace(find_run(context, flow.id), job=step.job, flow=flow.id)


def _listed(runs: list[RunRecord]) -> str:
    return abridged([f"run {run.id} ({run.job}, flow {run.flow})" for run in runs], _MOST_NAMED)
