"""All that the daemon builds from the database. If a commit fails, it is all built again."""

import time
from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from schedd.config.folder import no_such_job
from schedd.daemon import joining, notices, pruning
from schedd.daemon.catalog import Catalog
from schedd.daemon.events import EventLog
from schedd.daemon.holding import Holds
from schedd.daemon.loop import NEVER, Loop, Task
from schedd.daemon.reloading import Reloader, first_settings
from schedd.daemon.runners import Runners
from schedd.engine import clock, cycle, launches, records, recovery, steering
from schedd.engine.actions import Order, Start
from schedd.engine.state import Entry
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch.accounts import uid_of
from schedd.runner.processes import boot_id
from schedd.store import intake
from schedd.store.database import Database
from schedd.store.ledger import Ledger

if TYPE_CHECKING:
    from schedd.cluster.member import Member

RUNS_A_TURN = 1000
_ADOPTION_SECONDS = 3.0


class Scheduler:
    def __init__(self, instance: Instance, loop: Loop, log: EventLog, cleanup: ExitStack) -> None:
        self.instance, self._loop, self._log, self._cleanup = instance, loop, log, cleanup
        times = time.time(), time.monotonic()  # together, or the gap would look like a leap
        self.since = times[0]
        self.is_ready = self.is_stopping = False
        self.is_unpacking = True
        self.just_closed: set[int] = set()  # the runs that became final since the last turn

        self.database = Database(instance.database, writer=True)
        cleanup.callback(self.database.close)
        self.ledger = Ledger(self.database)
        self.catalog = Catalog(self.database)
        settings = first_settings(instance, self.database)
        jobs = self.catalog.stored_jobs()
        self._cluster_settings = settings.cluster
        fleet = joining.fleet_for(settings, self.ledger)
        self.engine = recovery.rebuild(self.ledger, settings, jobs, *times, fleet)
        self.cluster: Member | None = None
        for name in self.engine.dormant.keys() & notices.BUILT_IN:
            notices.define_built_in(self.engine, instance, name)
        self.ledger.begin_uptime(self.since)
        intake.abandon(self.database, None)
        self.ledger.commit()  # shows that it can be written, before any process is started

        self.runners = Runners(instance, loop, self.engine, self.ledger)
        cleanup.callback(self.runners.close)
        self.runners.adopt_all()
        self.holds = Holds(instance, loop, self.engine)
        cleanup.callback(self.holds.close)
        self.holds.refresh()
        self.reloader = Reloader(instance, self.database, self.catalog, self.engine)
        cleanup.callback(self.reloader.watcher.close)
        loop.watch(self.reloader.watcher.fileno(), self.reloader.on_change)
        cleanup.callback(loop.unwatch, self.reloader.watcher.fileno())
        cleanup.callback(lambda: loop.tasks.clear())
        loop.spawn(self.runners.keep_one_running())
        loop.spawn(self.reloader.work())
        loop.spawn(self._unpack())
        loop.spawn(self._start_up())

    def turn(self, ready_descriptors: list[int]) -> float:
        """Take events, decide, commit, act. Returns the wall time at which to come again."""
        engine, loop = self.engine, self._loop
        clock.advance(engine, time.time(), time.monotonic())
        loop.handle(ready_descriptors)
        self.just_closed = {run.id for run in engine.closed}
        engine.closed.clear()
        loop.step_tasks()
        if cluster := self.cluster:
            cluster.receive()
        is_held = self.is_stopping or self._cluster_settings != engine.settings.cluster
        is_scheduling = self.is_ready and self.runners.can_take_work() and not is_held
        if is_scheduling:
            cycle.tick(engine)
        if cluster:
            cluster.prepare()
        notices.queue(engine, self.ledger, self.instance)
        self.ledger.commit()

        self.runners.committed()
        if cluster:
            cluster.send()
            loop.wake_by(time.monotonic() + cluster.wait_time())
        actions, engine.actions = engine.actions, []
        for action in actions:
            if isinstance(action, Start):
                self.runners.start(action)
            elif isinstance(action, Order):
                self.runners.order(action)
            else:
                self._log(action.level, action.event, **action.fields)
        self.runners.flush()
        if engine.closed:
            loop.wake_by(0)
        return cycle.deadline(engine) if is_scheduling else NEVER

    def is_outdated(self) -> bool:
        """Joining or leaving a cluster takes a new scheduler."""
        return not self.reloader.is_busy and self._cluster_settings != self.engine.settings.cluster

    def cancel_job(self, name: str) -> Generator[None, None, tuple[int, list[int]]]:
        """Returns how many waiting runs were cancelled, and which runs were told to stop."""
        engine, cancelled, stopped = self.engine, 0, []
        while True:
            # Whatever starts from the backlog between two turns is stopped on the next.
            for run in steering.active_runs(engine, name):
                if run.reason is None and steering.cancel(engine, run, steering.CANCELLED):
                    stopped.append(run.id)
            waiting = self.ledger.waiting(name, RUNS_A_TURN)
            records.close_waiting(engine, waiting, "cancelled", steering.CANCELLED)
            cancelled += len(waiting)
            if len(waiting) < RUNS_A_TURN:
                return cancelled, stopped
            yield

    def begin_to_stop(self) -> None:
        self.is_stopping = True
        for place in set(self.engine.places.values()):
            launches.disarm(self.engine, place)

    def reload(self) -> Generator[None, None, dict[str, str]]:
        changes: dict[str, str] = {}
        self.reloader.listeners.append(changes)
        self.reloader.reload()
        while self.reloader.is_busy:
            yield
        self.reloader.listeners = [it for it in self.reloader.listeners if it is not changes]
        return changes

    def entry(self, name: str) -> Entry:
        self.reloader.on_change()
        self.reloader.read_now(name)
        self._loop.wake_by(self.reloader.next_look())
        if name in self.engine.jobs:
            return self.engine.jobs[name]
        if name in self.catalog.errors:
            raise ScheddError(f'The file of job "{name}" is broken:\n{self.catalog.errors[name]}')
        raise no_such_job(self.instance, name)

    def may_enqueue(self, uid: int, name: str | None = None) -> bool:
        """Whether the user is among the `enqueue_users` of this job, or of any."""
        enqueuers = self.catalog.enqueuers
        lists = enqueuers.values() if name is None else [enqueuers.get(name, [])]
        return any(uid_of(user) == uid for user in set().union(*lists))

    def faults(self) -> list[str]:
        faults = *self.runners.faults.values(), self.reloader.folder_error, self._log.fault
        return [fault for fault in (*faults, self.cluster and self.cluster.fault) if fault]

    def _start_up(self) -> Task:
        # A run that ended while we were down must not be taken for one that is still in the way.
        deadline = time.monotonic() + _ADOPTION_SECONDS
        while self.reloader.is_busy or (self.runners.unheard and time.monotonic() < deadline):
            yield None if self.reloader.is_busy else deadline
        if self._cluster_settings != self.engine.settings.cluster:
            return
        if cluster := joining.join(self.engine, self.ledger):
            self.cluster = cluster
            self._cleanup.callback(cluster.link.close)
            self._loop.watch(cluster.link.fileno(), cluster.link.clear_signal)
            self._cleanup.callback(self._loop.unwatch, cluster.link.fileno())
        if self.database.fact("boot") != boot_id():
            self.database.set_fact("boot", boot_id())
            recovery.start_boot_jobs(self.engine)
        self.is_ready = True
        self._loop.spawn(pruning.prune(self.engine, self.ledger))

    def _unpack(self) -> Task:
        while True:
            if self.is_unpacking and (first := intake.unpack_one(self.ledger)):
                self.engine.stir(first.job)
                yield None
            else:
                self.is_unpacking = False
                yield NEVER
