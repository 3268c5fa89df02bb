"""Storing what becomes of the runs of flows. `progress` acts on it."""

import os
from operator import attrgetter

from schedd.config.job import Job
from schedd.engine import plans
from schedd.engine.events import (
    FlowChanged,
    GroupStopped,
    ItemsEnded,
    JobCancelled,
    RunsClaimed,
    RunsEnded,
)
from schedd.engine.flows import rules
from schedd.engine.flows.loaded import save_step
from schedd.engine.flows.sources import slot_source
from schedd.engine.state import EngineState
from schedd.lifecycle import FAILED
from schedd.model import Flow, Item, RunRecord, Step, has_run
from schedd.system.space import RESULT_NOT_KEPT

MOST_RESULT_BYTES = 64 * 2**20  # of all the items of a step
_NO_SPACE = "its result could not be kept: the state's disk is nearly full"
_TOO_LARGE = "the results of its items take more than 64 MiB"

_flow_of = attrgetter("flow")


def on_claimed(engine: EngineState, event: RunsClaimed) -> None:
    job = engine.jobs[event.job].job
    if not plans.begins_flows(engine, job):
        return
    for run in event.runs:
        if run.item is not None:
            continue
        flow = engine.store.flows.get(run.flow) if run.flow else None
        if flow is None:
            begin(engine, job, run)
        elif job.steps:
            if not flow.nodes[job.name].members:  # the job had no steps at the time
                flow.plan = plans.with_steps(engine, flow.plan, job)
                save_flow(engine, flow)
            engine.changed_flows[flow.id] = None


def begin(engine: EngineState, job: Job, run: RunRecord) -> Flow:
    """Make the run the first of a flow, which takes its id."""
    slot = run.slot or run.as_of
    is_asked_for = run.trigger == "manual" and (run.as_of is not None or run.data is not None)
    is_independent = is_asked_for or run.trigger in ("enqueue", "backfill")
    flow = Flow(run.id, job.name, run.trigger, is_independent, plans.text_for(engine, job))
    flow.slot, flow.previous_slot = slot, slot_source(engine, job).slot_before(slot)
    flow.data, flow.created, flow.token = run.data, engine.now, os.urandom(4).hex()
    run.flow = flow.id
    engine.store.flows.add(flow)
    engine.emit(FlowChanged(flow))
    step = Step(flow.id, job.name, "open", run.id)
    step.source, step.slot, step.previous_slot = job.name, slot, flow.previous_slot
    save_step(engine, step)
    return flow


def save_flow(engine: EngineState, flow: Flow) -> None:
    engine.store.flows.save(flow)
    engine.changed_flows[flow.id] = None
    engine.emit(FlowChanged(flow))


def on_ended(engine: EngineState, event: RunsEnded) -> None:
    flows, entry = engine.store.flows, engine.jobs.get(event.job)
    has_children = entry is not None and event.origin == "host" and event.job in engine.children
    if not has_children and not any(map(_flow_of, event.runs)):
        return
    by_flow: dict[int, list[RunRecord]] = {}
    for run in event.runs:
        if entry and has_children and run.flow is None and has_run(run.attempt, run.state):
            begin(engine, entry.job, run)  # it got its first child while it ran
        if run.flow is not None:
            by_flow.setdefault(run.flow, []).append(run)
    for flow, runs in by_flow.items():
        step = flows.step(flow, event.job)
        if step is None or step.state != "open":
            continue
        if step.next_item >= step.items:
            # It goes last, so that after downtime flows end in the order of time.
            engine.changed_flows.pop(flow, None)
            engine.changed_flows[flow] = None
        if runs[0].item is not None:
            _end_items(engine, step, runs, event.outputs.get(runs[0].id))
        elif runs[0].id == step.run:
            end_step(engine, step, runs[0], event.outputs.get(runs[0].id))


def on_group_stopped(engine: EngineState, event: GroupStopped) -> None:
    if step := engine.store.flows.step(event.run.flow or 0, event.run.job):
        step.cancels += 1
        save_step(engine, step)


def on_job_cancelled(engine: EngineState, event: JobCancelled) -> None:
    """Drop the items that have no run yet, or they would start in place of the cancelled."""
    for step in engine.store.flows.with_items_to_come(event.job):
        step.next_item = step.items
        save_step(engine, step)


def _lost_its_result(run: RunRecord) -> bool:
    return run.state == "succeeded" and run.reason == RESULT_NOT_KEPT


def end_step(engine: EngineState, step: Step, run: RunRecord, output: str | None) -> None:
    result = run.result if run.state == "succeeded" else None
    step.state = "skipped" if run.state == "missed" else run.state
    step.reason = run.reason or ""
    if _lost_its_result(run) or (result and not engine.store.flows.has_space_for(len(result))):
        step.state, step.reason, result = "failed", _NO_SPACE, None
    if run.reason_code == "superseded":
        step.state = "superseded"
    if step.state in FAILED:
        step.output = output
    step.cause = rules.cause_of(step.job, step.state, run.id)
    save_step(engine, step, result)


def _end_items(engine: EngineState, step: Step, runs: list[RunRecord], output: str | None) -> None:
    items = []
    for run in runs:
        assert run.item is not None
        result = run.result if run.state == "succeeded" else None
        item, size = Item(run.item, run.state, run.id, result), len(result or "")
        is_too_large = step.result_bytes + size > MOST_RESULT_BYTES
        is_kept = not size or (not is_too_large and engine.store.flows.has_space_for(size))
        if _lost_its_result(run) or not is_kept:
            item, size = Item(run.item, "failed", run.id, None), 0
            step.reason = _TOO_LARGE if is_too_large else _NO_SPACE
        step.result_bytes += size
        items.append(item)
    if runs[0].state in FAILED and step.output is None:
        step.output = output
    step.open_items -= len(items)
    engine.store.flows.save_items(step, items)
    engine.emit(ItemsEnded(step, items))
    save_step(engine, step)
