"""One job in full."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from schedd.control.access import Access
from schedd.control.reports.flows import flow_report
from schedd.control.reports.jobs import summaries
from schedd.control.reports.overview import daemon_report
from schedd.control.reports.registry import served
from schedd.control.reports.runs import newest, run_report, run_reports
from schedd.control.reports.steps import Steps, awaited_parents, current_flow
from schedd.control.reports.view import BUILT_IN, View, moment, open_view
from schedd.control.reports.waiting import held_by
from schedd.instance import Instance
from schedd.lifecycle import FAILED, FINAL
from schedd.model import JobState
from schedd.store import flow_lookup, lookup, reader
from schedd.store.reader import JobRow
from schedd.store.runs import RunStore
from schedd.text import abridged, duration, iso, size

if TYPE_CHECKING:
    from schedd.control.reports import types

_RUNS = 5
_MOST_FLOWS = 100
_MOST_FAILED_SLOTS = 10
_MOST_HOLIDAYS = 12
_DURATIONS = (
    *("timeout", "kill_after", "jitter", "catch_up_within", "retry_delay", "retry_max_delay"),
    *("expect_success_within", "worker_idle", "wait_up_to", "watch_settle", "warn_after"),
)


def _abridged(items: list[str]) -> str:
    return abridged(items, _MOST_HOLIDAYS)


# How to show the keys whose stored form is not the typed one.
_FORMS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(_DURATIONS, duration),
    **dict.fromkeys(("memory_max", "log_max_size"), size),
    **dict.fromkeys(("args", "shell"), shlex.join),
    **dict.fromkeys(
        ("command", "only_if"), lambda it: it if isinstance(it, str) else shlex.join(it)
    ),
    "schedule": "; ".join,
    "holidays": _abridged,
    **dict.fromkeys(("enabled", "approve"), lambda flag: str(flag).lower()),
    "umask": "{:03o}".format,
    "rate_limit": lambda rate: f"{rate[0]}/{duration(rate[1])}",
}


@served(Access.VIEWER)
def show_job(instance: Instance, name: str, *, in_words: bool = False) -> types.JobDetail:
    """The job's summary, and more. `file` is None for a job that is built in or was removed."""
    with open_view(instance) as view:
        view.require(name)
        faults = [*view.daemon["faults"], *view.follow_files(name)]
        database = view.database
        state = reader.job_state(database, name) or JobState(name, 0.0)
        row = reader.job(database, name) or _without_file(state)
        (summary,) = summaries(view, [row], in_words)
        totals = reader.totals(database, name)
        running = [run for run in view.going(name, _MOST_FLOWS) if run.state == "running"]
        children = reader.children(database, name)
        is_linked = children or summary["depends_on"] or summary["steps"] or summary["step_of"]
        steps = current_flow(view, name, summary["step_of"]) if is_linked else None
        return {
            **summary,
            "file": row.path or None,
            "keys": _shown_keys(json.loads(row.keys or "{}"), is_owner=view.rights is None),
            "log": str(instance.job_log(name)),
            "paused_at": moment(state.paused_at),
            "pause_reason": state.pause_reason or None,
            "failures_in_a_row": state.failures,
            "held_by": held_by(view, name) if summary["waiting"] else None,
            "parents_awaited": _parents_awaited(state, summary["depends_on"], steps),
            "awaits": awaited_parents(view, name) if summary["depends_on"] else None,
            "children": children,
            "flow": flow_report(view, steps.flow) if steps else None,
            "backfill": _backfill(view, state),
            "totals": {kind: totals.get(kind, 0) for kind in FINAL},
            "last_success": _run(view, state.last_success),
            "last_failure": _failure(view, state.last_failure),
            "running_runs": run_reports(view, running),
            "runs": run_reports(view, newest(view, name, _RUNS, FINAL)),
            "daemon": daemon_report(view),
            "faults": faults,
        }


def _backfill(view: View, state: JobState) -> types.Backfill | None:
    """How far a backfill has come. None unless one is going, or has left a slot that failed."""
    if not state.backfill_slots:
        return None
    database, name = view.database, state.name
    waiting, next_slot = flow_lookup.backfill_queue(database, name)
    runs = [it for it in view.active if (it.job, it.trigger, it.flow) == (name, "backfill", None)]
    flows = [
        it for it in view.unstored.flows.values() if (it.job, it.trigger) == (name, "backfill")
    ]
    going = RunStore(database).flows.backfills_going(name)
    going += sum(run.state not in FINAL for run in runs)
    going -= sum(flow.state != "running" for flow in flows)
    failed = dict(flow_lookup.failed_backfills(database, name))
    failed |= {run.as_of or 0: run.id for run in runs if run.state in FAILED}
    failed |= {flow.slot or 0: flow.id for flow in flows if flow.state == "failed"}
    if not (waiting or going or failed):
        return None
    slots = max(state.backfill_slots, waiting + going)  # a retry may be of an earlier backfill
    return {
        "slots": slots,
        "ended": slots - waiting - going,
        "going": going,
        "waiting": waiting,
        "next": moment(next_slot),
        "failed": len(failed),
        "failed_slots": [
            {"slot": iso(slot), "run": failed[slot]} for slot in sorted(failed)[:_MOST_FAILED_SLOTS]
        ],
    }


def _parents_awaited(state: JobState, parents: list[str], steps: Steps | None) -> list[str]:
    """The parents that have yet to succeed, in the open flow or else for the next run."""
    records = steps.records if steps and not steps.records[state.name].has_ended else {}
    done = {name for name, step in records.items() if step.state == "succeeded"}
    return [parent for parent in state.awaited(parents) if parent not in done]


def _without_file(state: JobState) -> JobRow:
    keys = "{}" if state.name in BUILT_IN else None
    return JobRow(
        *(state.name, "", keys, None, None, state.paused_at, state.recent, state.trouble),
        *(state.trouble_line, state.overdue, state.succeeded_at, state.last_run, None),
    )


def _run(view: View, run_id: int) -> types.Run | None:
    run = lookup.by_id(view.database, run_id)
    return run_reports(view, [view.current(run)])[0] if run else None


def _failure(view: View, run_id: int) -> types.Run | None:
    """The run as it was when it failed, though it may have been retried since."""
    if (run := lookup.by_id(view.database, run_id)) is None:
        return None
    run = view.current(run)
    attempts = view.attempts([run]).get(run.id, [])
    while attempts and attempts[-1].state not in FAILED:
        attempts.pop()
    if run.state in FAILED or not attempts:
        return run_report(run, attempts, view.host) if run.state in FAILED else None
    facts = attempts[-1]._asdict()
    del facts["run"]
    facts["attempt"] = facts.pop("number")
    failed = replace(run, due=0.0, result=None, cancel_request=None, **facts)
    return run_report(failed, attempts, view.host)


def _shown_keys(values: dict[str, Any], *, is_owner: bool) -> dict[str, Any]:
    """The keys that are set, with *** for whatever may be a password."""
    from schedd.config.job import Job
    from schedd.config.problems import hide_urls

    shown: dict[str, Any] = {}
    for name, key in Job.KEYS.items():
        value = values.get(key.attribute)
        if value is None:
            continue
        # A valid pass_env holds only names.
        if (key.kind.secret and name != "pass_env") or name in ("stdin", "data"):
            shown[name] = dict.fromkeys(value, "***") if isinstance(value, dict) else "***"
        else:
            shown[name] = moment(value) if name in ("start_at", "end_at") else value
    return shown if is_owner else hide_urls(shown)


def as_typed(key: str, value: Any) -> str:
    """One of a job's `keys`, much as a person would write it."""
    if key in _FORMS:
        return _FORMS[key](value)
    return ", ".join(map(str, value)) if isinstance(value, list | dict) else str(value)
