"""A flow with its plan and its steps, read from the store for one piece of work."""

import json
import math
from collections.abc import Iterator, Sequence

from schedd.engine import admission, transitions
from schedd.engine.actions import Request
from schedd.engine.events import StepChanged
from schedd.engine.state import EngineState
from schedd.lifecycle import BACKFILL_PRIORITY, State, Trigger
from schedd.model import Flow, ReasonCode, RunRecord, Step


def save_step(engine: EngineState, step: Step, result: str | None = None) -> None:
    """Store a step, and have its flow looked at again."""
    engine.changed_flows[step.flow] = None
    _store_step(engine, step, result)


def _store_step(engine: EngineState, step: Step, result: str | None) -> None:
    engine.store.flows.save_step(step, result)
    engine.emit(StepChanged(step, result))


def result_of(engine: EngineState, flow: int, name: str, has_items: bool) -> Iterator[str]:
    """The JSON text of the result of a step that has succeeded, in pieces."""
    flows = engine.store.flows
    if not has_items:
        yield flows.result(flow, name) or "null"
        return
    for number, results in enumerate(flows.item_results(flow, name)):
        yield ("," if number else "[") + ",".join(results)
    yield "]"


class LoadedFlow:
    def __init__(self, engine: EngineState, flow: Flow) -> None:
        self.engine, self.flow, self.plan = engine, flow, flow.nodes
        stored = {step.job: step for step in engine.store.flows.steps(flow.id)}
        self.steps = {name: stored.get(name) or Step(flow.id, name) for name in self.plan}

    @property
    def trigger(self) -> Trigger:
        """The trigger of the runs that the flow asks for."""
        return "backfill" if self.flow.trigger == "backfill" else "dependency"

    def save(self, step: Step, result: str | None = None) -> None:
        self.steps[step.job] = step
        save_step(self.engine, step, result)

    def open(self, step: Step) -> None:
        """Store that the step has its run. Nothing follows from that until the run ends."""
        step.state = "open"
        _store_step(self.engine, step, None)

    def refresh(self, step: Step) -> Step:
        """The step as it is stored, after one of its runs may have ended."""
        stored = self.steps[step.job] = self.engine.store.flows.step(step.flow, step.job) or step
        return stored

    def submit(self, step: Step, items: Sequence[str | None], first_item: int | None = None) -> int:
        """Ask for runs of the step. Returns the id of the first."""
        return admission.submit(self.engine, self._request(step, first_item), items).id

    def hold(self, step: Step, data: str | None) -> RunRecord:
        """Ask for a run of the step that waits for approval."""
        return admission.submit(self.engine, self._request(step)._replace(due=math.inf), [data])

    def record(
        self, step: Step, state: State, code: ReasonCode | None, result: str | None = None
    ) -> None:
        """Store a step that has ended without an attempt, with a run that says so."""
        engine = self.engine
        run = admission.new_run(engine, self._request(step), engine.store.reserve(1))
        run.reason_code, run.reason, run.result = code, step.reason or None, result
        run.finished, step.run = engine.now, run.id
        self.save(step, result)
        transitions.apply(engine, "conclude", [run], reported=state)

    def data_for(self, name: str) -> str | None:
        """The flow's data, if this job gets it.

        Its first job and first steps do, and so does a step that inherits `data` from the top of
        the file.
        """
        flow, node, jobs = self.flow, self.plan[name], self.engine.jobs
        if name == flow.job or (node.group == flow.job and not node.parents):
            return flow.data
        if node.group != flow.job or node.for_each or not jobs.keys() >= {name, flow.job}:
            return None
        default = jobs[flow.job].job.data
        return flow.data if default is not None and jobs[name].job.data == default else None

    def result_of(self, name: str) -> Iterator[str]:
        return result_of(self.engine, self.flow.id, name, self.steps[name].items > 0)

    def outside_results(self, name: str) -> dict[str, str]:
        """The results that the step took from parents in other flows, each as JSON text."""
        results: dict[str, str] = json.loads(self.steps[name].outside or "{}")
        return results

    def _request(self, step: Step, item: int | None = None) -> Request:
        priority = BACKFILL_PRIORITY if self.trigger == "backfill" else 0
        request = Request(step.job, self.trigger, priority=priority)
        return request._replace(as_of=step.slot, flow=self.flow.id, item=item)
