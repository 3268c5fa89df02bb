"""The history, and single runs."""

import json
import os
from collections.abc import Collection
from pathlib import Path

from schedd.control.reports.view import LARGEST, Report, View, bounded, look, moment, require_access
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.model import FINAL, Run
from schedd.store import lookup
from schedd.text import printable, suggestion

STATES = ("waiting", "running", *FINAL)


def run_report(run: Run) -> Report:
    is_claimed = run.state == "claimed"
    took = run.finished - run.started if run.started and run.finished else None
    return {
        "id": run.id,
        "job": run.job,
        "trigger": run.trigger,
        "slot": moment(run.slot),
        "state": "waiting" if is_claimed else run.state,
        "reason": run.reason,
        "attempt": run.attempt - is_claimed,
        "created": moment(run.created or None),
        "due": moment(abs(run.due) if abs(run.due) > 1 else None),
        "started": moment(run.started),
        "finished": moment(run.finished),
        "duration": took and round(took, 6),
        "exit_code": run.exit_code,
        "cpu": run.cpu,
        "memory": run.memory,
        "result": _decoded(run.result),
        "progress": _decoded(run.progress),
        "host": run.host or os.uname().nodename,
        "count": run.count,
        "last_slot": moment(run.last_slot),
        "waited_for": run.waited_for,
        "priority": run.priority if run.trigger == "enqueue" else None,
        "key": run.key,
    }


def _decoded(text: str | None) -> object:
    """A job wrote this, so it may be nested too deeply to read, or hold what JSON has not."""
    try:
        return json.loads(text or "null", parse_constant=str)
    except (ValueError, RecursionError):
        return text


def list_runs(
    instance: Instance,
    job: str | None = None,
    *,
    states: Collection[str] = (),
    before: int | None = None,
    limit: int = 20,
) -> list[Report]:
    """Newest first. For the next page, give the last id as `before`."""
    for state in states:
        if state not in STATES:
            hint = suggestion(state, STATES) or f" The states are {', '.join(STATES)}."
            raise ScheddError(f'There is no state "{printable(state)}".{hint}')
    with look(instance) as view:
        if job is not None:
            view.require(job)
        return [run_report(run) for run in newest(view, job, limit, states, before)]


def newest(
    view: View, job: str | None, limit: int, states: Collection[str] = (), before: int | None = None
) -> list[Run]:
    before, limit = LARGEST if before is None else bounded(before), bounded(limit)
    found = [
        run
        for run in view.active
        if job in (None, run.job) and run.id < before and not lookup.is_armed(run)
        if not states or run.state.replace("claimed", "waiting") in states
    ]
    if not states or "waiting" in states:
        found += lookup.waiting(view.database, job, before, limit)
    for state in set(states).intersection(FINAL) if states else [None]:
        found.sort(key=lambda run: run.id, reverse=True)
        oldest_wanted = found[limit - 1].id if 0 < limit <= len(found) else 0
        found += lookup.ended(view.database, job, state, range(oldest_wanted, before), limit)
    return sorted(found, key=lambda run: run.id, reverse=True)[:limit]


def show_run(instance: Instance, run_id: int) -> Report:
    """`run_report`, and the run's own `data` for as long as that is kept."""
    with look(instance) as view:
        run = find_run(view, run_id)
        return run_report(view.current(run)) | {"data": _decoded(run.data)}


def find_run(view: View, run_id: int) -> Run:
    run = lookup.by_id(view.database, run_id)
    if run is None:
        raise ScheddError(
            f"There is no run {run_id} in the history of {view.instance.label}. It may have been "
            f"pruned. To see the runs: schedd {view.instance.options}history"
        )
    return run


def log_path(instance: Instance, job: str) -> Path:
    """For `runner.logread.read_log`. The file may not be there yet."""
    require_access(instance, instance.logs, "logs")
    path = instance.job_log(job)
    if "/" in job or not os.path.exists(path):
        with look(instance) as view:
            view.require(job)
    return path
