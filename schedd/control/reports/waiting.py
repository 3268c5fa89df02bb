"""What a waiting run waits for."""

from schedd import lifecycle
from schedd.control.reports.view import BUILT_IN, View
from schedd.model import DELIVERIES, RunRecord, awaits_approval, runs_elsewhere
from schedd.store import lookup
from schedd.text import duration, printable

APPROVAL, DAEMON = "approval", "the daemon to run"
_HOLDS = {"pause": "the job to be resumed", "disabled": "the job to be enabled"}


def waiting_for(view: View, run: RunRecord) -> str | None:
    """The words that follow "waits for". None unless the run is waiting."""
    if lifecycle.shown_state(run.state) != "waiting":
        return None
    if awaits_approval(run):  # which it would with a daemon too
        return APPROVAL
    if runs_elsewhere(run) and (flow := view.flow(run.flow)):
        asking = [it.job for it in view.steps(flow).values() if flow.awaits_approval(it)]
        what = f"approval of {', '.join(asking)}" if asking else "its steps to end"
        return f"{what}, in flow {flow.id} on {flow.host}"
    if not view.is_current:
        return DAEMON
    if run.state == "claimed":
        return "its only_if to answer" if run.reason_code == "condition" else "its process to start"
    if run.state == "pending" and run.trigger == "backfill" and not run.reopened:
        return "its turn in the backfill"
    if run.state == "pending" and run.ref:
        return "the cluster to confirm that no other host has retried it"
    if run.state == "pending" and run.own.limit_key:
        return f'another run with the key "{printable(run.own.limit_key)}" to end'
    if run.state == "pending":
        return "its turn at its destination"
    state, has_file, is_enabled = view.job_facts(run.job)
    is_paused = state.paused_at is not None
    # A step that has left its file stays in force for the flows that began with it.
    is_step = run.flow not in (None, run.id)
    if not (has_file or is_step or run.in_cluster or run.job in BUILT_IN):
        return "a valid file for the job"
    if hold := lifecycle.held_by(run.trigger, enabled=is_enabled, paused=is_paused):
        return _HOLDS[hold]
    if run.due > view.now and run.wait_until:
        left = duration(max(1, round(run.wait_until - view.now)))
        return f"its only_if to be met, for up to {left} more"
    if run.due > view.now:
        left = duration(max(1, round(run.due - view.now)))
        if run.reason_code == "snoozed":
            return f"its snooze to end in {left}"
        if run.trigger == "boot" and not run.attempt:
            return f"its time after the boot, in {left}"
        return f"its retry in {left}" if run.attempt else f"a delay that ends in {left}"
    if view.drain and not run.in_cluster and run.job not in DELIVERIES:
        return "this host to be undrained"
    if run.in_cluster and not run.ref:
        return "Redis to have memory free"
    if run.in_cluster and view.drain:
        return "another host to run it or to report its end, since this one is drained"
    if run.in_cluster:
        return "a host of the cluster to run it, or to report its end"
    return state.blocked_by or "its turn"


def held_by(view: View, name: str) -> str | None:
    """What the first of a job's waiting runs waits for."""
    # With the daemon down, one that the database has as active may be waiting again.
    recovered = (run for run in view.active if run.job == name and not lookup.is_armed(run))
    runs = filter(None, (lookup.first_waiting(view.database, name), *recovered))
    return next(filter(None, (waiting_for(view, run) for run in runs)), None)
