"""What `why` says of a job in a flow: a step, or one with `depends_on`."""

import json
from collections.abc import Iterator

from schedd.control.reports.explanation_sentences import OUTCOMES, Explainer, Explanation
from schedd.control.reports.flows import flow_report
from schedd.control.reports.runs import newest
from schedd.control.reports.steps import Steps, activity, awaited_parents, current_flow, listed
from schedd.control.reports.view import View
from schedd.lifecycle import FINAL
from schedd.model import RunRecord
from schedd.store import definitions, flow_lookup, lookup, reader
from schedd.store.flows import has_succeeded
from schedd.text import plural

_MOST_ABOVE = 50
_MOST_LINES = 5


def of_present(explainer: Explainer, parents: list[str], step_of: str | None) -> Explanation:
    """What the job is doing or waiting for; or else what became of it last."""
    view, name = explainer.view, explainer.name
    stored = definitions.get(view.database, name)
    if stored and stored.conflict:
        return Explanation("broken", f"{name} follows no other job: {stored.conflict}")
    steps, run = current_flow(view, name, step_of), next(iter(newest(view, name, 1)), None)
    if steps and not steps.records[name].has_ended:
        return of_step(explainer, steps)
    if run and run.state not in FINAL:
        return explainer.of_run(run, run.created)
    last = of_step(explainer, steps) if steps else run and explainer.of_run(run, run.created)
    if awaited := awaited_parents(view, name):
        text = f"{name} is waiting for {awaited}."
        slots = view.job_facts(name).state.awaited_slots()
        doing = [_doing(view, it) for it in slots]
        if last and last.answer == "held_back":
            return last.adding(text, *doing)
        # A parent with a slot to come is only awaited, whatever became of its last.
        if failed := [it for it in slots if not slots[it] and view.job_facts(it).state.failures]:
            text = f"{name} is held back: {listed(failed)} did not succeed."
        return Explanation("held_back", text).adding(*doing, last.text if last else "")
    if last:
        return last
    how = f"in a flow of {step_of}" if step_of else f"after {listed(parents)}"
    text = f"{name} has no run in its history. It runs {how}."
    return Explanation("not_due", text).adding(*(_doing(view, it) for it in parents[:_MOST_LINES]))


def of_slot(explainer: Explainer, slot: int) -> Explanation | None:
    """What became of the job in the newest flow for this slot. None if there is no such flow."""
    view, name = explainer.view, explainer.name
    run = lookup.last_as_of(view.database, name, slot, slot)
    found = flow_lookup.of_slots(view.database, name, slot, slot)
    # A job with parents in several flows may have the slot of one, and run in another.
    flows = map(view.flow, (found.id if found else None, run.flow if run else None))
    begun = [Steps(view, flow) for flow in flows if flow and name in flow.nodes]
    begun = [steps for steps in begun if not steps.is_armed]
    own = [steps for steps in begun if steps.records[name].state != "absent"]
    if own:
        return of_step(explainer, max(own, key=lambda steps: steps.flow.id))
    if run:
        return explainer.of_run(view.current(run), slot)
    return of_step(explainer, begun[0]) if begun else None


def held_back_at(explainer: Explainer, when: float) -> Explanation | None:
    """For a time at which the job had no run: whether it was held back."""
    run = lookup.last_ended_by(explainer.view.database, explainer.name, when)
    return explainer.of_run(run, when) if run and run.reason_code == "held_back" else None


def of_step(explainer: Explainer, steps: Steps) -> Explanation:
    name, flow = explainer.name, steps.flow
    step, run = steps.records[name], steps.run(name)
    if run and not step.items:
        return explainer.of_run(run, run.created)
    state, reason = steps.progress(name).state, steps.reason(name)
    if state == "other_flow":
        return Explanation(
            "not_due", f"{name} is not for flow {flow.id} to run: {reason}.", flow=flow.id
        )
    if not step.has_ended:
        explanation = Explanation(state, f"{name} {steps.doing(name)}.", flow=flow.id)
        return explanation.adding(*_blocking_steps(steps, name))
    if state == "held_back":
        cause = (reason or step.cause).removeprefix("held back: ")
        return Explanation(state, f"{name} was held back: {cause}.", flow=flow.id)
    outcome = OUTCOMES.get(state, state)
    items = f" for {plural(step.items, 'item')}" if step.items and not reason else ""
    return Explanation(
        state, f"{name} {outcome}{items}{f': {reason}' if reason else ''}.", flow=flow.id
    )


def _blocking_steps(steps: Steps, name: str) -> list[str]:
    """A sentence on each unblocked step that this one waits for, directly or not."""
    above, unseen = set[str](), [name]
    while unseen:
        each = unseen.pop()
        node = steps.plan[each]
        found = {*steps.unended_parents(each), *(node.members if each != name else ())}
        if node.group and steps.progress(node.group).state == "waiting":
            found.add(node.group)
        unseen += found - above
        above |= found
    names = steps.unblocked([it for it in steps.plan if it in above and it != name])
    return [f"{it} {steps.doing(it)}." for it in names[:_MOST_LINES]]


def with_flow(explainer: Explainer, explanation: Explanation) -> Explanation:
    """Add the state of the flow that the answer is part of, and the commands for it."""
    view, run = explainer.view, explanation.run
    if (flow := view.flow(run.flow if run else explanation.flow)) is None:
        return explanation
    report, command = flow_report(view, flow), f"schedd {view.instance.options}"
    own = next((it for it in report["steps"] if it["job"] == explainer.name), None)
    slot = (run and (run.slot or run.as_of)) or flow.slot
    which = f"flow {flow.id}" + (f" for {explainer.at(slot)}" if slot else "")
    state = report["state"]
    fate = f"is {state}" if flow.state == "running" else OUTCOMES.get(state, state)
    if report["reason"] and own and own["state"] == "succeeded":
        fate += f": {report['reason']}"
    doing = activity(view, run) if run else None
    awaited = (it["run"] or it["job"] for it in report["steps"] if it["awaits_approval"])
    return explanation._replace(flow=flow.id).adding(
        f"Of its steps, {doing}." if doing else "",
        f"It is part of {which}, which {fate}.",
        *(f"To approve: {command}approve {it}" for it in list(awaited)[:_MOST_LINES]),
        f"To carry on: {command}retry {flow.id}"
        if report["can_retry"] and not report["made_good"]
        else "",
        f"To see the flow: {command}history --flow {flow.id}",
    )


def with_other_runs(explainer: Explainer, explanation: Explanation, slot: int) -> Explanation:
    """Add what a backfill or a `trigger --slot` has done for one of the job's own slots."""
    view, own = explainer.view, explanation.run
    other = lookup.last_as_of(view.database, explainer.name, slot, slot)
    other = view.current(other) if other and not (own and own.id == other.id) else None
    if other and explanation.answer in ("no_job", "pruned", "not_due", "disabled"):
        also = explanation.text if explanation.answer != "not_due" else ""
        return explainer.of_run(other, slot).adding(also)
    if other:
        explanation = explanation.adding(explainer.of_run(other, slot).text)
    is_on_record = has_succeeded(view.database, explainer.name, slot)
    if is_on_record and explanation.answer == "pruned":
        return explanation.adding("The slot is on record as having succeeded.")
    is_own_failure = own and own.slot and not _is_success(view, own)
    if is_own_failure and (is_on_record or (other and _is_success(view, other))):
        return explanation._replace(made_good=True).adding("A later run has made the slot good.")
    return explanation


def _is_success(view: View, run: RunRecord) -> bool:
    flow = view.flow(run.id)
    return (flow or run).state == "succeeded"


def scheduled_above(view: View, name: str) -> Iterator[str]:
    """The jobs with schedules that this one follows, directly or not, nearest first."""
    names = [name]
    for each in names:
        row = reader.job(view.database, each)
        keys = json.loads(row.keys or "{}") if row else {}
        if each != name and keys.get("schedule"):
            yield each
        elif len(names) < _MOST_ABOVE:
            parents = [keys["step_of"]] if keys.get("step_of") else keys.get("depends_on") or []
            names += [parent for parent in parents if parent not in names]


def _doing(view: View, name: str) -> str:
    """What keeps a parent from a result, or that it is on its way to one."""
    state, _, is_enabled = view.job_facts(name)
    if view.running[name]:
        return f"{name} is running."
    if state.paused_at is not None:
        return f"{name} is {state.pause_reason}."
    if not is_enabled:
        return f"{name} is disabled."
    if view.waiting[name]:
        return f"{name} is waiting to run."
    if name in view.held_back:
        return f"{name} is {view.held_back[name]}."
    return f"{name} is failing: {state.trouble}." if state.trouble else ""
