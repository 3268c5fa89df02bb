"""Backfills, whose runs wait as "pending" for their turn; and noting which slots succeeded."""

import math
from collections.abc import Sequence

from schedd.engine import admission, capacity, plans, transitions
from schedd.engine.actions import Request
from schedd.engine.events import RunsEnded
from schedd.engine.registry import REMOVED
from schedd.engine.state import EngineState
from schedd.lifecycle import BACKFILL_PRIORITY


def add(
    engine: EngineState,
    name: str,
    slots: Sequence[int],
    parallel: int,
    first_id: int,
    by: str | None,
) -> None:
    """Ask for a run for each slot, with consecutive ids."""
    request = Request(name, "backfill", priority=BACKFILL_PRIORITY, due=math.inf, asked_by=by)
    entry = engine.jobs.get(name)
    if entry is None or not entry.job.enabled:  # since an earlier part of the backfill
        reason = "its job was disabled" if entry else REMOVED
        runs = [
            admission.new_run(engine, request._replace(as_of=slot), run)
            for run, slot in enumerate(slots, first_id)
        ]
        transitions.end_unstarted(engine, "skip", runs, "disabled" if entry else "removed", reason)
        return
    for run, slot in enumerate(slots, first_id):
        admission.submit(engine, request._replace(as_of=slot), first_id=run)
    state = entry.state
    state.backfill_slots = len(slots) + (state.backfill_slots if state.backfill_parallel else 0)
    state.backfill_parallel = parallel
    mark_changed(engine, name)


def mark_changed(engine: EngineState, name: str) -> None:
    engine.changed_backfills[name] = None


def advance(engine: EngineState) -> None:
    """Release the oldest slots of each changed backfill, up to its `parallel` limit."""
    names, engine.changed_backfills = engine.changed_backfills, {}
    for entry in filter(None, map(engine.jobs.get, names)):
        name, flows, parallel = entry.job.name, engine.store.flows, entry.state.backfill_parallel
        if name in engine.cancelling:  # a slot would start only to be stopped
            continue
        running = capacity.runs_of(engine, name)
        going = sum(run.trigger == "backfill" and run.flow is None for run in running)
        spare = parallel - going - flows.backfills_going(name)
        runs = flows.next_backfills(name, max(1, spare))
        if not runs:
            entry.state.backfill_parallel = 0
        for run in runs if spare > 0 else ():
            admission.reschedule(engine, run, 0.0)


def on_ended(engine: EngineState, event: RunsEnded) -> None:
    """Note the slots that have succeeded. For a flow, that is done at its end."""
    if (entry := engine.jobs.get(event.job)) is None:
        return
    job = entry.job
    if entry.state.backfill_parallel:
        mark_changed(engine, job.name)
    if job.schedule and event.runs[0].state == "succeeded" and not plans.begins_flows(engine, job):
        for run in event.runs:
            if (slot := run.slot or run.as_of) and not job.is_counted(slot):
                engine.store.flows.note_success(job.name, slot)
