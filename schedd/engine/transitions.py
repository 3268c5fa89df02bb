"""Applying `lifecycle.TRANSITIONS`: the one place where a run changes state."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from schedd.engine.events import Origin, RunsEnded
from schedd.engine.state import EngineState
from schedd.lifecycle import FINAL, TRANSITIONS, WAITING, Event, State
from schedd.model import LETTERS, ReasonCode, RunRecord

_RECENT = 10


class IllegalTransition(Exception):
    """A fault in schedd. Nothing of the open transaction may be committed."""


def apply(
    engine: EngineState,
    event: Event,
    runs: list[RunRecord],
    *,
    origin: Origin = "host",
    outputs: Mapping[int, str] = MappingProxyType({}),
    items: Sequence[str | None] | None = None,
    reported: State | None = None,
) -> None:
    """Move runs of one job to their next state, store them, and announce it.

    The runs are all new, all final or all open. With `items`, the one new run stands for a run
    with each as its data. `reported` is the state for "copy" and "conclude".
    """
    if not runs:
        return
    sources, target, _ = TRANSITIONS[event]
    state, before, store = target or reported, runs[0].state, engine.store
    for run in runs:
        if state is None or run.state not in sources:
            raise IllegalTransition(f"{event} of run {run.id}, which is {run.state}")
        run.state = state
    if before == "new" and items is not None:
        store.add_like(runs[0], items)
    elif before == "new" or before in FINAL:
        for run in runs:
            if event == "reopen":
                run.wait_until = 0.0
            (store.add if before == "new" else store.reopen)(run)
    elif event == "claim":
        store.claim(runs)
    elif state == "withdrawn":
        for run in runs:
            store.discard(run)
    elif state not in FINAL:
        store.save(runs)

    if state in FINAL:
        store.close(runs)
        _note_recent(engine, runs)
        engine.emit(RunsEnded(runs[0].job, runs, outputs, origin))
    elif state in WAITING:
        is_enqueued = event == "submit" and runs[0].trigger == "enqueue"
        # One whose key is at its limit is to be held even while the job is stalled.
        engine.mark_ready(runs[0].job, is_enqueued=is_enqueued and not runs[0].own.limit_key)


def end_unstarted(
    engine: EngineState,
    event: Event,
    runs: list[RunRecord],
    code: ReasonCode,
    reason: str,
    origin: Origin = "host",
) -> None:
    """End runs that have no attempt under way."""
    for run in runs:
        run.reason_code, run.reason, run.finished, run.due = code, reason, engine.now, 0.0
        run.cancel_request = None
    apply(engine, event, runs, origin=origin)


def _note_recent(engine: EngineState, runs: list[RunRecord]) -> None:
    if (state := engine.state_of(runs[0].job)) and runs[-1].trigger != "backfill":
        letters = LETTERS[runs[0].state] * min(len(runs), _RECENT)
        state.recent = (state.recent + letters)[-_RECENT:]
        state.last_run = runs[-1].id
