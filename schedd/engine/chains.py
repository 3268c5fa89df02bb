"""`depends_on`: a job runs when all its parents have succeeded since it last ran."""

import json
from collections.abc import Iterable

from schedd.engine import admission
from schedd.engine.actions import Request
from schedd.engine.events import RunsEnded, RunsStarted
from schedd.engine.state import EngineState, ScheduledJob
from schedd.model import has_run


def link(engine: EngineState, entries: Iterable[ScheduledJob]) -> None:
    engine.children = {}
    for entry in entries:
        if entry.job.enabled and not entry.conflicted:
            for parent in entry.job.depends_on:
                engine.children.setdefault(parent, []).append(entry.job.name)


def children_of(engine: EngineState, parent: str) -> list[ScheduledJob]:
    linked = map(engine.jobs.get, engine.children.get(parent, ()))
    return [child for child in linked if child and child.job.enabled]


def on_ended(engine: EngineState, event: RunsEnded) -> None:
    """Count a parent's result. Any other than a success takes back one that is still unused."""
    if event.job not in engine.children:
        return
    ran = [run for run in event.runs if has_run(run.attempt, run.state)]
    for child in children_of(engine, event.job) if ran else ():
        parents = child.job.depends_on
        awaited = {*child.state.awaited(parents), event.job}
        if ran[-1].state == "succeeded":
            awaited.remove(event.job)
        done = [parent for parent in parents if parent not in awaited]
        child.state.parents_done = json.dumps(done) if done and awaited else ""
        if engine.coordinator.join(child.job, ran[-1], event.origin, is_complete=not awaited):
            admission.submit(engine, Request(child.job.name, "dependency"))


def on_started(engine: EngineState, event: RunsStarted) -> None:
    """A child's start uses up its parents' successes."""
    if (child := engine.jobs.get(event.job)) and child.job.depends_on:
        child.state.parents_done = ""
        if event.runs[0].trigger != "dependency":
            engine.coordinator.reset_join(child.job)
