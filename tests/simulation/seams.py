"""What schedd's modules get in place of the clock, of waiting, and of other processes.

Everything else is real: the daemon's loop and turn, its sockets, inotify, SQLite and the journals.
"""

import functools
import gc
import importlib
import math
import os
import pkgutil
import queue
import random
import select
import signal
import socket
import sqlite3
import sys
import threading
import time
from collections import deque
from contextlib import suppress

from greenlet import getcurrent

import schedd
from schedd.daemon.log import EventLog
from schedd.runner import link
from schedd.system import processes, sockets
from schedd.system.helpers import Helpers, Request
from schedd.system.timer import WallTimer

_NOT_SIMULATED = (
    "schedd.__main__",
    "schedd.web",
    "schedd.cli.web",
    "schedd.runner.bootstrap",
    "schedd.django",
)


class Overlay:
    """A module with some of its names replaced."""

    def __init__(self, module, **replaced):
        vars(self).update(vars(module) | replaced)


def install(patch, tasks):
    """`patch` is a pytest.MonkeyPatch, whose `undo` takes all of this away."""

    def nothing(*arguments, **options):
        pass

    def host_method(name):
        return lambda *arguments: getattr(tasks.host, name)(*arguments)

    replacements = [
        (time, _time(tasks)),
        (select, _select(tasks)),
        (sqlite3, Overlay(sqlite3, connect=functools.partial(_connect_database, tasks))),
        (signal, Overlay(signal, signal=nothing, set_wakeup_fd=_note_signal_descriptor)),
        (gc, Overlay(gc, **dict.fromkeys(_GC_CONTROLS, nothing))),
        (threading, _threading(tasks)),
        (queue, Overlay(queue, SimpleQueue=functools.partial(Queue, tasks))),
        (WallTimer, functools.partial(Timer, tasks)),
        (Helpers, functools.partial(InlineHelpers, tasks)),
        (EventLog, lambda *paths: tasks.host.log),
        (sockets.connect, functools.partial(_connect_socket, tasks, sockets.connect)),
        (link._start_runner, host_method("start_runner")),
        (processes.boot_id, host_method("boot_id")),
        (processes.identity, lambda pid: (pid, 0)),
        (processes.is_alive, host_method("is_alive")),
        (processes.stop_tree, host_method("signal_process")),
    ]
    for original, replacement in replacements:
        for module, name in _names_of(original):
            patch.setattr(module, name, replacement)
    draw = random.Random(0).randbytes
    patch.setattr(os, "urandom", draw)
    # Reports look for a runner's id among all the machine's sockets, other tests' included.
    own = os.getpid().to_bytes(3)
    patch.setattr(link, "os", Overlay(os, urandom=lambda size: draw(size - len(own)) + own))
    system, _, *kernel = os.uname()
    patch.setattr(os, "uname", lambda: os.uname_result((system, tasks.host.nodename, *kernel)))
    patch.setattr(os, "umask", lambda mask: 0o022)
    patch.delenv("NOTIFY_SOCKET", raising=False)


_GC_CONTROLS = ("disable", "enable", "freeze", "unfreeze", "collect", "set_threshold")


@functools.cache
def _names_of(original):
    for found in pkgutil.walk_packages(schedd.__path__, "schedd."):
        if not found.name.startswith(_NOT_SIMULATED):
            importlib.import_module(found.name)
    modules = [module for name, module in sys.modules.items() if name.startswith("schedd.")]
    return [(it, name) for it in modules for name, value in vars(it).items() if value is original]


def _time(tasks):
    def uptime(clock=None):
        return tasks.now - tasks.host.booted

    return Overlay(
        time,
        time=lambda: tasks.now + tasks.host.offset,
        time_ns=lambda: int((tasks.now + tasks.host.offset) * 1e9),
        monotonic=uptime,
        monotonic_ns=lambda: int(uptime() * 1e9),
        clock_gettime=uptime,
        sleep=lambda seconds: tasks.wait(deadline=tasks.after(seconds)),
    )


def _select(tasks):
    def wait_for_input(descriptors, _, __, timeout):
        poller = select.poll()
        for descriptor in descriptors:
            poller.register(descriptor, select.POLLIN)
        tasks.wait(lambda: poller.poll(0), tasks.after(timeout) if timeout else tasks.now)
        return [descriptor for descriptor, _ in poller.poll(0)], [], []

    return Overlay(select, epoll=functools.partial(Poller, tasks), select=wait_for_input)


def _note_signal_descriptor(descriptor, **options):
    getcurrent().signal_descriptor = descriptor


class Poller:
    """The epoll of the daemon's loop. Each wait in it lets the other tasks run."""

    def __init__(self, tasks):
        self._tasks, self._epoll, self._descriptors = tasks, select.epoll(), set()
        self.modify, self.close = self._epoll.modify, self._epoll.close
        self.timer = None
        getcurrent().poller = self

    def register(self, descriptor, mask):
        self._epoll.register(descriptor, mask)
        self._descriptors.add(descriptor)

    def unregister(self, descriptor):
        self._epoll.unregister(descriptor)
        self._descriptors.remove(descriptor)

    def poll(self, timeout):
        tasks, timer = self._tasks, self.timer
        deadline = tasks.now if timeout == 0 else tasks.after(timeout)
        tasks.wait(self._has_events, min(deadline, timer.deadline()))
        timer.ring_if_due()
        tasks.host.turns += 1
        return self._epoll.poll(0, 64)

    def _has_events(self):
        return self._epoll.poll(0, 1)

    def hang_up(self):
        """Cut every connection, so that a killed daemon says nothing more as it unwinds."""
        for descriptor in self._descriptors:
            with suppress(OSError):
                connection = socket.socket(fileno=descriptor)
                try:
                    connection.shutdown(socket.SHUT_RDWR)
                finally:
                    connection.detach()


class Timer:
    """In place of `WallTimer`."""

    def __init__(self, tasks):
        self._tasks, self._host, self._at = tasks, tasks.host, math.inf
        self._file = os.fdopen(os.eventfd(0, os.EFD_NONBLOCK), "r+b", 0)
        self.fileno, self.close = self._file.fileno, self._file.close
        getcurrent().poller.timer = self

    def set(self, at):
        self._at = math.inf if at is None else at

    def read(self):
        self._file.read(8)

    def deadline(self):
        return self._host.true_time(self._at)

    def ring_if_due(self):
        if self._at <= self._host.now:
            self.ring()

    def ring(self):
        self._at = math.inf
        os.eventfd_write(self.fileno(), 1)


class InlineHelpers:
    """In place of `Helpers`: each call is made in this process, at the loop's next turn."""

    def __init__(self, tasks, shared=()):
        self._tasks = tasks
        self._file = os.fdopen(os.eventfd(0), "rb", 0)
        self.fileno, self.close = self._file.fileno, self._file.close
        self._requests = deque()

    def submit(self, call, seconds, done):
        self._requests.append(request := Request(call, seconds, done))
        return request

    def start_service(self, target):
        ours, theirs = socket.socketpair()
        connection = _ClientSocket(fileno=theirs.detach())
        connection.tasks = self._tasks

        def serve():
            with connection:
                pkgutil.resolve_name(target)(connection)

        self._tasks.spawn(serve, self._tasks.host, getcurrent())
        return ours

    def cancel(self, request):
        request.is_open = False

    def wait(self, call, seconds=None):
        return call.function(*call.arguments)

    def next_due(self):
        return 0.0 if self._requests else math.inf

    def process(self):
        while self._requests:
            request = self._requests.popleft()
            try:
                answer = self.wait(request.call), None
            except Exception as error:
                answer = None, error
            if request.is_open:
                request.done(*answer)


class _Database(sqlite3.Connection):
    def executescript(self, script):
        return super().executescript(script.replace("synchronous = FULL", "synchronous = OFF"))

    def commit(self):
        if self.in_transaction:
            self.host.reach("before commit")
            super().commit()
            self.host.reach("after commit")


def _connect_database(tasks, *arguments, **options):
    connection = sqlite3.connect(*arguments, factory=_Database, **options)
    connection.host = tasks.host
    return connection


class _ClientSocket(socket.socket):
    """While it would block, the other tasks run."""

    def _wait_for(self, event):
        if (timeout := self.gettimeout()) != 0:
            poller = select.poll()
            poller.register(self, event)
            if not self.tasks.wait(lambda: poller.poll(0), self.tasks.after(timeout)):
                raise TimeoutError

    def recv(self, *arguments):
        self._wait_for(select.POLLIN)
        return super().recv(*arguments)

    def recv_into(self, *arguments):
        self._wait_for(select.POLLIN)
        return super().recv_into(*arguments)

    def sendall(self, data, flags=0):
        while data:
            self._wait_for(select.POLLOUT)
            data = data[self.send(data[:4096], flags) :]


def _connect_socket(tasks, connect, path, timeout=None):
    connection = _ClientSocket(fileno=connect(path, timeout).detach())
    connection.tasks = tasks
    connection.settimeout(timeout)
    return connection


class Queue:
    def __init__(self, tasks):
        self._tasks, self._items = tasks, deque()
        self.put = self._items.append

    def empty(self):
        return not self._items

    def get(self, block=True, timeout=None):
        if not self._items and block:
            self._tasks.wait(self._items.__len__, self._tasks.after(timeout))
        if not self._items:
            raise queue.Empty
        return self._items.popleft()

    def get_nowait(self):
        return self.get(block=False)


def _threading(tasks):
    class Thread:
        def __init__(self, target, args=(), **options):
            self._work = functools.partial(target, *args)

        def start(self):
            current = getcurrent()
            tasks.spawn(self._work, tasks.host, getattr(current, "owner", None) or current)

    class Event(threading.Event):
        def wait(self, timeout=None):
            return self.is_set() or tasks.wait(self.is_set, tasks.after(timeout))

    return Overlay(threading, Thread=Thread, Event=Event)
