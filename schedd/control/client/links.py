"""How a client reaches its instance. `Link` blocks; `async_link.py` has the form that does not."""

import math
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from schedd.control.client import actions, queue
from schedd.control.client.queue import Report
from schedd.control.connection import Connection
from schedd.control.session import Session
from schedd.instance import Instance

if TYPE_CHECKING:
    from schedd.control.replies import FlowResult

T = TypeVar("T")
Flows = list["FlowResult | None"]


class Link:
    """A pool of sessions. Threads can share it, and a fork can inherit it."""

    session_class = Session

    def __init__(self, instance: Instance, patience: float) -> None:
        self.instance, self._patience = instance, patience
        self._idle: list[Session] = []
        self._pid = os.getpid()

    def connect(self, seconds: float) -> Connection:
        """A blocking connection of the caller's own, with no waiting for a daemon that is away."""
        return Connection(self.instance, seconds)

    async def use(self, work: Callable[[Session], Awaitable[T]], deadline: float = math.inf) -> T:
        """Call `work` with a session that nobody else is using. `deadline` is that of a wait."""
        if self._pid != os.getpid():  # the parent still uses those
            self.close()
            self._pid = os.getpid()
        try:
            session = self._idle.pop()
        except IndexError:
            session = self.session_class(self.instance, self._patience)
        session.deadline = deadline
        try:
            return await work(session)
        finally:
            self._idle.append(session)

    async def wait(self, ids: range, deadline: float, brief: bool = False) -> list[Report | None]:
        """`brief` allows the report of a success to hold only its state and its result."""
        return await self.use(
            lambda session: queue.reports(session, ids, deadline, brief=brief), deadline
        )

    async def wait_for_flows(self, runs: Iterable[int], deadline: float) -> Flows:
        async def collect(session: Session) -> Flows:
            return list(queue.wait_for_flows(session, runs, deadline))

        return await self.use(collect, deadline)

    async def act(self, name: str, arguments: dict[str, Any]) -> Any:
        """Carry out an operation once, on the stored state if it works with the daemon down."""
        return actions.call_by_name(self.instance, name, arguments)

    async def run_blocking(self, work: Callable[[Instance], T]) -> T:
        """Call a function that reads or writes the instance's files. `AsyncLink` uses a thread."""
        return work(self.instance)

    async def report(self, work: Callable[[Instance], T]) -> T:
        """As `run_blocking`, for a report, which asks the daemon if it cannot read the state."""
        return await self.run_blocking(work)

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        sessions, self._idle = self._idle, []
        for session in sessions:
            session.close()

    __del__ = close
