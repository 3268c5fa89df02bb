"""What a drained host has still to finish."""

from __future__ import annotations

from typing import TYPE_CHECKING

from schedd.control.access import Access
from schedd.control.reports.overview import drain_report
from schedd.control.reports.registry import served
from schedd.control.reports.view import DELIVERIES, LARGEST, look
from schedd.instance import Instance
from schedd.store import flow_lookup, lookup

if TYPE_CHECKING:
    from schedd.control.reports import types

_MOST_LISTED = 100


@served(Access.READER)
def remaining(instance: Instance) -> types.Remaining:
    with look(instance) as view:
        sending = [run for run in view.active if run.job in DELIVERIES]
        for name in filter(view.waiting.get, DELIVERIES):
            sending += lookup.waiting(view.database, name, LARGEST, _MOST_LISTED)
        untried = (run for run in sending if run.attempt <= (run.runner is not None))
        return {
            "drain": drain_report(view),
            "runs": [{"job": run.job, "id": run.id} for run in view.at_work[:_MOST_LISTED]],
            "is_delivering": view.is_current and any(untried),
            "has_open_flows": flow_lookup.any_open(view.database),
        }
