"""Trying failed runs again, and carrying failed flows on."""

from contextlib import suppress
from itertools import islice
from typing import Annotated

from schedd.control.access import Access
from schedd.control.handlers.targets import (
    RunId,
    RunIds,
    find_run,
    flow_named,
    jobs_with_runs,
    own_runs,
    several,
)
from schedd.control.operation import OPERATIONS, Caller, Context, Route, Steps, operation
from schedd.control.parameters import About
from schedd.control.replies import Retried, RetriedFlow
from schedd.engine.actions import Retry
from schedd.errors import Conflict, InvalidRequest, NotFound, ScheddError
from schedd.lifecycle import FAILED
from schedd.model import ONE_OFF
from schedd.text import iso

Since = Annotated[float, About("Only runs that failed at this time or later.", time="past")]
DryRun = Annotated[bool, About("Count the runs, and retry none.")]
FromStep = Annotated[str, About("Repeat this step of the flow too, and all that follows it.")]

RETRIABLE = (*FAILED, "cancelled")

_FLOWS_A_REPLY, _CAUSES_A_REPLY = 100, 3
_JOBS_A_TURN = _RUNS_A_TURN = 200


@operation(
    Route(
        "retry", "/jobs/{job}/retry", "Retry a job's failed runs", ["since", "dry_run", "from_step"]
    ),
    Route("retry_run", "/runs/{run}/retry", "Retry a run, or its flow", ["dry_run", "from_step"]),
    access=Access.OPERATOR,
)
def retry_runs(
    context: Context,
    caller: Caller,
    *,
    run: RunId | None = None,
    runs: RunIds | None = None,
    job: str | None = None,
    jobs: list[str] | None = None,
    all: bool = False,
    since: Since | None = None,
    from_step: FromStep | None = None,
    dry_run: DryRun = False,
) -> Steps[Retried]:
    """Try a run again, or the failed runs of a job. A run in a flow stands for that flow."""
    run = run or flow_named(context, caller, job)
    if since is not None and (run is not None or from_step is not None):
        other = "a run" if from_step is None else "a step to repeat from"
        raise InvalidRequest(
            f'"since" chooses among the runs of a job, so it does not go with {other}.'
        )
    rights = caller.rights
    taken = Retry(since or 0.0, from_step, dry_run, None if rights.controls_all else rights.jobs)
    passed_over = 0
    if runs is not None:
        runs = own_runs(context, caller, "retry", runs, run, job, jobs, all, since, from_step)
        passed_over = yield from _retry_each(context, runs, taken)
    elif run is not None:
        _retry_run(context, run, taken)
    elif jobs is not None and not all:
        yield from _retry_several(context, several(jobs), taken)
    elif not all:
        yield from _retry_job(context, job, taken)
    elif from_step is None:
        yield from _retry_all(context, taken)
    else:
        raise InvalidRequest("A step to repeat from goes with one run or one job, not with all.")
    reply: Retried = {"retried": taken.runs + len(taken.flows)}
    if taken.flows:
        some = islice(taken.flows.items(), _FLOWS_A_REPLY)
        reply["flow_count"] = len(taken.flows)
        reply["flows"] = [
            it for flow, steps in some if (it := _described(context, taken, flow, steps))
        ]
    if taken.left:
        reply["left"] = list(dict.fromkeys(taken.left))
    if passed_over:
        reply["passed_over"] = passed_over
    return reply


# A daemon of 0.1.0 passes over arguments that it does not know, and would carry out a dry run. So
# only its own client uses this name.
@operation(access=Access.OPERATOR)
def retry(
    context: Context,
    caller: Caller,
    *,
    run: RunId | None = None,
    job: str | None = None,
    all: bool = False,
) -> Steps[int]:
    """`retry_runs` as the `Client` of 0.1.0 asks for it."""
    handler = OPERATIONS["retry_runs"].handler
    reply: Retried = yield from handler(context, caller, run=run, job=job, all=all)
    return reply["retried"]


def _retry_run(context: Context, run: int, taken: Retry) -> None:
    record = find_run(context, run)
    if flow := context.store.flows.get(record.flow or 0):
        _read_again(context, record.job)  # which may be a step that the file no longer has
        context.require_job(flow.job if taken.may_repeat(flow.job) else record.job)
    elif record.job != ONE_OFF and not (record.ref and record.trigger == "enqueue"):
        # A run of `at` needs no file, and an enqueued run in a cluster may go to any host.
        context.require_job(record.job)
    context.engine.retry_run(find_run(context, run), taken)


def _retry_each(context: Context, runs: list[int], taken: Retry) -> Steps[int]:
    """Take those that are still failed or cancelled. Returns how many were not taken."""
    passed_over, tried_flows = 0, set[int | None]()
    for count, run in enumerate(runs, 1):
        record = context.store.get(run)
        if record and record.flow in tried_flows:
            passed_over += record.flow not in taken.flows
        elif record and record.state in RETRIABLE:
            try:
                _retry_run(context, run, taken)
            except (Conflict, NotFound) as error:
                passed_over += 1
                taken.left += [str(error)] * (len(taken.left) < _CAUSES_A_REPLY)
            if record.flow:
                tried_flows.add(record.flow)
                yield None
        else:
            passed_over += 1
        if count % _RUNS_A_TURN == 0:
            yield None
    return passed_over


def _retry_job(context: Context, job: str | None, taken: Retry) -> Steps[None]:
    (name,) = jobs_with_runs(context, job, False, _with_failures(context, taken))
    yield from _take_failures(context, name, taken)
    if taken.left and not (taken.runs or taken.flows):
        raise Conflict(taken.left[0])


def _take_failures(context: Context, name: str, taken: Retry) -> Steps[None]:
    _read_again(context, name)
    if context.engine.job(name) or _has_shared_failures(context, name):
        yield from context.engine.retry_job(name, taken)


def _retry_several(context: Context, names: list[str], taken: Retry) -> Steps[None]:
    """Retry the failed runs of each job. One that is refused does not stop the others."""
    failed = _with_failures(context, taken)
    for name in names:
        with suppress(Conflict):  # its file has never been valid, so it has nothing to retry
            jobs_with_runs(context, name, False, failed)
    for count, name in enumerate(names, 1):
        if count % _JOBS_A_TURN == 0:
            yield None
        try:
            yield from _take_failures(context, name, taken)
        except (Conflict, NotFound) as error:
            taken.left.append(str(error))


def _retry_all(context: Context, taken: Retry) -> Steps[None]:
    """Retry the failed runs of all jobs. One that is refused does not stop the others."""
    failed = filter(None, map(context.engine.job, _with_failures(context, taken)))
    # The commands of `at` were meant for one moment, so each must be asked for.
    for name in dict.fromkeys(job.step_of or job.name for job in failed if job.name != ONE_OFF):
        try:
            if context.engine.job(name):  # it may be removed by now
                yield from context.engine.retry_job(name, taken)
        except Conflict as error:
            taken.left.append(str(error))


def _with_failures(context: Context, taken: Retry) -> list[str]:
    return [*filter(taken.may_repeat, context.store.jobs_with_failures())]


def _read_again(context: Context, name: str) -> None:
    """Read the job's file if it has changed, since a retry often follows an edit at once."""
    with suppress(ScheddError):
        context.require_job(name)


def _has_shared_failures(context: Context, job: str) -> bool:
    """Whether the job has failed runs that any host of a cluster may run."""
    return any(run.ref for run in context.store.failed_enqueued(job, 0).runs)


def _described(context: Context, taken: Retry, number: int, steps: list[str]) -> RetriedFlow | None:
    if (flow := context.store.flows.get(number)) is None:
        return None
    job = context.engine.job(flow.job)
    slot = iso(flow.slot, job.zone if job else None) if flow.slot else None
    name = next(filter(taken.may_repeat, flow.nodes), "")
    return {"id": flow.id, "job": name, "slot": slot, "steps": [*filter(taken.may_repeat, steps)]}
