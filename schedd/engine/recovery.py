"""Recovering the engine's state after a restart, and after a runner has died."""

from collections import Counter
from collections.abc import Collection, Iterable

from schedd.config.job import Job
from schedd.config.limits import resources
from schedd.engine import (
    booting,
    capacity,
    clock,
    downtime,
    launches,
    outcomes,
    registry,
    timing,
    transitions,
)
from schedd.engine.actions import Order
from schedd.engine.state import Allocation, EngineState
from schedd.lifecycle import TRIGGERS
from schedd.model import RunRecord
from schedd.runner.protocol import AttemptResult, Snapshot

LOST = "the machine went down, or the runner was killed"


def restore(engine: EngineState, jobs: Iterable[Job]) -> None:
    """Load what the last commit left, with every unfinished run taken to be alive."""
    store = engine.store
    engine.inactive = {state.name: state for state in store.job_states()}
    for stored in jobs:
        registry.restore(engine, stored)
    registry.restore_retired(engine)
    engine.changed_flows = dict.fromkeys(store.flows.open_ids())
    backfilling = (name for name, entry in engine.jobs.items() if entry.state.backfill_parallel)
    engine.changed_backfills = dict.fromkeys(backfilling)
    for run in store.active():
        entry = engine.jobs.get(run.job)
        job = entry.job if entry else None
        if run.flow and run.runner is None:
            capacity.take(engine, launches.group_allocation(job, run), is_group=True)
            continue
        needs = resources(run.job, job.lock if job else None)
        is_ahead = run.state == "claimed" and run.trigger == "schedule" and run.created > engine.now
        at = run.created if is_ahead else None
        capacity.take(engine, Allocation(run.job, job, needs, {run.id: run}, at))
        if entry and entry.state.claim == run.id:
            entry.claim, entry.due = run, max(run.created, engine.now)
            timing.plan(engine, entry)
    for name in store.jobs_with_open_runs():
        engine.mark_ready(name)


def end_downtime(engine: EngineState) -> None:
    """Take account of the time since the last daemon's last commit."""
    down_since = engine.store.clock.seen
    clock.advance(engine, engine.now, engine.monotonic)
    for name in engine.store.jobs_with_open_runs():
        if entry := engine.jobs.get(name):
            downtime.expire_waiting(engine, entry, down_since)
            booting.follow_clock(engine, entry.job)


def close_after_restore(engine: EngineState, alive: Collection[int], reason: str) -> None:
    """Record as lost what may have run since the backup, but for enqueued and `alive` runs."""
    for run_id in [run_id for run_id in engine.allocations if run_id not in alive]:
        outcomes.lost(engine, run_id, reason)
    triggers = [trigger for trigger, rule in TRIGGERS.items() if not rule.free_repeats]
    for name in engine.store.jobs_with_open_runs():
        waiting = engine.store.waiting_of(name, triggers)
        transitions.end_unstarted(engine, "lose", waiting, "downtime", reason)
    for entry in engine.jobs.values():
        downtime.account(engine, entry, engine.now, "downtime", reason)
        timing.plan(engine, entry)


def start_boot_jobs(engine: EngineState) -> None:
    for entry in engine.jobs.values():
        booting.start(engine, entry.job)


def reconcile(
    engine: EngineState, runner: str, snapshot: Snapshot, *, is_final: bool, lost_reason: str
) -> None:
    """Learn what became of the runs that a runner was given. Those alive keep their capacity.

    Unless the snapshot `is_final`, the runner may yet start the runs that it does not list.
    """
    alive = {live.start.run: live for live in snapshot.live}
    runs = (allocation.runs[run_id] for run_id, allocation in engine.allocations.items())
    given = {run.id: run for run in runs if run.runner == runner}
    # Of a warm worker's batch, any or none may have begun.
    sharing = Counter(live.start.pid for live in snapshot.live)
    at_once = {run for run in given if engine.allocations[run].per_worker > 1}
    starts = [
        it.start for it in snapshot.live if sharing[it.start.pid] == 1 or it.start.run in at_once
    ]
    outcomes.started(engine, [start for start in starts if start.run in given])
    results = [result for result in snapshot.ended if result.run in given]
    current = [it for it in results if _is_current(engine, given[it.run], it, snapshot.complete)]
    outcomes.ended(engine, current)
    for run_id, run in given.items():
        if (allocation := engine.allocations.get(run_id)) is None:
            continue
        if run_id in alive and snapshot.complete:  # no process outlives its boot
            # It holds the lock that it started with, whatever the file says now.
            capacity.release(engine, allocation)
            allocation.resources = resources(allocation.name, alive[run_id].lock)
            capacity.take(engine, allocation)
            if run.cancel_request is not None:
                engine.actions.append(Order(runner, "stop", [[run_id], run.cancel_request]))
        elif not is_final:
            continue
        elif snapshot.complete and run.state == "claimed":
            outcomes.ended(engine, [AttemptResult(run_id, "unstarted", None, engine.now)])
        else:
            outcomes.lost(engine, run_id, lost_reason)


def _is_current(
    engine: EngineState, run: RunRecord, result: AttemptResult, is_complete: bool
) -> bool:
    """Whether the result is of the run's latest claim, and not one that was stored before."""
    if result.outcome == "unmet" and not is_complete:  # it may be of any earlier try
        return result.finished > (run.finished or 0)
    if result.outcome != "unstarted":
        return result.finished != run.finished
    if is_complete:
        return True
    # A journal that a power cut has shortened may lack a later start. An armed slot has had none.
    state = engine.state_of(run.job)
    is_proof = run.slot is None or (state is not None and state.claim == run.id)
    return run.state == "claimed" and is_proof
