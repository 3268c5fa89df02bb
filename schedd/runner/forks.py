"""`worker = "forked"`: fresh workers that are forks of a template, which has the job's imports.

A job's first run is an ordinary fresh worker, and leaves the template behind once it has imported.
Whenever there is no template, as when the import fails, that is simply tried again.
"""

import os
import resource
import signal
import socket
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from schedd.runner.bootstrap_code import marshalled
from schedd.runner.cgroups import Cgroup, LimitError
from schedd.runner.host import Host, Stop
from schedd.runner.loop import Action, Alarm
from schedd.runner.protocol import Attempt, AttemptResult, Spec
from schedd.runner.retirement import Backoff, Retirement
from schedd.runner.spawn import Child, output_pipe
from schedd.runner.worker import Worker
from schedd.system import processes

_PATIENCE = 5  # seconds for which launches wait for a fork, before they start interpreters
_MOST_ORDERED = 8  # forks at a time
_CREDENTIALS = struct.Struct("iII")


class _Fork:
    """A process that the job's own code makes, from the request for it until it has a run."""

    def __init__(self, host: Host, spec: Spec, settled: Callable[["_Fork"], None]) -> None:
        self.host, self.spec = host, spec
        self.pid = self.pid_start = 0
        self.cgroup: Cgroup | None = None
        self.pipes: list[int] = []
        self.is_closed = False
        self._settled = settled
        self.channel, self.far_end = socket.socketpair()
        self.channel.setblocking(False)
        self.channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        host.loop.watch(self.channel.fileno(), self._adopt)

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.host.loop.unwatch(self.channel.fileno())
            self.channel.close()
            self.far_end.close()
            for pipe in self.pipes:
                os.close(pipe)
            if self.host.children.get(self.pid) is self:
                os.kill(self.pid, signal.SIGKILL)

    def stop(self, run: int, stop: Stop) -> None:
        """It has no run."""

    def exited(self, status: int, usage: resource.struct_rusage) -> None:
        self.host.cgroups.release(self.cgroup)
        self._fail()

    def _fail(self) -> None:
        if not self.is_closed:
            self.close()
            self._settled(self)

    def _adopt(self) -> None:
        """Take the process for a child only on the kernel's word, since the runner may be root."""
        try:
            data, extra, _, _ = self.channel.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
            pid = _CREDENTIALS.unpack(extra[0][2])[0] if data and extra else 0
            if not pid or pid in self.host.children:
                return self._fail()
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            self.host.loop.unwatch(self.channel.fileno())
            self.pid, self.pid_start = processes.identity(pid)
            self.host.children[pid] = self
            self.channel.send(marshalled(processes.mark_for(pid, self.pid_start)))
            self.cgroup = self.host.cgroups.make(self.spec)
            if self.cgroup:
                self._move(self.cgroup)
            else:
                self._settled(self)
        except BlockingIOError:
            pass
        except (OSError, LimitError):
            self._fail()

    def _move(self, cgroup: Cgroup) -> None:
        """In a helper, since the kernel can take milliseconds over it."""
        reading, writing = os.pipe()
        try:
            if os.fork() == 0:
                try:
                    os.dup2(writing, 1)
                    os.closerange(3, processes.own_descriptor_bound())
                    cgroup.write("cgroup.procs", self.pid)
                    os.write(1, b"\n")
                finally:
                    os._exit(0)
        except OSError:
            os.close(reading)
            raise
        finally:
            os.close(writing)
        os.set_blocking(reading, False)
        self.host.loop.watch(reading, partial(self._on_moved, reading))

    def _on_moved(self, reading: int) -> None:
        with suppress(BlockingIOError):
            has_moved = os.read(reading, 1)
            self.host.loop.unwatch(reading)
            os.close(reading)
            if not has_moved:
                self._fail()
            elif not self.is_closed:
                self._settled(self)


class Template:
    def __init__(self, host: Host, spec: Spec, attempt: Attempt, backoff: Backoff) -> None:
        """Starts `founder`, the worker that is to leave the template behind."""
        self.spec, self.retired = spec, False
        self.host, self._retirement = host, Retirement(spec, backoff)
        self._is_ready = False
        self._spares: list[_Fork] = []
        self._ordered: set[_Fork] = set()
        self._waiting: list[Action] = []
        self._patience: Alarm | None = None
        self._is_overdue = False
        self._given, self._last_used = 0, time.monotonic()
        own = spec.copy()
        own.pop("tasks_max", None)  # forks pass through its cgroup
        self._process = _Fork(host, own, self._on_settled)
        try:
            with self._process.far_end as far_end:
                self.founder = ForkedWorker(self, spec, attempt, template=far_end.fileno())
        except BaseException:
            self._process.close()
            raise
        self._given = 1
        self._check_idleness()

    def is_fit(self) -> bool:
        if self._retirement.decide() or self._given == self.spec.get("worker_max_runs"):
            self.retire()
        return not self.retired

    def must_wait(self, then: Action) -> bool:
        """Whether a fork is on its way, and none is here. If so, `then` is called later."""
        if self._spares or self._is_overdue or not self.founder.opened:
            return False
        self._waiting.append(then)
        self._patience = self._patience or self.host.loop.later(_PATIENCE, self._give_up)
        self._order()
        return True

    def worker(self, spec: Spec, attempt: Attempt) -> Worker | None:
        if not self._spares:
            return None
        fork = self._spares.pop()
        stdout, stderr, reports = fork.pipes
        child = Child(fork.pid, fork.pid_start, "python", fork.channel, stdout, stderr, reports)
        self._given, self._last_used = self._given + 1, time.monotonic()
        self.host.loop.soon(self._order)
        return ForkedWorker(self, spec, attempt, made=(child, fork.cgroup))

    def count(self, ended: AttemptResult) -> None:
        self._retirement.count(ended)
        self._last_used = time.monotonic()

    def retire(self) -> None:
        """Runs that have their processes go on."""
        self.retired = True
        for fork in (self._process, *self._spares, *self._ordered):
            fork.close()
        self._spares, self._ordered = [], set()
        self._wake(len(self._waiting))

    def _check_idleness(self) -> None:
        if not self.retired and "worker_idle" in self.spec:
            remaining = self._last_used + self.spec["worker_idle"] - time.monotonic()
            if remaining > 0:
                self.host.loop.later(remaining, self._check_idleness)
            else:
                self.retire()

    def _give_up(self) -> None:
        self._is_overdue = True
        if self._is_ready:
            self.retire()
        self._wake(len(self._waiting))

    def _wake(self, count: int) -> None:
        woken, self._waiting = self._waiting[:count], self._waiting[count:]
        if self._patience:
            self._patience.cancel()
        self._patience = self.host.loop.later(_PATIENCE, self._give_up) if self._waiting else None
        for action in woken:
            action()

    def _on_settled(self, fork: _Fork) -> None:
        self._ordered.discard(fork)
        if fork.is_closed:
            return self.retire()
        if fork is self._process:
            self._is_ready, self._is_overdue = True, False
        else:
            self._spares.append(fork)
            self._wake(len(self._spares))
        self.host.loop.soon(self._order)

    def _order(self) -> None:
        """Ask for a fork for each launch that waits, and one for the next."""
        wanted = min(len(self._waiting) + 1, _MOST_ORDERED) - len(self._spares)
        try:
            while self._is_ready and not self.retired and len(self._ordered) < wanted:
                self.host.check_descriptors()
                self._order_one()
        except OSError:
            self.retire()

    def _order_one(self) -> None:
        fork = _Fork(self.host, self.spec, self._on_settled)
        self._ordered.add(fork)
        with ExitStack() as theirs, fork.far_end:
            given = []
            for _ in range(3):
                reading, writing = output_pipe(self.spec)
                theirs.callback(os.close, writing)
                fork.pipes.append(reading)
                given.append(writing)
            given.insert(2, fork.far_end.fileno())
            socket.send_fds(self._process.channel, [b"\n"], given)


class ForkedWorker(Worker):
    def __init__(
        self,
        origin: Template,
        spec: Spec,
        attempt: Attempt,
        *,
        made: tuple[Child, Cgroup | None] | None = None,
        template: int | None = None,
    ) -> None:
        super().__init__(origin.host, spec, attempt, Backoff(), made=made, template=template)
        self._origin = origin
        self._greeted = made is not None

    def end(self, ended: AttemptResult) -> None:
        self._origin.count(ended)
        super().end(ended)

    def _start_again(self) -> None:
        self._origin.retire()  # its code is stale
        super()._start_again()
