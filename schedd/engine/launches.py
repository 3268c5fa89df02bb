"""Handing runs to the runner, and taking them back."""

from schedd.config.limits import resources
from schedd.engine import capacity, transitions
from schedd.engine.actions import Order, StartRuns
from schedd.engine.events import RunsClaimed
from schedd.engine.state import Allocation, EngineState, ScheduledJob
from schedd.model import RunRecord


def start(
    engine: EngineState, entry: ScheduledJob, runs: list[RunRecord], at: float | None = None
) -> None:
    """Claim runs. Nothing reaches the runner unless the claim is committed."""
    job = entry.job
    for run in runs:
        run.runner = engine.runner
        run.attempt += 1
    transitions.apply(engine, "claim", runs)
    needs = resources(job.name, job.lock)
    capacity.take(engine, Allocation(job.name, job, needs, {run.id: run for run in runs}, at))
    engine.actions.append(StartRuns(job, runs, at))
    engine.emit(RunsClaimed(job.name, runs))


def disarm(engine: EngineState, allocation: Allocation) -> None:
    """Ask for whatever has not started. The answer is a result: it may be too late."""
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
    engine.actions.append(Order(run.runner or "", "stop", [[run.id], reason]))


def stop_oldest(engine: EngineState, name: str, reason: str) -> bool:
    """Stop the job's oldest process. Returns whether it has one."""
    oldest = next(iter(capacity.holders(engine, ("job", name))), None)
    for run in oldest.runs.values() if oldest else ():
        stop(engine, run, reason)
    return oldest is not None
