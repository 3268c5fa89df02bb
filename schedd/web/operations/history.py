"""The list of runs, and a retry or a cancel of those that a filter shows."""

from typing import Annotated

from schedd.config.periods import period
from schedd.control import reports
from schedd.control.client import actions
from schedd.control.handlers.targets import MOST_RUNS, RunId, RunIds
from schedd.control.parameters import About
from schedd.control.replies import Cancelled, Retried
from schedd.control.reports import STATES, types
from schedd.control.reports.run_selection import select_runs
from schedd.control.reports.runs import scope_of
from schedd.control.reports.view import open_view
from schedd.instance import Instance
from schedd.web.operations.registry import JobName, Limit, operation

States = Annotated[
    str,
    About(
        f"Only runs in these states, with commas between: {', '.join(STATES)}.",
        pattern="^({0})(,({0}))*$".format("|".join(STATES)),
    ),
]


@operation("/runs")
def runs(
    instance: Instance,
    *,
    job: Annotated[JobName, About("Only this job's runs. It may be a pattern.")] | None = None,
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
        folder=_folder(folder),
        states=states,
        before=before,
        after=after,
        limit=limit,
        period=period(since, until),
    )


@operation()
def count_runs(
    instance: Instance,
    *,
    state: States,
    job: JobName | None = None,
    folder: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> object:
    """The ids of as many runs as one control takes, with their counts by job and by state."""
    times = period(since, until)
    with open_view(instance) as view:
        scope = scope_of(view, job, _folder(folder))
        return select_runs(view, scope, state.split(","), times, MOST_RUNS)


@operation(is_control=True)
def retry_counted(instance: Instance, *, runs: RunIds) -> Retried:
    """Retry those of the runs that are still failed or cancelled."""
    return actions.call(instance, actions.operations.retry_runs, runs=runs)


@operation(is_control=True)
def cancel_counted(instance: Instance, *, runs: RunIds, only_waiting: bool = False) -> Cancelled:
    """Cancel those of the runs that have not ended."""
    return actions.call(instance, actions.operations.cancel, runs=runs, only_waiting=only_waiting)


def _folder(typed: str | None) -> str | None:
    return (typed or "").strip("/") or None
