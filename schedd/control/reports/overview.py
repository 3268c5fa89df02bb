"""The reports on a whole instance: its health, and what a drain still waits for."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from schedd.control.access import Access
from schedd.control.reports.registry import served
from schedd.control.reports.runs import run_reports
from schedd.control.reports.view import LARGEST, View, moment, open_view
from schedd.control.reports.waiting import held_by
from schedd.instance import Instance
from schedd.lifecycle import FAILED
from schedd.model import DELIVERIES, ONE_OFF, failure_text
from schedd.store import flow_lookup, lookup, reader
from schedd.store.flow_lookup import Approvals
from schedd.text import iso

if TYPE_CHECKING:
    from schedd.control.reports import types

_COMING = 5
_MOST_LISTED = 100
_ONE_OFF_SECONDS = 86400
_MOST_FLOWS = 1000  # unlike processes, they have no limit of their own


@served(Access.VIEWER)
def health(instance: Instance, limit: int | None = None) -> types.Status:
    """The report of `schedd status`. `limit` shortens each list, but not the `counts`."""
    with open_view(instance) as view:
        return health_report(view, limit)


def health_report(view: View, limit: int | None) -> types.Status:
    database = view.database
    faults = [*view.daemon["faults"], *view.follow_files()]
    troubles = _troubles(view)
    running = [run for run in view.going(None, limit or _MOST_FLOWS) if run.state == "running"]
    running.sort(key=lambda run: run.started or 0)
    queues = [name for name, _ in view.waiting.most_common() if name not in DELIVERIES]
    deliveries = [*filter(None, (_deliveries(view, name) for name in DELIVERIES))]
    coming = reader.coming(database, _COMING) if view.is_current and not view.drain else []
    is_troubled = faults or any(troubles[kind] for kind in ("broken", "failing", "overdue"))
    is_working = view.is_current and not view.drain
    return {
        "ok": is_working and not is_troubled and not any(d["error"] for d in deliveries),
        "instance": view.instance.label,
        "daemon": daemon_report(view),
        "faults": faults,
        "counts": {
            "jobs": reader.count_jobs(database, view.choose()),
            "broken": len(troubles["broken"]),
            "failing": len(troubles["failing"]),
            "overdue": len(troubles["overdue"]),
            "paused": len(troubles["paused"]),
            "held_back": len(troubles["held_back"]),
            "approvals": len(view.approvals),
            "running": view.running.total(),
            "queues": len(queues),
            "waiting": sum(view.waiting[name] for name in queues),
        },
        "broken": _listed(troubles["broken"][:limit]),
        "failing": _listed(troubles["failing"][:limit]),
        "overdue": _listed(troubles["overdue"][:limit]),
        "paused": _listed(troubles["paused"][:limit]),
        "held_back": _listed(troubles["held_back"][:limit]),
        "approvals": list(map(_approvals, view.approvals[:limit])),
        "deliveries": deliveries,
        "running": run_reports(view, running[:limit]),
        "queues": [queue_report(view, name) for name in queues[:limit]],
        "next": [{"job": name, "time": iso(slot)} for name, slot in coming],
    }


@served(Access.READER)
def remaining(instance: Instance) -> types.Remaining:
    """What a drained host has still to finish."""
    with open_view(instance) as view:
        sending = [run for run in view.active if run.job in DELIVERIES]
        for name in filter(view.waiting.get, DELIVERIES):
            sending += lookup.waiting(view.database, name, LARGEST, _MOST_LISTED)
        untried = (run for run in sending if run.attempt <= (run.runner is not None))
        return {
            "drain": _drain(view),
            "runs": [{"job": run.job, "id": run.id} for run in view.with_process[:_MOST_LISTED]],
            "is_delivering": view.is_current and any(untried),
        }


def _troubles(view: View) -> dict[str, list[tuple[str, str]]]:
    """The jobs in each kind of trouble. A failed file of steps is listed without its steps."""
    troubles = {kind: reader.troubled(view.database, kind, view.now) for kind in reader.TROUBLES}
    files = view.steps_of_files if troubles["failing"] or view.held_back else {}
    covered = {step for name, _ in troubles["failing"] for step in files.get(name, ())}
    troubles["failing"] = [it for it in troubles["failing"] if it[0] not in covered]
    troubles["failing"] += _failed_one_off(view)
    steps = {step for each in files.values() for step in each}
    troubles["held_back"] = sorted(it for it in view.held_back.items() if it[0] not in steps)
    return troubles


def _failed_one_off(view: View) -> list[tuple[str, str]]:
    """The last failure of `schedd at`, which counts as trouble for a day or until a retry."""
    state = reader.job_state(view.database, ONE_OFF)
    run = lookup.by_id(view.database, state.last_failure) if state else None
    if not (run and run.state in FAILED and view.now - (run.finished or 0) < _ONE_OFF_SECONDS):
        return []
    reason = failure_text(run.reason or "", run.last_line)
    return [(ONE_OFF, f"run {run.id} {run.state.replace('_', ' ')}: {reason}")]


def _approvals(found: Approvals) -> types.Approvals:
    return {
        "job": found.job,
        "runs": found.runs,
        "run": found.run,
        "flow": found.flow,
        "slot": moment(found.slot),
        "since": iso(found.since),
    }


def _listed(troubles: list[tuple[str, str]]) -> list[types.Trouble]:
    return [{"job": name, "reason": reason} for name, reason in troubles]


def daemon_report(view: View) -> types.Daemon:
    daemon = {key: value for key, value in view.daemon.items() if key != "faults"}
    last, _ = reader.uptimes_around(view.database, float("inf"))
    is_down = daemon["state"] == "down"
    return {
        **cast("types.Daemon", daemon),  # the daemon's own reply
        "running": view.is_current,
        "last_seen": moment(last.until) if last and is_down else None,
        "stopped_cleanly": bool(last.clean) if last and is_down else None,
        "drain": _drain(view),
    }


def _drain(view: View) -> types.Drain | None:
    if (drain := view.drain) is None:
        return None
    flows, shared = flow_lookup.count_carried_here(view.database)
    return {
        "since": iso(drain.since),
        "until": moment(drain.until),
        "running": len(view.with_process),
        "flows": flows,
        "shared_flows": shared,
    }


def queue_report(view: View, name: str) -> types.Queue:
    return {"job": name, "waiting": view.waiting[name], "held_by": held_by(view, name)}


def _deliveries(view: View, name: str) -> types.Delivery | None:
    state = reader.job_state(view.database, name)
    if state is None or not (state.trouble or view.waiting[name]):
        return None
    # A delivery is tried many times before it counts as failed: the first failure is news too.
    waiting = lookup.waiting(view.database, name, LARGEST, 100)
    error = next((run.reason for run in waiting if run.reason), state.trouble or None)
    return {"job": name, "waiting": view.waiting[name], "error": error}
