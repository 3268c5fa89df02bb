"""The part of a flow that an operator sees, where jobs of others come before or after theirs."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace

from schedd.engine.api import overall
from schedd.model import Flow, Step


def own_part(
    flow: Flow, steps: Iterable[Step], is_own: Callable[[str], bool]
) -> tuple[Flow, Step | None]:
    """A flow of the own jobs alone, and the step that decides its state if that has ended."""
    nodes = {name: node for name, node in flow.nodes.items() if is_own(name)}
    stored = {step.job: step for step in steps}
    own = [stored.get(name) or Step(flow.id, name) for name in nodes]
    part = replace(flow, job=next(iter(nodes)), plan=json.dumps(nodes), data=None, finished=None)
    if not is_own(flow.job):
        part.trigger = "dependency"
    if flow.state == "running" and not all(step.has_ended for step in own):
        return part, None
    state, deciding = overall(own, {name: node.when for name, node in nodes.items()}, cancels=0)
    return replace(part, state=state), deciding
