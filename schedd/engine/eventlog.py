"""The lines that events add to the daemon's log. Each host logs only its own events."""

from schedd.engine.events import JobPaused, JobResumed, RunsEnded, RunsStarted
from schedd.engine.state import EngineState
from schedd.model import RunRecord
from schedd.text import duration, iso


def on_started(engine: EngineState, event: RunsStarted) -> None:
    run = event.runs[0]
    if not _is_routine(run) and run.started is not None:
        engine.log("info", "run started", job=run.job, run=run.id, trigger=run.trigger)


def on_ended(engine: EngineState, event: RunsEnded) -> None:
    first = event.runs[0]
    if event.origin == "cluster" or (first.state == "succeeded" and _is_routine(first)):
        return
    for run in event.runs:
        if run.state == "succeeded":
            took = (run.finished or 0.0) - (run.started or run.finished or 0.0)
            engine.log("info", "run succeeded", job=run.job, run=run.id, took=duration(took))
        elif run.state == "cancelled" and run.attempt:
            engine.log("info", "run cancelled", job=run.job, run=run.id, reason=run.reason)
        elif run.reason_code == "condition":
            if not _is_routine(run):
                engine.log("info", "run skipped", job=run.job, run=run.id, reason=run.reason)
        elif run.state == "skipped" and run.slot is not None and run.reason_code != "drained":
            engine.log(
                "warning", "slot skipped", job=run.job, slot=iso(run.slot), reason=run.reason
            )


def _is_routine(run: RunRecord) -> bool:
    """Whether the run is enqueued or an item of a `for_each`. Those would flood the log."""
    return run.trigger == "enqueue" or run.item is not None


def on_paused(engine: EngineState, event: JobPaused) -> None:
    engine.log("warning", "job paused", job=event.job, reason=event.reason)


def on_resumed(engine: EngineState, event: JobResumed) -> None:
    engine.log("info", "job resumed", job=event.job)
