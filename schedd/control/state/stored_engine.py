"""The engine on its store, with the listeners that write in the same transaction."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from schedd.config import one_off
from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control.state import joining, notices
from schedd.engine.api import Engine
from schedd.engine.events import FlowEnded, RunsEnded
from schedd.instance import Instance
from schedd.model import DELIVERIES, ONE_OFF
from schedd.store import audit, reader
from schedd.store.runs import RunStore

if TYPE_CHECKING:
    from schedd.cluster.replication import Replication


class StoredEngine:
    """The daemon's engine, which a command also builds to change the state offline."""

    def __init__(
        self,
        instance: Instance,
        store: RunStore,
        settings: Settings,
        jobs: Iterable[Job],
        times: tuple[float, float],
    ) -> None:
        """`times` are the wall time and the monotonic time."""
        self._store = store
        coordinator = joining.coordinator_for(settings, store, times[0])
        used = (name for name in DELIVERIES if reader.job_state(store.database, name))
        built_in = [notices.built_in_job(instance, name) for name in used]
        if reader.job_state(store.database, ONE_OFF):
            built_in.append(one_off.built_in_job(settings))
        jobs = [*jobs, *built_in]
        self.engine = Engine(store, settings, jobs, *times, coordinator)
        # Before any result is recovered, or a parent that ended meanwhile would release no child.
        related = [job.name for job in jobs if job.is_related]
        self.engine.relate(related, reader.conflicted(store.database) if related else ())
        self.replication: Replication | None = None
        if coordinator is not None:
            from schedd.cluster import replication

            self.replication = replication.Replication(self.engine, coordinator, store)
        self._ended: set[int] = set()
        self.engine.subscribe(RunsEnded, self._on_ended)
        self.engine.subscribe(FlowEnded, lambda event: self._ended.add(event.flow.id))
        self._notices = notices.NoticeQueue(self.engine, store, instance)

    @property
    def has_ended(self) -> bool:
        return bool(self._ended)

    def take_ended(self) -> set[int]:
        """The runs that have become final, and the flows that have ended, since the last call."""
        ended, self._ended = self._ended, set()
        return ended

    def record(self, entry: audit.Entry) -> None:
        """Add to the audit record, here and throughout a cluster."""
        audit.add(self._store.database, entry)
        if self.replication:
            self.replication.share(entry)

    def commit(self, ended: set[int]) -> None:
        """Store everything with one sync. `ended` is what `take_ended` last gave."""
        self._notices.queue(ended)
        if self.replication:
            self.replication.store_outgoing()
        self._store.commit()

    def _on_ended(self, event: RunsEnded) -> None:
        self._ended.update([run.id for run in event.runs])
