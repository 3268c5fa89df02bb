"""Keeping this host's pauses the same as the cluster's."""

from collections.abc import Iterable

from schedd.engine import steering
from schedd.engine.state import Engine, Fleet


def follow(engine: Engine, fleet: Fleet, pauses: dict[str, str], names: Iterable[str]) -> None:
    told = len(fleet.operations)
    for name in names:
        if (entry := engine.jobs.get(name)) and engine.fleet_of(entry.job):
            if name in pauses:
                steering.pause(engine, entry, pauses[name])
            else:
                steering.resume(engine, entry)
    del fleet.operations[told:]  # the cluster knows


def push(engine: Engine, fleet: Fleet, pauses: dict[str, str]) -> None:
    """Those made before this host joined, or while its daemon was down."""
    for name, entry in engine.jobs.items():
        if entry.state.paused_at is not None and engine.fleet_of(entry.job) and name not in pauses:
            fleet.operations.append(["pause", name, entry.state.pause_reason])
