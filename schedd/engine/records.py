"""Making runs final, in the history and in their job's summary."""

from dataclasses import replace

from schedd.engine import health
from schedd.engine.state import Engine, Entry
from schedd.model import LETTERS, Run, State
from schedd.text import iso, plural

_RECENT = 10


def close(engine: Engine, runs: list[Run]) -> None:
    """The runs are all of one job."""
    engine.ledger.close(runs)
    engine.closed += runs
    if engine.fleet:
        engine.fleet.closed += runs
    if entry := engine.jobs.get(runs[0].job):
        state = entry.state
        letters = "".join([LETTERS[run.state] for run in runs[-_RECENT:]])
        state.recent = (state.recent + letters)[-_RECENT:]
        state.last_run = runs[-1].id
        engine.ledger.save_state(state)


def close_waiting(engine: Engine, runs: list[Run], state: State, reason: str) -> None:
    for run in runs:
        run.state, run.reason, run.finished, run.due = state, reason, engine.now, 0.0
    if runs:
        close(engine, runs)


def close_unrun(engine: Engine, run: Run, state: State, reason: str) -> None:
    """End a run that is not running."""
    close_waiting(engine, [run], state, reason)
    if state == "missed" and (entry := engine.jobs.get(run.job)):
        health.note_trouble(engine, entry, f"missed {plural(run.count, 'slot')}: {reason}", run)


def unrun(
    engine: Engine,
    entry: Entry,
    state: State,
    reason: str,
    slot: int,
    last_slot: int | None = None,
    count: int = 1,
) -> Run:
    """Record slots that did not run, in one record with those before if the reason is the same."""
    run = engine.ledger.get(entry.state.stretch) if entry.state.stretch else None
    if run is not None and state == run.state == "skipped" and run.reason == reason:
        run.finished = engine.now
        engine.ledger.lengthen(run, count, last_slot or slot)
        if engine.fleet:
            engine.fleet.closed.append(replace(run, slot=slot, last_slot=last_slot, count=count))
        return run
    run = Run(engine.ledger.reserve(1), entry.job.name, "schedule", slot=slot, created=engine.now)
    run.count, run.last_slot = count, last_slot or slot
    engine.ledger.add(run)
    entry.state.stretch = run.id
    if state == "skipped":
        engine.log("warning", "slot skipped", job=run.job, slot=iso(slot), reason=reason)
    close_unrun(engine, run, state, reason)
    return run
