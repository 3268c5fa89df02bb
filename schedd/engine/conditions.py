"""What follows when a run's `only_if` is not met: a skip, another try, or a failure."""

import math

from schedd.config.job import Job
from schedd.engine import transitions
from schedd.engine.state import EngineState
from schedd.model import RunRecord
from schedd.runner import waiting
from schedd.runner.protocol import AttemptResult
from schedd.text import duration


def note_try(engine: EngineState, run: RunRecord) -> None:
    """Store that the claimed run's condition is running, so that reports can show it."""
    if run.reason_code != "condition":
        run.reason_code = "condition"
        engine.store.save([run])


def failure(job: Job | None, run: RunRecord, result: AttemptResult) -> str | None:
    """The reason, if this try fails the run."""
    if job and job.wait_up_to:
        is_over = 0 < run.wait_until <= result.finished
        return waiting.gave_up(duration(job.wait_up_to), result.reason) if is_over else None
    if run.retried or run.losses:  # a skip would hide that the attempt before went wrong
        return f"attempt {run.attempt - 1} did not succeed, and then {result.reason}"
    return None


def wait_or_skip(
    engine: EngineState, job: Job | None, run: RunRecord, result: AttemptResult
) -> None:
    """Delay or skip a run whose condition is not met. The try does not count as an attempt."""
    run.attempt, run.runner, run.job_removed = run.attempt - 1, None, False
    run.reason_code, run.reason, run.last_line = "condition", result.reason, result.last_line
    run.finished = result.finished  # which tells this try's report from the next one's
    if not (job and job.wait_up_to):
        return transitions.apply(engine, "skip", [run])
    tried, longest = min(result.finished, engine.now), job.wait_up_to
    if not run.wait_until and run.trigger != "enqueue" and run.item is None:
        engine.log(
            "info", "run waits for only_if", job=run.job, run=run.id, up_to=duration(longest)
        )
    run.wait_until = min(run.wait_until or math.inf, tried + longest)
    delay = waiting.next_delay(longest - (run.wait_until - tried), longest)
    run.due = min(tried + (delay or 0), run.wait_until)
    transitions.apply(engine, "defer", [run])
