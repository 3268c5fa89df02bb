"""When the jobs in force are due, for `schedd next` by a user who cannot read their files."""

import json
from typing import Any

from schedd.config.delays import pool_shares
from schedd.config.job import Job
from schedd.control.access import Access
from schedd.control.reports.registry import served
from schedd.control.reports.view import View, open_view
from schedd.instance import Instance
from schedd.store import definitions

_TIMING = "When", "flow"  # a topic and a place, which leave out the command of `only_if`
_ALSO = ("enabled", "depends_on", "when", "step_of", "shared")


@served(Access.VIEWER)
def schedules(instance: Instance, job: str | None = None) -> dict[str, dict[str, Any]]:
    """The keys that say when each job runs, or one job and the file that it is a step of.

    A job in a pool also has `share`, which is how far into the cycle its turn is.
    """
    timing = (key.attribute for key in Job.KEYS.values() if (key.topic, key.place) == _TIMING)
    shown = {*timing, *_ALSO, "share"}
    with open_view(instance, ask=False) as view:
        if job is not None:
            view.require(job)
        found = {it.name: json.loads(it.keys) for it in definitions.every(view.database) if it.keys}
        if any(keys.get("spread") for keys in found.values()):
            for name, share in _shares(view).items():
                found.get(name, {})["share"] = share
    if job is not None:
        names = job, found.get(job, {}).get("step_of")
        found = {name: keys for name, keys in found.items() if name in names}
    return {name: {key: keys[key] for key in shown & keys.keys()} for name, keys in found.items()}


def _shares(view: View) -> dict[str, float]:
    """A pool may have jobs that the viewer does not see, and those take their turns too."""
    with view.whole_database():
        every = [it for it in definitions.every(view.database) if it.keys and not it.conflict]
    jobs = (Job(it.name, "", json.loads(it.keys or "")) for it in every)
    pools = pool_shares((job.name, job.spread) for job in jobs if job.spread and job.enabled)
    return {name: share for pool in pools.values() for name, share in pool.items()}
