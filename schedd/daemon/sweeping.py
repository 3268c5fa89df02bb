"""Removing from the spool what no flow or run needs any longer."""

import os
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from itertools import chain, islice

from schedd.daemon.helper_calls import HelperCalls
from schedd.daemon.loop import NEVER, Loop, Task
from schedd.launch.spool import SCRATCH, Spool
from schedd.store.flows import FlowStore
from schedd.system import processes
from schedd.system.helpers import Call
from schedd.system.removal import remove_trees

_ALL_EVERY = 3600.0  # at the first turn after this long: an idle daemon is not woken for it
_LEAST_PAUSE = 1.0
_PAUSE = 50  # as a multiple of the loop's time that the last sweep took
_NAMES_A_STEP = 100
_PATHS_A_CALL = 1000
_CALL_SECONDS = 600.0  # the next sweep goes on from there


class Sweeper:
    """The loop only chooses. A helper process removes, and none is started for a clean spool."""

    def __init__(
        self,
        spool: Spool,
        loop: Loop,
        helpers: HelperCalls,
        flows: FlowStore,
        active_runs: Collection[int],
    ) -> None:
        self._spool, self._loop, self._helpers = spool, loop, helpers
        self._flows, self._active_runs = flows, active_runs
        self._is_busy = False
        self._all_at = self._not_before = 0.0

    def tend(self, now: float) -> None:
        """Call after each commit, with the monotonic time."""
        if (self._flows.has_dropped or now >= self._all_at) and not self._is_busy:
            if now < self._not_before:
                return self._loop.wake_by(self._not_before)
            self._is_busy, self._flows.has_dropped = True, False
            paths = self._unneeded_flows()
            if now >= self._all_at:
                self._all_at = now + _ALL_EVERY
                paths = chain(paths, self._leftover_results(), self._leftover_trials())
            self._loop.spawn(self._sweep(paths))

    def _sweep(self, paths: Iterator[str | None]) -> Task:
        unneeded: list[str] = []
        spent = 0.0
        while True:
            began = time.monotonic()
            part = list(islice(paths, _NAMES_A_STEP))
            unneeded += filter(None, part)
            spent += time.monotonic() - began
            if not part and not unneeded:
                break
            yield None  # also lets the commit come first that makes these verdicts final
            if unneeded and (not part or len(unneeded) >= _PATHS_A_CALL):
                yield from self._remove(unneeded)
                unneeded = []
        self._not_before = began + max(_LEAST_PAUSE, _PAUSE * spent)
        self._is_busy = False

    def _remove(self, paths: list[str]) -> Generator[float, None, None]:
        answers: list[object] = []
        call = Call(remove_trees, (paths,), "the removal of old flows' files", "spool")

        def done(value: object, error: Exception | None) -> None:
            answers.append(error)
            self._loop.wake_by(0)

        self._helpers.submit(call, _CALL_SECONDS, done)
        while not answers:
            yield NEVER

    # Each of these gives a path to remove, or None for an entry that stays.

    def _unneeded_flows(self) -> Iterator[str | None]:
        for entry in _entries(self._spool.flows):
            flow = self._flows.with_folder(entry.name)
            yield None if flow else entry.path
            if flow and flow.is_erased:  # its inputs hold its data
                yield from (it.path for it in _entries(entry.path) if it.name != SCRATCH)

    def _leftover_results(self) -> Iterator[str | None]:
        for folder in _entries(self._spool.results):
            if not self._spool.has_mount_at(folder.path) and folder.is_dir(follow_symlinks=False):
                for entry in _entries(folder.path):
                    yield None if self._is_in_use(entry.name) else entry.path

    def _is_in_use(self, name: str) -> bool:
        """A job may also keep a draft there, under a name that starts like that of its result."""
        active, run = self._active_runs, name.partition("-")[0]
        return int(run) in active if run.isdecimal() else bool(active)

    def _leftover_trials(self) -> Iterator[str | None]:
        for entry in _entries(self._spool.trials):
            owner = [int(part) for part in entry.name.split("-")[:2] if part.isdecimal()]
            yield None if len(owner) == 2 and processes.is_alive(*owner) else entry.path


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries
