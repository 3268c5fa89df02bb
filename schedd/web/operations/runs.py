"""The reports on one run or flow, and the logs."""

from collections import deque
from itertools import islice
from typing import Annotated

from schedd.control import reports
from schedd.control.handlers.targets import RunId
from schedd.control.parameters import About
from schedd.control.reports import step_logs, types
from schedd.instance import Instance
from schedd.runner.logread import Selection, read_log
from schedd.web.operations.registry import (
    JobName,
    operation,
)

_MOST_LOG_CHARACTERS = 2**21
Lines = Annotated[int, About("How many lines.", minimum=1, maximum=10_000)]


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
    return _part_of_log(instance, job, lines)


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
    report = reports.show_run(instance, run)
    if report["attempt"] == 0:  # it has not started: spare the search through every file
        return {"lines": [], "truncated": False}
    return _part_of_log(instance, report["job"], lines, run, stderr, skip)


@operation()
def no_file_notice(instance: Instance, *, job: JobName) -> str | None:
    """Where the job's output goes, if that is not to a file."""
    return step_logs.no_file_notice(instance, job)


def _part_of_log(
    instance: Instance,
    job: str,
    lines: int,
    run: int | None = None,
    only_stderr: bool = False,
    skip: int | None = None,
) -> types.Log:
    """The last lines, or those after `skip`. A file of steps has the logs of its steps."""
    path = reports.log_path(instance, job)
    only, last = Selection(only_stderr=only_stderr), lines + 1 if skip is None else None
    if steps := step_logs.steps_of(instance, job):
        runs = None if run is None else [run]
        found = step_logs.read_logs(instance, [job, *steps], runs=runs, only=only, last=last)
    else:
        found = ((job, line) for line in read_log(path, run=run, only=only, last=last))
    kept: deque[types.LogEntry] = deque()
    size, is_cut = 0, False
    for writer, (at, by, stream, text, end, _) in islice(found, skip, None):
        if skip is not None and (len(kept) == lines or size + len(text) > _MOST_LOG_CHARACTERS):
            return {"lines": list(kept), "truncated": True}
        kept.append(
            {
                "time": at or None,
                "run": by or None,
                "stream": stream,
                "text": text,
                "continued": not end,
            }
        )
        if steps:
            kept[-1]["job"] = writer
        size += len(text)
        while len(kept) > lines or size > _MOST_LOG_CHARACTERS:
            size, is_cut = size - len(kept.popleft()["text"]), True
    return {"lines": list(kept), "truncated": is_cut}
