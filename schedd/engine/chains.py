"""`depends_on`: a job runs when all its parents have succeeded since it last ran."""

from collections.abc import Iterable

from schedd.engine import backlog
from schedd.engine.state import Engine, Entry
from schedd.model import Run


def link(engine: Engine, entries: Iterable[Entry]) -> None:
    engine.children = {}
    for entry in entries:
        if entry.job.enabled and not entry.conflicted:
            for parent in entry.job.depends_on:
                engine.children.setdefault(parent, []).append(entry.job.name)


def note_result(engine: Engine, run: Run) -> None:
    """A failure takes back an earlier success that a child has not used yet."""
    for name in engine.children.get(run.job, ()):
        if (child := engine.jobs.get(name)) is None:
            continue
        parents, succeeded = child.job.depends_on, run.state == "succeeded"
        done = set(child.state.parents_done.split("/")) - {"", run.job}
        if succeeded:
            done.add(run.job)
        if is_complete := done >= set(parents):
            done.clear()
        child.state.parents_done = "/".join(sorted(done))
        engine.ledger.save_state(child.state)
        if fleet := engine.fleet_of(child.job):  # it keeps the count that decides
            fleet.operations.append(["parent", name, run.job, succeeded, parents])
        elif is_complete:
            release(engine, child)


def release(engine: Engine, child: Entry) -> None:
    waiting = engine.ledger.waiting_urgently(child.job.name)
    if all(run.trigger != "dependency" for run in waiting):
        backlog.add(engine, child, "dependency")


def note_start(engine: Engine, child: Entry, run: Run) -> None:
    child.state.parents_done = ""
    engine.ledger.save_state(child.state)
    if run.trigger != "dependency" and (fleet := engine.fleet_of(child.job)):
        fleet.operations.append(["forget_parents", child.job.name])
