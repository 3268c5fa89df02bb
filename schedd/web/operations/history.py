"""The list of runs."""

from typing import Annotated

from schedd.config.periods import period
from schedd.control import reports
from schedd.control.handlers.targets import RunId
from schedd.control.parameters import About
from schedd.control.reports import STATES, types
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
