"""How clients under asyncio reach an instance: all those on one loop share a few connections."""

import asyncio
import copy
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from schedd.control.client import actions, queue
from schedd.control.client.async_waits import WaitPool
from schedd.control.client.links import Flows, Link
from schedd.control.client.queue import Report
from schedd.control.connection import MAX_FLOWS, REPLY_SECONDS, Connection
from schedd.control.session import GRACE_SECONDS, Session, silent_past_timeout
from schedd.errors import DaemonDown, WaitTimeout
from schedd.instance import Instance
from schedd.system.wire import LineBuffer, frame, parse

T = TypeVar("T")

_MOST_REQUESTS, _MOST_ACTIONS = 12, 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5

_links: dict[tuple[asyncio.AbstractEventLoop, Instance, float], "AsyncLink"] = {}


def link_to(instance: Instance, patience: float) -> "AsyncLink":
    """The running loop's link to the instance. Those of closed loops are closed."""
    key = asyncio.get_running_loop(), instance, patience
    if key not in _links:
        for earlier in list(_links):
            if earlier[0].is_closed() and (link := _links.pop(earlier, None)):
                link.close()
        _links[key] = AsyncLink(instance, patience)
    return _links[key]


class AsyncConnection(Connection):
    """A non-blocking connection, whose socket is registered with the loop only during a request."""

    def __init__(self, instance: Instance, timeout: float | None = REPLY_SECONDS) -> None:
        super().__init__(instance, 0)
        self._timeout = self._usual_timeout = timeout

    async def _send(self, request: object) -> None:
        async with asyncio.timeout(self._timeout):
            await asyncio.get_running_loop().sock_sendall(self._wire.socket, frame(request))

    async def _receive(self) -> Any:
        loop, buffer = asyncio.get_running_loop(), LineBuffer()
        async with asyncio.timeout(self._timeout):
            while chunk := await loop.sock_recv(self._wire.socket, 1 << 16):
                if lines := buffer.add(chunk):
                    return parse(lines[0])
        raise EOFError


class AsyncSession(Session):
    connection_class = AsyncConnection

    async def _pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class _Line:
    """Lets a few calls go at a time. An error of the kind `shared` ends those in line too.

    Otherwise each would add a full wait of its own for a daemon that does not answer.
    """

    def __init__(self, size: int, shared: type[DaemonDown]) -> None:
        self._places, self._shared = asyncio.Semaphore(size), shared
        self._error: DaemonDown | None = None

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        earlier = self._error
        async with self._places:
            if self._error and self._error is not earlier:
                raise copy.copy(self._error)
            try:
                yield
            except self._shared as error:
                self._error = copy.copy(error)  # which keeps no frames alive
                raise


class AsyncLink(Link):
    session_class = AsyncSession

    def __init__(self, instance: Instance, patience: float) -> None:
        super().__init__(instance, patience)
        self._request_slots = asyncio.Semaphore(_MOST_REQUESTS)
        # These do not queue behind requests, which wait for a daemon that they can do without.
        self._actions = _Line(_MOST_ACTIONS, actions.Frozen)
        self._reports = _Line(1, DaemonDown)
        self._thread = asyncio.Lock()
        self._waits = WaitPool(partial(Link.use, self))

    async def use(self, work: Callable[[Session], Awaitable[T]], deadline: float = math.inf) -> T:
        began = time.monotonic()

        def begin(session: Session) -> Awaitable[T]:
            # Otherwise, with the daemon down, each queued call would add a full wait of its own.
            session.waited = time.monotonic() - began
            if session.waited > REPLY_SECONDS:
                raise actions.frozen(self.instance)
            return work(session)

        if deadline == math.inf:
            await self._request_slots.acquire()
        else:
            try:
                async with asyncio.timeout(max(0, deadline - began) + GRACE_SECONDS):
                    await self._request_slots.acquire()
            except TimeoutError:
                raise silent_past_timeout(self.instance) from None
        try:
            return await super().use(begin, deadline)
        finally:
            self._request_slots.release()

    async def wait(self, ids: range, deadline: float, brief: bool = False) -> list[Report | None]:
        while True:
            found = await self._waits.reports(ids, deadline)
            if all(found):
                return found
            try:  # this tells a run that was pruned from one that never was, or is another's
                return await super().wait(ids, 0)
            except WaitTimeout:
                if time.monotonic() >= deadline:
                    raise

    async def wait_for_flows(self, runs: Iterable[int], deadline: float) -> Flows:
        """Poll until the flows have ended, so that no wait holds a connection."""
        flows: Flows = []
        for ids in queue.spans(runs):
            pause = _FIRST_PAUSE
            while span := ids[:MAX_FLOWS]:
                ended = (await self.use(partial(queue.ended_flows, ids=span), deadline))["flows"]
                flows += ended
                ids = ids[len(ended) :]
                if not ended:
                    if (left := deadline - time.monotonic()) <= 0:
                        raise queue.flow_timeout(span[0])
                    await asyncio.sleep(min(pause, left))
                    pause = min(2 * pause, _LONGEST_PAUSE)
        return flows

    async def act(self, name: str, arguments: dict[str, Any]) -> Any:
        async with self._actions.turn():
            return await actions.carry_out(
                self.instance, name, arguments, AsyncConnection, self.run_blocking
            )

    async def report(self, work: Callable[[Instance], T]) -> T:
        async with self._reports.turn():
            return await self.run_blocking(work)

    async def run_blocking(self, work: Callable[[Instance], T]) -> T:
        """Call it in the loop's pool, of which all calls together take one thread."""

        def on_end(call: asyncio.Future[T]) -> None:
            self._thread.release()
            if not call.cancelled():
                call.exception()  # or asyncio would log it, if the caller was cancelled

        await self._thread.acquire()
        try:
            loop = asyncio.get_running_loop()
            call = loop.run_in_executor(None, copy_context().run, work, self.instance)
        except RuntimeError:  # the pool has been shut down
            self._thread.release()
            raise
        call.add_done_callback(on_end)
        return await asyncio.shield(call)  # a cancel does not end the work, so it frees no thread

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
