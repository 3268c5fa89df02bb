"""The health of a whole instance."""

from schedd.control.reports.runs import run_report
from schedd.control.reports.view import BUILT_IN, LARGEST, Report, View, look, moment
from schedd.instance import Instance
from schedd.model import Run
from schedd.store import lookup, reader
from schedd.text import duration

_COMING = 5


def health(instance: Instance, limit: int | None = None) -> Report:
    """`limit` shortens each list. `counts` covers everything even so."""
    with look(instance, ask=True) as view:
        database = view.database
        faults = [*view.daemon["faults"], *view.follow_files()]
        troubles = {kind: reader.troubled(database, kind) for kind in reader.TROUBLES}
        running = [run for run in view.active if run.state == "running"]
        running.sort(key=lambda run: run.started or 0)
        queues = [name for name, _ in view.waiting.most_common() if name not in BUILT_IN]
        deliveries = [*filter(None, (_deliveries(view, name) for name in BUILT_IN))]
        coming = reader.coming(database, _COMING) if view.is_current else []
        is_troubled = faults or any(troubles[kind] for kind in ("broken", "failing", "overdue"))
        return {
            "ok": view.is_current and not is_troubled and not any(d["error"] for d in deliveries),
            "instance": instance.label,
            "daemon": daemon_report(view),
            "faults": faults,
            "counts": {
                "jobs": reader.count_jobs(database),
                **{kind: len(jobs) for kind, jobs in troubles.items()},
                "running": len(running),
                "queues": len(queues),
                "waiting": sum(view.waiting[name] for name in queues),
            },
            **{
                kind: [{"job": name, "reason": reason} for name, reason in jobs[:limit]]
                for kind, jobs in troubles.items()
            },
            "deliveries": deliveries,
            "running": [run_report(run) for run in running[:limit]],
            "queues": [queue_report(view, name) for name in queues[:limit]],
            "next": [{"job": name, "time": moment(slot)} for name, slot in coming],
        }


def daemon_report(view: View) -> Report:
    daemon = {key: value for key, value in view.daemon.items() if key != "faults"}
    last, _ = reader.uptimes_around(view.database, float("inf"))
    is_down = daemon["state"] == "down"
    return daemon | {
        "running": view.is_current,
        "last_seen": moment(last.until) if last and is_down else None,
        "stopped_cleanly": bool(last.clean) if last and is_down else None,
    }


def queue_report(view: View, name: str) -> Report:
    return {"job": name, "waiting": view.waiting[name], "held_by": held_by(view, name)}


def held_by(view: View, name: str, run: Run | None = None) -> str | None:
    """What a job's waiting runs wait for, or this one of them."""
    state, row = reader.job_state(view.database, name), reader.job(view.database, name)
    due = run.due if run else lookup.first_due(view.database, name)
    is_manual = run is not None and run.trigger == "manual"  # which no pause holds
    if not view.is_current:
        return "the daemon to run"
    if name not in BUILT_IN and not (row and row.keys):
        return "a valid file for the job"
    if state and state.paused_at is not None and not is_manual:
        return "the job to be resumed"
    if reader.is_disabled(view.database, name) and not is_manual:
        return "the job to be enabled"
    is_lent = due is not None and due < 0
    if is_lent and run is None:  # the least is then the latest
        due = None
    if due and abs(due) > view.now:
        return f"a delay that ends in {duration(max(1, round(abs(due) - view.now)))}"
    if is_lent:
        return "a host of the cluster to run it, or to report its end"
    return (state and state.blocked_by) or None


def _deliveries(view: View, name: str) -> Report | None:
    state = reader.job_state(view.database, name)
    if state is None or not (state.trouble or view.waiting[name]):
        return None
    # A delivery is tried many times before it counts as failed: the first failure is news too.
    waiting = lookup.waiting(view.database, name, LARGEST, 100)
    error = next((run.reason for run in waiting if run.reason), state.trouble or None)
    return {"job": name, "waiting": view.waiting[name], "error": error}
