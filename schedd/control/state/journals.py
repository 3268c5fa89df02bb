"""Telling an engine what has become of its runs since the daemon last wrote."""

from collections.abc import Callable
from pathlib import Path

from schedd.engine.api import Engine
from schedd.instance import Instance
from schedd.runner.journal import read_journal, socket_path
from schedd.store.database import RESTORED_REASON
from schedd.system.processes import is_alive


def is_listening(runner: str) -> bool:
    """Whether the runner's socket exists. A connection would be taken for a daemon's."""
    return socket_path("", runner).encode() in Path("/proc/net/unix").read_bytes()


def follow_journals(
    instance: Instance,
    engine: Engine,
    is_there: Callable[[str], bool],
    *,
    is_restored: bool = False,
) -> None:
    """Reconcile each runner's runs with its journal. `is_there` says whether a runner lives."""
    lost_reason = RESTORED_REASON if is_restored else None
    given = {run: each.runs[run].runner or "" for run, each in engine.active.items()}
    for runner in sorted(set(given.values())):
        is_dead = not is_there(runner)  # first, so that a dead runner's journal is read whole
        snapshot = read_journal(instance.runners, runner)
        engine.reconcile(runner, snapshot, is_final=is_dead, lost_reason=lost_reason)
        # A run whose first process is gone has not ended while a runner is there to say so.
        for start, _, _ in snapshot.live if is_dead else ():
            is_open = start.run in engine.active and given[start.run] == runner
            if is_open and not is_alive(start.pid, start.pid_start):
                engine.lost(start.run, lost_reason)
