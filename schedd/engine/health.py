"""A job's health and its alerts: `notify_on`, `ping` and `expect_success_within`."""

import math
from typing import Literal, NamedTuple

from schedd.config.job import Job
from schedd.engine.actions import Notice
from schedd.engine.events import RangeExtended, RunsEnded, RunsStarted
from schedd.engine.state import EngineState, ScheduledJob
from schedd.lifecycle import FAILED
from schedd.model import DRAINED, RunRecord, overdue_text
from schedd.text import plural

# An alert about lasting trouble is repeated this often. New trouble is sent at once, but a job
# that fails and recovers by turns is limited to the same rate after a short burst.
REMINDER = 3600.0
_ALERTS_IN_A_BURST = 3

_OVERLAPS_IN_A_ROW = 3
_SHORTEST_DAY = 23 * 3600


def on_started(engine: EngineState, event: RunsStarted) -> None:
    if (entry := engine.jobs.get(event.job)) and entry.job.ping:
        for run in event.runs:
            if run.attempt == 1 and _counts(run):
                engine.emit(Notice("ping", "start", entry.job, run))


def on_ended(engine: EngineState, event: RunsEnded) -> None:
    runs, state = list(filter(_counts, event.runs)), event.runs[0].state
    if not runs or (entry := engine.jobs.get(event.job)) is None:
        return
    health = _Health(engine, entry, is_silent=event.origin == "cluster")
    if state == "succeeded":
        for run in runs if entry.job.notify or entry.job.ping else runs[-1:]:
            health.note_success(run, event.outputs.get(run.id))
        return
    for run in runs:
        if state in FAILED:
            health.note_failure(run, event.outputs.get(run.id))
        elif state == "missed":
            health.note_trouble(f"missed {plural(run.count, 'slot')}: {run.reason}", run)
        elif run.reason_code == "overlap":
            health.note_overlap(run)


def _counts(run: RunRecord) -> bool:
    """Whether a run affects its job's health. Items count once together, and backfills never."""
    return run.trigger != "backfill" and run.item is None


def _fails_another_flow(engine: EngineState, step: ScheduledJob, flow: int | None) -> bool:
    """Whether the step's last failure is in another flow, which has yet to end."""
    failed = engine.store.get(step.state.last_failure)
    other = engine.store.flows.get(failed.flow) if failed and failed.flow else None
    return other is not None and other.id != flow and other.state == "running"


def on_extended(engine: EngineState, event: RangeExtended) -> None:
    record = event.record
    if record.reason_code == "overlap" and (entry := engine.jobs.get(record.job)):
        _Health(engine, entry, is_silent=event.origin == "cluster").note_overlap(record)


def check(engine: EngineState, entry: ScheduledJob) -> None:
    """Notice that the job is overdue, or send an alert that was held back."""
    job, state = entry.job, entry.state
    sends = engine.coordinator.sends_alerts_for(job)
    if _held_time(engine, entry) <= engine.now:
        state.held_at = engine.now
        text = overdue_text(state.succeeded_at, engine.now).replace("overdue:", f"{DRAINED}:")
        engine.log("warning", "job held by the drain", job=job.name, reason=text)
        if sends and job.notify and "overdue" in job.notify_on:
            engine.emit(Notice("notify", "held", job, None, text))
    if _overdue_time(engine, entry) <= engine.now:
        state.overdue, text = 1, overdue_text(state.succeeded_at, engine.now)
        engine.log("error", "job overdue", job=job.name, reason=text)
        state.alerted |= _Health(engine, entry, not sends).notify("overdue", None, text, None)
    elif _has_unsent_alert(entry):
        run = engine.store.get(state.last_failure if state.failures else state.last_run)
        _Health(engine, entry, not sends).alert(run, None, is_new=True)
    plan_check(engine, entry)


def plan_check(engine: EngineState, entry: ScheduledJob) -> None:
    """Set the time of the next `check`. No call is needed after a success, which only delays it."""
    state = entry.state
    if max(state.alerted_at, state.succeeded_at, state.held_at) > engine.now:  # a clock set back
        state.held_at = min(state.held_at, engine.now)
        state.alerted_at = min(state.alerted_at, engine.now)
        state.succeeded_at = min(state.succeeded_at, engine.now)
    if state.overdue and engine.now < _deadline(entry):  # the job file now asks for less
        state.overdue = 0
        state.alerted = state.alerted if state.trouble else 0
    (engine.troubled.add if state.trouble or state.overdue else engine.troubled.discard)(state.name)
    at = min(_overdue_time(engine, entry), _held_time(engine, entry))
    if _has_unsent_alert(entry):
        at = min(at, _next_alert_time(entry, is_new=True))
    if at == math.inf:
        engine.health_checks.clear(state.name)
    else:
        engine.health_checks.set(state.name, at)


class _Health(NamedTuple):
    """Updates one job's health. Every host does that, but a silent one logs and sends nothing."""

    engine: EngineState
    entry: ScheduledJob
    is_silent: bool

    def note_success(self, run: RunRecord, output: str | None) -> None:
        engine, job, state = self.engine, self.entry.job, self.entry.state
        trouble = state.trouble or (state.overdue and overdue_text(state.succeeded_at, engine.now))
        state.last_success, state.failures = run.id, 0
        state.succeeded_at = min(max(state.succeeded_at, run.finished or 0), engine.now)
        if trouble:
            if not self.is_silent:
                engine.log("info", "job recovered", job=job.name, run=run.id)
            if state.alerted:
                self.notify("recovery", run, f"recovered from: {trouble}", output)
            state.trouble = state.trouble_line = ""
            state.overdue = state.alerted = 0
            plan_check(engine, self.entry)
        for step in filter(None, map(engine.jobs.get, job.steps)):
            # One with when = "failure" may not run again for long.
            if step.state.trouble and not _fails_another_flow(engine, step, run.flow):
                step.state.trouble, step.state.trouble_line, step.state.failures = "", "", 0
                plan_check(engine, step)
        if "success" in job.notify_on:
            self.notify("success", run, "succeeded", output)
        elif output:
            self.notify("output", run, "succeeded", output)
        self.ping("success", run)

    def note_failure(self, run: RunRecord, output: str | None) -> None:
        """Count a run that has failed with no retry left."""
        job, state = self.entry.job, self.entry.state
        state.last_failure = run.id
        state.failures += 1
        text = f"run {run.id} {run.state.replace('_', ' ')}: {run.reason}"
        if state.failures == job.pause_after_failures:
            text += "; the job is now paused"
            state.alerted_at = state.alert_level = 0.0  # no later run will bring a reminder
        # This failure is new trouble even if an alert for a missed slot has just been sent.
        is_new = state.failures == _failures_before_alert(job)
        if not self.note_trouble(text, run, output, is_new=is_new) and output:
            self.notify("output", run, text, output)

    def note_overlap(self, record: RunRecord) -> None:
        state = self.entry.state
        state.overlaps += 1
        if state.overlaps < _OVERLAPS_IN_A_ROW:
            is_due = _lasts_a_day(self.entry, record)
        else:  # once, and then with each reminder
            is_reminder_due = self.engine.now >= state.alerted_at + REMINDER
            is_due = state.overlaps == _OVERLAPS_IN_A_ROW or is_reminder_due
        if is_due:
            text = f"{plural(state.overlaps, 'slot')} in a row skipped: {record.reason}"
            self.note_trouble(text, record)

    def note_trouble(
        self, text: str, run: RunRecord, output: str | None = None, *, is_new: bool = False
    ) -> bool:
        """Mark the job as failing. Returns whether an alert is sent."""
        self.entry.state.trouble, self.entry.state.trouble_line = text, run.last_line or ""
        self.engine.troubled.add(run.job)
        if not self.is_silent:
            self.engine.log("error", "job failed", job=run.job, run=run.id, reason=text)
        self.ping("failure", run, text)
        return not _is_tolerated(self.entry) and self.alert(run, output, is_new=is_new)

    def alert(self, run: RunRecord | None, output: str | None, *, is_new: bool) -> bool:
        """Send an alert about the job's trouble: now if the throttle allows, or else later."""
        now, state = self.engine.now, self.entry.state
        if now < _next_alert_time(self.entry, is_new):
            plan_check(self.engine, self.entry)
            return False
        state.alert_level = max(0.0, state.alert_level - (now - state.alerted_at) / REMINDER) + 1
        state.alerted, state.alerted_at = 1, now
        again = f" ({state.failures} failed runs in a row)" if state.failures > 1 else ""
        return self.notify("failure", run, state.trouble + again, output)

    def notify(
        self,
        event: Literal["success", "failure", "recovery", "overdue", "output"],
        run: RunRecord | None,
        text: str,
        output: str | None,
    ) -> bool:
        """Notify the job's channels. Returns whether they want this kind of event."""
        job = self.entry.job
        is_wanted = bool(job.notify) and event in job.notify_on
        if is_wanted and not self.is_silent:
            self.engine.emit(Notice("notify", event, job, run, text, output))
        return is_wanted

    def ping(self, event: Literal["success", "failure"], run: RunRecord, text: str = "") -> None:
        if self.entry.job.ping and not self.is_silent:
            self.engine.emit(Notice("ping", event, self.entry.job, run, text))


def _lasts_a_day(entry: ScheduledJob, record: RunRecord) -> bool:
    """Whether a day lies between the first skipped slot and the next one that might run."""
    timetable = entry.job.timetable
    following = timetable.next_after(record.last_slot or 0) if timetable else None
    return following is None or following - (record.slot or 0) >= _SHORTEST_DAY


def _deadline(entry: ScheduledJob) -> float:
    within = entry.job.expect_success_within
    return entry.state.succeeded_at + within if within and entry.job.enabled else math.inf


def _overdue_time(engine: EngineState, entry: ScheduledJob) -> float:
    """When the job becomes overdue. The time in the latest drain does not count."""
    drain, deadline = engine.store.drain, math.inf if entry.state.overdue else _deadline(entry)
    if deadline <= drain.since:
        return deadline
    if drain.is_on:
        return math.inf
    return deadline + max(0.0, (drain.until or 0.0) - max(drain.since, entry.state.succeeded_at))


def _held_time(engine: EngineState, entry: ScheduledJob) -> float:
    """When to warn that the job would be overdue but for a drain, which may be forgotten."""
    drain, deadline = engine.store.drain, _deadline(entry)
    is_unsent = drain.is_on and deadline > max(drain.since, entry.state.held_at)
    return deadline if is_unsent and not entry.state.overdue else math.inf


def _failures_before_alert(job: Job) -> int:
    return min(job.alert_after, job.pause_after_failures or job.alert_after)


def _is_tolerated(entry: ScheduledJob) -> bool:
    """Whether the job's trouble is a failed run, and `alert_after` asks for more of them."""
    is_failed_run = entry.state.trouble.startswith("run ")
    return is_failed_run and max(1, entry.state.failures) < _failures_before_alert(entry.job)


def _has_unsent_alert(entry: ScheduledJob) -> bool:
    is_unsent = bool(entry.state.trouble) and not entry.state.alerted
    return is_unsent and alerts_on_failure(entry.job) and not _is_tolerated(entry)


def alerts_on_failure(job: Job) -> bool:
    return bool(job.notify) and "failure" in job.notify_on


def _next_alert_time(entry: ScheduledJob, is_new: bool) -> float:
    state = entry.state
    if state.alerted and not is_new:
        return state.alerted_at + REMINDER
    return state.alerted_at + (state.alert_level + 1 - _ALERTS_IN_A_BURST) * REMINDER
