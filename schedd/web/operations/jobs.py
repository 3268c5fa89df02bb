"""The reports on the daemon and its jobs."""

from typing import Annotated

from schedd.config.problems import hide_urls
from schedd.control import reports
from schedd.control.parameters import About
from schedd.control.reports import types
from schedd.control.reports.job_folds import folded_page
from schedd.control.reports.jobs import FILTERS
from schedd.control.reports.overview import daemon_report, health_report
from schedd.control.reports.view import BUILT_IN, open_view
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.store import activity
from schedd.text import iso
from schedd.web.operations.registry import JOBS_A_PAGE, JobName, Limit, Match, Offset, operation
from schedd.web.starts import delayed_starts

_LONGEST_LIST = 20
_Kind = Annotated[str, About("Only jobs of this kind.", enum=FILTERS)]


@operation("/status")
def status(instance: Instance) -> types.Status:
    """The daemon, trouble, queues and hosts."""
    return hide_urls(reports.health(instance, _LONGEST_LIST))


@operation("/jobs")
def jobs(
    instance: Instance,
    *,
    match: Match = "",
    offset: Offset = 0,
    only: _Kind | None = None,
    limit: Limit = 100,
) -> types.JobPage:
    """A page of jobs, by name."""
    page = reports.list_jobs(
        instance, match=match, only=only, offset=offset, limit=limit, in_words=True
    )
    page["faults"] = hide_urls(page["faults"])
    return page


@operation()
def overview(
    instance: Instance,
    *,
    inside: Annotated[str, About('It ends with "/" or "@".', pattern=r"^[^\x00]+[/@]$")] = "",
    match: Match = "",
    offset: Offset = 0,
    only: _Kind | None = None,
) -> object:
    """The status, and a page of jobs in which a folder or a file's instances are one row."""
    with open_view(instance) as view:
        page = folded_page(view, inside, match, only, offset, JOBS_A_PAGE)
        return hide_urls(health_report(view, _LONGEST_LIST)), page


@operation("/jobs/{job}")
def job(instance: Instance, *, job: JobName) -> types.JobDetail:
    """One job in full."""
    report = reports.show_job(instance, job, in_words=True)
    # The report has hidden what is known to be secret. A command's URL may be, too.
    report["keys"], report["daemon"] = hide_urls(report["keys"]), hide_urls(report["daemon"])
    report["faults"] = hide_urls(report["faults"])
    return report


@operation()
def figures(instance: Instance) -> object:
    """The values of the metrics."""
    with open_view(instance) as view:
        counts = {
            "running": view.running,
            "queue_depth": view.waiting,
            "held_back": dict.fromkeys(view.held_back, 1),
            "approvals": {each.job: each.runs for each in view.approvals},
        }
        jobs, values = activity.figures(view.database, counts)
        return {"is_drained": view.drain is not None, "jobs": jobs, "values": values}


@operation()
def daemon(instance: Instance) -> object:
    """How the daemon stands."""
    with open_view(instance) as view:
        return hide_urls({"daemon": daemon_report(view), "faults": view.daemon["faults"]})


@operation()
def starts(instance: Instance, *, jobs: list[str]) -> dict[str, str]:
    """When the next runs of these jobs start, for those that do not start at their slots."""
    with open_view(instance) as view:
        return {name: iso(start) for name, start in delayed_starts(view, jobs).items()}


@operation()
def is_defined(instance: Instance, *, job: JobName) -> bool:
    """Whether a definition of the job is in force."""
    with open_view(instance) as view:
        return job in BUILT_IN or view.job_facts(job).has_file


@operation()
def is_up(instance: Instance) -> bool:
    """Whether the daemon answers."""
    try:
        with open_view(instance) as view:
            return view.is_current
    except ScheddError:
        return False
