"""What runners report: starts and results, and the retries that follow."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from schedd.config.job import Job
from schedd.engine import (
    after_run,
    capacity,
    conditions,
    launches,
    per_key,
    slots,
    timing,
    transitions,
)
from schedd.engine.events import RunsStarted
from schedd.engine.registry import REMOVED
from schedd.engine.state import Allocation, EngineState, ScheduledJob
from schedd.lifecycle import NO_RETRY_EXCEPTIONS, TRIGGERS, Event, State, event_for
from schedd.model import RunRecord, latest_attempt
from schedd.runner.protocol import AttemptResult, Start
from schedd.text import duration

_MOST_INTERRUPTIONS = 20


def started(engine: EngineState, starts: Iterable[Start]) -> None:
    for start in starts:
        allocation = engine.allocations.get(start.run)
        if allocation is not None and (run := allocation.runs[start.run]).state == "claimed":
            if start.is_condition:
                _settle_claim(engine, allocation, run)
                conditions.note_try(engine, run)
            else:
                launches.note_start(engine, run, start.at)
                _note_starts(engine, allocation, [run])


def ended(engine: EngineState, results: Iterable[AttemptResult]) -> None:
    """Record results. One that is repeated after a restart finds no allocation, and is ignored."""
    known = [result for result in results if result.run in engine.allocations]
    for key, group in groupby(known, lambda result: _batch_of(engine, result.run)):
        together = list(group)
        if isinstance(key, str):
            _end_together(engine, _merged(engine, together), together)
        elif key is not None:
            _end_together(engine, key, together)


def _batch_of(engine: EngineState, run: int) -> Allocation | str | None:
    """What results are grouped by: the allocation, or the job's name for `per_worker` runs."""
    allocation = engine.allocations.get(run)
    if allocation and allocation.per_worker > 1 and allocation.runs[run].slot is None:
        return allocation.name
    return allocation


def _merged(engine: EngineState, results: list[AttemptResult]) -> Allocation:
    """Release the allocations of these runs. Returns one for them all, which holds nothing."""
    runs: dict[int, RunRecord] = {}
    for result in results:
        allocation = engine.allocations[result.run]
        capacity.release(engine, allocation)
        runs |= allocation.runs
    return Allocation(allocation.name, allocation.job, (), runs)


def lost(engine: EngineState, run_id: int, reason: str) -> None:
    """Record that nobody knows how the attempt ended, or even whether it began."""
    allocation = engine.allocations[run_id]
    run = allocation.runs[run_id]
    if run.state == "claimed" and TRIGGERS[run.trigger].free_repeats:
        result = AttemptResult(run_id, "unstarted", None, engine.now)
    else:
        began = run.started if run.state == "running" else None
        result = AttemptResult(run_id, "stopped", began, engine.now, reason=reason)
    _end_together(engine, allocation, [result], is_lost=True)


def _end_together(
    engine: EngineState,
    allocation: Allocation,
    results: list[AttemptResult],
    *,
    is_lost: bool = False,
) -> None:
    entry = engine.jobs.get(allocation.name)
    job = entry.job if entry else allocation.job
    steps: list[tuple[Event, RunRecord]] = []
    unreported_starts, unstarted, unmet, snoozed, outputs, busy = [], [], [], [], {}, 0.0
    with_options = [run for run in allocation.runs.values() if run.options]
    for result in results:
        run = allocation.runs.pop(result.run)
        del engine.allocations[run.id]
        if result.outcome == "unstarted" or (
            not is_lost and _was_cancelled_before_start(run, result)
        ):
            unstarted.append(run)
            continue
        if result.outcome == "unmet":
            _settle_claim(engine, allocation, run)
            if run.cancel_request is not None or _is_dropped(run):
                unstarted.append(run)
                continue
            if (reason := conditions.failure(job, run, result)) is None:
                unmet.append((run, result))
                continue
            result = result._replace(reason=reason)
        if run.state == "claimed":
            unreported_starts.append(run)
        if result.outcome == "snoozed":
            run.started = result.started
            snoozed.append((run, result))
            continue
        _, _, run.started, run.finished, run.exit_code, run.cpu, run.memory, run.result = result[:8]
        run.reason, run.exception, run.last_line = result.reason, result.exception, result.last_line
        busy += result.finished - (result.started or result.finished)
        if result.tail:
            outputs[run.id] = result.tail
        if result.progress is not None:
            run.progress = result.progress
            engine.store.set_progress(run.id, result.progress)
        is_success = result.outcome == "succeeded"
        steps.append(("succeed" if is_success else _fail(engine, job, run, result, is_lost), run))
    if not allocation.runs:
        capacity.release(engine, allocation)
    if unreported_starts:
        _note_starts(engine, allocation, unreported_starts)
    for event, group in groupby(steps, itemgetter(0)):
        transitions.apply(engine, event, [run for _, run in group], outputs=outputs)
    for run in unstarted:
        _put_back(engine, entry, run)
    for run, result in unmet:
        conditions.wait_or_skip(engine, job, run, result)
    for run, result in snoozed:
        _snooze(engine, run, result)
    per_key.release(engine, [run for run in with_options if run.id not in allocation.runs])
    if entry is not None and steps:  # batches grow gradually and shrink at once
        entry.run_seconds = max(busy / len(steps), entry.run_seconds / 8, 1e-6)
        slots.arm_if_blocked(engine, entry)


def _was_cancelled_before_start(run: RunRecord, result: AttemptResult) -> bool:
    """Whether the order to stop reached the runner before the attempt began."""
    is_stopped = result.outcome == "stopped" and run.cancel_request is not None
    return is_stopped and run.state == "claimed" and result.started is None


def _is_dropped(run: RunRecord) -> bool:
    return run.job_removed and TRIGGERS[run.trigger].removed == "cancel"


def _settle_claim(engine: EngineState, allocation: Allocation, run: RunRecord) -> None:
    """Note that the runner has begun the run, so it can no longer be disarmed."""
    allocation.at = None
    if (entry := engine.jobs.get(allocation.name)) and entry.claim is run:
        slots.confirm(engine, entry)


def _note_starts(engine: EngineState, allocation: Allocation, runs: list[RunRecord]) -> None:
    _settle_claim(engine, allocation, runs[0])
    if (entry := engine.jobs.get(allocation.name)) and entry.starts is not None:
        entry.starts.extend(min(run.started or engine.now, engine.now) for run in runs)
        engine.mark_ready(allocation.name)
    engine.emit(RunsStarted(allocation.name, runs))


def _put_back(engine: EngineState, entry: ScheduledJob | None, run: RunRecord) -> None:
    """Undo the claim of an attempt that provably never began."""
    if run.state == "running":
        if entry and entry.starts and run.started and run.started in entry.starts:
            entry.starts.remove(run.started)
        run.started = None
        transitions.apply(engine, "retract", [run])
    run.attempt, run.runner = run.attempt - 1, None
    is_removed, run.job_removed = run.job_removed or entry is None, False
    is_ahead = run.trigger == "schedule" and not run.attempt and run.created > engine.now
    if run.cancel_request is not None:
        if entry is not None and entry.claim is run:
            slots.confirm(engine, entry)
        transitions.end_unstarted(engine, "cancel", [run], "cancel", run.cancel_request)
    elif entry is not None and entry.claim is run and slots.take_back(engine, entry, run):
        pass
    elif is_ahead and entry is not None:
        run.due = run.created
        transitions.apply(engine, "defer", [run])
    elif is_ahead and (run.slot or 0) > engine.now:
        transitions.apply(engine, "withdraw", [run])
        if state := engine.inactive.get(run.job):  # the job may yet be back in time for it
            timing.rewind_cursor(state, engine.now)
    elif is_removed and TRIGGERS[run.trigger].removed == "cancel":
        transitions.end_unstarted(engine, "cancel", [run], "removed", REMOVED)
    elif entry is not None and _is_stale(engine, entry.job, run):
        reason = "it was not started within catch_up_within"
        transitions.end_unstarted(engine, "miss", [run], "downtime", reason)
    else:
        transitions.apply(engine, "put_back", [run])


def _snooze(engine: EngineState, run: RunRecord, result: AttemptResult) -> None:
    """Take back an attempt that has asked to start again later."""
    if run.state == "running":
        transitions.apply(engine, "retract", [run])
    is_dropped, run.job_removed = _is_dropped(run), False
    run.attempt, run.runner, run.wait_until = run.attempt - 1, None, 0.0
    if run.cancel_request is not None:
        transitions.end_unstarted(engine, "cancel", [run], "cancel", run.cancel_request)
    elif is_dropped:
        transitions.end_unstarted(engine, "cancel", [run], "removed", REMOVED)
    else:
        seconds = float(result.result or 0)
        run.reason_code, run.reason = "snoozed", f"snoozed for {duration(seconds)}"
        run.finished, run.due = result.finished, min(result.finished, engine.now) + seconds
        transitions.apply(engine, "defer", [run])


def _is_stale(engine: EngineState, job: Job, run: RunRecord) -> bool:
    """Whether a slot's run is too old to start, only because the daemon or runner stalled."""
    has_waited = run.waited_for or (run.trigger == "catch_up" and run.created >= engine.awake_since)
    is_fresh_slot = run.slot is not None and not (run.attempt or has_waited or run.finished)
    is_old = is_fresh_slot and run.created < engine.now - job.catch_up_within
    return is_old and not after_run.never_expires(engine, job, run.slot)


def _fail(
    engine: EngineState, job: Job | None, run: RunRecord, result: AttemptResult, is_lost: bool
) -> Event:
    """Store an attempt that did not succeed. Returns the event that follows for its run."""
    rule, request, run.cancel_request = TRIGGERS[run.trigger], run.cancel_request, None
    is_removed, run.job_removed, run.wait_until = _is_dropped(run), False, 0.0
    is_cut_short = result.outcome == "stopped"  # by a cancel, a crash, a shutdown or a lost lease
    is_interrupted = result.outcome == "interrupted"  # by another run in its worker
    run.reason_code = "attempt"
    state: State = "timed_out" if result.outcome == "timed_out" else "failed"
    if is_lost or is_interrupted:
        state = "lost"
    if (is_cut_short or is_interrupted) and request is not None:
        state, run.reason_code, run.reason = "cancelled", "cancel", request
    engine.store.add_attempts([latest_attempt(run, state)])
    if state == "cancelled":
        return "cancel"

    run.losses += is_cut_short
    if (is_cut_short and run.losses <= rule.free_repeats) or (is_interrupted and _may_repeat(run)):
        delay = 0.0
    elif job is not None and run.retried < job.retries_of(run.own) and _may_retry(job, result):
        delay = _retry_delay(job, run)
        run.retried += 1
    else:
        return event_for(state)
    if request is not None or is_removed:  # it comes too late for the attempt, but not the retry
        run.reason_code, run.reason = ("cancel", request) if request else ("removed", REMOVED)
        return "cancel"
    fields = {"job": run.job, "run": run.id, "attempt": run.attempt, "reason": run.reason}
    engine.log("warning", "attempt failed", **fields, retry_in=duration(delay))
    run.due, run.runner = min(result.finished, engine.now) + delay, None
    if run.trigger == "schedule" and run.started is None:  # lost while armed ahead of its slot
        run.due = max(run.due, run.created)
    return "retry"


def _may_repeat(run: RunRecord) -> bool:
    """Whether an interrupted run is repeated without using a retry. That of a slot never is."""
    return run.slot is None and run.attempt - run.retried - run.losses <= _MOST_INTERRUPTIONS


def _may_retry(job: Job, result: AttemptResult) -> bool:
    if result.outcome == "failed" and result.exit_code in job.no_retry_codes:
        return False
    return (
        result.outcome not in ("unmet", "bad_result")
        and result.exception not in NO_RETRY_EXCEPTIONS
    )


def _retry_delay(job: Job, run: RunRecord) -> float:
    first = job.retry_delay if run.own.retry_delay is None else run.own.retry_delay
    longest = max(job.retry_max_delay, run.own.retry_delay or 0)
    try:
        return min(longest, first * float(job.retry_backoff) ** run.retried)
    except OverflowError:
        return longest
