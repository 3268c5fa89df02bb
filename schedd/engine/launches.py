"""Handing runs to the runner, and taking them back."""

from schedd.engine import room
from schedd.engine.actions import Order, Start
from schedd.engine.state import Engine, Entry, Place
from schedd.model import Run


def start(engine: Engine, entry: Entry, runs: list[Run], at: float | None = None) -> None:
    """Claim waiting runs. Nothing reaches the runner unless the claim is committed."""
    engine.ledger.claim(runs, engine.runner)
    for run in runs:
        run.state = "claimed"
        run.runner = engine.runner
        run.attempt += 1
    job = entry.job
    if fleet := engine.fleet_of(job):
        del fleet.verdicts[job.name]
    needs = room.resources(job.name, job.lock)
    room.take(engine, Place(job.name, job, needs, {run.id: run for run in runs}, at))
    engine.actions.append(Start(job, runs, at))


def disarm(engine: Engine, place: Place) -> None:
    """Ask for whatever has not started. The answer is an ending: it may be too late."""
    claimed = [run for run in place.runs.values() if run.state == "claimed"]
    if claimed:
        engine.actions.append(Order(claimed[0].runner or "", "disarm", [run.id for run in claimed]))


def disarm_job(engine: Engine, name: str) -> None:
    for place in room.holders(engine, ("job", name)):
        disarm(engine, place)


def stop(engine: Engine, run: Run, reason: str) -> None:
    # The reason is stored, so that the run counts as cancelled whichever daemon sees it end.
    run.reason = reason
    engine.ledger.save([run])
    engine.actions.append(Order(run.runner or "", "stop", [[run.id], reason]))


def stop_oldest(engine: Engine, name: str, reason: str) -> None:
    if oldest := next(iter(room.holders(engine, ("job", name))), None):
        for run in oldest.runs.values():
            stop(engine, run, reason)
