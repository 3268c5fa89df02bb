"""What an admin asks for: pause, resume, cancel, retry, and room for a `run-once`."""

from schedd.config.job import Job
from schedd.engine import downtime, launches, records, room, timing
from schedd.engine.state import Engine, Entry, Place
from schedd.model import Run

CANCELLED = "cancelled on request"


def pause(engine: Engine, entry: Entry, reason: str) -> bool:
    state = entry.state
    if state.paused_at is not None:
        return False
    state.paused_at, state.pause_reason = engine.now, reason
    engine.ledger.save_state(state)
    launches.disarm_job(engine, entry.job.name)
    if fleet := engine.fleet_of(entry.job):
        fleet.operations.append(["pause", entry.job.name, reason])
    engine.log("warning", "job paused", job=entry.job.name, reason=reason)
    return True


def resume(engine: Engine, entry: Entry) -> bool:
    state = entry.state
    if state.paused_at is None:
        return False
    if schedule := timing.timetable(entry):  # a slot in its jitter delay fell in the pause
        downtime.account(engine, entry, schedule, engine.now, "skipped", state.pause_reason)
    state.paused_at, state.pause_reason = None, ""
    state.failures = state.stretch = 0
    engine.ledger.save_state(state)
    timing.plan(engine, entry)
    engine.stir(entry.job.name)
    if fleet := engine.fleet_of(entry.job):
        fleet.operations.append(["resume", entry.job.name])
    engine.log("info", "job resumed", job=entry.job.name)
    return True


def cancel(engine: Engine, run: Run, reason: str) -> bool:
    if place := engine.places.get(run.id):
        launches.stop(engine, place.runs[run.id], reason)
    elif run.state == "waiting":
        records.close_unrun(engine, run, "cancelled", reason)
    else:
        return False
    return True


def active_runs(engine: Engine, name: str) -> list[Run]:
    """Not counting a slot that is only armed: it has not come yet."""
    places = room.holders(engine, ("job", name))
    begun = (place for place in places if place.at is None or place.at <= engine.now)
    return [run for place in begun for run in place.runs.values()]


def retry(engine: Engine, run: Run) -> None:
    """Give a run that has ended a further attempt, and its `retries` anew."""
    run.state, run.due, run.retried, run.losses = "waiting", 0.0, 0, 0
    engine.ledger.reopen(run)
    engine.stir(run.job)


def hold(engine: Engine, name: str, lock: str | None) -> Place:
    """Count a `run-once` against the job's limits, and clear the armed slots out of its way."""
    place = Place(name, None, room.resources(name, lock)[:-1], {})
    for resource in place.resources:
        for other in room.holders(engine, resource):
            if other.at is not None:
                launches.disarm(engine, other)
    room.take(engine, place)
    return place


def is_settled(engine: Engine, place: Place) -> bool:
    """Whether it is known which of the runs that compete with a hold have started."""
    rivals = (other for resource in place.resources for other in room.holders(engine, resource))
    return all(other.at is None for other in rivals)


def refusal(engine: Engine, place: Place, job: Job) -> str | None:
    """What was there before the hold, and leaves it no room."""
    for resource in place.resources:
        if list(room.holders(engine, resource)).index(place) >= room.capacity(
            engine, resource, job
        ):
            return room.describe(engine, resource)
    return None
