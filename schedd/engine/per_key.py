"""`per_key`: a run whose key is at its limit is held, so that it blocks no run of another key."""

import math
from collections import Counter
from collections.abc import Iterable

from schedd.engine import capacity, transitions
from schedd.engine.events import RunsEnded
from schedd.engine.state import EngineState
from schedd.model import RunRecord


def within_limits(engine: EngineState, runs: list[RunRecord]) -> list[RunRecord]:
    """Those of the ready runs that may start together. The others are held as "pending"."""
    # A run from a cluster's queue was counted there, against the runs of all hosts.
    limited = [run for run in runs if run.options and not run.ref and run.own.limit_key]
    if not limited:
        return runs
    going, full, left_out = _going(engine, runs[0].job), set(), set()
    chosen = Counter[str | None]()
    for run in limited:
        key, limit = run.own.limit_key, run.own.per_key
        if going[key] >= limit:
            full.add(key or "")
        if going[key] + chosen[key] >= limit:
            left_out.add(run.id)
        else:
            chosen[key] += 1
    for key in sorted(full):
        to_hold = engine.store.with_limit_key(runs[0].job, key, 0.0).runs
        to_hold = [run for run in to_hold if run.own.per_key <= going[key]]
        for run in to_hold:
            run.due = math.inf
        transitions.apply(engine, "hold", to_hold)
    return [run for run in runs if run.id not in left_out]


def release(engine: EngineState, runs: Iterable[RunRecord]) -> None:
    """Release held runs that share a key with these. Call when these have stopped or moved."""
    for run in {run.own.limit_key: run for run in runs if run.options}.values():
        if key := run.own.limit_key:
            spare = max(1, run.own.per_key - _going(engine, run.job)[key])
            held = engine.store.with_limit_key(run.job, key, math.inf, spare).runs
            for each in held:
                each.due = 0.0
            transitions.apply(engine, "release", held)


def on_ended(engine: EngineState, event: RunsEnded) -> None:
    """Release held runs after one that may have ended unstarted, while next in line for its key."""
    if event.runs[0].state != "succeeded":
        release(engine, event.runs)


def _going(engine: EngineState, job: str) -> Counter[str | None]:
    return Counter(run.own.limit_key for run in capacity.runs_of(engine, job) if run.options)
