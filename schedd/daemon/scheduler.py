"""All that the daemon builds from the database. If a commit fails, it is all built again."""

import time
from collections.abc import Callable, Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from schedd.config.folder import other_files
from schedd.config.search import no_such_job
from schedd.control.state import restoring
from schedd.control.state.stored_engine import StoredEngine
from schedd.control.state.unpacking import unpack_part
from schedd.daemon.callers import Callers
from schedd.daemon.catalog import Catalog
from schedd.daemon.erasing import Eraser
from schedd.daemon.helper_calls import HelperCalls
from schedd.daemon.holds import Holds
from schedd.daemon.log import EventLog
from schedd.daemon.loop import NEVER, Loop, Task
from schedd.daemon.pruning import Pruner
from schedd.daemon.readers import Readers
from schedd.daemon.reloading import Reloader, first_settings
from schedd.daemon.runners import Runners
from schedd.daemon.state_files import StateFiles
from schedd.daemon.watches import Watches
from schedd.engine.actions import Order, StartRuns
from schedd.errors import Conflict, ScheddError
from schedd.instance import Instance
from schedd.store import intake
from schedd.store.audit import Entry
from schedd.store.database import Database
from schedd.store.runs import RunStore
from schedd.system.processes import boot_id

if TYPE_CHECKING:
    from schedd.cluster.member import Member

_ADOPTION_SECONDS = 3.0
_FOR_EVER = 100 * 365 * 86400


class Scheduler:
    def __init__(
        self,
        instance: Instance,
        loop: Loop,
        log: EventLog,
        cleanup: ExitStack,
        on_progress: Callable[[], None],
    ) -> None:
        self.instance, self._loop, self._log, self._cleanup = instance, loop, log, cleanup
        times = time.time(), time.monotonic()  # together, or the gap would look like a leap
        self.since = times[0]
        self.is_ready = self.is_stopping = False
        self.is_unpacking = True
        self.just_closed: set[int] = set()  # the runs that became final since the last turn

        self.database = Database(instance.database, writer=True, on_progress=on_progress)
        cleanup.callback(self.database.close)
        self._state_files = StateFiles(instance, self.database)
        cleanup.callback(self._state_files.watcher.close)
        loop.watch(self._state_files.watcher.fileno(), self._state_files.on_change)
        cleanup.callback(loop.unwatch, self._state_files.watcher.fileno())
        self.store = RunStore(self.database)
        is_restored = restoring.prepare(instance, self.store)
        self.catalog = Catalog(self.database)
        settings = first_settings(instance, self.database)
        jobs = self.catalog.stored_jobs()
        self._cluster_settings = settings.cluster
        self._stored = StoredEngine(instance, self.store, settings, jobs, times)
        self.engine = self._stored.engine
        if is_restored:
            restoring.settle(instance, self._stored, self.store)
        self.engine.end_downtime()
        self.cluster: Member | None = None
        self.store.begin_uptime(self.since)
        intake.abandon(self.database, None)
        self._stored.commit(set())  # shows that it can be written, before any process is started
        self.database.make_shrinkable()
        self.database.end_progress()
        self._eraser = Eraser(self.database, self.engine, is_shared=settings.cluster is not None)

        helpers = HelperCalls(loop)
        cleanup.callback(helpers.close)
        self.runners = Runners(instance, loop, helpers, self.engine, self.store)
        cleanup.callback(self.runners.close)
        self.runners.adopt_all()
        self.callers = Callers(loop, helpers, self.catalog, self.engine)
        self.readers = Readers(instance)
        cleanup.callback(self.readers.close)
        self.holds = Holds(instance, loop, self.engine)
        self.holds.refresh()
        self.reloader = Reloader(instance, self.database, self.catalog, self.engine)
        cleanup.callback(self.reloader.close)
        loop.watch(self.reloader.watcher.fileno(), self.reloader.on_change)
        cleanup.callback(loop.unwatch, self.reloader.watcher.fileno())
        self._watches = Watches(self, loop)
        cleanup.callback(self._watches.close)
        cleanup.callback(lambda: loop.tasks.clear())
        loop.spawn(self.runners.keep_one_running())
        loop.spawn(self.reloader.work())
        loop.spawn(self._unpack())
        loop.spawn(self._start_up())

    def turn(self, ready_descriptors: list[int]) -> float:
        """Take events, decide, commit, act. Returns the wall time at which to come again."""
        engine, loop = self.engine, self._loop
        engine.advance(time.time(), time.monotonic())
        loop.handle(ready_descriptors)
        self.just_closed = self._stored.take_ended()
        loop.step_tasks()
        if cluster := self.cluster:
            cluster.receive()
        is_held = self.is_stopping or self._has_new_cluster_settings()
        is_scheduling = self.is_ready and self.runners.can_take_work() and not is_held
        if is_scheduling:
            engine.tick()
        if cluster:
            cluster.prepare()
        self._stored.commit(self.just_closed)
        self._state_files.check()

        self.runners.committed()
        if cluster:
            cluster.send()
            loop.wake_by(time.monotonic() + cluster.wait_time())
        actions, lines = engine.take_actions(), []
        for action in actions:
            if isinstance(action, StartRuns):
                self.runners.start(action)
            elif isinstance(action, Order):
                self.runners.order(action)
            else:
                lines.append(action)
        for order in cluster.deadlines() if cluster else ():
            self.runners.order(order)
        if actions or cluster:  # a mere "stored" would wake the runner ahead of those who wait
            self.runners.flush()
        for line in lines:  # last, or the log's thread would hold up a flow's next step
            self._log(line.level, line.event, **line.fields)
        if self._stored.has_ended:
            loop.wake_by(0)
        return engine.deadline() if is_scheduling else NEVER

    def after_replies(self) -> None:
        """Do what nobody waits for. Call between turns, once the replies are sent."""
        self.runners.flush()
        if self.just_closed:
            self._eraser.merge_early()
        self._loop.wake_by(self._eraser.tend())

    def is_outdated(self) -> bool:
        """Joining or leaving a cluster takes a new scheduler."""
        if self.cluster and self.cluster.has_left:
            return True
        return not self.reloader.is_busy and self._has_new_cluster_settings()

    def _has_new_cluster_settings(self) -> bool:
        return self._cluster_settings != self.engine.settings.cluster

    def begin_to_stop(self) -> None:
        self.is_stopping = True
        self.engine.disarm_all()

    def reload(self) -> Generator[None, None, dict[str, str]]:
        changes: dict[str, str] = {}
        self.reloader.listeners.append(changes)
        self.reloader.reload()
        while self.reloader.is_busy:
            yield
        self.reloader.listeners = [it for it in self.reloader.listeners if it is not changes]
        return changes

    def all_jobs(self) -> list[str]:
        return list(self.engine.job_names())

    def require_job(self, name: str) -> None:
        self.reloader.on_change()
        self.reloader.read_now(name)
        self._loop.wake_by(self.reloader.next_look())
        if self.engine.job(name):
            return
        for file in (name, *other_files(name)):
            if error := self.catalog.loader.errors.get(file):
                raise Conflict(f'The file of job "{name}" is broken:\n{error}')
        if self.reloader.folder_error:
            raise ScheddError(self.reloader.folder_error)
        raise no_such_job(self.instance, name, self.catalog.loader.definitions)

    def record(self, entry: Entry) -> None:
        self._stored.record(entry)

    def may_enqueue(self, uid: int, name: str) -> Generator[float, None, bool]:
        return self.callers.may_enqueue(uid, name)

    def faults(self) -> list[str]:
        faults = (
            *self.runners.faults.by_source.values(),
            *self._watches.faults.by_source.values(),
            self.reloader.folder_error,
            self._log.fault,
            self._eraser.fault,
            *(self.cluster.faults() if self.cluster else ()),
        )
        return [fault for fault in faults if fault]

    def _start_up(self) -> Task:
        # A run that ended while we were down must not be taken for one that is still in the way.
        deadline = time.monotonic() + _ADOPTION_SECONDS
        while self.reloader.is_busy or (self.runners.unreported and time.monotonic() < deadline):
            yield None if self.reloader.is_busy else deadline
        if self._has_new_cluster_settings():
            return
        self._join_cluster()
        if self.database.fact("boot") != boot_id():
            self.database.set_fact("boot", boot_id())
            self.engine.start_boot_jobs()
        self.is_ready = True
        self._watches.start(self.catalog.stored_jobs())
        self._loop.spawn(Pruner(self.instance, self.engine, self.store).work())

    def _join_cluster(self) -> None:
        engine, replication = self.engine, self._stored.replication
        for run, allocation in list(engine.active.items()):  # it may have had a lease before
            if not (replication and replication.coordinator.is_leased(allocation)):
                runner = allocation.runs[run].runner or ""
                self.runners.order(Order(runner, "deadline", [[run], _FOR_EVER, ""]))
        if replication:
            from schedd.cluster.member import Member

            cluster = self.cluster = Member(
                replication.coordinator.settings, engine, replication, self.store
            )
            self._cleanup.callback(cluster.link.close)
            self._loop.watch(cluster.link.fileno(), cluster.link.clear_signal)
            self._cleanup.callback(self._loop.unwatch, cluster.link.fileno())

    def _unpack(self) -> Task:
        while True:
            if self.is_unpacking and unpack_part(self.engine, self.database):
                yield None
            else:
                self.is_unpacking = False
                yield NEVER
