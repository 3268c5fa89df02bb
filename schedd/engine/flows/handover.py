"""Flows that pass between hosts: taking over another's, and giving up one's own."""

from dataclasses import replace

from schedd.engine import (
    backfill,
    capacity,
    imports,
    launches,
    outcomes,
    plans,
    registry,
    steering,
    transitions,
)
from schedd.engine.actions import FlowCopy, OpenRun, Reported
from schedd.engine.flows import fanout, groups, joins, listeners, progress, rules
from schedd.engine.flows.loaded import LoadedFlow
from schedd.engine.state import Allocation, EngineState
from schedd.lifecycle import FINAL, WAITING, State
from schedd.model import RESULT_ELSEWHERE, Flow, Item, RunRecord, Step


def take_over(engine: EngineState, copy: FlowCopy, reason: str) -> None:
    """Store a flow whose first run is stored already. An attempt that may have begun is lost."""
    flows, flow = engine.store.flows, copy.flow
    flows.add(flow)
    for step in copy.steps:
        flows.save_step(step, copy.results.get(step.job) if step.state == "succeeded" else None)
    loaded = LoadedFlow(engine, flow)
    for name, items in copy.items.items():
        if name in loaded.steps:
            _store_items(loaded, loaded.steps[name], items, copy.former_host)
    engine.changed_flows[flow.id] = None
    if not copy.is_whole:
        return _end_as_lost(loaded, copy, reason)
    for name, step in list(loaded.steps.items()):
        entry, runs = engine.jobs.get(name), [it for it in copy.runs if it.run.job == name]
        if entry and not engine.coordinator.shares(entry.job) and _is_due(loaded, name):
            loaded.save(Step(flow.id, name, "absent"))  # it is not shared: each host ran its own
        elif step.state != "open":
            continue
        elif step.items:
            _resume_items(loaded, step, runs, reason)
        elif runs:
            _resume(loaded, step, runs[0], reason)
        else:  # it has had no attempt, so it is simply decided again
            step.state = "ahead"
            loaded.save(step)


def stop(engine: EngineState, flow: Flow, name: str) -> None:
    """Do to one flow what `schedd cancel` of the job does to all."""
    progress.advance_one(engine, flow.id)
    loaded = LoadedFlow(engine, flow)
    if run := groups.running(loaded, name):
        launches.stop(engine, run, steering.CANCELLED)
    elif loaded.steps[name].state == "open":
        groups.stop(loaded, loaded.steps[name], steering.CANCELLED)


def give_up(engine: EngineState, flow: Flow, reason: str) -> None:
    """Forget a flow and its waiting runs, and stop its attempts. Its first run waits, if open."""
    store = engine.store
    waiting = [run for step in store.flows.steps(flow.id) for run in store.flows.waiting_runs(step)]
    store.flows.remove(flow.id)
    for number, allocation in list(engine.groups.items()):
        if allocation.runs[number].flow == flow.id:
            capacity.release(engine, engine.groups.pop(number))
            waiting.append(allocation.runs[number])
    for run in waiting:
        if run.id != flow.id:
            store.discard(run)
            continue
        run.in_cluster, run.due, run.cancel_request = True, 0.0, None
        transitions.apply(
            engine, "copy" if run.state in WAITING else "conclude", [run], reported="ready"
        )
    for number, allocation in engine.allocations.items():
        if allocation.runs[number].flow == flow.id:
            launches.stop(engine, allocation.runs[number], reason)
    backfill.mark_changed(engine, flow.job)
    registry.drop_retired(engine)


def follow(engine: EngineState, run: RunRecord, children: list[str]) -> None:
    """Begin a flow from a run that has ended elsewhere, for only these of its job's children."""
    entry = engine.jobs.get(run.job)
    if entry is None or (first := engine.jobs.get(entry.job.step_of or run.job)) is None:
        return
    if (earlier := engine.store.flows.get(run.id)) and not earlier.is_copy:
        give_up(engine, earlier, "its parent has a newer result")
    flow = listeners.begin(engine, first.job, run)
    loaded = LoadedFlow(engine, flow)
    parent = replace(loaded.steps[flow.job], job=run.job)
    others = [it.name for it in plans.children_of(engine, run.job) if it.name not in children]
    if others or first.job.steps:  # so its success is not that of the slot
        flow.slot = None
        listeners.save_flow(engine, flow)
    for name in (flow.job, *loaded.plan[flow.job].members, *others):
        if name != run.job:
            loaded.save(Step(flow.id, name, "absent"))
    if run.reason == RESULT_ELSEWHERE:
        parent.state, parent.cause, _ = joins.too_large(run.job)
        loaded.save(parent)
    else:
        listeners.end_step(engine, parent, run, None)
    progress.advance_one(engine, flow.id)


def leave_out(engine: EngineState, run: RunRecord, reason: str) -> None:
    """Leave a waiting step, and all that follows it, to another flow of the same first run."""
    imports.give_up(engine, run, "skip", reason, "cluster")
    if flow := engine.store.flows.get(run.flow or 0):
        LoadedFlow(engine, flow).save(Step(flow.id, run.job, "absent", reason=reason))


def is_part(loaded: LoadedFlow) -> bool:
    """Whether `follow` began this flow, so that another flow has the run's other children."""
    first, absent = loaded.flow.job, (it for it in loaded.steps.values() if it.state == "absent")
    nodes = (loaded.plan[step.job] for step in absent)
    return loaded.flow.slot is None and any(
        it.group == first or it.parents == [first] for it in nodes
    )


def supersede(engine: EngineState, name: str, begun: float) -> None:
    """Skip the job's runs that wait in flows older than another engine's, which began then."""
    if (entry := engine.jobs.get(name)) and entry.has_waiting:
        flows = engine.store.flows
        waiting = flows.supersedable(name, engine.store.reserve(0))
        older = [it for it in waiting if (own := flows.get(it.flow or 0)) and own.created < begun]
        reason = "superseded: a parent has a newer run, on another host"
        transitions.end_unstarted(engine, "skip", older, "superseded", reason)


def _is_due(loaded: LoadedFlow, name: str) -> bool:
    """Whether the step has not ended, though its parents have."""
    parents = filter(None, map(loaded.steps.get, loaded.plan[name].parents))
    is_own = (
        loaded.plan[name].group is None or loaded.steps[loaded.plan[name].group or ""].has_ended
    )
    return is_own and not loaded.steps[name].has_ended and all(it.has_ended for it in parents)


def _store_items(loaded: LoadedFlow, step: Step, items: list[Item], host: str) -> None:
    """Store items whose runs are on another host. One run here stands for each final state."""
    engine, run_of_state = loaded.engine, dict[State, int]()
    for item in items:
        if item.state not in run_of_state and (item.state != "succeeded" or not step.has_ended):
            run = RunRecord(engine.store.reserve(1), step.job, loaded.trigger, as_of=step.slot)
            run.item, run.host, run_of_state[item.state] = item.number, host, run.id
            run.created = run.started = run.finished = engine.now
            if item.state != "succeeded":
                run.reason_code, run.reason = "elsewhere", f"it ran on {host}, which has its record"
            imports.import_runs(engine, [Reported(run, item.state)], "cluster")
    engine.store.flows.save_items(
        step, [it._replace(run=run_of_state.get(it.state)) for it in items]
    )


def _resume_items(loaded: LoadedFlow, step: Step, runs: list[OpenRun], reason: str) -> None:
    """Create a run again for each item that had an open one."""
    ended = {it.number for it in loaded.engine.store.flows.items(step, range(step.next_item))}
    tried = {it.run.item: it for it in runs}
    # Any further ones were dropped by a cancel.
    numbers = [it for it in range(step.next_item) if it not in ended][: step.open_items]
    step.open_items = len(numbers)
    loaded.save(step)
    texts: dict[int, str] = {}
    untried = []
    for number in numbers:
        if number not in texts:
            texts = dict(enumerate(fanout.items_from(loaded, step, number), number))
        if number in tried:
            tried[number].run.data = texts[number]
            _resume(loaded, step, tried[number], reason)
        else:
            untried.append((number, texts[number]))
    fanout.submit(loaded, step, untried)


def _resume(loaded: LoadedFlow, step: Step, opened: OpenRun, reason: str) -> None:
    engine, flow, (run, state, attempts, has_begun) = loaded.engine, loaded.flow, opened
    node, entry = loaded.plan[run.job], engine.jobs.get(run.job)
    run.id, run.flow, run.in_cluster = run.id or engine.store.reserve(1), flow.id, False
    if run.item is None:
        step.run = run.id
        loaded.save(step)
        run.data = loaded.data_for(step.job) or run.data
    if run.state in WAITING:
        engine.store.rewrite(run)
    attempts = [attempt._replace(run=run.id) for attempt in attempts]
    imports.import_runs(engine, [Reported(run, state, attempts)], "cluster")
    if entry is None and not has_begun:
        transitions.end_unstarted(engine, "cancel", [run], "removed", registry.REMOVED)
    if not has_begun:
        return
    job, began = entry.job if entry else None, run.started
    run.attempt += 1
    transitions.apply(engine, "claim", [run])
    if node.members:
        capacity.take(engine, launches.group_allocation(job, run), is_group=True)
        launches.note_start(engine, run, began or engine.now)
    else:
        capacity.take(engine, Allocation(run.job, job, (), {run.id: run}))
        outcomes.lost(engine, run.id, reason)


def _end_as_lost(loaded: LoadedFlow, copy: FlowCopy, reason: str) -> None:
    """End a flow that has come without its inputs, as one that cannot be retried."""
    engine, flow = loaded.engine, loaded.flow
    reason += ", and the cluster had no memory for the flow's inputs"
    flow.is_cleared = True
    listeners.save_flow(engine, flow)
    runs = {it.run.job: it for it in copy.runs if it.has_begun}
    for name, step in list(loaded.steps.items()):
        if loaded.plan[name].members and name in runs:
            _resume(loaded, step, runs[name], reason)
        elif not step.has_ended:
            first = engine.store.get(flow.id) if name == flow.job else None
            step.state, step.reason, step.items = "lost", reason, 0
            step.cause = rules.cause_of(name, "lost", None)
            if first and first.state not in FINAL:
                loaded.save(step)
                imports.give_up(engine, first, "lose", reason, "host")
            else:
                loaded.record(step, "lost", "elsewhere")
