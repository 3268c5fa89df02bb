"""Whether a job is in trouble, and whom to tell: `notify_on`, `ping`, `expect_success_within`."""

from typing import Literal

from schedd.engine.actions import Notice
from schedd.engine.state import Engine, Entry
from schedd.model import Run
from schedd.text import duration, plural

# Trouble that goes on is told again this often. New trouble is told at once, but a job that
# fails and recovers by turns is soon held to the same pace.
REMINDER = 3600.0
_ALERTS_IN_A_BURST = 3

_OVERLAPS_IN_A_ROW = 3
_DAY = 86400


def note_start(engine: Engine, entry: Entry, run: Run) -> None:
    if entry.job.ping and run.attempt == 1:
        engine.notices.append(Notice("ping", "start", entry.job, run))


def note_success(engine: Engine, entry: Entry, run: Run, output: str | None) -> None:
    job, state = entry.job, entry.state
    state.last_success, state.succeeded_at, state.failures = run.id, engine.now, 0
    if state.trouble:
        engine.log("info", "job recovered", job=job.name, run=run.id)
        if state.alerted:
            _tell(engine, entry, "recovery", run, f"recovered from: {state.trouble}", output)
        state.trouble = ""
        state.overdue = state.alerted = 0
        engine.troubled.discard(job.name)
        plan_checkup(engine, entry)
    if job.notify:
        event: Literal["success", "output"] = "success" if "success" in job.notify_on else "output"
        if output or event == "success":
            _tell(engine, entry, event, run, "succeeded", output)
    if job.ping:
        engine.notices.append(Notice("ping", "success", job, run))


def note_failure(engine: Engine, entry: Entry, run: Run, output: str | None) -> None:
    """A run has failed for good: it has no retry left."""
    entry.state.last_failure = run.id
    entry.state.failures += 1
    text = f"run {run.id} {run.state.replace('_', ' ')}: {run.reason}"
    if not note_trouble(engine, entry, text, run, output) and output:
        _tell(engine, entry, "output", run, text, output)


def note_overlap(engine: Engine, entry: Entry, stretch: Run) -> None:
    state = entry.state
    state.overlaps += 1
    waited = engine.now - state.cursor
    if state.overlaps == _OVERLAPS_IN_A_ROW or (
        state.overlaps < _OVERLAPS_IN_A_ROW and waited >= _DAY - 3600  # a day can be 23 hours
    ):
        text = f"{plural(state.overlaps, 'slot')} in a row skipped: {stretch.reason}"
        note_trouble(engine, entry, text, stretch)


def note_trouble(
    engine: Engine, entry: Entry, text: str, run: Run, output: str | None = None
) -> bool:
    """Returns whether the job's channels are told."""
    entry.state.trouble = text
    engine.troubled.add(entry.job.name)
    engine.ledger.save_state(entry.state)
    engine.log("error", "job failed", job=entry.job.name, run=run.id, reason=text)
    if entry.job.ping:
        engine.notices.append(Notice("ping", "failure", entry.job, run, text, output))
    return _alert(engine, entry, run, output)


def check_up(engine: Engine, entry: Entry) -> None:
    job, state = entry.job, entry.state
    if _overdue_time(entry) <= engine.now:
        state.overdue = 1
        state.trouble = f"overdue: no success for {duration(engine.now - state.succeeded_at)}"
        engine.troubled.add(job.name)
        engine.log("error", "job overdue", job=job.name, reason=state.trouble)
        state.alerted |= _tell(engine, entry, "overdue", None, state.trouble, None)
    elif _has_untold_failure(entry):
        _alert(engine, entry, engine.ledger.get(state.last_run), None)
    engine.ledger.save_state(state)
    plan_checkup(engine, entry)


def plan_checkup(engine: Engine, entry: Entry) -> None:
    """A success only makes the time later, so the timer is left alone until it rings."""
    at = _overdue_time(entry)
    if _has_untold_failure(entry):
        at = min(at, _next_alert_time(entry))
    if at == float("inf"):
        engine.checkups.clear(entry.job.name)
    else:
        engine.checkups.set(entry.job.name, at)


def _overdue_time(entry: Entry) -> float:
    within = entry.job.expect_success_within
    if within is None or entry.state.overdue or not entry.job.enabled:
        return float("inf")
    return entry.state.succeeded_at + within


def _has_untold_failure(entry: Entry) -> bool:
    job, state = entry.job, entry.state
    wants_it = bool(job.notify) and "failure" in job.notify_on
    return wants_it and bool(state.trouble) and not state.alerted and not state.overdue


def _next_alert_time(entry: Entry) -> float:
    state = entry.state
    if state.alerted:
        return state.alerted_at + REMINDER
    return state.alerted_at + (state.alert_level + 1 - _ALERTS_IN_A_BURST) * REMINDER


def _alert(engine: Engine, entry: Entry, run: Run | None, output: str | None) -> bool:
    state = entry.state
    if engine.now < _next_alert_time(entry):
        plan_checkup(engine, entry)
        return False
    sunk = (engine.now - state.alerted_at) / REMINDER
    state.alert_level = max(0.0, state.alert_level - sunk) + 1
    state.alerted, state.alerted_at = 1, engine.now
    again = f" ({state.failures} failed runs in a row)" if state.failures > 1 else ""
    return _tell(engine, entry, "failure", run, state.trouble + again, output)


def _tell(
    engine: Engine,
    entry: Entry,
    event: Literal["success", "failure", "recovery", "overdue", "output"],
    run: Run | None,
    text: str,
    output: str | None,
) -> bool:
    is_wanted = bool(entry.job.notify) and event in entry.job.notify_on
    if is_wanted:
        engine.notices.append(Notice("notify", event, entry.job, run, text, output))
    return is_wanted
