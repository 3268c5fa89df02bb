"""All that the HTTP process can ask for. It drives the argument checks, the API and OpenAPI.

The reports are defined here. The control operations come from their registry, by their routes.
"""

import inspect
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Annotated, Any, NamedTuple, TypeVar

from schedd.config.data import encode_data
from schedd.config.enqueue import MAX_PRIORITY
from schedd.config.periods import period
from schedd.config.problems import hide_urls
from schedd.control import actions, handlers, queue, reports
from schedd.control.handlers.targets import RunId
from schedd.control.operation import Operation, Route
from schedd.control.parameters import About, Parameters
from schedd.control.replies import Added
from schedd.control.reports import STATES, step_logs, types
from schedd.control.reports.jobs import FILTERS
from schedd.control.reports.overview import daemon_report
from schedd.control.reports.view import BUILT_IN, look
from schedd.control.session import Session
from schedd.control.timeline import timeline as draw_timeline
from schedd.errors import InvalidRequest, ScheddError
from schedd.instance import Instance
from schedd.runner.logread import Selection, read_log
from schedd.store import activity
from schedd.system.coroutines import finish
from schedd.text import iso
from schedd.units import parse_duration
from schedd.web.starts import delayed_starts

F = TypeVar("F", bound=Callable[..., object])

JOBS_A_PAGE = 50
_LONGEST_LIST = 20
_MOST_LOG_CHARACTERS = 2**21

_NAME = About(pattern=r"^[^/\x00.][^/\x00]*(/[^/\x00.][^/\x00]*)*$")
JobName = Annotated[str, _NAME]
Lines = Annotated[int, About("How many lines.", minimum=1, maximum=10_000)]
Match = Annotated[str, About("Only jobs whose names hold this text.")]
Offset = Annotated[int, About("How many jobs to pass over.", minimum=0, maximum=10**6)]
Limit = Annotated[int, About("The most to give.", minimum=1, maximum=1000)]
States = Annotated[
    str,
    About(
        f"Only runs in these states, with commas between: {', '.join(STATES)}.",
        pattern="^({0})(,({0}))*$".format("|".join(STATES)),
    ),
]


class WebOperation(NamedTuple):
    summary: str
    path: str  # in the API; empty if only the pages use it
    parameters: Parameters
    reply: Any  # its type
    carry_out: Callable[..., object]  # takes the instance, and the arguments by name
    is_control: bool


OPERATIONS: dict[str, WebOperation] = {}


def _operation(path: str = "", *, is_control: bool = False) -> Callable[[F], F]:
    """Register a function. The first line of its docstring is the summary in the API."""

    def register(function: F) -> F:
        summary = (function.__doc__ or "").partition("\n")[0].removesuffix(".")
        reply = function.__annotations__["return"]
        OPERATIONS[function.__name__] = WebOperation(
            summary, path, Parameters.of(function), reply, function, is_control
        )
        return function

    return register


@_operation("/status")
def status(instance: Instance) -> types.Status:
    """The daemon, trouble, queues and hosts."""
    return hide_urls(reports.health(instance, _LONGEST_LIST))


@_operation("/jobs")
def jobs(
    instance: Instance,
    *,
    match: Match = "",
    offset: Offset = 0,
    only: Annotated[str, About("Only jobs of this kind.", enum=FILTERS)] | None = None,
    limit: Limit = 100,
) -> types.JobPage:
    """A page of jobs, by name."""
    page = reports.list_jobs(
        instance, match=match, only=only, offset=offset, limit=limit, in_words=True
    )
    page["faults"] = hide_urls(page["faults"])
    return page


@_operation("/jobs/{job}")
def job(instance: Instance, *, job: JobName) -> types.JobDetail:
    """One job in full."""
    report = reports.show_job(instance, job, in_words=True)
    # The report has hidden what is known to be secret. A command's URL may be, too.
    report["keys"], report["daemon"] = hide_urls(report["keys"]), hide_urls(report["daemon"])
    report["faults"] = hide_urls(report["faults"])
    return report


@_operation("/jobs/{job}/log")
def job_log(instance: Instance, *, job: JobName, lines: Lines = 1000) -> types.Log:
    """The end of a job's log."""
    return _part_of_log(instance, job, lines)


@_operation("/runs")
def runs(
    instance: Instance,
    *,
    job: Annotated[JobName, About("Only this job's runs.")] | None = None,
    folder: Annotated[str, About("Only the runs of jobs in this sub-folder of jobs.d.")]
    | None = None,
    state: States | None = None,
    after: Annotated[
        int, About("The runs that follow this id: give the first id of a page.", minimum=0)
    ]
    | None = None,
    before: Annotated[RunId, About("Only lower ids: give the last id of a page.")] | None = None,
    since: Annotated[str, About("Only runs that were under way then or later.")] | None = None,
    until: Annotated[str, About("Only runs that had begun by then.")] | None = None,
    limit: Limit = 100,
) -> list[types.Run]:
    """A page of runs, newest first."""
    states = state.split(",") if state else ()
    return reports.list_runs(
        instance,
        job,
        folder=(folder or "").strip("/") or None,
        states=states,
        before=before,
        after=after,
        limit=limit,
        period=period(since, until),
    )


@_operation("/runs/{run}")
def run(instance: Instance, *, run: RunId) -> types.Run:
    """One run, with its data."""
    return reports.show_run(instance, run)


@_operation("/runs/{run}/log")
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


@_operation("/flows/{flow}")
def flow(
    instance: Instance,
    *,
    flow: Annotated[str, About("The id of any of its runs, or its SCHEDD_FLOW_ID.")],
) -> types.Flow:
    """One flow, with its steps."""
    return reports.show_flow(instance, flow)


@_operation()
def timeline(
    instance: Instance,
    *,
    hours: Annotated[int, About("How far to look each way.", minimum=1, maximum=168)] = 24,
    match: Match = "",
    offset: Offset = 0,
) -> object:
    """Past and coming runs."""
    return draw_timeline(instance, hours * 3600, match, offset, JOBS_A_PAGE)


@_operation()
def figures(instance: Instance) -> object:
    """The values of the metrics."""
    with look(instance) as view:
        held_back = dict.fromkeys(view.held_back, 1)
        approvals = {each.job: each.runs for each in view.approvals}
        rows = activity.figures(view.database, view.running, view.waiting, held_back, approvals)
        return {"is_drained": view.drain is not None, "rows": rows}


@_operation()
def daemon(instance: Instance) -> object:
    """How the daemon stands."""
    with look(instance) as view:
        return hide_urls({"daemon": daemon_report(view), "faults": view.daemon["faults"]})


@_operation()
def starts(instance: Instance, *, jobs: list[str]) -> dict[str, str]:
    """When the next runs of these jobs start, for those that do not start at their slots."""
    with look(instance) as view:
        return {name: iso(start) for name, start in delayed_starts(view, jobs).items()}


@_operation()
def is_defined(instance: Instance, *, job: JobName) -> bool:
    """Whether a definition of the job is in force."""
    with look(instance) as view:
        return job in BUILT_IN or view.standing(job).has_file


@_operation()
def no_file_notice(instance: Instance, *, job: JobName) -> str | None:
    """Where the job's output goes, if that is not to a file."""
    return step_logs.no_file_notice(instance, job)


@_operation()
def is_up(instance: Instance) -> bool:
    """Whether the daemon answers."""
    try:
        with look(instance) as view:
            return view.is_current
    except ScheddError:
        return False


@_operation("/jobs/{job}/enqueue", is_control=True)
def enqueue(
    instance: Instance,
    *,
    job: JobName,
    data: Annotated[object, About("Any value: the run's data.")] = None,
    delay: Annotated[object, About('Seconds, or a duration such as "1h30m".')] = None,
    at: Annotated[float, About("The earliest time to start.", time="future")] | None = None,
    priority: Annotated[
        int, About("Higher starts sooner.", minimum=-MAX_PRIORITY, maximum=MAX_PRIORITY)
    ] = 0,
    id: Annotated[str, About("A key. While a run has it, no other is added.")] | None = None,
) -> Added:
    """Add a run to a queue.

    The socket's form takes batches of JSON text. This turns one value into that, and no more.
    """
    try:
        seconds = None if delay is None else parse_duration(delay)
    except ValueError as error:
        raise InvalidRequest(f"delay: {error}") from None
    item = None if data is None else encode_data(data)
    with Session(instance, patience=0) as session:
        ids, blocked_by = finish(
            queue.enqueue(session, job, [item], delay=seconds, at=at, priority=priority, key=id)
        )
    if blocked_by:
        return {"id": ids[0], "added": False, "state": blocked_by}
    return {"id": ids[0], "added": True}


@_operation("/jobs/{job}/trigger", is_control=True)
def trigger(
    instance: Instance,
    *,
    job: JobName,
    slot: Annotated[str, About("A past slot, or a date with one, in the job's zone.")]
    | None = None,
    data: Annotated[object, About("Any value: the run's data.")] = None,
) -> Added:
    """Run a job now."""
    item = None if data is None else encode_data(data)
    run = actions.call_by_name(instance, *actions.trigger_request(job, slot, item))
    return {"id": run, "added": True}


def _from_route(operation: Operation, route: Route) -> WebOperation:
    def carry_out(instance: Instance, **arguments: object) -> object:
        reply = actions.call_by_name(instance, operation.name, arguments)
        return route.present(reply) if route.present else reply

    parameters = {}
    for name, parameter in operation.parameters.items():
        if f"{{{name}}}" in route.path:
            rules = parameter.rules | (_NAME.schema if name == "job" else {})
            parameters[name] = parameter._replace(rules=rules, default=inspect.Parameter.empty)
        elif name in route.body:
            parameters[name] = parameter
    reply = route.present.__annotations__["return"] if route.present else operation.reply
    return WebOperation(route.summary, route.path, Parameters(parameters), reply, carry_out, True)


OPERATIONS.update(
    (route.name, _from_route(operation, route))
    for operation in handlers.OPERATIONS.values()
    for route in operation.routes
)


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
