"""One flow, with all its steps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from schedd.control.access import Access
from schedd.control.reports.registry import served
from schedd.control.reports.runs import find_run
from schedd.control.reports.steps import Steps
from schedd.control.reports.view import View, moment, open_view
from schedd.errors import NotFound
from schedd.instance import Instance
from schedd.lifecycle import FAILED
from schedd.model import UNFINISHED, Flow
from schedd.store import flow_lookup
from schedd.store.flows import has_succeeded
from schedd.text import iso, printable, to_utf8

if TYPE_CHECKING:
    from schedd.control.reports import types

_LONGEST_ID = 30


@served(Access.VIEWER)
def show_flow(instance: Instance, flow: int | str) -> types.Flow:
    """One flow, given by the id of any of its runs, or by its name as in SCHEDD_FLOW_ID."""
    with open_view(instance) as view:
        return flow_report(view, _find(view, str(flow).strip()))


def _find(view: View, typed: str) -> Flow:
    # By name first, since one may happen to be all digits.
    named = flow_lookup.by_name(view.database, to_utf8(typed))
    if flow := view.flow(named.id if named else None):
        return flow
    if not (typed.isdecimal() and len(typed) <= _LONGEST_ID):
        raise NotFound(
            f'There is no flow "{printable(typed)}". Give the id of one of its runs, which this '
            f"lists: schedd {view.instance.options}history"
        )
    run = find_run(view, int(typed))
    if flow := view.flow(run.flow):
        return flow
    if run.flow is not None:
        raise NotFound(f"Run {run.id} was part of flow {run.flow}, which has been pruned.")
    cause = "" if run.attempt else " A flow begins when its first run starts."
    raise NotFound(f"Run {run.id} of {printable(run.job)} is not part of a flow.{cause}")


def flow_report(view: View, flow: Flow) -> types.Flow:
    steps = [*map(Steps(view, flow).report, flow.nodes)]
    is_ahead = steps[0]["state"] == "waiting" and not (steps[0]["started"] or flow.generation)
    # An operator's step is held back by a failed step of theirs, or by one that they cannot retry.
    unfinished = {*UNFINISHED} - {"held_back"} if view.operator else UNFINISHED
    is_unfinished = any(it["state"] in unfinished for it in steps)
    has_ended = flow.state != "running"
    return {
        "id": flow.id,
        "name": flow.name,
        "job": flow.job,
        "trigger": flow.trigger,
        "slot": moment(flow.slot),
        "previous_slot": moment(flow.previous_slot),
        "state": "waiting" if is_ahead and not has_ended else flow.state,
        "reason": _reason(steps) if has_ended and flow.state != "succeeded" else None,
        "created": iso(flow.created),
        "finished": moment(flow.finished),
        "retries": flow.generation,
        "can_retry": has_ended and is_unfinished and not flow.is_cleared,
        "made_good": has_ended
        and flow.state != "succeeded"
        and has_succeeded(view.database, flow.job, flow.slot),
        "host": flow.host or view.host,
        "steps": steps,
    }


def _reason(steps: list[types.Step]) -> str | None:
    """The reason of the worst step. That of a file of steps covers the steps in it."""
    for states in (FAILED, ("cancelled",), ("held_back",), ("skipped",)):
        for step in steps:
            if step["state"] in states and step["step_of"] is None:
                return f"{step['job']}: {step['reason'] or step['state']}"
    return None
