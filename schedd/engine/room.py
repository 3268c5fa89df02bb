"""Whether a job may start: `concurrency`, `lock`, `max_running` and `rate_limit`."""

from collections import deque

from schedd.config.job import Job
from schedd.engine.state import Engine, Entry, Place, Resource, Verdict

HOST: Resource = ("host", "")
_UNOPPOSED = Verdict()


def resources(name: str, lock: str | None) -> tuple[Resource, ...]:
    return (("job", name), ("lock", lock), HOST) if lock else (("job", name), HOST)


def holders(engine: Engine, resource: Resource) -> dict[Place, None]:
    return engine.holders.get(resource) or {}


def capacity(engine: Engine, resource: Resource, job: Job | None = None) -> int:
    kind, name = resource
    if kind == "job":
        return (job or engine.jobs[name].job).concurrency
    return engine.settings.locks.get(name, 1) if kind == "lock" else engine.settings.max_running


def is_full(engine: Engine, resource: Resource) -> bool:
    return len(holders(engine, resource)) >= capacity(engine, resource)


def obstacle(engine: Engine, job: Job, *, overlapping: bool = False) -> Resource | None:
    """The first thing that the job needs and cannot have."""
    needed = resources(job.name, job.lock)[overlapping:]
    return next((resource for resource in needed if is_full(engine, resource)), None)


def describe(engine: Engine, resource: Resource) -> str:
    kind, name = resource
    if kind == "host":
        return f"max_running ({engine.settings.max_running})"
    oldest = next(iter(holders(engine, resource)))
    holder = f"run {next(iter(oldest.runs))}" if oldest.runs else "a run-once"
    return holder if kind == "job" else f'lock "{name}", held by {holder} of {oldest.name}'


def verdict(engine: Engine, job: Job, *, overlapping: bool = False) -> Verdict | None:
    """Whether the other hosts leave the job room. None if they have yet to be asked."""
    if (fleet := engine.fleet_of(job)) is None:
        return _UNOPPOSED
    if (known := fleet.verdicts.get(job.name)) and known.overlapping == overlapping:
        return known
    fleet.asking.setdefault(job.name, overlapping)
    return None


def take(engine: Engine, place: Place) -> None:
    for resource in place.resources:
        engine.holders.setdefault(resource, {})[place] = None
    engine.places.update(dict.fromkeys(place.runs, place))


def release(engine: Engine, place: Place) -> None:
    for resource in place.resources:
        held = engine.holders[resource]
        del held[place]
        if not held:
            del engine.holders[resource]
        if resource in engine.waiters:
            engine.freed[resource] = None
    if (entry := engine.jobs.get(place.name)) and entry.has_waiting:
        engine.stirred[place.name] = None


def next_start_allowed(engine: Engine, entry: Entry) -> float:
    """When `rate_limit` next lets the job start. No window of its period ever holds more."""
    if entry.job.rate_limit is None:
        return 0.0
    limit, period = entry.job.rate_limit
    if entry.starts is None:
        stored = engine.ledger.starts_since(entry.job.name, engine.now - period)
        entry.starts = deque(at for at in stored if at <= engine.now)  # the clock may be set back
    while entry.starts and entry.starts[0] <= engine.now - period:
        entry.starts.popleft()
    # A claimed run counts as starting now, until its runner says when it did.
    places = holders(engine, ("job", entry.job.name))
    claimed = sum(run.state == "claimed" for place in places for run in place.runs.values())
    excess = len(entry.starts) + claimed - int(limit)
    if excess < 0:
        return 0.0
    return float(period) + (entry.starts[excess] if excess < len(entry.starts) else engine.now)
