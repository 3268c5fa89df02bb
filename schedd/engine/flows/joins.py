"""Deciding a step that has parents outside its flow."""

import json
from typing import TYPE_CHECKING

from schedd.engine import admission, transitions
from schedd.engine.actions import Request
from schedd.engine.events import JobChanged
from schedd.engine.flows import rounds, rules
from schedd.engine.flows.loaded import LoadedFlow
from schedd.engine.flows.rounds import Arrival, Join, JoinResult, Timetables
from schedd.engine.flows.rules import Decision, Outcome
from schedd.engine.flows.sources import sources
from schedd.engine.state import EngineState
from schedd.lifecycle import FAILED
from schedd.model import RESULT_ELSEWHERE, Step
from schedd.text import iso

if TYPE_CHECKING:
    from schedd.schedule import Schedule


def decide(loaded: LoadedFlow, step: Step, present: list[str]) -> Decision | None:
    """Decide a step of which only the parents in `present` have ended in this flow.

    Returns None after storing the step as "absent", or as "joining" until the other hosts agree.
    """
    engine, flow, node = loaded.engine, loaded.flow, loaded.plan[step.job]
    outside = [parent for parent in node.parents if parent not in present]
    if flow.is_independent:
        return _look_back(loaded, step, present, 0.0)
    if _began_midway(engine, flow.job, outside):
        return _look_back(loaded, step, present, engine.store.flows.last_start(step.job))
    if (verdict := _enter_join(loaded, step, present)) is None:
        return None
    if verdict.dropped and step.job in engine.jobs:
        _record_dropped(engine, step.job, *verdict.dropped)
    if verdict.kind == "look_back":
        return _look_back(loaded, step, present, 0.0)
    if verdict.decision is None:
        step.state = "absent"
        loaded.save(step)
        return None
    step.source, step.slot, step.previous_slot = verdict[2:5]
    step.outside = json.dumps({it: verdict.results[it] for it in outside if it in verdict.results})
    return Decision(*verdict.decision)


def on_job_changed(engine: EngineState, event: JobChanged) -> None:
    """Record an open round as skipped, if an edit has left no parent to complete it."""
    entry = engine.jobs.get(child := event.job)
    if entry is None or not entry.state.parents_awaited:
        return
    join, parents = Join.parse(engine.store.flows.join(child)), entry.job.depends_on
    if len(parents) > 1 and any(it in parents for it in join.unused()):
        return
    former = [*{**join.arrivals, **entry.state.awaited_slots()}]
    if len(former) < 2:  # a flow from before an earlier edit has arrived since
        return
    dropped = rounds.abandon(join, _timetables(engine, former), engine.now)
    engine.store.flows.set_join(child, join.text())
    entry.state.parents_awaited = ""
    if dropped:
        _record_dropped(engine, child, dropped[0], "its depends_on was changed while it waited")


def _record_dropped(engine: EngineState, child: str, slot: int | None, cause: str) -> None:
    request = Request(child, "dependency", as_of=slot)
    run = admission.new_run(engine, request, engine.store.reserve(1))
    transitions.end_unstarted(engine, "skip", [run], "superseded", f"superseded: {cause}")


def settle(engine: EngineState, child: str, state: str) -> None:
    """Store the state of the child's join, and wake the flows that wait to enter it."""
    _settle(engine, child, Join.parse(state), state, {})


def _settle(engine: EngineState, child: str, join: Join, state: str, known: Timetables) -> None:
    flows = engine.store.flows
    flows.set_join(child, state)
    engine.changed_flows.update({step.flow: None for step in flows.joining(child)})
    if (entry := engine.jobs.get(child)) and entry.job.depends_on:  # it may have been edited
        parents = entry.job.depends_on
        timetables = known if [*known] == [*parents] else _timetables(engine, parents)
        missing = rounds.missing(join, timetables, engine.now)
        entry.state.parents_awaited = json.dumps(missing) if join.unused() else ""


def agree(engine: EngineState, child: str, state: str, counted: list[str]) -> None:
    """Adopt the cluster's state of a join, and the parents that it counts as succeeded.

    The two can disagree if a host with 0.1.0, which keeps only the count, ran a parent or the
    child.
    """
    join = Join.parse(state or engine.store.flows.join(child))
    for parent in set(join.counted()) - set(counted):
        join.arrivals[parent].is_used = bool(state) or not join.arrivals[parent].flow
    for parent in sorted(set(counted) - set(join.counted())):
        arrival = Arrival("", parent, None, None, engine.now, Outcome("succeeded"))
        if (run := engine.store.flows.latest_result(parent, None)) and run.state == "succeeded":
            arrival.slot, arrival.result = run.slot, run.result or "null"
            arrival.finished = run.finished or engine.now
        join.arrivals[parent] = arrival
    settle(engine, child, join.text())


def _enter_join(loaded: LoadedFlow, step: Step, present: list[str]) -> JoinResult | None:
    """Enter the flow's results in the child's join. None until the coordinator accepts that."""
    engine, flow, node = loaded.engine, loaded.flow, loaded.plan[step.job]
    join, key = Join.parse(engine.store.flows.join(step.job)), f"{flow.name} {flow.generation}"
    if key in join.seen:
        is_own = join.seen[key] == flow.token and step.verdict
        return JoinResult(*json.loads(step.verdict or "")) if is_own else JoinResult("wait")
    if engine.coordinator.is_joining(step.job):
        step.state = "joining"
        engine.store.flows.save_step(step, None)
        return None
    new = {parent: _arrival(loaded, loaded.steps[parent]) for parent in present}
    timetables = _timetables(engine, node.parents)
    verdict = rounds.arrive(join, new, timetables, node.when, is_retry=flow.generation > 0)
    join.note_seen(key, flow.token)
    entry, state = engine.jobs.get(step.job), join.text()
    if entry is None or engine.coordinator.swap_join(entry.job, flow, state, join.counted()):
        _settle(engine, step.job, join, state, timetables)
        return verdict
    step.state, step.verdict = "joining", json.dumps(verdict)
    loaded.save(step)
    return None


def _arrival(loaded: LoadedFlow, parent: Step) -> Arrival:
    outcome, result = rules.outcome_of(parent), "null"
    if parent.result_bytes > rules.LARGEST_RESULT:
        outcome = too_large(parent.job)
    elif parent.state == "succeeded":
        result = "".join(loaded.result_of(parent.job))
    period = parent.source, parent.slot, parent.previous_slot
    return Arrival(loaded.flow.name, *period, loaded.engine.now, outcome, result)


def too_large(parent: str) -> Outcome:
    return Outcome("held_back", f"the result of {parent} is over 1 MiB, too large for another flow")


def _look_back(loaded: LoadedFlow, step: Step, present: list[str], since: float) -> Decision:
    """Take the other parents' results from the history, if they ended after `since`."""
    engine, node = loaded.engine, loaded.plan[step.job]
    outcomes = [rules.outcome_of(loaded.steps[parent]) for parent in present]
    own, results = _timetable(engine, step.source), {}
    for parent, schedule in _timetables(engine, node.parents).items():
        if parent not in present:
            slot = (
                rounds.matching_slot(own, step.slot, schedule) if step.slot and schedule else None
            )
            outcome, result = _from_history(engine, parent, slot, since, step.job)
            outcomes.append(outcome)
            if result is not None:
                results[parent] = result
    step.outside = json.dumps(results)
    return rules.decide(node.when, outcomes)


def _from_history(
    engine: EngineState, parent: str, slot: int | None, since: float, child: str
) -> tuple[Outcome, str | None]:
    flows, entry = engine.store.flows, engine.jobs.get(parent)
    run = flows.latest_result(parent, slot)
    if run is None or run.state != "succeeded":
        if slot and flows.has_succeeded(parent, slot):  # it has been pruned, with its result
            return Outcome("succeeded"), None
        if run is None:
            when = f" for its slot {iso(slot, entry.job.zone)}" if slot and entry else ""
            return Outcome("held_back", f"{parent} has not succeeded{when}"), None
    if (run.finished or 0) <= since:
        return Outcome("held_back", f"{parent} has not succeeded since {child} last ran"), None
    if run.item is not None:
        flow = flows.get(run.flow or 0)
        if flow is None or flow.is_cleared or flow.is_copy:
            return Outcome("held_back", f"the results of {parent} are no longer kept"), None
        other = LoadedFlow(engine, flow)
        arrival = _arrival(other, other.steps[parent])
        if arrival.outcome.state == "open":
            return Outcome("held_back", f"{parent} has not ended yet"), None
        return arrival.outcome, arrival.result if arrival.outcome.state == "succeeded" else None
    if run.reason == RESULT_ELSEWHERE:
        return too_large(parent), None
    state = "held_back" if run.reason_code == "held_back" else run.state
    cause = rules.cause_of(parent, state, run.id)
    result = (run.result or "null") if state == "succeeded" else None
    return Outcome(state, cause, state in FAILED), result


def _began_midway(engine: EngineState, first: str, outside: list[str]) -> bool:
    """Whether the other parents usually end in the same flow, which began further up."""
    entry = engine.jobs.get(first)
    if entry is None or not entry.job.depends_on:
        return False
    own = sources(engine, first, through_schedules=True)
    return all(own & sources(engine, parent, through_schedules=True) for parent in outside)


def _timetables(engine: EngineState, parents: list[str]) -> dict[str, "Schedule | None"]:
    return {parent: _timetable(engine, parent) for parent in parents}


def _timetable(engine: EngineState, name: str) -> "Schedule | None":
    """The schedule that decides how often the job runs, which may be an ancestor's."""
    if (entry := engine.jobs.get(name)) and (own := entry.job.timetable) and not entry.job.step_of:
        return None if own.after_run else own
    entries = map(engine.jobs.get, sorted(sources(engine, name)))
    schedules = [entry.job.timetable if entry else None for entry in entries] or [None]
    # Slots that count from a run belong to no round, so such a parent is like one on demand.
    schedules = [None if it and it.after_run else it for it in schedules]
    return rounds.slowest(schedules, engine.now) if schedules[1:] else schedules[0]
