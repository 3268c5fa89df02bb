"""The read-only reports, as dicts that are ready for JSON. No daemon is needed.

Text in them is as it was stored: whoever shows it must escape it.
"""

from schedd.control.reports.explanation import why
from schedd.control.reports.flows import show_flow
from schedd.control.reports.job_detail import show_job
from schedd.control.reports.jobs import list_jobs
from schedd.control.reports.overview import health, remaining
from schedd.control.reports.runs import last_run, list_runs, log_path, show_run
from schedd.control.reports.view import STATES

__all__ = [
    "STATES",
    "health",
    "last_run",
    "list_jobs",
    "list_runs",
    "log_path",
    "remaining",
    "show_flow",
    "show_job",
    "show_run",
    "why",
]
