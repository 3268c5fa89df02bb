"""The grid of a job's slots."""

from schedd.config.problems import hide_urls
from schedd.control import reports
from schedd.control.reports.slot_grid import slot_grid
from schedd.control.reports.view import open_view
from schedd.instance import Instance
from schedd.web.operations.registry import JobName, operation
from schedd.web.operations.timeline import Second


@operation()
def slots(
    instance: Instance,
    *,
    job: JobName,
    upto: Second | None = None,
    first: Second | None = None,
    last: Second | None = None,
) -> object:
    """The slots up to a time, and those from `first` to `last` in more detail."""
    choice = range(first, (last or first) + 1) if first else None
    with open_view(instance) as view:
        view.require(job)
        grid = slot_grid(view, job, upto, choice)
    if grid and (chosen := grid["choice"]) and not chosen["parts"]:
        chosen["why"] = hide_urls(reports.why(instance, job, chosen["first"]))
    return grid
