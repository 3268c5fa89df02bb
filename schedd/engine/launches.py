"""Handing runs to the runner, and taking them back."""

from schedd.config import one_off
from schedd.config.job import Job
from schedd.config.limits import resources
from schedd.engine import capacity, transitions
from schedd.engine.actions import Order, StartRuns
from schedd.engine.events import GroupStopped, RunsClaimed, RunsStarted
from schedd.engine.state import Allocation, EngineState, ScheduledJob
from schedd.model import ONE_OFF, RunRecord


def start(
    engine: EngineState, entry: ScheduledJob, runs: list[RunRecord], at: float | None = None
) -> None:
    """Claim runs. Nothing reaches the runner unless the claim is committed."""
    job = entry.job
    if job.steps:
        return _start_group(engine, job, runs[0])
    if job.step_of and (kept := engine.store.flows.version(runs[0].flow or 0, job.name)):
        job = Job(job.name, kept.path, kept.values | {"lock": job.lock})
    if job.name == ONE_OFF:
        job = one_off.job_of_run(job, runs[0].data)
    if job.only_if or job.worker != "warm" or job.per_worker != entry.job.per_worker:
        runs = runs[:1]  # the batch was not made for the kept version
    for run in runs:
        run.runner = engine.runner
        run.attempt += 1
    transitions.apply(engine, "claim", runs)
    needs = resources(job.name, job.lock)
    for together in [[run] for run in runs] if job.per_worker > 1 else [runs]:
        by_id = {run.id: run for run in together}
        capacity.take(engine, Allocation(job.name, job, needs, by_id, at))
    engine.actions.append(StartRuns(job, runs, at))
    engine.emit(RunsClaimed(job.name, runs))


def _start_group(engine: EngineState, job: Job, run: RunRecord) -> None:
    """Start the run of a file of steps. It has no process, and counts only for `concurrency`."""
    run.runner, run.attempt = None, run.attempt + 1
    transitions.apply(engine, "claim", [run])
    capacity.take(engine, group_allocation(job, run), is_group=True)
    engine.emit(RunsClaimed(job.name, [run]))
    note_start(engine, run, engine.now)
    engine.emit(RunsStarted(job.name, [run]))


def group_allocation(job: Job | None, run: RunRecord) -> Allocation:
    return Allocation(run.job, job, resources(run.job, None)[:1], {run.id: run})


def note_start(engine: EngineState, run: RunRecord, at: float) -> None:
    """Store that an attempt has begun, and drop the facts of the one before."""
    run.started, run.finished = at, None
    run.exit_code = run.cpu = run.memory = run.result = None
    run.reason = run.reason_code = run.exception = run.last_line = None
    transitions.apply(engine, "start", [run])


def disarm(engine: EngineState, allocation: Allocation) -> None:
    """Ask the runner to give back the runs that have not started. It answers with results."""
    claimed = [run for run in allocation.runs.values() if run.state == "claimed"]
    if claimed:
        engine.actions.append(Order(claimed[0].runner or "", "disarm", [run.id for run in claimed]))


def disarm_job(engine: EngineState, name: str) -> None:
    for allocation in capacity.holders(engine, ("job", name)):
        disarm(engine, allocation)


def stop(engine: EngineState, run: RunRecord, reason: str) -> None:
    """Have an attempt stopped. The request is stored, for whichever daemon sees it end."""
    run.cancel_request = reason
    engine.store.save([run])
    if run.id in engine.groups:
        engine.emit(GroupStopped(run))
    else:
        engine.actions.append(Order(run.runner or "", "stop", [[run.id], reason]))


def stop_oldest(engine: EngineState, name: str, reason: str) -> bool:
    """Stop the job's oldest process. Returns whether it has one."""
    oldest = next(iter(capacity.holders(engine, ("job", name))), None)
    for run in oldest.runs.values() if oldest else ():
        stop(engine, run, reason)
    return oldest is not None
