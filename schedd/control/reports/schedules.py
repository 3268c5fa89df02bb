"""When the jobs in force are due, for `schedd next` by a user who cannot read their files."""

import json
from typing import Any

from schedd.config.job import Job
from schedd.control.access import Access
from schedd.control.reports.registry import served
from schedd.control.reports.view import open_view
from schedd.instance import Instance
from schedd.store import definitions

_TIMING = "When", "flow"  # a topic and a place, which leave out the command of `only_if`
_ALSO = ("enabled", "depends_on", "when", "step_of")


@served(Access.VIEWER)
def schedules(instance: Instance, job: str | None = None) -> dict[str, dict[str, Any]]:
    """The keys that say when each job runs, or one job and the file that it is a step of."""
    timing = (key.attribute for key in Job.KEYS.values() if (key.topic, key.place) == _TIMING)
    shown = {*timing, *_ALSO}
    with open_view(instance, ask=False) as view:
        if job is not None:
            view.require(job)
        found = {it.name: json.loads(it.keys) for it in definitions.every(view.database) if it.keys}
    if job is not None:
        names = job, found.get(job, {}).get("step_of")
        found = {name: keys for name, keys in found.items() if name in names}
    return {name: {key: keys[key] for key in shown & keys.keys()} for name, keys in found.items()}
