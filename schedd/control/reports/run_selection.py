"""The runs that a retry or a cancel of a filtered history would take."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from schedd.control.reports.runs import first_runs
from schedd.control.reports.view import LARGEST, View
from schedd.lifecycle import shown_state
from schedd.model import Period
from schedd.store.lookup import Scope

_JOBS_LISTED = 20


def select_runs(
    view: View, scope: Scope, states: Collection[str], period: Period, limit: int
) -> dict[str, Any]:
    """The ids of the newest matching runs that the viewer may control, and counts of them."""
    found = first_runs(view, scope, states, range(LARGEST - 1, 0, -1), limit + 1, period)
    runs = [run for run in found[:limit] if not view.rights or view.rights.controls(run.job)]
    jobs = Counter(run.job for run in runs)
    return {
        "ids": [run.id for run in runs],
        "has_more": len(found) > limit,
        "of_others": len(found[:limit]) - len(runs),
        "states": Counter(shown_state(run.state) for run in runs).most_common(),
        "jobs": jobs.most_common(_JOBS_LISTED),
        "job_count": len(jobs),
        "in_flows": sum(run.flow is not None for run in runs),
        "flows": len({run.flow for run in runs} - {None}),
    }
