"""Pausing and resuming jobs."""

import time
from contextlib import suppress
from typing import Annotated

from schedd.control.access import Access
from schedd.control.dispatch import attribution
from schedd.control.handlers.targets import required, several
from schedd.control.operation import Caller, Context, Route, Steps, operation
from schedd.control.parameters import About
from schedd.control.replies import as_changed
from schedd.errors import Conflict, InvalidRequest
from schedd.model import PAUSED_WITH_ALL, is_delivery

Reason = Annotated[str, About("A note to show with the pause.")]

_TURN_SECONDS = 0.02


@operation(
    Route("pause", "/jobs/{job}/pause", "Pause a job", ["reason"], as_changed),
    access=Access.OPERATOR,
    works_offline=True,
)
def pause(
    context: Context,
    caller: Caller,
    *,
    job: str | None = None,
    jobs: list[str] | None = None,
    all: bool = False,
    reason: Reason | None = None,
) -> list[str]:
    """Returns the jobs that were not paused before."""
    for name in (job or "", *several(jobs or [])):
        if name.startswith("@"):
            why = "alerts must go out" if is_delivery(name) else "cancel its runs instead"
            raise InvalidRequest(f'"{name}" is built in, and cannot be paused: {why}.')
    text = (PAUSED_WITH_ALL if all else "paused") + attribution(caller)
    text += f": {reason}" if reason else ""
    names, has_note = _jobs(context, job, jobs, all), bool(reason) and not all
    return [name for name in names if context.engine.pause(name, text, has_note=has_note)]


@operation(
    Route("resume", "/jobs/{job}/resume", "Resume a job", present=as_changed),
    access=Access.OPERATOR,
)
def resume(
    context: Context,
    caller: Caller,
    *,
    job: str | None = None,
    jobs: list[str] | None = None,
    all: bool = False,
) -> Steps[list[str]]:
    """Returns the jobs that were paused. With `all`, it ends only pauses that were set so."""
    resumed, turn_ends = [], time.monotonic() + _TURN_SECONDS
    for name in _jobs(context, job, jobs, all):
        state = context.engine.job(name) and context.engine.job_state(name)  # it may be removed
        if state and (state.is_paused_with_all or not all) and context.engine.resume(name):
            resumed.append(name)
        if time.monotonic() > turn_ends:  # each one searches its schedule
            yield None
            turn_ends = time.monotonic() + _TURN_SECONDS
    return resumed


def _jobs(context: Context, job: str | None, jobs: list[str] | None, every: bool) -> list[str]:
    if every:  # but not the built-in jobs: alerts must still go out
        return [name for name in context.all_jobs() if not name.startswith("@")]
    if jobs is not None:
        for name in (names := several(jobs)):
            with suppress(Conflict):  # one broken file must not keep a whole folder running
                context.require_job(name)
        return names
    context.require_job(name := required(job))
    return [name]
