"""Picking up after the last daemon, and after a runner that died."""

from collections import Counter
from collections.abc import Iterable

from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.engine import backlog, clock, downtime, outcomes, records, room, roster, timing
from schedd.engine.actions import Order
from schedd.engine.ledger import Ledger
from schedd.engine.state import Engine, Fleet, Place
from schedd.runner.protocol import Ending, Snapshot


def rebuild(
    ledger: Ledger,
    settings: Settings,
    jobs: Iterable[Job],
    now: float,
    monotonic: float,
    fleet: Fleet | None = None,
) -> Engine:
    """The engine as it was at the last commit, with every unfinished run taken to be alive."""
    engine = Engine(ledger, settings, now, monotonic, awake_since=now, fleet=fleet)
    down_since = ledger.clock.seen
    clock.advance(engine, now, monotonic)
    engine.dormant = {state.name: state for state in ledger.job_states()}
    for job in jobs:
        roster.restore(engine, job)
    for run in ledger.active():
        entry = engine.jobs.get(run.job)
        needs = room.resources(run.job, entry.job.lock if entry else None)
        room.take(engine, Place(run.job, entry.job if entry else None, needs, {run.id: run}))
        if entry and entry.state.claim == run.id:
            entry.claim, entry.due = run, max(run.created, now)
            timing.plan(engine, entry)
    for name in ledger.jobs_with_open_runs():
        engine.stir(name)
        if entry := engine.jobs.get(name):
            downtime.expire_waiting(engine, entry, down_since)
    return engine


def start_boot_jobs(engine: Engine) -> None:
    for entry in engine.jobs.values():
        job = entry.job
        # Looking at the text first spares parsing every schedule.
        might = job.enabled and any("@" in text for text in job.schedule)
        in_window = (job.start_at or 0) <= engine.now <= (job.end_at or engine.now)
        if might and in_window and job.timetable and job.timetable.at_boot:
            run = backlog.add(engine, entry, "boot")
            if entry.state.paused_at is not None:
                records.close_unrun(engine, run, "skipped", entry.state.pause_reason)


def reconcile(engine: Engine, runner: str, snapshot: Snapshot) -> None:
    """Learn what became of the runs that this runner was given. Those still alive keep a place."""
    alive = {live.start.run: live for live in snapshot.live}
    runs = (place.runs[run_id] for run_id, place in engine.places.items())
    given = {run.id: run for run in runs if run.runner == runner}
    # Of a warm worker's batch, any or none may have begun.
    sharing = Counter(live.start.pid for live in snapshot.live)
    starts = [live.start for live in snapshot.live if sharing[live.start.pid] == 1]
    outcomes.started(engine, [start for start in starts if start.run in given])
    # The ending of an earlier attempt is still listed if the runner never heard it was stored.
    endings = [(end, engine.ledger.get(end.run)) for end in snapshot.ended if end.run in given]
    outcomes.ended(engine, [end for end, run in endings if run and end.finished != run.finished])
    for run_id, run in given.items():
        if (place := engine.places.get(run_id)) is None:
            continue
        if run_id in alive and snapshot.complete:  # no process outlives its boot
            # It holds the lock that it started with, whatever the file says now.
            room.release(engine, place)
            place.resources = room.resources(place.name, alive[run_id].lock)
            room.take(engine, place)
            if run.reason is not None:
                engine.actions.append(Order(runner, "stop", [[run_id], run.reason]))
        elif snapshot.complete and run.state == "claimed":
            outcomes.ended(engine, [Ending(run_id, "unstarted", None, engine.now)])
        else:
            outcomes.lost(engine, run_id, "the machine went down, or the runner was killed")
