"""What a run is given: its slots, its flow and its inputs."""

import json
from collections.abc import Iterator

from schedd.config.job import Job
from schedd.engine import plans
from schedd.engine.actions import RunContext
from schedd.engine.flows.loaded import result_of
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
    flows, group = engine.store.flows, flow.nodes[name].group
    source = step.source if (step := flows.step(flow.id, name)) else ""
    given = flow.data if source == flow.job else None
    data = entry.job.data_of(given) if (entry := engine.jobs.get(source)) else given
    earlier = plans.ancestors(flow.nodes, name)
    outside, successes = flows.outside_results(flow.id), flows.successes(flow.id)
    results: dict[str, str | None] = {}  # None is for one that is yet to be read
    for each in (*earlier, group, name) if outside else ():
        results |= json.loads(outside.get(each or "", "{}"))
    for each in filter(successes.__contains__, earlier):
        results[each] = None if successes[each] else "null"
    prefix, comma = f"{group}:" if group else "", ""
    yield f'{{"data": {data or "null"}, "results": {{'
    for each, text in results.items():
        yield f"{comma}{json.dumps(each.removeprefix(prefix))}: {text or ''}"
        if text is None:
            yield from result_of(engine, flow.id, each, successes[each] == "items")
        comma = ", "
    yield "}}\n"
