"""`worker = "forked"`: fresh workers that are forks of a template, which has the job's imports.

A job's first run is an ordinary fresh worker, which forks the template once it has imported.
Whenever there is no template, as when the import fails, that is simply tried again.
"""

import os
import resource
import signal
import socket
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack

from schedd.runner.background import run_in_fork
from schedd.runner.bootstrap_code import marshalled
from schedd.runner.cgroups import Cgroup, LimitError
from schedd.runner.host import Host, Stop
from schedd.runner.loop import Action, Alarm
from schedd.runner.protocol import Attempt, AttemptResult, Spec
from schedd.runner.retirement import Backoff, Retirement
from schedd.runner.spawn import Child, output_pipe
from schedd.runner.worker import Worker
from schedd.system import processes

_FORK_TIMEOUT = 5  # seconds for which launches wait for a fork, before they start interpreters
_MOST_REQUESTED = 8  # forks at a time
_CREDENTIALS = struct.Struct("iII")


class _Fork:
    """A process that the job's own code makes, from the request for it until it has a run."""

    def __init__(
        self, host: Host, spec: Spec, on_ready_or_failed: Callable[["_Fork"], None]
    ) -> None:
        self.host, self.spec = host, spec
        self.pid = self.pid_start = 0
        self.cgroup: Cgroup | None = None
        self.pipes: list[int] = []
        self.is_closed = False
        self._on_ready_or_failed = on_ready_or_failed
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
        """Do nothing, since it has no run yet."""

    def exited(self, status: int, usage: resource.struct_rusage) -> None:
        self.host.cgroups.release(self.cgroup)
        self._fail()

    def _fail(self) -> None:
        if not self.is_closed:
            self.close()
            self._on_ready_or_failed(self)

    def _adopt(self) -> None:
        """Adopt the process if the kernel confirms that it is our child. Its code is untrusted."""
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
                self._on_ready_or_failed(self)
        except BlockingIOError:
            pass
        except (OSError, LimitError):
            self._fail()

    def _move(self, cgroup: Cgroup) -> None:
        """Move the process into its cgroup, from a fork since the kernel can take milliseconds."""

        def move() -> list[bytes]:
            cgroup.write("cgroup.procs", self.pid)
            return [b"moved"]

        run_in_fork(self.host.loop, move, self._on_moved)

    def _on_moved(self, has_moved: bytearray) -> None:
        if not has_moved:
            self._fail()
        elif not self.is_closed:
            self._on_ready_or_failed(self)


class Template:
    def __init__(self, host: Host, spec: Spec, attempt: Attempt, backoff: Backoff) -> None:
        """Starts `first_worker`, the worker that is to fork the template."""
        self.spec, self.retired = spec, False
        self.host, self._retirement = host, Retirement(spec, backoff)
        self._is_ready = False
        self._spares: list[_Fork] = []
        self._requested: set[_Fork] = set()
        self._waiting: list[Action] = []
        self._timeout: Alarm | None = None
        self._is_overdue = False
        self._run_count, self._last_used = 0, time.monotonic()
        own = spec.copy()
        own.pop("tasks_max", None)  # forks pass through its cgroup
        self._process = _Fork(host, own, self._on_fork)
        try:
            with self._process.far_end as far_end:
                self.first_worker = ForkedWorker(self, spec, attempt, template=far_end.fileno())
        except BaseException:
            self._process.close()
            raise
        self._run_count = 1
        self._check_idleness()

    def may_serve(self) -> bool:
        """Whether it may give another fork. If not, it is retired."""
        if self._retirement.decide() or self._run_count == self.spec.get("worker_max_runs"):
            self.retire()
        return not self.retired

    def must_wait(self, then: Action) -> bool:
        """Whether a fork is on its way, and none is here. If so, `then` is called later."""
        if self._spares or self._is_overdue or not self.first_worker.opened:
            return False
        self._waiting.append(then)
        self._timeout = self._timeout or self.host.loop.later(_FORK_TIMEOUT, self._give_up)
        self._request_forks()
        return True

    def worker(self, spec: Spec, attempt: Attempt) -> Worker | None:
        if not self._spares:
            return None
        fork = self._spares.pop()
        stdout, stderr, reports = fork.pipes
        child = Child(
            fork.pid, fork.pid_start, "python", fork.channel, stdout, stderr, reports, fork.cgroup
        )
        self._run_count, self._last_used = self._run_count + 1, time.monotonic()
        self.host.loop.soon(self._request_forks)
        return ForkedWorker(self, spec, attempt, child=child)

    def count(self, ended: AttemptResult) -> None:
        self._retirement.count(ended)
        self._last_used = time.monotonic()

    def retire(self) -> None:
        """End the template and its spare forks. Runs that have a process continue."""
        self.retired = True
        for fork in (self._process, *self._spares, *self._requested):
            fork.close()
        self._spares, self._requested = [], set()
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
        if self._timeout:
            self._timeout.cancel()
        self._timeout = (
            self.host.loop.later(_FORK_TIMEOUT, self._give_up) if self._waiting else None
        )
        for action in woken:
            action()

    def _on_fork(self, fork: _Fork) -> None:
        self._requested.discard(fork)
        if fork.is_closed:
            return self.retire()
        if fork is self._process:
            self._is_ready, self._is_overdue = True, False
        else:
            self._spares.append(fork)
            self._wake(len(self._spares))
        self.host.loop.soon(self._request_forks)

    def _request_forks(self) -> None:
        """Ask for a fork for each launch that waits, and one for the next."""
        wanted = min(len(self._waiting) + 1, _MOST_REQUESTED) - len(self._spares)
        try:
            while self._is_ready and not self.retired and len(self._requested) < wanted:
                self.host.check_descriptors()
                self._request_fork()
        except OSError:
            self.retire()

    def _request_fork(self) -> None:
        fork = _Fork(self.host, self.spec, self._on_fork)
        self._requested.add(fork)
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
        child: Child | None = None,
        template: int | None = None,
    ) -> None:
        super().__init__(origin.host, spec, attempt, Backoff(), child=child, template=template)
        self._template = origin
        self._has_bootstrap = child is not None

    def end(self, ended: AttemptResult) -> None:
        self._template.count(ended)
        super().end(ended)

    def _start_again(self) -> None:
        self._template.retire()  # its code is stale
        super()._start_again()
