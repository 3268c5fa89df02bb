"""Calls that may never return, made in helper processes and given up after a time limit.

Threads would not do: one that waits for a dead mount may outlast even KILL, and would keep the
daemon's lock and sockets open. A helper holds neither.
"""

import heapq
import math
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from schedd.errors import ScheddError
from schedd.system import scope
from schedd.system.shortage import RETRY_SECONDS, is_shortage
from schedd.system.wire import Connection

LIMIT = 10.0  # seconds
LANE_WIDTH = 4
_MOST_IDLE = 4
_STUCK_SECONDS = 0.5  # no call is given up before a helper has spent this long on it


class Call(NamedTuple):
    function: Callable[..., Any]  # defined at the top of a module; all else must pickle too
    arguments: tuple[Any, ...]
    what: str  # the subject of "... did not answer within 10s"
    # Calls that would hang together, such as those on one mount. They share LANE_WIDTH helpers.
    lane: str = ""


class GivenUp(ScheddError):
    """No answer came in time, or no helper could give one."""


class Request:
    """One caller's wait for a call. `done` is given the value or the exception, once."""

    def __init__(
        self, call: Call, seconds: float, done: Callable[[Any, Exception | None], None]
    ) -> None:
        self.call, self.seconds, self.done = call, seconds, done
        self.work = pickle.dumps(call[:2])
        self.deadline = time.monotonic() + seconds
        self.is_open = True

    def __lt__(self, other: "Request") -> bool:
        return self.deadline < other.deadline


class _Helper(Connection):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.requests: list[Request] = []  # for one and the same call
        self.began = math.inf


class _Lane:
    def __init__(self) -> None:
        self.busy: dict[bytes, _Helper] = {}
        # An equal call that is under way is not joined: it may have read what has since changed.
        self.queued: dict[bytes, dict[Request, None]] = {}


class Helpers:
    """A pool of helper processes, which starts none until the first call.

    A loop calls `process` when `fileno` is readable and at `next_due`. Other code uses `wait`.
    """

    def __init__(self, shared: Sequence[int] = ()) -> None:
        """Each helper has the `shared` descriptors too, under the same numbers."""
        self._shared = shared
        self._poller = select.epoll()
        self._parent: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._helpers: dict[int, _Helper] = {}
        self._idle: list[_Helper] = []
        self._lanes: dict[str, _Lane] = {}
        self._deadlines: list[Request] = []
        self._dispatch_at = math.inf

    def fileno(self) -> int:
        return self._poller.fileno()

    def submit(
        self, call: Call, seconds: float, done: Callable[[Any, Exception | None], None]
    ) -> Request:
        request = Request(call, seconds, done)
        lane = self._lanes.setdefault(call.lane, _Lane())
        lane.queued.setdefault(request.work, {})[request] = None
        heapq.heappush(self._deadlines, request)
        self._dispatch_at = 0.0
        return request

    def cancel(self, request: Request) -> None:
        request.is_open = False
        if (lane := self._lanes.get(request.call.lane)) and request.work in lane.queued:
            lane.queued[request.work].pop(request, None)
            if not lane.queued[request.work]:
                del lane.queued[request.work]

    def wait(self, call: Call, seconds: float = LIMIT) -> Any:
        """Return what the call returns, or raise what it raises, or raise GivenUp."""
        answers: list[tuple[Any, Exception | None]] = []
        self.submit(call, seconds, lambda *answer: answers.append(answer))
        while not answers:
            self._poller.poll(max(0, self.next_due() - time.monotonic()))
            self.process()
        value, error = answers[0]
        if error:
            raise error
        return value

    def next_due(self) -> float:
        """The monotonic time at which `process` has work even if nothing is readable."""
        while self._deadlines and not self._deadlines[0].is_open:
            heapq.heappop(self._deadlines)
        return min(self._dispatch_at, self._deadlines[0].deadline if self._deadlines else math.inf)

    def process(self) -> None:
        """Pass on answers, give up what is overdue, and hand waiting calls to helpers."""
        for descriptor, _ in self._poller.poll(0):
            self._read_answers(self._helpers[descriptor])
        now = time.monotonic()
        while self._deadlines and self._deadlines[0].deadline <= now:
            if (request := heapq.heappop(self._deadlines)).is_open:
                self._expire(request, now)
        if self._dispatch_at <= now:
            self._dispatch()

    def close(self) -> None:
        """Kill the helpers, without waiting for those that are stuck."""
        for helper in self._helpers.values():
            helper.close()
        self._end_parent()
        self._poller.close()

    def _read_answers(self, helper: _Helper) -> None:
        self._flush(helper)
        for answer in helper.take():
            if answer is None:
                helper.began = time.monotonic()
            else:
                self._idle.append(helper)
                self._finish(helper, *pickle.loads(bytes.fromhex(answer)))
        if helper.at_end:
            self._drop(helper)
            if helper.requests:
                first = helper.requests[0]
                is_overdue = time.monotonic() - helper.began >= first.seconds
                ended = GivenUp(f"the helper process for {first.call.what} ended with no answer")
                self._finish(helper, None, _no_answer(first) if is_overdue else ended)

    def _finish(self, helper: _Helper, value: Any, error: Exception | None) -> None:
        requests, helper.requests, helper.began = helper.requests, [], math.inf
        del self._lanes[requests[0].call.lane].busy[requests[0].work]
        self._dispatch_at = 0.0
        for request in requests:
            self._answer(request, value, error)

    def _answer(self, request: Request, value: Any, error: Exception | None) -> None:
        if request.is_open:
            self.cancel(request)
            request.done(value, error)

    def _expire(self, request: Request, now: float) -> None:
        busy = self._lanes[request.call.lane].busy
        ahead = [busy[request.work]] if request.work in busy else list(busy.values())
        is_blocked = request.work in busy or len(busy) >= LANE_WIDTH
        if is_blocked and all(now - helper.began >= _STUCK_SECONDS for helper in ahead):
            self._answer(request, None, _no_answer(request))
        else:  # the host is slow or short of processes, which is not the call's fault
            request.deadline = now + RETRY_SECONDS
            heapq.heappush(self._deadlines, request)

    def _dispatch(self) -> None:
        self._dispatch_at = math.inf
        for name, lane in list(self._lanes.items()):
            while len(lane.busy) < LANE_WIDTH:
                work = next((work for work in lane.queued if work not in lane.busy), None)
                if work is None or not self._assign(lane, work):
                    break
            if not (lane.busy or lane.queued):
                del self._lanes[name]
        while len(self._idle) > _MOST_IDLE:
            self._drop(self._idle[0])

    def _assign(self, lane: _Lane, work: bytes) -> bool:
        """Give a queued call to a helper. Returns False if it must wait for the host."""
        requests = list(lane.queued[work])
        try:
            helper = self._idle.pop() if self._idle else self._new_helper(requests[0].call)
        except OSError as error:
            if is_shortage(error):
                self._dispatch_at = time.monotonic() + RETRY_SECONDS
                return False
            for request in requests:
                self._answer(request, None, GivenUp(f"no helper process can start: {error}"))
            return True
        del lane.queued[work]
        lane.busy[work], helper.requests = helper, requests
        helper.put((max(_STUCK_SECONDS, *(it.seconds for it in requests)) + 1, work.hex()))
        self._flush(helper)
        return True

    def _flush(self, helper: _Helper) -> None:
        if helper.unsent:
            self._poller.modify(helper, select.EPOLLIN | (0 if helper.flush() else select.EPOLLOUT))

    def start_service(self, target: str) -> socket.socket:
        """Fork a process that calls "module:function" with the other end of this socket.

        It has no time limit, and ends with `close` at the latest. A module alone gives a helper.
        """
        if self._parent is None or self._parent[0].poll() is not None:
            self._end_parent()
            self._parent = start_parent("schedd.system.helper_process", self._shared)
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.enter_context(ours)
            socket.send_fds(self._parent[1], [target.encode()], [theirs.fileno()])
            on_failure.pop_all()
        return ours

    def _new_helper(self, call: Call) -> _Helper:
        with ExitStack() as on_failure:
            ours = on_failure.enter_context(self.start_service(call.function.__module__ or "os"))
            self._poller.register(ours, select.EPOLLIN)
            on_failure.pop_all()
        helper = self._helpers[ours.fileno()] = _Helper(ours)
        return helper

    def _drop(self, helper: _Helper) -> None:
        if helper in self._idle:
            self._idle.remove(helper)
        self._poller.unregister(helper)
        self._helpers.pop(helper.fileno()).close()

    def _end_parent(self) -> None:
        if self._parent:
            parent, self._parent = self._parent, None
            end_parent(*parent)


def _no_answer(request: Request) -> GivenUp:
    return GivenUp(f"{request.call.what} did not answer within {request.seconds:g}s")


def end_parent(process: subprocess.Popen[bytes], orders: socket.socket) -> None:
    orders.close()
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def start_parent(
    module: str, shared: Sequence[int] = ()
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Start the process that forks helpers. The caller may have threads, and so cannot."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, ExitStack() as on_failure:
        on_failure.enter_context(ours).setblocking(False)
        arguments = str(theirs.fileno()), *filter(os.path.isabs, sys.path)
        process = subprocess.Popen(
            scope.python_command(module, *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno(), *shared],
            cwd="/",
            start_new_session=True,
        )
        on_failure.pop_all()
    return process, ours
