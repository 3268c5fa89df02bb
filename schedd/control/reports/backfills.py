"""How far a job's backfill has come."""

from __future__ import annotations

from typing import TYPE_CHECKING

from schedd.control.reports.view import View, moment
from schedd.lifecycle import FAILED, FINAL
from schedd.model import JobState
from schedd.store import flow_lookup
from schedd.store.runs import RunStore
from schedd.text import iso

if TYPE_CHECKING:
    from schedd.control.reports import types

_MOST_FAILED = 10


def backfill_report(view: View, state: JobState) -> types.Backfill | None:
    """None unless a backfill is going, or has left a slot that failed."""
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
            {"slot": iso(slot), "run": failed[slot]} for slot in sorted(failed)[:_MOST_FAILED]
        ],
    }
