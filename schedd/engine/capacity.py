"""Whether a job may start: `concurrency`, `lock`, `max_running` and `rate_limit`."""

from collections import deque

from schedd.config.job import Job
from schedd.config.limits import HOST, Holder, Resource, capacity_of, resources
from schedd.config.limits import describe as describe_limit
from schedd.engine.coordinator import Limit
from schedd.engine.state import Allocation, EngineState, ScheduledJob, SharedWorkers
from schedd.lifecycle import TRIGGERS, Trigger
from schedd.model import RunRecord


def limits(engine: EngineState, job: Job) -> list[Limit]:
    needed = resources(job.name, job.lock)
    return [Limit(each, capacity_of(each, job.concurrency, engine.settings)) for each in needed]


def holders(engine: EngineState, resource: Resource) -> dict[Allocation, None]:
    return engine.holders.get(resource) or {}


def runs_of(engine: EngineState, name: str) -> list[RunRecord]:
    """The job's runs that hold capacity: those that are claimed or running."""
    return [run for each in holders(engine, ("job", name)) for run in each.runs.values()]


def is_full(engine: EngineState, resource: Resource) -> bool:
    concurrency = engine.jobs[resource[1]].job.concurrency if resource[0] == "job" else 0
    return len(holders(engine, resource)) >= capacity_of(resource, concurrency, engine.settings)


def obstacle(engine: EngineState, job: Job, *, overlapping: bool = False) -> Resource | None:
    """The first resource that the job needs and that is full. `overlapping` skips its own."""
    for resource in resources(job.name, job.lock)[overlapping:]:
        if is_full(engine, resource) and not (resource == HOST and _spare_in_workers(engine, job)):
            return resource
    return None


def spare_runs(engine: EngineState, job: Job) -> int:
    """How many more runs of a job with `per_worker` may start, up to a worker's worth."""
    spare = job.per_worker
    for resource, most in limits(engine, job):
        free = most - len(holders(engine, resource))
        if resource == HOST:
            free = max(0, free) * job.per_worker + _spare_in_workers(engine, job)
        spare = min(spare, free)
    return spare


def _spare_in_workers(engine: EngineState, job: Job) -> int:
    workers = engine.shared_workers.get(job.name)
    return max(0, len(workers.processes) * job.per_worker - workers.runs) if workers else 0


def competitors(engine: EngineState, resource: Resource) -> list[Allocation]:
    """The holders of a resource, and the runs in the workers that hold it."""
    names = engine.shared_workers if resource == HOST else ()
    sharing = (each for name in names for each in holders(engine, ("job", name)))
    return [*holders(engine, resource), *sharing]


def overlapping_triggers(engine: EngineState, job: Job) -> list[Trigger]:
    """The triggers whose runs may now start however many of the job's are going."""
    if job.overlap != "allow":
        return []

    def has_capacity(trigger: Trigger) -> bool:
        return sum(run.trigger == trigger for run in runs_of(engine, job.name)) < job.concurrency

    return [
        trigger
        for trigger, rule in TRIGGERS.items()
        if rule.overlap == "policy" or (rule.overlap == "own" and has_capacity(trigger))
    ]


def in_the_way(engine: EngineState, entry: ScheduledJob, run: RunRecord) -> str | None:
    """What the run would have to wait for, in words."""
    overlapping = run.trigger in overlapping_triggers(engine, entry.job)
    if resource := obstacle(engine, entry.job, overlapping=overlapping):
        return describe(engine, resource)
    return "rate_limit" if next_start_allowed(engine, entry) > engine.now else None


def describe(engine: EngineState, resource: Resource) -> str:
    """What a run waits for while the resource is full."""
    return describe_limit(
        resource, holder_of(next(iter(holders(engine, resource)))), engine.settings
    )


def is_backfill(allocation: Allocation) -> bool:
    return any(run.trigger == "backfill" for run in allocation.runs.values())


def holder_of(allocation: Allocation) -> Holder:
    return Holder(allocation.name, next(iter(allocation.runs), None))


def waiting_slots(engine: EngineState, entry: ScheduledJob) -> list[RunRecord]:
    """The job's slots that are due and wait for their first attempt, oldest first."""
    return engine.store.waiting_slots(entry.job.name) if entry.has_waiting else []


def slots_awaiting_condition(engine: EngineState, entry: ScheduledJob) -> list[RunRecord]:
    """Those between two tries of `only_if`. They hold no capacity, but count for `overlap`."""
    may_have_some = entry.has_waiting and entry.job.wait_up_to
    return engine.store.slots_awaiting_condition(entry.job.name) if may_have_some else []


def take(engine: EngineState, allocation: Allocation, *, is_group: bool = False) -> None:
    if (job := allocation.job) and job.per_worker > 1 and allocation.resources[-1:] == (HOST,):
        allocation.resources, allocation.per_worker = allocation.resources[:-1], job.per_worker
        _count_processes(engine, allocation, 1)
    for resource in allocation.resources:
        engine.holders.setdefault(resource, {})[allocation] = None
    by_run = engine.groups if is_group else engine.allocations
    by_run.update(dict.fromkeys(allocation.runs, allocation))


def _count_processes(engine: EngineState, allocation: Allocation, change: int) -> None:
    """Update how many processes a job with `per_worker` counts for under `max_running`.

    A worker is added only when the others are full. It is removed only when there are fewer runs
    than workers, since a single run can keep each one alive.
    """
    name = allocation.name
    workers = engine.shared_workers.get(name) or SharedWorkers()
    engine.shared_workers[name] = workers
    workers.runs += change
    if change > 0 and workers.runs > len(workers.processes) * allocation.per_worker:
        workers.processes.append(Allocation(name, None, (HOST,), {}))
        take(engine, workers.processes[-1])
    elif workers.runs < len(workers.processes):
        release(engine, workers.processes.pop())
    if not workers.runs:
        del engine.shared_workers[name]


def release(engine: EngineState, allocation: Allocation) -> None:
    if allocation.per_worker > 1:
        _count_processes(engine, allocation, -1)
        # If only an armed slot keeps the worker, a waiting run may now disarm it.
        line = engine.waiters.get(HOST)
        if line and any(other.at for other in holders(engine, ("job", allocation.name))):
            engine.ready[next(iter(line))] = None
    for resource in allocation.resources:
        held = engine.holders[resource]
        del held[allocation]
        if not held:
            del engine.holders[resource]
        if resource in engine.waiters:
            engine.freed[resource] = None
    if (entry := engine.jobs.get(allocation.name)) and entry.has_waiting:
        engine.ready[allocation.name] = None


def next_start_allowed(engine: EngineState, entry: ScheduledJob) -> float:
    """When `rate_limit` next lets the job start, by a sliding window."""
    if entry.job.rate_limit is None:
        return 0.0
    limit, period = entry.job.rate_limit
    if entry.starts is None:
        stored = engine.store.starts_since(entry.job.name, engine.now - period)
        entry.starts = deque(at for at in stored if at <= engine.now)  # the clock may be set back
    while entry.starts and entry.starts[0] + period <= engine.now:
        entry.starts.popleft()
    # A claimed run counts as starting now, until its runner says when it did.
    claimed = sum(run.state == "claimed" for run in runs_of(engine, entry.job.name))
    excess = len(entry.starts) + claimed - int(limit)
    if excess < 0:
        return 0.0
    return float(period) + (entry.starts[excess] if excess < len(entry.starts) else engine.now)
