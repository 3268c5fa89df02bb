"""The audit record."""

from __future__ import annotations

import glob
from collections.abc import Collection
from fnmatch import fnmatchcase
from itertools import islice
from typing import TYPE_CHECKING

from schedd.control.access import Access
from schedd.control.reports.registry import served
from schedd.control.reports.view import View, bounded, look
from schedd.instance import Instance
from schedd.model import ALWAYS, Period
from schedd.store import audit, reader
from schedd.text import iso

if TYPE_CHECKING:
    from schedd.control.reports import types


@served(Access.VIEWER)
def list_actions(
    instance: Instance,
    jobs: Collection[str] = (),
    *,
    by: str | None = None,
    actions: Collection[str] = (),
    only_refused: bool = False,
    period: Period = ALWAYS,
    limit: int = 20,
) -> list[types.Action]:
    """The audit record, newest first. `jobs` are names or patterns."""

    def is_wanted(entry: audit.Entry) -> bool:
        return (
            by in (None, entry.actor, entry.account)
            and (not actions or entry.action in actions)
            and (not only_refused or entry.outcome == "refused")
            and (not jobs or _bears_on(entry, jobs))
        )

    with look(instance) as view:
        # As in other commands, a job's very name wins over the pattern that it may also be.
        jobs = [glob.escape(it) if _is_job(view, it) else it for it in jobs]
        found = filter(is_wanted, audit.newest(view.database, *period))
        return [_report(view, entry) for entry in islice(found, bounded(limit))]


def _is_job(view: View, name: str) -> bool:
    return bool(reader.job_state(view.database, name.encode(errors="replace").decode()))


def _bears_on(entry: audit.Entry, jobs: Collection[str]) -> bool:
    if not entry.jobs:
        return bool(entry.details.get("all"))
    names = (it for name in entry.jobs for it in (name, name.rpartition(":")[0]) if it)
    return any(fnmatchcase(name, job) for name in names for job in jobs)


def _report(view: View, entry: audit.Entry) -> types.Action:
    return {
        "time": iso(entry.time),
        "by": entry.actor,
        "user": entry.account,
        "via": entry.via,
        "offline": bool(entry.is_offline),
        "host": entry.host or view.host,
        "action": entry.action,
        "jobs": entry.jobs,
        "run": entry.run,
        "details": entry.details,
        "outcome": entry.outcome,
    }
