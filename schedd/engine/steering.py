"""What an admin asks for: pause, resume, cancel and retry."""

from collections.abc import Generator
from typing import NamedTuple

from schedd.engine import capacity, downtime, launches, timing, transitions
from schedd.engine.events import JobCancelled, JobPaused, JobResumed, Origin, RunRetried, RunsEnded
from schedd.engine.state import EngineState
from schedd.errors import Conflict
from schedd.lifecycle import FAILED, WAITING, shown_state
from schedd.model import PAUSED_WITH_ALL, JobState, RunRecord
from schedd.text import plural

CANCELLED = "cancelled on request"


class Cancelled(NamedTuple):
    waiting: int  # how many will not start
    running: list[int]  # told to stop, and not yet ended


def pause(
    engine: EngineState, name: str, reason: str, origin: Origin = "host", has_note: bool = False
) -> bool:
    if (state := engine.state_of(name)) is None:  # no daemon has read its file yet
        new = JobState(name, engine.now, era=engine.store.clock.era)
        state = engine.inactive[name] = engine.store.add_state(new)
    if not (is_new := state.paused_at is None):
        # A pause of the job's own takes the place of one by `pause --all`, so as to outlast it.
        replaces_pause_of_all = state.is_paused_with_all and not reason.startswith(PAUSED_WITH_ALL)
        if reason == state.pause_reason or not (
            replaces_pause_of_all or has_note or origin == "cluster"
        ):
            return False
        if reason == "paused" and origin != "cluster":  # it has no note, so the old one stays
            reason += state.pause_reason.removeprefix(PAUSED_WITH_ALL)
    state.paused_at, state.pause_reason = state.paused_at or engine.now, reason
    launches.disarm_job(engine, name)
    engine.emit(JobPaused(name, reason, origin))
    return is_new


def pause_after_failures(engine: EngineState, event: RunsEnded) -> None:
    """Pause a job that has failed too often. The host that saw the failure decides."""
    entry = engine.jobs.get(event.job)
    if entry and event.origin == "host" and event.runs[0].state in FAILED:
        limit, failures = entry.job.pause_after_failures, entry.state.failures
        if limit and failures >= limit and entry.state.last_failure == event.runs[-1].id:
            pause(engine, event.job, f"paused after {plural(failures, 'failed run')} in a row")


def resume(engine: EngineState, name: str, origin: Origin = "host") -> bool:
    entry, state = engine.jobs.get(name), engine.state_of(name)
    if state is None or state.paused_at is None:
        return False
    if entry:  # a slot that is still in its jitter delay fell in the pause
        downtime.account(engine, entry, engine.now, "paused", state.pause_reason)
    state.paused_at, state.pause_reason = None, ""
    state.failures = state.skipped_range = 0
    if entry:
        timing.plan(engine, entry)
        engine.mark_ready(name)
    engine.emit(JobResumed(name, origin))
    return True


def cancel_run(engine: EngineState, run: RunRecord, reason: str, origin: Origin) -> Cancelled:
    if allocation := engine.allocations.get(run.id) or engine.groups.get(run.id):
        launches.stop(engine, allocation.runs[run.id], reason)
        return Cancelled(0, [run.id])
    if run.state not in WAITING:
        raise Conflict(f"Run {run.id} has already ended: {run.state}.")
    transitions.end_unstarted(engine, "cancel", [run], "cancel", reason, origin)
    return Cancelled(1, [])


def cancel_job(
    engine: EngineState, name: str, created_by: float, origin: Origin, reason: str
) -> Generator[None, None, Cancelled]:
    engine.emit(JobCancelled(name, origin))
    cancelled, stopped = 0, []
    while True:
        # Whatever starts from the backlog between two steps is stopped in the next.
        for allocation in capacity.holders(engine, ("job", name)):
            is_ahead = allocation.at is not None and allocation.at > engine.now
            for run in () if is_ahead else allocation.runs.values():
                is_new = (
                    run.id not in stopped if run.id in engine.groups else not run.cancel_request
                )
                if is_new and run.created <= created_by:
                    launches.stop(engine, run, reason)
                    stopped.append(run.id)
        waiting, has_more = engine.store.waiting(name, created_by)
        transitions.end_unstarted(engine, "cancel", waiting, "cancel", reason)
        cancelled += len(waiting)
        if not has_more:
            engine.changed_backfills[name] = None
            return Cancelled(cancelled, stopped)
        engine.cancelling.append(name)
        try:
            yield
        finally:
            engine.cancelling.remove(name)


def check_retry(engine: EngineState, run: RunRecord) -> None:
    """Raise the reason why the run cannot be retried, if there is one."""
    if run.state not in ("retrying", *FAILED, "cancelled"):
        state = "starting" if run.state == "claimed" else shown_state(run.state)
        raise Conflict(
            f"Run {run.id} is {state}, and only one that failed, was cancelled or awaits a retry "
            "can be retried. To run the job now: schedd trigger"
        )
    check_key(engine, run)


def check_key(engine: EngineState, run: RunRecord) -> None:
    other = engine.store.with_key(run.job, run.key) if run.key is not None else None
    if other is not None and other.id != run.id:
        raise Conflict(f"Run {run.id} was cancelled, and its id is now that of run {other.id}.")


def retry_run(engine: EngineState, run: RunRecord) -> None:
    """Start a run's pending retry now; or reopen one that has ended, with all its `retries`."""
    run.due, had_ended = 0.0, run.state != "retrying"
    if not had_ended:
        transitions.apply(engine, "release", [run])
    else:
        run.retried = run.losses = 0
        run.reopened += 1
        run.host = run.runner = None
        run.in_cluster = False
        if run.reason_code != "attempt":  # it was cancelled, which no longer holds
            run.reason = run.reason_code = run.finished = None
        transitions.apply(engine, "reopen", [run])
    engine.emit(RunRetried(run, had_ended))
