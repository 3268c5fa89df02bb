"""All that can be asked of the keeper. It drives the argument checks, the API and OpenAPI."""

from typing import Any, NamedTuple

from schedd.control.reports import STATES
from schedd.control.reports.jobs import FILTERS

Schema = dict[str, Any]


class Operation(NamedTuple):
    summary: str
    arguments: dict[str, Schema]  # `job` and `run` are required, unless they have a default
    path: str = ""  # in the API, if it is there
    reply: str = ""  # a schema of `openapi`
    is_control: bool = False


def _integer(least: int, most: int, default: int | None, meaning: str) -> Schema:
    bounds = {"minimum": least, "maximum": most}
    return {"type": "integer", **bounds, "default": default, "description": meaning}


def _text(meaning: str, **rules: object) -> Schema:
    return {"type": "string", "maxLength": 1000, "default": None, "description": meaning, **rules}


_LAST_ID = 2**53 - 1
_NAME = {"type": "string", "maxLength": 1000, "pattern": r"^[^/\x00.][^/\x00]*$"}
_JOB = {"job": _NAME}
_RUN = {"run": {"type": "integer", "minimum": 1, "maximum": _LAST_ID}}
_LINES = {"lines": _integer(1, 10_000, 1000, "How many lines, counted from the end.")}
_PAGE = {
    "match": _text("Only jobs whose names hold this text.", default=""),
    "offset": _integer(0, 10**6, 0, "How many jobs to pass over."),
}
_JOBS = {
    **_PAGE,
    "only": _text("Only jobs of this kind.", enum=FILTERS),
    "limit": _integer(1, 1000, 100, "The most jobs to give."),
}
_RUNS = {
    "job": _NAME | {"default": None, "description": "Only this job's runs."},
    "state": _text(
        f"Only runs in these states, with commas between: {', '.join(STATES)}.",
        pattern="^({0})(,({0}))*$".format("|".join(STATES)),
    ),
    "before": _integer(1, _LAST_ID, None, "Only lower ids: give the last id of a page."),
    "limit": _integer(1, 1000, 100, "The most runs to give."),
}
_ENQUEUE = {
    "data": {"default": None, "description": "Any value: the run's data."},
    "delay": {"default": None, "description": 'Seconds, or a duration such as "1h30m".'},
    "at": _text("The earliest time to start, in ISO 8601."),
    "priority": _integer(1 - 2**31, 2**31 - 1, 0, "Higher starts sooner."),
    "id": _text("A key. While the history holds a run with it, no other is added."),
}
_REASON = {"reason": _text("A note to show with the pause.")}
_HOURS = {"hours": _integer(1, 168, 24, "How far to look each way.")}


def _control(summary: str, arguments: dict[str, Schema], path: str, reply: str) -> Operation:
    return Operation(summary, arguments, path, reply, is_control=True)


OPERATIONS = {
    "status": Operation("The daemon, trouble, queues and hosts", {}, "/status", "Status"),
    "jobs": Operation("A page of jobs, by name", _JOBS, "/jobs", "JobPage"),
    "job": Operation("One job in full", _JOB, "/jobs/{job}", "JobDetail"),
    "job_log": Operation("The end of a job's log", _JOB | _LINES, "/jobs/{job}/log", "Log"),
    "runs": Operation("A page of runs, newest first", _RUNS, "/runs", "Runs"),
    "run": Operation("One run, with its data", _RUN, "/runs/{run}", "Run"),
    "run_log": Operation("The end of a run's log", _RUN | _LINES, "/runs/{run}/log", "Log"),
    "timeline": Operation("Past and coming runs", _PAGE | _HOURS),
    "figures": Operation("The values of the metrics", {}),
    "is_up": Operation("Whether the daemon answers", {}),
    "trigger": _control("Run a job now", _JOB, "/jobs/{job}/trigger", "Added"),
    "enqueue": _control("Add a run to a queue", _JOB | _ENQUEUE, "/jobs/{job}/enqueue", "Added"),
    "pause": _control("Pause a job", _JOB | _REASON, "/jobs/{job}/pause", "Changed"),
    "resume": _control("Resume a job", _JOB, "/jobs/{job}/resume", "Changed"),
    "cancel": _control("Cancel all of a job's runs", _JOB, "/jobs/{job}/cancel", "Cancelled"),
    "retry": _control("Retry a job's failed runs", _JOB, "/jobs/{job}/retry", "Retried"),
    "cancel_run": _control("Cancel a run", _RUN, "/runs/{run}/cancel", "Cancelled"),
    "retry_run": _control("Retry a failed or cancelled run", _RUN, "/runs/{run}/retry", "Retried"),
}
JOBS_A_PAGE = 50
