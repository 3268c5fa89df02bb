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
_SHORTEST_DAY = 23 * 3600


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
    state, limit = entry.state, entry.job.pause_after_failures
    state.last_failure = run.id
    state.failures += 1
    text = f"run {run.id} {run.state.replace('_', ' ')}: {run.reason}"
    if state.failures == limit:
        text += "; the job is now paused"
        state.alerted_at = state.alert_level = 0.0  # no later run will bring a reminder
    is_news = state.failures == 1  # even if a missed slot has just been told
    if not note_trouble(engine, entry, text, run, output, is_news=is_news) and output:
        _tell(engine, entry, "output", run, text, output)


def note_overlap(engine: Engine, entry: Entry, stretch: Run) -> None:
    state = entry.state
    state.overlaps += 1
    if state.overlaps < _OVERLAPS_IN_A_ROW:
        is_due = _lasts_a_day(entry, stretch)
    else:  # once, and then with each reminder
        is_due = state.overlaps == _OVERLAPS_IN_A_ROW or engine.now >= state.alerted_at + REMINDER
    if is_due:
        text = f"{plural(state.overlaps, 'slot')} in a row skipped: {stretch.reason}"
        note_trouble(engine, entry, text, stretch)


def _lasts_a_day(entry: Entry, stretch: Run) -> bool:
    """Whether a day lies between the first skipped slot and the next one that might run."""
    assert entry.job.timetable and stretch.slot and stretch.last_slot
    following = entry.job.timetable.next_after(stretch.last_slot)
    return following is None or following - stretch.slot >= _SHORTEST_DAY


def note_trouble(
    engine: Engine,
    entry: Entry,
    text: str,
    run: Run,
    output: str | None = None,
    *,
    is_news: bool = False,
) -> bool:
    """Returns whether the job's channels are told."""
    entry.state.trouble = text
    engine.troubled.add(entry.job.name)
    engine.ledger.save_state(entry.state)
    engine.log("error", "job failed", job=entry.job.name, run=run.id, reason=text)
    if entry.job.ping:
        engine.notices.append(Notice("ping", "failure", entry.job, run, text, output))
    return _alert(engine, entry, run, output, is_news)


def check_up(engine: Engine, entry: Entry) -> None:
    job, state = entry.job, entry.state
    if _overdue_time(entry) <= engine.now:
        state.overdue = 1
        state.trouble = f"overdue: no success for {duration(engine.now - state.succeeded_at)}"
        engine.troubled.add(job.name)
        engine.log("error", "job overdue", job=job.name, reason=state.trouble)
        state.alerted |= _tell(engine, entry, "overdue", None, state.trouble, None)
    elif _has_untold_failure(entry):
        run = engine.ledger.get(state.last_failure if state.failures else state.last_run)
        _alert(engine, entry, run, None, is_news=True)
    engine.ledger.save_state(state)
    plan_checkup(engine, entry)


def plan_checkup(engine: Engine, entry: Entry) -> None:
    """A success only makes the time later, so the timer is left alone until it rings."""
    state = entry.state
    if max(state.alerted_at, state.succeeded_at) > engine.now:  # the clock was set back
        state.alerted_at = min(state.alerted_at, engine.now)
        state.succeeded_at = min(state.succeeded_at, engine.now)
        engine.ledger.save_state(state)
    if state.overdue and engine.now < _deadline(entry):  # the job file now asks for less
        state.overdue = 0
        if not state.failures and state.trouble.startswith("overdue"):
            state.trouble, state.alerted = "", 0
            engine.troubled.discard(state.name)
        engine.ledger.save_state(state)
    at = _overdue_time(entry)
    if _has_untold_failure(entry):
        at = min(at, _next_alert_time(entry, is_news=True))
    if at == float("inf"):
        engine.checkups.clear(entry.job.name)
    else:
        engine.checkups.set(entry.job.name, at)


def _deadline(entry: Entry) -> float:
    within = entry.job.expect_success_within
    return entry.state.succeeded_at + within if within and entry.job.enabled else float("inf")


def _overdue_time(entry: Entry) -> float:
    return float("inf") if entry.state.overdue else _deadline(entry)


def _has_untold_failure(entry: Entry) -> bool:
    job, state = entry.job, entry.state
    wants_it = bool(job.notify) and "failure" in job.notify_on
    has_failed = bool(state.failures if state.overdue else state.trouble)
    return wants_it and has_failed and not state.alerted


def _next_alert_time(entry: Entry, is_news: bool) -> float:
    state = entry.state
    if state.alerted and not is_news:
        return state.alerted_at + REMINDER
    return state.alerted_at + (state.alert_level + 1 - _ALERTS_IN_A_BURST) * REMINDER


def _alert(
    engine: Engine, entry: Entry, run: Run | None, output: str | None, is_news: bool
) -> bool:
    state = entry.state
    if engine.now < _next_alert_time(entry, is_news):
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
