"""Advancing flows: deciding each step whose parents have ended, and ending the flow."""

from dataclasses import replace
from itertools import islice

from schedd.engine import admission, backfill, registry, steering, transitions
from schedd.engine.actions import Notice
from schedd.engine.events import FlowEnded, StepReached
from schedd.engine.flows import fanout, groups, joins, rules
from schedd.engine.flows.listeners import save_flow
from schedd.engine.flows.loaded import LoadedFlow
from schedd.engine.flows.rules import Decision
from schedd.engine.state import EngineState
from schedd.errors import Conflict
from schedd.lifecycle import FAILED, State
from schedd.model import ReasonCode, RunRecord, Step, awaits_approval, latest_attempt


def advance(engine: EngineState, limit: int) -> None:
    """Advance up to `limit` of the flows that have changed."""
    for number in list(islice(engine.changed_flows, limit)):
        advance_one(engine, number)


def advance_one(engine: EngineState, number: int) -> None:
    engine.changed_flows.pop(number, None)
    flow = engine.store.flows.get(number)
    if flow is None or flow.state != "running" or flow.is_copy:
        return
    loaded = LoadedFlow(engine, flow)
    if engine.coordinator.owns_flow(flow):
        return _advance(loaded)
    for name, step in loaded.steps.items():  # a cancel does not wait
        if step.state == "open" and (reason := groups.stop_reason(loaded, name)):
            groups.stop(loaded, step, reason)


def approve(engine: EngineState, run: RunRecord) -> list[RunRecord]:
    """Approve a step's run or, given a flow's first run, all that await it in the flow.

    A step of another host's flow has no run here. The first run with the step's job stands for it.
    """
    flows = engine.store.flows
    if (copy := flows.get(run.id)) and copy.is_copy:
        steps = [it for it in flows.steps(run.id) if run.job in (copy.job, it.job)]
        if awaited := [it for it in steps if copy.awaits_approval(it)]:
            engine.coordinator.forward(copy, "approve", [it.job for it in awaited])
            for step in awaited:
                flows.save_step(replace(step, is_approved=True), None)
            return [replace(run, job=it.job) for it in awaited]
    runs = [run] if awaits_approval(run) else flows.awaiting_approval(run.flow or 0)
    if not runs or (run.id != run.flow and runs[0] is not run):
        raise Conflict(f"Run {run.id} does not await approval.")
    for each in runs:
        flow = flows.get(each.flow or 0)
        assert flow is not None
        loaded = LoadedFlow(engine, flow)
        step = loaded.steps[each.job]
        step.is_approved = True
        engine.log("info", "run approved", job=each.job, run=each.id)
        if loaded.plan[each.job].for_each:  # the items get runs of their own
            step.state, step.run, each.finished = "ahead", None, engine.now
            loaded.save(step)
            transitions.apply(engine, "conclude", [each], reported="succeeded")
        else:
            loaded.save(step)
            admission.reschedule(engine, each, 0.0)
    return runs


def _advance(loaded: LoadedFlow) -> None:
    ended = {name for name, step in loaded.steps.items() if step.has_ended}
    for name, node in loaded.plan.items():
        step = loaded.steps[name]
        if step.state in ("ahead", "joining"):
            if node.parents and ended.isdisjoint(node.parents) and node.group not in ended:
                continue
            _consider(loaded, step)
        elif step.state == "open":
            if reason := groups.stop_reason(loaded, name):
                groups.stop(loaded, step, reason)
                step = loaded.refresh(step)
            if step.items:
                fanout.advance(loaded, step)
        if loaded.steps[name].has_ended:
            ended.add(name)
        if node.group and name == loaded.plan[node.group].members[-1]:
            _end_group(loaded, node.group)
            if loaded.steps[node.group].has_ended:
                ended.add(node.group)
    if len(ended) == len(loaded.plan):
        _end(loaded)


def _end_group(loaded: LoadedFlow, name: str) -> None:
    members = loaded.plan[name].members
    if (run := groups.running(loaded, name)) and all(loaded.steps[it].has_ended for it in members):
        groups.end(loaded, name, run)
        loaded.refresh(loaded.steps[name])


def outcome(loaded: LoadedFlow) -> tuple[State, Step | None]:
    """The state of a flow whose steps have all ended, and the step that decides it."""
    when = {name: it.when for name, it in loaded.plan.items()}
    return rules.overall(_outermost(loaded), when, loaded.flow.cancels)


def _outermost(loaded: LoadedFlow) -> list[Step]:
    """The steps that are in no group. A group's state sums up that of its members."""
    return [step for name, step in loaded.steps.items() if not loaded.plan[name].group]


def _end(loaded: LoadedFlow) -> None:
    engine, flow = loaded.engine, loaded.flow
    steps = _outermost(loaded)
    flow.state, _ = outcome(loaded)
    flow.finished, flow.cancels = engine.now, 0
    entry = engine.jobs.get(flow.job)
    if flow.state == "succeeded" and flow.slot and not (entry and entry.job.is_counted(flow.slot)):
        engine.store.flows.note_success(flow.job, flow.slot)
    is_done = not any(step.is_unfinished for step in steps)
    if is_done and flow.data is not None and not loaded.plan[flow.job].members:
        flow.data, flow.is_erased = None, True
    save_flow(engine, flow)
    del engine.changed_flows[flow.id]
    engine.store.flows.drop_versions(flow.id)
    registry.drop_retired(engine)
    if flow.trigger == "backfill":
        backfill.mark_changed(engine, flow.job)
    engine.emit(FlowEnded(flow))


def _consider(loaded: LoadedFlow, step: Step) -> None:
    """Start the step, or record why it does not run, unless it is too early for either."""
    name, steps, node = step.job, loaded.steps, loaded.plan[step.job]
    if node.group and not groups.running(loaded, node.group):
        if (group := steps[node.group]).has_ended:  # and its record is that of its steps too
            state = "held_back" if group.state in (*FAILED, "cancelled") else group.state
            step = replace(group, job=name, state=state, run=None, outside=None)
            if state == "succeeded":  # by the time that it ran, the file had a command
                step.state, step.result_bytes = "skipped", 0
                step.reason = step.cause = f"{node.group} no longer has steps"
            loaded.save(step)
        return
    inside = [steps[parent] for parent in node.parents if parent in steps]
    present = [parent for parent in inside if parent.state != "absent"]
    is_exact = len(present) == len(node.parents)
    if is_exact and any(parent.state in ("succeeded", *FAILED) for parent in present):
        _supersede(loaded, name)
    if not all(parent.has_ended for parent in inside):
        return
    if node.parents and not present:
        step.state = "absent"
        return loaded.save(step)

    if not step.source:
        above = [*present, steps[node.group or loaded.flow.job]]
        origin = next((it for it in above if it.source != loaded.flow.job), above[0])
        step.source, step.slot = origin.source, origin.slot
        step.previous_slot = origin.previous_slot
    decision: Decision | None
    if is_exact:
        decision = rules.decide(node.when, map(rules.outcome_of, present))
    elif step.outside is not None:  # it was joined before its approval or its retry
        decision = Decision("run")
    elif (decision := joins.decide(loaded, step, [parent.job for parent in present])) is not None:
        _supersede(loaded, name)
    if decision is not None:
        step.verdict = None
        _carry_out(loaded, step, decision)


def _carry_out(loaded: LoadedFlow, step: Step, decision: Decision) -> None:
    entry = loaded.engine.jobs.get(step.job)
    if decision.kind == "held_back":
        step.state, step.cause, step.follows_failure = "held_back", *decision[1:]
        step.reason = f"held back: {decision.cause}"
        return loaded.record(step, "skipped", "held_back")
    if decision.kind == "skipped":
        step.state, step.cause, step.reason = "skipped", decision.cause, decision.cause
        return loaded.record(step, "skipped", "parent")
    is_there = entry and entry.job.step_of == loaded.plan[step.job].group
    stop_reason = groups.stop_reason(loaded, step.job) if is_there else registry.REMOVED
    if stop_reason:
        step.state, step.reason = "cancelled", stop_reason
        step.cause = rules.cause_of(step.job, "cancelled", None)
        code: ReasonCode = "removed" if stop_reason == registry.REMOVED else "cancel"
        loaded.record(step, "cancelled", code)
    elif entry and not entry.job.enabled and not _earlier_run(loaded, step):
        step.state, step.reason, step.cause = "skipped", "it is disabled", f"{step.job} is disabled"
        loaded.record(step, "skipped", "disabled")
    else:
        _start(loaded, step)


def _earlier_run(loaded: LoadedFlow, step: Step) -> RunRecord | None:
    """The run that a retry of the step continues. The flow's first run is never replaced."""
    run = loaded.engine.store.get(step.run) if step.run and not step.items else None
    if run is None or run.id == loaded.flow.id:
        return run
    return run if run.attempt and run.state in (*FAILED, "cancelled") else None


def _start(loaded: LoadedFlow, step: Step) -> None:
    engine, flow, node = loaded.engine, loaded.flow, loaded.plan[step.job]
    if run := _earlier_run(loaded, step):
        step.state = "open"
        loaded.save(step)
        if run.state == "succeeded":
            engine.store.add_attempts([latest_attempt(run, "succeeded")])
        if run.id == flow.id:
            run.data = flow.data
        return steering.retry_run(engine, run)
    data = loaded.data_for(step.job)
    if node.approve and not step.is_approved:
        step.run = (run := loaded.hold(step, data)).id
        _ask_for_approval(loaded, run)
    elif node.for_each:
        return fanout.begin(loaded, step)
    else:
        step.run = loaded.submit(step, [data])
    loaded.open(step)
    if engine.jobs[step.job].job.overlap == "wait":
        others = engine.store.flows.mergeable(step, loaded.trigger)
        reason = f"merged into run {step.run}"
        transitions.end_unstarted(engine, "skip", others, "superseded", reason)


def _ask_for_approval(loaded: LoadedFlow, run: RunRecord) -> None:
    engine = loaded.engine
    engine.log("info", "run awaits approval", job=run.job, run=run.id)
    entries = map(engine.jobs.get, (loaded.plan[run.job].group or run.job, loaded.flow.job))
    if job := next((entry.job for entry in entries if entry and entry.job.notify), None):
        engine.emit(Notice("notify", "approval", job, run, f"{run.job} awaits approval"))


def _supersede(loaded: LoadedFlow, name: str) -> None:
    """Skip the step's runs that still wait in older flows, now that a parent has a newer result."""
    engine, flow = loaded.engine, loaded.flow
    if flow.is_independent:
        return
    engine.emit(StepReached(flow, name))
    if (entry := engine.jobs.get(name)) and entry.has_waiting:
        older = engine.store.flows.supersedable(name, flow.id)
        reason = f"superseded: a parent has a newer run, in flow {flow.id}"
        transitions.end_unstarted(engine, "skip", older, "superseded", reason)
