"""The main loop: lock, signals, readiness, and waiting for a database that cannot be written."""

import gc
import os
import signal
import socket
import sqlite3
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any

from schedd import __version__
from schedd.control.access import Access
from schedd.control.state.lock import is_held_by_command, try_lock
from schedd.daemon import container, requests, requirements
from schedd.daemon.log import EventLog
from schedd.daemon.loop import NEVER, Loop
from schedd.daemon.scheduler import Scheduler
from schedd.daemon.server import Answer, HandlerFault, Peer, Server
from schedd.daemon.state_files import Files, StateLost
from schedd.daemon.systemd import Systemd
from schedd.errors import ScheddError, Unavailable
from schedd.instance import Instance
from schedd.store.database import Unwritable, explain
from schedd.system.shortage import allow_all_descriptors
from schedd.system.timer import WallTimer
from schedd.text import plural

_RETRY_SECONDS = 2.0
_LEAVING_SECONDS = 1.5
_DISARM_SECONDS = 2.0
_LOCK_PATIENCE = 1.0
_STATUS_SECONDS = 0.05  # a busy daemon does not sum itself up on every turn


def run(instance: Instance) -> None:
    requirements.check()
    if ends_container := container.is_main_process():
        container.fork_init()
    os.umask(0o077)
    allow_all_descriptors()  # one for each client
    with _lock(instance), ExitStack() as cleanup:
        _prepare_folders(instance)
        log = EventLog(instance.daemon_log, instance.state)
        cleanup.callback(log.close)
        Daemon(instance, log, ends_container).serve()


def _lock(instance: Instance) -> ExitStack:
    deadline = time.monotonic() + _LOCK_PATIENCE
    while (lock := try_lock(instance)) is None:
        if is_held_by_command(instance):
            deadline = time.monotonic() + _LOCK_PATIENCE
        elif time.monotonic() > deadline:
            raise ScheddError(f"A daemon is already running for {instance.label}.")
        time.sleep(0.05)
    return lock


def _prepare_folders(instance: Instance) -> None:
    # Whoever could reach the socket there before a restart must not be refused during it.
    was_open = instance.runtime == instance.state and instance.state.stat().st_mode & 0o777 == 0o711
    instance.state.chmod(0o711 if was_open else 0o700)
    if not instance.runtime.exists():
        instance.runtime.mkdir(parents=True)
        instance.runtime.chmod(0o755)
    for folder in (instance.logs, instance.jobs):
        with suppress(OSError):  # jobs run without logs, which is reported when one is written
            folder.mkdir(mode=0o700, parents=True)  # `exist_ok` would follow a link to a dead mount


class Daemon:
    def __init__(self, instance: Instance, log: EventLog, ends_container: bool) -> None:
        self._instance, self._log = instance, log
        self._locked = Files(instance.state, instance.daemon_lock)
        self._must_stop_jobs = ends_container  # since none could outlive the daemon
        self._loop, self._systemd = Loop(), Systemd()
        self._scheduler: Scheduler | None = None
        self._fault = ""  # why there is no scheduler
        self._was_ready = False
        self._is_open_to_others: bool | None = None
        self._stop_by = NEVER
        self._next_status = 0.0
        self._timer = WallTimer()
        self._timer_at = NEVER
        self._loop.watch(self._timer.fileno(), self._on_timer)
        self._catch_signals()
        self._server = Server(
            instance.socket, self._loop, self._admits, self._require_some_right, self._answer
        )

    def serve(self) -> None:
        try:
            while self._stop_by == NEVER:
                try:
                    with ExitStack() as cleanup:
                        self._schedule(cleanup)
                except HandlerFault as fault:
                    self._start_over(fault)
                except sqlite3.Error as error:
                    self._wait_for_database(explain(error, self._instance.database))
                except Unwritable as error:
                    self._wait_for_database(error)
        except StateLost as error:
            self._log("error", str(error))
            self._systemd.set_status(str(error))
            self._server.fail_all(None)
            raise
        finally:
            self._server.close()

    def _schedule(self, cleanup: ExitStack) -> None:
        self._locked.check()  # no scheduler watches them while the database cannot be written
        gc.disable()  # loading makes many objects and no garbage
        scheduler = self._scheduler = Scheduler(
            self._instance, self._loop, self._log, cleanup, self._ask_for_time
        )
        is_announced = False
        while not self._may_exit(scheduler):
            self._loop.wake_by(self._systemd.feed_watchdog())
            self._wake_at(scheduler.turn(self._loop.wait()))
            self._server.send_replies()
            scheduler.after_replies()
            if scheduler.is_outdated():
                self._server.fail_all(None)
                return
            if not scheduler.is_ready:
                self._systemd.notify("EXTEND_TIMEOUT_USEC=30000000")
                continue
            self._admit_others(bool(scheduler.catalog.enqueuers) or scheduler.callers.are_named)
            if self._systemd.is_listening:
                self._show_status(scheduler, at_once=not is_announced)
            if not is_announced:
                is_announced = True
                self._announce(scheduler)
        scheduler.store.end_uptime(time.time())
        scheduler.store.commit()
        running = sorted({allocation.name for allocation in scheduler.engine.active.values()})
        message = f"stopped; still running: {_some(running, 20)}" if running else "stopped"
        self._log("info", message)
        self._systemd.set_status(message)

    def _show_status(self, scheduler: Scheduler, *, at_once: bool) -> None:
        if (now := time.monotonic()) >= self._next_status or at_once:
            self._next_status = now + _STATUS_SECONDS
            self._systemd.set_status(_summary(scheduler))
        else:
            self._loop.wake_by(self._next_status)

    def _ask_for_time(self) -> None:
        """Keep systemd waiting while a large database is migrated or rebuilt."""
        self._systemd.notify("EXTEND_TIMEOUT_USEC=600000000")  # the last sync reports no progress
        self._systemd.set_status("preparing the database")
        if self._fault or self._was_ready:  # otherwise this would be what starts the watchdog
            self._systemd.feed_watchdog()

    def _announce(self, scheduler: Scheduler) -> None:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()
        self._tell_ready()
        jobs, folder = len(scheduler.engine.job_names()), str(self._instance.jobs)
        event = "the database can be written again" if self._fault else "ready"
        self._log("info", event, jobs=jobs, folder=folder, version=__version__)
        self._fault = ""

    def _tell_ready(self) -> None:
        if not self._was_ready:
            self._was_ready = True
            self._systemd.notify("READY=1")

    def _may_exit(self, scheduler: Scheduler) -> bool:
        if self._stop_by == NEVER:
            return False
        if cluster := scheduler.cluster:
            cluster.is_leaving = True
        if not scheduler.is_stopping:
            # No other host will run a slot that this one has won, so it sees those through.
            disarm_by = self._stop_by - _DISARM_SECONDS
            if cluster and cluster.owns_slots() and time.monotonic() < disarm_by:
                self._loop.wake_by(disarm_by)
            else:
                scheduler.begin_to_stop()
                self._loop.wake_by(0)
            return False
        if self._must_stop_jobs:
            if not scheduler.runners.stop_all("the container is stopping"):
                return False
            self._must_stop_jobs = False
            self._stop_by = time.monotonic() + _LEAVING_SECONDS  # to tell the cluster the results
        self._loop.wake_by(self._stop_by)
        allocations = scheduler.engine.active
        is_settled = all(
            allocation.runs[run].state != "claimed" for run, allocation in allocations.items()
        )
        has_news = cluster is not None and cluster.has_news()
        return (is_settled and not has_news) or time.monotonic() >= self._stop_by

    def _start_over(self, fault: HandlerFault) -> None:
        """Drop the scheduler, whose last turn was rolled back, so that it is built again."""
        self._log("error", "a request failed and was undone", **fault.details)
        self._drop_scheduler()
        self._server.fail_all(None)

    def _drop_scheduler(self) -> None:
        self._scheduler = None
        gc.unfreeze()
        gc.collect()

    def _wait_for_database(self, error: ScheddError) -> None:
        """Nothing starts without a stored claim. What is running is safe with its runner."""
        if not isinstance(error, Unwritable):
            raise error
        self._drop_scheduler()
        fault = f"no job can start: {error}"
        if fault != self._fault:
            self._fault = fault
            self._log("error", fault)
        self._server.fail_all(fault)
        self._systemd.set_status(fault)
        self._wake_at(NEVER)
        retry_at = time.monotonic() + _RETRY_SECONDS
        while time.monotonic() < retry_at and self._stop_by == NEVER:
            self._loop.wake_by(min(retry_at, self._systemd.feed_watchdog()))
            self._loop.handle(self._loop.wait())
            self._loop.step_tasks()
            self._server.send_replies()

    def _wake_at(self, at: float) -> None:
        if at <= time.time():
            self._loop.wake_by(0)
        elif at != self._timer_at:
            self._timer_at = at
            self._timer.set(None if at == NEVER else at)

    def _on_timer(self) -> None:
        self._timer.read()
        self._timer_at = 0.0

    def _catch_signals(self) -> None:
        self._signals, self._signal_sender = socket.socketpair()
        self._signal_sender.setblocking(False)
        signal.set_wakeup_fd(self._signal_sender.fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGIO):
            signal.signal(number, lambda *_: None)
        self._loop.watch(self._signals.fileno(), self._on_signal)

    def _on_signal(self) -> None:
        numbers = set(self._signals.recv(4096))
        if numbers & {signal.SIGTERM, signal.SIGINT} and self._stop_by == NEVER:
            self._systemd.notify("STOPPING=1")
            self._stop_by = time.monotonic() + _LEAVING_SECONDS + _DISARM_SECONDS
        elif signal.SIGHUP in numbers and self._scheduler and self._scheduler.is_ready:
            self._loop.spawn(self._reloading(self._scheduler.reload()))

    def _reloading(self, work: Answer) -> Answer:
        self._systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        if self._scheduler:
            self._scheduler.runners.replace_workers()
        try:
            reply = yield from work
        finally:
            self._systemd.notify("READY=1")
        self._log("info", "reloaded")
        return reply

    def _admits(self, uid: int) -> bool:
        # Without a scheduler, the only answer is why there is none. Requests wait for a start.
        if self._scheduler is None or not self._scheduler.is_ready:
            return True
        return self._scheduler.callers.are_named or self._scheduler.callers.may_be_enqueuer(uid)

    def _require_some_right(self, peer: Peer) -> Answer:
        if self._scheduler is None:
            raise Unavailable(self._fault)
        yield from requests.identify(self._scheduler, peer, Access.WAITER)
        peer.rights.require(Access.WAITER, "send a request of this size")

    def _admit_others(self, is_needed: bool) -> None:
        """With --home the socket is in the state folder, which others may then pass through."""
        if is_needed != self._is_open_to_others and self._instance.runtime == self._instance.state:
            self._is_open_to_others = is_needed
            self._instance.state.chmod(0o711 if is_needed else 0o700)

    def _answer(self, peer: Peer, request: dict[str, Any]) -> Answer:
        if self._scheduler is None:
            raise Unavailable(self._fault)
        answer = requests.answer(self._scheduler, peer, request)
        is_reload = request.get("op") == "reload"
        return self._answer_reload(self._scheduler, peer, answer) if is_reload else answer

    def _answer_reload(self, scheduler: Scheduler, peer: Peer, answer: Answer) -> Answer:
        yield from requests.identify(scheduler, peer, Access.ADMIN)
        return (yield from self._reloading(answer) if peer.rights.controls_all else answer)


def _summary(scheduler: Scheduler) -> str:
    """For `systemctl status`. It leaves out what changes with every run."""
    catalog = scheduler.catalog
    parts = [plural(len(catalog.loader.definitions), "job"), *scheduler.faults()]
    if scheduler.engine.is_drained:
        parts.insert(0, "drained")
    if scheduler.reloader.settings_error:
        parts.append("broken: schedd.toml")
    for broken in filter(None, (catalog.errors, catalog.conflicts)):
        parts.append(f"broken: {_some(broken, 3, '.toml')}")
    if scheduler.engine.troubled():
        parts.append(f"failing: {_some(scheduler.engine.troubled(), 3)}")
    return "; ".join(parts)


def _some(names: Collection[str], most: int, suffix: str = "") -> str:
    shown = ", ".join(name + suffix for name in islice(names, most))
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
