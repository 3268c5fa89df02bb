"""What a run is told: its slots, its flow and its inputs."""

import json
from collections.abc import Iterator

from schedd.config.data import merge_data
from schedd.config.job import Job
from schedd.engine import plans
from schedd.engine.actions import RunContext
from schedd.engine.flows.loaded import LoadedFlow
from schedd.engine.flows.sources import slot_source
from schedd.engine.state import EngineState
from schedd.model import Flow, RunRecord
from schedd.text import iso

_NOTHING = RunContext("", "", None)


def of_run(engine: EngineState, job: Job, run: RunRecord) -> RunContext:
    slot, flows = run.slot or run.as_of, engine.store.flows
    if run.flow is None or (step := flows.step(run.flow, run.job)) is None:
        if slot is None:
            return _NOTHING
        flow, previous = None, job.slot_before(slot)
    else:
        flow, slot, previous = flows.get(run.flow), step.slot, step.previous_slot
        job = slot_source(engine, source.job) if (source := engine.jobs.get(step.source)) else job
    zone = job.zone
    return RunContext(
        iso(slot, zone) if slot else "", iso(previous, zone) if previous else "", flow
    )


def inputs(engine: EngineState, flow: Flow, name: str) -> Iterator[str]:
    """The JSON text of a step's inputs, in pieces."""
    loaded = LoadedFlow(engine, flow)
    source, group = loaded.steps[name].source, loaded.plan[name].group
    own_data = entry.job.data if (entry := engine.jobs.get(source)) else None
    data = merge_data(own_data, flow.data if source == flow.job else None)
    earlier = plans.ancestors(loaded.plan, name)
    results: dict[str, Iterator[str]] = {}
    for each in filter(None, (*earlier, group, name)):
        results.update({it: iter([text]) for it, text in loaded.outside_results(each).items()})
    for each in earlier:
        if loaded.steps[each].state == "succeeded":
            results[each] = loaded.result_of(each)
    yield f'{{"data": {data or "null"}, "results": {{'
    for number, (each, pieces) in enumerate(results.items()):
        key = each.removeprefix(f"{group}:") if group else each
        yield f"{', ' if number else ''}{json.dumps(key)}: "
        yield from pieces
    yield "}}\n"
