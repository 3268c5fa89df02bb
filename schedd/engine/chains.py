"""`depends_on`: a job runs when all its parents have succeeded since it last ran."""

from collections.abc import Iterable

from schedd.engine import backlog
from schedd.engine.state import Engine, Entry


def link(engine: Engine, entries: Iterable[Entry]) -> None:
    engine.children = {}
    for entry in entries:
        if entry.job.enabled and not entry.conflicted:
            for parent in entry.job.depends_on:
                engine.children.setdefault(parent, []).append(entry.job.name)


def note_result(engine: Engine, parent: str, *, succeeded: bool) -> None:
    """A failure takes back an earlier success that a child has not used yet."""
    for name in engine.children.get(parent, ()):
        if (child := engine.jobs.get(name)) is None:
            continue
        done = set(child.state.parents_done.split("/")) - {"", parent}
        if succeeded:
            done.add(parent)
        if done >= set(child.job.depends_on):
            done.clear()
            if all(run.trigger != "dependency" for run in engine.ledger.waiting_urgently(name)):
                backlog.add(engine, child, "dependency")
        child.state.parents_done = "/".join(sorted(done))
        engine.ledger.save_state(child.state)
