"""Sending runs that are enqueued in quick succession to Redis together.

An exchange costs as much as several enqueues. The runs are on this host's disk meanwhile.
"""

from collections.abc import Iterable

from schedd.cluster.link import uptime
from schedd.cluster.messages import Acquire, Message, Put
from schedd.cluster.replication import Replication
from schedd.engine.api import Engine

_SECONDS = 0.01


class Gathering:
    def __init__(self, engine: Engine, replication: Replication) -> None:
        self._engine, self._replication = engine, replication
        self.until = 0.0  # by `uptime`

    def follow(self, asked: list[Message]) -> None:
        """Begin if this exchange leaves runs in the shared queue, and takes none from it."""
        jobs = [message.job for message in asked if type(message) is Put]
        is_taking = self._could_start(jobs) or any(type(it) is Acquire for it in asked)
        self.until = uptime() + _SECONDS if jobs and not is_taking else 0.0

    def holds_runs(self) -> bool:
        """It ends when the time is up, or as soon as anything waits for Redis."""
        coordinator, unpublished = self._replication.coordinator, self._replication.unpublished
        if self.until and (
            uptime() >= self.until
            or coordinator.outgoing
            or coordinator.asking
            or self._could_start(unpublished)
        ):
            self.end()
        return bool(self.until and unpublished)

    def end(self) -> None:
        self.until = 0.0

    def _could_start(self, jobs: Iterable[str]) -> bool:
        engine = self._engine
        return any(engine.job(name) and engine.startable_count(name) for name in jobs)
