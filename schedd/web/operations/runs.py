"""The reports on one run or flow, and the logs."""

from collections import deque
from typing import Annotated

from schedd.control import reports
from schedd.control.handlers.targets import RunId
from schedd.control.parameters import About
from schedd.control.reports import step_logs, types
from schedd.control.reports.audit_record import actions_on_run
from schedd.control.reports.run_logs import MOST_CHARACTERS, Cursor, Hit, Part, RunLog, log_entry
from schedd.instance import Instance
from schedd.runner.logplaces import PLACE
from schedd.runner.logread import read_log
from schedd.web.operations.registry import (
    JobName,
    Limit,
    operation,
)

Lines = Annotated[int, About("How many lines.", minimum=1, maximum=10_000)]
Place = Annotated[str, About("Use a link of the run's page.", pattern=PLACE)]
Attempt = Annotated[int, About(minimum=1)]


@operation("/runs/{run}")
def run(instance: Instance, *, run: RunId) -> types.Run:
    """One run, with its data."""
    return reports.show_run(instance, run)


@operation("/flows/{flow}")
def flow(
    instance: Instance,
    *,
    flow: Annotated[str, About("The id of any of its runs, or its SCHEDD_FLOW_ID.")],
) -> types.Flow:
    """One flow, with its steps."""
    return reports.show_flow(instance, flow)


@operation("/jobs/{job}/log")
def job_log(instance: Instance, *, job: JobName, lines: Lines = 1000) -> types.Log:
    """The end of a job's log."""
    path = reports.log_path(instance, job)
    if steps := step_logs.steps_of(instance, job):
        found = step_logs.read_logs(instance, [job, *steps], last=lines + 1)
    else:
        found = ((job, line) for line in read_log(path, last=lines + 1))
    kept: deque[types.LogEntry] = deque()
    size, is_cut = 0, False
    for writer, line in found:
        kept.append(log_entry(line, writer if steps else None))
        size += len(line.text)
        while len(kept) > lines or size > MOST_CHARACTERS:
            size, is_cut = size - len(kept.popleft()["text"]), True
    return {"lines": list(kept), "truncated": is_cut}


@operation("/runs/{run}/log")
def run_log(
    instance: Instance,
    *,
    run: RunId,
    lines: Lines = 1000,
    stderr: Annotated[bool, About("Only what the job wrote to stderr.")] = False,
    skip: Annotated[int, About("Read from the start, after this many lines.", minimum=0)]
    | None = None,
) -> types.Log:
    """A part of a run's log, by default its end."""
    log = RunLog(instance, run)
    if skip is not None:
        return log.after(skip, lines, "err" * stderr)
    if log.has_steps:
        return log.end_of_steps(lines, "err" * stderr)
    part = log.part(lines, "err" * stderr)
    return {"lines": part["lines"], "truncated": bool(part["earlier"])}


@operation()
def run_log_part(
    instance: Instance,
    *,
    run: RunId,
    lines: Lines = 1000,
    stderr: bool = False,
    attempt: Attempt | None = None,
    after: Place | None = None,
    before: Place | None = None,
    around: Place | None = None,
    from_start: bool = False,
) -> Part:
    """A part of the log of a run that has no steps, by its place."""
    places = {"after": after, "before": before, "around": around}
    return RunLog(instance, run).part(
        lines, "err" * stderr, attempt, from_start=from_start, **places
    )


@operation()
def last_lines(instance: Instance, *, run: RunId, attempt: Attempt) -> list[list[types.LogEntry]]:
    """How the output of an attempt ends."""
    return RunLog(instance, run).last_lines(attempt)


@operation()
def search_log(
    instance: Instance,
    *,
    run: RunId,
    find: str,
    stderr: bool = False,
    attempt: Attempt | None = None,
    job: JobName | None = None,
    place: Place | None = None,
) -> tuple[list[Hit], Cursor | None]:
    """The next lines of a run's log that hold a text, and where the search can go on."""
    return RunLog(instance, run).search(find, "err" * stderr, attempt, Cursor(job, place))


@operation()
def log_piece(
    instance: Instance, *, run: RunId, job: JobName | None = None, place: Place | None = None
) -> tuple[str, Cursor | None]:
    """About a megabyte of a run's log, and where the next begins."""
    return RunLog(instance, run).piece(Cursor(job, place))


@operation()
def run_actions(instance: Instance, *, run: RunId, limit: Limit = 20) -> list[types.Action]:
    """Who acted on a run."""
    return actions_on_run(instance, run, limit)


@operation()
def no_file_notice(instance: Instance, *, job: JobName) -> str | None:
    """Where the job's output goes, if that is not to a file."""
    return step_logs.no_file_notice(instance, job)
