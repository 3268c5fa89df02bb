"""The history, and single runs."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from schedd.control.access import Access
from schedd.control.reports.registry import served
from schedd.control.reports.steps import activity
from schedd.control.reports.view import LARGEST, STATES, View, bounded, moment, open_view
from schedd.control.reports.waiting import waiting_for
from schedd.errors import InvalidRequest, NotFound
from schedd.instance import Instance
from schedd.lifecycle import FINAL, shown_state
from schedd.model import ALWAYS, AttemptRecord, Period, RunRecord, awaits_approval, latest_attempt
from schedd.store import lookup
from schedd.system.wire import decode_output
from schedd.text import printable, suggestion

if TYPE_CHECKING:
    from schedd.control.reports import types


def run_reports(view: View, runs: list[RunRecord]) -> list[types.Run]:
    attempts = view.attempts(runs)
    found = [
        run_report(
            run, attempts.get(run.id, []), view.host, waiting_for(view, run), activity(view, run)
        )
        for run in runs
    ]
    if view.rights:
        from schedd.config.problems import hide_urls

        for report in found:
            report["label"] = hide_urls(report["label"])  # it may be a command
    return found


def run_report(
    run: RunRecord,
    unsuccessful: list[AttemptRecord],
    this_host: str,
    waits_for: str | None = None,
    doing: str | None = None,
    decode: Callable[[str | None], object] = decode_output,
) -> types.Run:
    attempts = [_attempt_report(it, this_host) for it in all_attempts(run, unsuccessful)]
    return {
        "id": run.id,
        "job": run.job,
        "trigger": run.trigger,
        "slot": moment(run.slot or run.as_of),
        "state": shown_state(run.state),
        "reason": run.cancel_request or run.reason,
        "attempt": run.attempt - (run.state == "claimed"),
        "created": moment(run.created or None),
        "due": moment(run.due if 0 < run.due < math.inf else None),
        "started": moment(run.started),
        "finished": moment(run.finished),
        "duration": attempts[-1]["duration"] if attempts else None,
        "exit_code": run.exit_code,
        "cpu": run.cpu,
        "memory": run.memory,
        "result": decode(run.result),
        "progress": decode(run.progress),
        "host": run.host or this_host,
        "count": run.count,
        "last_slot": moment(run.last_slot),
        "waited_for": run.waited_for,
        "priority": run.priority if run.trigger == "enqueue" else None,
        "key": run.key,
        "task": run.own.task,
        "label": run.own.label,
        "limit_key": run.own.limit_key,
        "waiting_for": waits_for,
        "exception": run.exception,
        "last_line": run.last_line,
        "attempts": attempts,
        "flow": run.flow,
        "item": run.item,
        "held_back": run.reason_code == "held_back",
        "awaits_approval": awaits_approval(run),
        "activity": doing,
        "by": run.asked_by,
    }


def all_attempts(run: RunRecord, unsuccessful: list[AttemptRecord]) -> list[AttemptRecord]:
    """The run's attempts in order, with the one that is running or has succeeded."""
    if run.state not in ("running", "succeeded") or (run.flow and not run.attempt):
        return unsuccessful
    earlier = [attempt for attempt in unsuccessful if attempt.number < run.attempt]
    return [*earlier, latest_attempt(run, run.state)]


def _attempt_report(attempt: AttemptRecord, this_host: str) -> types.Attempt:
    started, finished = attempt.started, attempt.finished
    return {
        "number": attempt.number,
        "state": attempt.state,
        "started": moment(started),
        "finished": moment(finished),
        "duration": round(finished - started, 6) if started and finished else None,
        "exit_code": attempt.exit_code,
        "cpu": attempt.cpu,
        "memory": attempt.memory,
        "reason": attempt.reason,
        "exception": attempt.exception,
        "last_line": attempt.last_line,
        "host": attempt.host or this_host,
    }


@served(Access.VIEWER)
def list_runs(
    instance: Instance,
    job: str | Sequence[str] | None = None,
    *,
    states: Collection[str] = (),
    before: int | None = None,
    limit: int = 20,
    period: Period = ALWAYS,
    folder: str | None = None,
    after: int | None = None,
) -> list[types.Run]:
    """The history, newest first. For the next page, give the last id as `before`.

    For the page before, give the first id as `after`. `job` may be a pattern, or several names.
    `folder` includes its sub-folders.
    """
    for state in states:
        if state not in STATES:
            hint = suggestion(state, STATES) or f" The states are {', '.join(STATES)}."
            raise InvalidRequest(f'There is no state "{printable(state)}".{hint}')
    with open_view(instance) as view:
        ids = range(bounded(after or 0) + 1, LARGEST if before is None else bounded(before))
        ids, limit = ids[::-1] if after is None else ids, bounded(limit)
        runs = first_runs(view, scope_of(view, job, folder), states, ids, limit, period)
        return run_reports(view, sorted(runs, key=lambda run: run.id, reverse=True))


def scope_of(view: View, job: str | Sequence[str] | None, folder: str | None) -> lookup.Scope:
    """Raises NotFound for a name or a pattern that stands for no job."""
    if job is None:
        return lookup.Scope(None, folder)
    from schedd.config.patterns import is_pattern
    from schedd.control.reports.job_choice import chosen

    if isinstance(job, str) and not is_pattern(job):
        view.require(job)
        return lookup.Scope(job, folder)
    names = chosen(view, [job] if isinstance(job, str) else job)
    if len(names) == 1:
        return lookup.Scope(names[0], folder)
    return lookup.Scope(None, folder, frozenset(names))


def first_runs(
    view: View,
    scope: lookup.Scope,
    states: Collection[str],
    ids: range,
    limit: int,
    period: Period = ALWAYS,
) -> list[RunRecord]:
    """The first `limit` runs in the order of `ids`, which may rise or fall."""
    states, stop = set(states or STATES), ids[:: ids.step].stop
    are_newest = not scope.is_a_subset and ids.step < 0  # for which there are quicker ways
    most_flows = 0 if "running" not in states else limit if are_newest else LARGEST
    found = [
        run
        for run in view.going(scope.job, most_flows, stop, period)
        if run.id in ids and scope.holds(run.job)
        if shown_state(run.state) in states and not lookup.is_armed(run)
    ]
    if "waiting" in states and are_newest:
        found += lookup.waiting(view.database, scope.job, stop, limit, period)
    elif "waiting" in states:
        found += lookup.waiting_among(view.database, scope, ids, limit, period)
    for state in [None] if states.issuperset(FINAL) else states.intersection(FINAL):
        found.sort(key=lambda run: run.id * ids.step)
        wanted = range(ids.start, found[limit - 1].id, ids.step) if 0 < limit <= len(found) else ids
        found += lookup.ended(view.database, scope, state, wanted, limit, period)
    return sorted(found, key=lambda run: run.id * ids.step)[:limit]


def newest(
    view: View, job: str | None, limit: int, states: Collection[str] = ()
) -> list[RunRecord]:
    return first_runs(view, lookup.Scope(job), states, range(LARGEST - 1, 0, -1), limit)


@served(Access.VIEWER)
def show_run(instance: Instance, run_id: int) -> types.Run:
    """`run_report`, and the run's own `data` for as long as that is kept."""
    with open_view(instance) as view:
        run = find_run(view, run_id)
        # The data of a built-in job is a command or a message, which may hold a secret.
        data = None if view.rights and run.job.startswith("@") else decode_output(run.data)
        return {**run_reports(view, [view.current(run)])[0], "data": data}


@served(Access.VIEWER)
def last_run(instance: Instance, job: str) -> int:
    """The id of the job's run that started last."""
    with open_view(instance) as view:
        view.require(job)
        runs = [*view.going(job, 1), lookup.last_started(view.database, job)]
    if started := [(run.started, run.id) for run in runs if run and run.started]:
        return max(started)[1]
    raise NotFound(f'The history has no run of "{printable(job)}" that started.')


def find_run(view: View, run_id: int) -> RunRecord:
    run = lookup.by_id(view.database, run_id)
    if run is None and view.operator:
        raise view.operator.refusal(Access.VIEWER, f"see run {run_id}, if there is one")
    if run is None:
        raise NotFound(
            f"There is no run {run_id} in the history of {view.instance.label}. It may have been "
            f"pruned. To see the runs: schedd {view.instance.options}history"
        )
    return run


def log_path(instance: Instance, job: str) -> Path:
    """Where the job's log is, if there is such a job. The file may not be there yet."""
    path = instance.job_log(job)
    if "/" in job or not os.path.exists(path):
        from schedd.control.reports.log_files import require_job

        require_job(instance, job)
    return path
