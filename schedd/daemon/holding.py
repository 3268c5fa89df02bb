"""Keeping a place for each `run-once` for as long as its process lives."""

import os
from functools import partial

from schedd.control import holds
from schedd.daemon.loop import Loop
from schedd.engine import room, steering
from schedd.engine.state import Engine, Place
from schedd.instance import Instance


class Holds:
    def __init__(self, instance: Instance, loop: Loop, engine: Engine) -> None:
        self._instance, self._loop, self._engine = instance, loop, engine
        self.places: dict[int, Place] = {}
        self._descriptors: dict[int, int] = {}

    def refresh(self) -> None:
        live = {hold.pid: hold for hold in holds.live(self._instance)}
        for pid in self.places.keys() - live.keys():
            self._release(pid)
        for pid in live.keys() - self.places.keys():
            try:
                self._descriptors[pid] = os.pidfd_open(pid)
            except ProcessLookupError:
                continue
            self.places[pid] = steering.hold(self._engine, live[pid].job, live[pid].lock)
            self._loop.watch(self._descriptors[pid], partial(self._release, pid))

    def close(self) -> None:
        for pid in list(self.places):
            self._release(pid)

    def _release(self, pid: int) -> None:
        descriptor = self._descriptors.pop(pid)
        self._loop.unwatch(descriptor)
        os.close(descriptor)
        room.release(self._engine, self.places.pop(pid))
