"""Admitting a request for a run, as its trigger's row in `lifecycle.TRIGGERS` says."""

import math
from collections.abc import Sequence

from schedd.engine import capacity, launches, per_key, transitions
from schedd.engine.actions import Request
from schedd.engine.coordinator import Permit
from schedd.engine.events import Origin, RangeExtended
from schedd.engine.state import EngineState, ScheduledJob
from schedd.errors import Conflict
from schedd.lifecycle import TRIGGERS, Event
from schedd.model import ReasonCode, RunRecord, parse_options

MOST_WAITING_SLOTS = 1000


def check(engine: EngineState, request: Request) -> None:
    """Raise the reason why the job takes no such request, if there is one."""
    rule, entry = TRIGGERS[request.trigger], engine.jobs.get(request.job)
    if entry is not None and entry.job.step_of and request.flow is None:
        raise Conflict(
            f'"{request.job}" is a step, which runs only in a flow of "{entry.job.step_of}". '
            "To repeat it in one, use `schedd retry RUN --from STEP`."
        )
    if entry is not None and rule.disabled == "refuse" and not entry.job.enabled:
        raise Conflict(
            f'Job "{request.job}" has enabled = false. Enable it, or try it with run-once.'
        )


def submit(
    engine: EngineState,
    request: Request,
    items: Sequence[str | None] = (None,),
    first_id: int | None = None,
) -> RunRecord:
    """Add a run for each item of data, with consecutive ids.

    Returns the first of them; or the record that accounts for the request, if it adds no run.
    """
    rule, entry = TRIGGERS[request.trigger], engine.jobs.get(request.job)
    is_replacing = False
    check(engine, request)
    is_skipped = rule.paused == "skip" and request.due <= engine.now  # a pause may end before then
    if entry is not None and is_skipped and entry.state.paused_at is not None:
        return record_skipped(engine, entry, request, "skip", "paused", entry.state.pause_reason)
    if rule.overlap == "policy" and entry is not None:
        job = entry.job
        permit = engine.coordinator.permit(job, overlapping=job.overlap == "allow") or Permit()
        waiting = len(capacity.waiting_slots(engine, entry)) + permit.waiting
        if _overlaps(engine, entry, permit, waiting):
            is_one_behind = job.wait_up_to and _going(engine, entry) > job.concurrency
            if waiting or job.overlap == "skip" or is_one_behind:
                reason = f"overlap: {_overlap_cause(engine, entry, permit)}"
                return record_skipped(engine, entry, request, "skip", "overlap", reason)
            is_replacing = job.overlap == "replace"

    run = new_run(engine, request, first_id or engine.store.reserve(len(items)))
    if entry is not None and rule.lane:  # enqueued runs normally wait, so they note no cause
        run.waited_for = capacity.in_the_way(engine, entry, run)
        if request.slot is not None:
            entry.state.skipped_range = entry.state.overlaps = 0
    event: Event = "hold" if run.due == math.inf else "defer" if run.due else "submit"
    transitions.apply(engine, event, [run], items=items)
    reason = f"replaced by run {run.id}" if is_replacing else ""
    if reason and entry is not None and not launches.stop_oldest(engine, request.job, reason):
        if awaiting := capacity.slots_awaiting_condition(engine, entry):
            transitions.end_unstarted(engine, "cancel", awaiting[:1], "cancel", reason)
        else:
            engine.coordinator.replace_oldest(entry.job)
    return run


def join_equal(engine: EngineState, request: Request, data: str | None) -> RunRecord | None:
    """The waiting run that equals a `unique` request, if any. A `debounce` moves it later."""
    own = parse_options(request.options)
    digest = own.digest(data)
    run = engine.store.equal_to(request.job, digest) if digest else None
    if run is not None and own.debounces and (run.state == "pending" or run.due < request.due):
        reschedule(engine, run, math.inf)
        reschedule(engine, run, request.due)
        per_key.release(engine, [run])
    return run


def reschedule(engine: EngineState, run: RunRecord, due: float) -> None:
    """Hold a waiting run, with an infinite `due`; or set the time at which a held one is due."""
    run.due = due if due > engine.now else 0.0
    later: Event = "retry" if run.attempt else "defer"
    transitions.apply(engine, "hold" if due == math.inf else later if run.due else "release", [run])


def new_run(engine: EngineState, request: Request, run_id: int) -> RunRecord:
    """The record for a request, not yet stored."""
    run = RunRecord(run_id, request.job, request.trigger, request.priority, request.slot)
    run.key, run.owner, run.created = request.key, request.owner, engine.now
    run.as_of, run.flow, run.item = request.as_of, request.flow, request.item
    run.options, run.asked_by = request.options, request.asked_by
    run.due = request.due if request.due > engine.now else 0.0
    return run


def record_skipped(
    engine: EngineState,
    entry: ScheduledJob,
    request: Request,
    event: Event,
    code: ReasonCode,
    reason: str,
    last_slot: int | None = None,
    count: int = 1,
    origin: Origin = "host",
) -> RunRecord:
    """Record a request or a range of slots that did not run.

    Skipped slots join the record of those before them if the reason is the same.
    """
    state, run = entry.state, new_run(engine, request, 0)
    run.count, run.last_slot = count, last_slot or request.slot
    may_join = event == "skip" and run.slot is not None and state.skipped_range
    record = engine.store.get(state.skipped_range) if may_join else None
    if record is not None and record.state == "skipped" and record.reason == reason:
        record.finished = engine.now
        engine.store.extend_range(record, run)
        engine.emit(RangeExtended(record, run, origin))
        return record
    run.id = engine.store.reserve(1)
    if run.slot is not None:
        state.skipped_range = run.id
    transitions.end_unstarted(engine, event, [run], code, reason, origin)
    return run


def _overlaps(engine: EngineState, entry: ScheduledJob, permit: Permit, waiting: int) -> bool:
    """Whether a further slot is more than the job may have, running and waiting."""
    job = entry.job
    if job.overlap == "allow":
        return waiting >= MOST_WAITING_SLOTS
    return permit.is_own or _going(engine, entry) + waiting >= job.concurrency


def _going(engine: EngineState, entry: ScheduledJob) -> int:
    """How many of the job's runs count for `overlap`, other than its waiting slots."""
    holders = capacity.holders(engine, ("job", entry.job.name))
    running = sum(not capacity.is_backfill(allocation) for allocation in holders)
    return running + len(capacity.slots_awaiting_condition(engine, entry))


def _overlap_cause(engine: EngineState, entry: ScheduledJob, permit: Permit) -> str:
    """The run that a slot overlaps with, in words."""
    job, own = entry.job, ("job", entry.job.name)
    if permit.is_own:
        return f"{permit.obstacle} was still running"
    if capacity.holders(engine, own):
        name = engine.coordinator.name_in_cluster(
            job, capacity.describe(engine, own), is_running=True
        )
        return f"{name} was still running"
    runs = capacity.slots_awaiting_condition(engine, entry) or capacity.waiting_slots(engine, entry)
    name = f"run {runs[0].id}" if runs else "a run"
    return f"{engine.coordinator.name_in_cluster(job, name, is_running=False)} was still waiting"
