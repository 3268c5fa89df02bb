"""A connection to the daemon that outlasts a restart of it."""

import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

from schedd.control import PATIENCE
from schedd.control.connection import REPLY_SECONDS, Connection, P, R, no_answer
from schedd.errors import DaemonDown, NoAnswer, Unavailable, WaitTimeout
from schedd.instance import Instance

T = TypeVar("T")

_PAUSE = 0.05
_MOST_LOSSES = 20
GRACE_SECONDS = 5.0  # how long after the timeout of a wait the daemon's answer may still come


def silent_past_timeout(instance: Instance) -> WaitTimeout:
    return WaitTimeout(f"The daemon of {instance.label} gave no answer within the timeout.")


class Session:
    """Reconnects for one thread at a time. It waits `patience` seconds for a missing daemon."""

    connection_class: type[Connection] = Connection

    def __init__(
        self,
        instance: Instance,
        patience: float = PATIENCE,
        on_wait: Callable[[], None] | None = None,
    ) -> None:
        self.instance = instance
        self.waited = 0.0  # seconds that count against the next exchange's patience
        self.deadline = math.inf  # of the wait that it serves, in monotonic time
        self._patience, self._on_wait = patience, on_wait
        self._connection: Connection | None = None
        self._name, self._serial = os.urandom(8).hex(), 0

    def new_receipt(self) -> dict[str, Any]:
        """New arguments by which the daemon can tell a repeat of a request from a new one."""
        self._serial += 1
        return {"client": self._name, "serial": self._serial}

    async def call(self, operation: Callable[P, R], /, *_: P.args, **arguments: P.kwargs) -> R:
        """Request one of `actions.operations` that is safe to repeat."""
        reply: R = await self.exchange(lambda daemon: daemon.ask(str(operation), **arguments))
        return reply

    async def exchange(self, talk: Callable[[Connection], Awaitable[T]]) -> T:
        """Call `talk` with a connection, and again from its start whenever that is lost."""
        losses, give_up_at, is_in_doubt = 0, 0.0, False
        on_wait, waited, self.waited = self._on_wait, self.waited, 0.0
        answer_by = max(self.deadline, time.monotonic() - waited) + GRACE_SECONDS
        while True:
            began = time.monotonic()
            try:
                self._connection = self._connection or self.connection_class(self.instance)
                self._connection.limit(max(_PAUSE, answer_by - began))
                return await talk(self._connection)
            except BlockingIOError:
                raise DaemonDown(f"The daemon of {self.instance.label} takes no calls.") from None
            except DaemonDown as error:
                now, is_lost = time.monotonic(), self._connection is not None
                self.close()
                if now >= answer_by:
                    raise silent_past_timeout(self.instance) from None
                losses += is_lost
                is_in_doubt |= isinstance(error, NoAnswer)
                if is_lost or not give_up_at:
                    give_up_at = now + self._patience - (0 if is_lost else waited)
                if is_lost:  # the next daemon may be there already, unless this one is frozen
                    goes_on = losses < _MOST_LOSSES and now - began < REPLY_SECONDS
                else:
                    goes_on = now < give_up_at and self._may_come_back()
                if not goes_on:
                    raise (no_answer(self.instance) if is_in_doubt else error) from None
                if on_wait and not is_lost:
                    on_wait()
                    on_wait = None
                await self._pause(0 if is_lost and losses == 1 else _PAUSE)
            except BaseException as error:
                self.close()  # or the next request could get this one's reply
                if is_in_doubt and isinstance(error, Unavailable):  # the first try may stand
                    raise NoAnswer(f"{no_answer(self.instance)}\n{error}") from None
                raise

    async def _pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def _may_come_back(self) -> bool:
        """Whether a daemon has crashed, which leaves its socket, or has only just stopped."""
        socket = self.instance.socket
        try:
            return socket.exists() or time.time() - socket.parent.stat().st_mtime < self._patience
        except OSError:
            return False

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
