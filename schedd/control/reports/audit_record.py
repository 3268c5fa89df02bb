"""The audit record."""

from __future__ import annotations

import math
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from schedd.control.access import Access
from schedd.control.reports.registry import served
from schedd.control.reports.runs import all_attempts, find_run
from schedd.control.reports.view import View, bounded, open_view
from schedd.errors import NotFound
from schedd.instance import Instance
from schedd.model import ALWAYS, AttemptRecord, Period, RunRecord
from schedd.store import audit, lookup
from schedd.text import iso

if TYPE_CHECKING:
    from schedd.control.reports import types

_SLACK = 60.0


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
            and (not jobs or _concerns(entry, chosen))
        )

    with open_view(instance) as view:
        chosen = _chosen(view, jobs)
        found = filter(is_wanted, audit.newest(view.database, *period))
        return [_report(view, entry) for entry in islice(found, bounded(limit))]


def actions_on_run(instance: Instance, run_id: int, limit: int) -> list[types.Action]:
    """What was asked of the run or its flow, and of their jobs meanwhile. Newest first."""
    with open_view(instance) as view:
        run = find_run(view, run_id)
        flow = view.flow(run.flow)
        whole, jobs = (flow, [*flow.nodes]) if flow else (run, [run.job])
        # The entry of the request that added the run is a little older than the run.
        since, until = whole.created - _SLACK, whole.finished or view.now
        found = audit.about_run(view.database, run.id, run.flow, jobs, since, until)
        first = view.current(run if flow is None else lookup.by_id(view.database, flow.id) or run)
        attempts = all_attempts(first, view.attempts([first]).get(first.id, []))
        meanwhile = (it for it in found if it.run or it.time >= whole.created)
        kept = (it for it in meanwhile if not _left_alone(it, first, attempts))
        return [_report(view, entry) for entry in islice(kept, limit)]


def _left_alone(entry: audit.Entry, first: RunRecord, attempts: list[AttemptRecord]) -> bool:
    """Whether an action on a whole job cannot have touched the run, or the flow that it began."""
    if entry.run or "runs" in entry.details or entry.action == "cancel":
        return False
    begun = [it for it in attempts if it.started and it.started < entry.time]
    was_running = any(entry.time < (it.finished or math.inf) for it in begun)
    if entry.action in ("pause", "resume"):
        return was_running and (not first.flow or entry.jobs == [first.job])
    if first.flow:
        return first.flow not in entry.details.get("flows", [first.flow])
    return (
        entry.action == "approve"
        or was_running
        or not any((it.finished or math.inf) <= entry.time for it in attempts)
    )


def _chosen(view: View, words: Collection[str]) -> set[str]:
    """The jobs that the words stand for, among those of today and those that the record names."""
    from schedd.config.patterns import choose, is_pattern
    from schedd.control.reports.job_choice import is_job, jobs_to_match

    if not any(map(is_pattern, words)):
        return set(words)
    recorded = audit.names(view.database)
    # A request that was not carried out may have named anything, such as the pattern itself.
    names = (name for name, is_done in recorded.items() if is_done or name not in words)
    jobs = {it: False for name in names for it in _with_flow(name)} | jobs_to_match(view)
    chosen: set[str] = set()
    for word in words:
        with suppress(NotFound):
            chosen.update(choose([word], jobs, lambda name: is_job(view, name)))
    return chosen


def _with_flow(name: str) -> list[str]:
    """The name and, if it is a step's, that of its file."""
    return [it for it in (name, name.rpartition(":")[0]) if it]


def _concerns(entry: audit.Entry, jobs: set[str]) -> bool:
    """Whether the entry names one of the jobs or a step of one, or was for all jobs."""
    if not entry.jobs:
        return bool(entry.details.get("all"))
    return any(it in jobs for name in entry.jobs for it in _with_flow(name))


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
