"""Counting each `run-once` against its job's limits, for as long as it or its job lives."""

import time

from schedd.control.run_once import holds
from schedd.daemon.loop import Loop, Task
from schedd.engine.api import Allocation, Engine
from schedd.instance import Instance
from schedd.system import processes
from schedd.system.processes import Identity

# These are not the daemon's children, and not every Python or seccomp filter has pidfd_open.
_POLL_SECONDS = 0.1


class Holds:
    def __init__(self, instance: Instance, loop: Loop, engine: Engine) -> None:
        self._instance, self._loop, self._engine = instance, loop, engine
        self._allocations: dict[Identity, Allocation] = {}
        self._live: dict[Identity, holds.Hold] = {}
        self._is_watching = False

    def refresh(self) -> None:
        """Bring the engine in line with the hold files."""
        self._live = {hold.holder: hold for hold in holds.live(self._instance)}
        for holder in self._allocations.keys() - self._live.keys():
            self._release(holder)
        for holder, hold in self._live.items():
            if holder not in self._allocations:
                self._allocations[holder] = self._engine.hold(hold.job, hold.lock)
        if self._live and not self._is_watching:
            self._is_watching = True
            self._loop.spawn(self._watch())

    def allocation_of(self, pid: int) -> Allocation | None:
        """The capacity held by the `run-once` that now has this pid."""
        return self._allocations.get(processes.identity(pid))

    def close(self) -> None:
        for holder in list(self._allocations):
            self._release(holder)

    def _release(self, holder: Identity) -> None:
        self._engine.release_hold(self._allocations.pop(holder))

    def _watch(self) -> Task:
        """Look on every turn, so that no slot is decided against a hold that has ended."""
        while self._live:
            yield time.monotonic() + _POLL_SECONDS
            if not all(hold.is_live() for hold in self._live.values()):
                self.refresh()
        self._is_watching = False
