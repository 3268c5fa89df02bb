"""Starting waiting runs, whatever their trigger. They stay in the store, not in memory."""

from bisect import bisect
from itertools import accumulate, takewhile

from schedd.config.job import Job
from schedd.engine import capacity, launches, per_key, transitions
from schedd.engine.state import EngineState, ScheduledJob
from schedd.lifecycle import TRIGGERS, held_by
from schedd.model import RunRecord

# A warm worker is given about this much work at once, so that quick runs share one commit.
_BATCH_SECONDS = 0.02
_BATCH_RUNS = 1000
_BATCH_BYTES = 2**20

_UNPAUSED_LANE = min(
    rule.lane
    for trigger, rule in TRIGGERS.items()
    if not held_by(trigger, enabled=True, paused=True)
)


def dispatch(engine: EngineState, limit: int) -> None:
    """Start what can start, in at most about `limit` steps. Jobs take turns at a shared lock."""
    for name in engine.delays.pop(engine.now, limit):
        engine.mark_ready(name)
    seen: set[str] = set()
    for _ in range(limit):
        if (next_up := _next_in_line(engine)) is None:
            return
        if entry := engine.jobs.get(next_up):
            due = engine.store.next_due(next_up)
            if due is not None and due <= engine.now and next_up not in seen:
                seen.add(next_up)
                due = _release_due(engine, next_up)
            if due is not None:
                engine.delays.bring_forward(next_up, due)
            entry.state.blocked_by = _start_one(engine, entry, has_later=due is not None)


def startable_count(engine: EngineState, entry: ScheduledJob) -> int:
    """How many enqueued runs the job could start now, in one process."""
    is_held = held_by(
        "enqueue", enabled=entry.job.enabled, paused=entry.state.paused_at is not None
    )
    if is_held or engine.is_held_by_drain(entry.job.name) or capacity.obstacle(engine, entry.job):
        return 0
    return (
        0 if capacity.next_start_allowed(engine, entry) > engine.now else _batch_size(engine, entry)
    )


def _batch_size(engine: EngineState, entry: ScheduledJob) -> int:
    if entry.job.worker != "warm" or entry.job.rate_limit or entry.job.only_if:
        return 1
    if entry.job.per_worker > 1:
        return max(1, min(_BATCH_RUNS, capacity.spare_runs(engine, entry.job)))
    return max(1, min(_BATCH_RUNS, int(_BATCH_SECONDS / entry.run_seconds)))


def _next_in_line(engine: EngineState) -> str | None:
    while engine.freed:
        resource = next(iter(engine.freed))
        line = engine.waiters.get(resource)
        if line and not capacity.is_full(engine, resource):
            name = next(iter(line))
            del line[name]
            return name
        del engine.freed[resource]
        if not line:
            engine.waiters.pop(resource, None)
    if engine.ready:
        name = next(iter(engine.ready))
        del engine.ready[name]
        return name
    return None


def _release_due(engine: EngineState, name: str) -> float | None:
    """Make the job's runs ready whose time has come. Returns the time of the next one."""
    runs = engine.store.due_by(name, engine.now).runs
    for run in runs:
        run.due = 0.0
    transitions.apply(engine, "release", runs)
    return engine.store.next_due(name)


def _start_one(engine: EngineState, entry: ScheduledJob, *, has_later: bool) -> str:
    """Start the job's next run or batch, or arrange to try again. Returns what is in the way."""
    job, entry.is_stalled = entry.job, False
    if engine.is_held_by_drain(job.name):
        return ""
    obstacle = capacity.obstacle(engine, job)
    runs, overlapping, are_all = _next_runs(engine, entry, is_blocked=obstacle is not None)
    if not runs:
        entry.is_stalled = entry.state.paused_at is not None or not job.enabled
        entry.has_waiting = entry.is_stalled or has_later or job.name in engine.ready
        return ""
    if obstacle := capacity.obstacle(engine, job, overlapping=True) if overlapping else obstacle:
        # A waiting run goes before a slot that is armed but not due yet.
        may_disarm = runs[0].trigger != "backfill"
        if obstacle[0] == "job":  # the end of its own run marks a job ready anyway
            entry.is_stalled = may_disarm  # or else an enqueued run may do more than this one
        else:
            engine.waiters.setdefault(obstacle, {})[job.name] = None
        competitors = capacity.competitors(engine, obstacle) if may_disarm else []
        for allocation in reversed(competitors):
            if allocation.at is not None and allocation.at > engine.now:
                allocation.at = None
                launches.disarm(engine, allocation)
                break
        return capacity.describe(engine, obstacle)
    if (allowed := capacity.next_start_allowed(engine, entry)) > engine.now:
        engine.delays.bring_forward(job.name, allowed)
        return "rate_limit"
    permit = engine.coordinator.permit(job, overlapping=overlapping)
    if permit is None or permit.obstacle:
        return permit.obstacle if permit else entry.state.blocked_by
    launches.start(engine, entry, _batch(job, runs[: permit.runs] if job.per_worker > 1 else runs))
    if are_all and runs[-1].state != "ready":
        entry.has_waiting = has_later or job.name in engine.ready
    else:
        engine.ready[job.name] = None
    return ""


def _next_runs(
    engine: EngineState, entry: ScheduledJob, *, is_blocked: bool
) -> tuple[list[RunRecord], bool, bool]:
    """The runs that are next in line, whether they may exceed `concurrency`, and whether it is
    certain that no other is ready.
    """
    job, store, is_paused = entry.job, engine.store, entry.state.paused_at is not None
    if not job.enabled:
        return [], False, False
    triggers = [] if is_paused else capacity.overlapping_triggers(engine, job)
    # They must not wait behind a run that `concurrency` holds back, here or elsewhere.
    go_first = triggers and (
        engine.coordinator.shares(job) or capacity.is_full(engine, ("job", job.name))
    )
    if go_first and (run := store.first_ready(job.name, triggers)):
        return engine.coordinator.startable(job, [run]), True, False
    size = 1 if is_blocked else _batch_size(engine, entry)
    lane = _UNPAUSED_LANE if is_paused else 0
    if size > 1 and (job.depends_on or job.step_of):  # flows may have left many that go one by one
        first = store.ready(job.name, lane, 1)
        size = size if first and _joins_batches(first[0]) else 1
    ready = store.ready(job.name, lane, size)
    runs = engine.coordinator.startable(job, per_key.within_limits(engine, ready))
    may_be_more = is_paused or engine.coordinator.shares(job)
    return runs, False, len(runs) == len(ready) < size and not may_be_more


def _joins_batches(run: RunRecord) -> bool:
    # After a crash it is not known which runs of a batch began. Enqueued runs are then repeated,
    # and items are lost together, which fails their step no more than one would.
    return run.item is not None or TRIGGERS[run.trigger].free_repeats > 0


def _batch(job: Job, runs: list[RunRecord]) -> list[RunRecord]:
    """The first of the runs, as many as may go to one process together."""
    if not _joins_batches(runs[0]):
        return runs[:1]
    if runs[0].item is not None:
        flow = runs[0].flow
        runs = list(takewhile(lambda run: run.item is not None and run.flow == flow, runs))
    shared = len(job.data or "")  # each run is sent the job's data along with its own
    totals = list(accumulate([shared + len(run.data or "") for run in runs]))
    return runs[: bisect(totals, _BATCH_BYTES) + 1]
