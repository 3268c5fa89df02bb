"""`warn_after`: a warning about a run that is still going, from the host that runs it."""

from schedd.engine import capacity
from schedd.engine.actions import Notice
from schedd.engine.events import RunsStarted
from schedd.engine.health import REMINDER
from schedd.engine.state import EngineState, ScheduledJob
from schedd.text import duration, plural


def on_started(engine: EngineState, event: RunsStarted) -> None:
    if (entry := engine.jobs.get(event.job)) and (after := entry.job.warn_after):
        started = min(run.started or engine.now for run in event.runs)
        engine.warnings.bring_forward(event.job, started + after)


def check(engine: EngineState, entry: ScheduledJob) -> None:
    """Warn of the attempts that have become slow since the last warning, at most once an hour."""
    job, state, now, after = entry.job, entry.state, engine.now, entry.job.warn_after
    if after is None:
        return
    state.warned_at = min(state.warned_at, now)  # the clock may have been set back
    slow_from = [
        (run.started + after, run)
        for run in capacity.runs_of(engine, job.name)
        if run.state == "running" and run.started and run.trigger != "backfill"
    ]
    slow = [run for at, run in slow_from if state.warned_at < at <= now]
    if slow and now >= state.warned_at + REMINDER:
        state.warned_at, run = now, slow[0]
        took = duration(round(now - (run.started or now)))
        text = f"run {run.id} is still running after {took}"
        text += f", like {plural(len(slow) - 1, 'other')}" if slow[1:] else ""
        text += ", and this host is drained" if engine.store.drain.is_on else ""
        engine.log("warning", "run is slow", job=job.name, run=run.id, reason=text)
        if job.notify:
            engine.emit(Notice("notify", "slow", job, run, text))
    if coming := [at for at, _ in slow_from if at > state.warned_at]:
        engine.warnings.set(job.name, max(min(coming), state.warned_at + REMINDER))
