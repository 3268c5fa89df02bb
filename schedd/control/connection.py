"""A client's end of the control socket: one JSON object a line each way.

A request is {"op": NAME, ...}. The reply is {"ok": VALUE} or {"error": TEXT, "code": CODE}, and is
sent only once all that the request changed is on disk. A client ignores the fields of a reply that
it does not know. `handlers/` defines the operations.
"""

import math
import os
import socket
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

from schedd.control import origin
from schedd.errors import DaemonDown, NoAnswer, PermissionDenied, from_code
from schedd.instance import SYSTEM, Instance
from schedd.system import sockets
from schedd.system.coroutines import finish
from schedd.system.wire import BlockingConnection

P = ParamSpec("P")
R = TypeVar("R")

# A request is handled in one turn of the daemon's loop, so its size is limited.
MAX_REQUEST_BYTES = 16 * 2**20
MAX_ITEMS = 5000
MAX_FLOWS = 200

REPLY_SECONDS = 120


def down_sentences(instance: Instance) -> tuple[str, str]:
    """That the daemon is not running, and how to start it."""
    start = "systemctl start schedd" if instance == SYSTEM else f"schedd {instance.options}daemon"
    return f"The daemon is not running for {instance.label}.", f"To start it: {start}"


def daemon_down(instance: Instance) -> DaemonDown:
    return DaemonDown(" ".join(down_sentences(instance)))


def no_answer(instance: Instance) -> NoAnswer:
    return NoAnswer(
        f"The daemon of {instance.label} did not answer, and may or may not have done what was "
        f"asked. See: schedd {instance.options}status"
    )


def not_permitted(instance: Instance) -> PermissionDenied:
    from schedd.system.identity import look_up

    return PermissionDenied(
        f"You ({look_up(os.geteuid(), ()).name}) may not use {instance.label}. Run this as the "
        "daemon's user, with sudo if that is root, or ask for a place in read_groups, "
        "admin_groups or a job's operators."
    )


class Connection:
    def __init__(self, instance: Instance, timeout: float | None = REPLY_SECONDS) -> None:
        self._instance = instance
        self._timeout = self._usual_timeout = timeout
        if not hasattr(socket, "AF_UNIX"):
            raise DaemonDown("The daemon needs Linux. In tests, use schedd.testing.capture().")
        try:
            self._wire = BlockingConnection(sockets.connect(instance.socket, timeout))
        except (FileNotFoundError, ConnectionRefusedError):
            raise daemon_down(instance) from None
        except PermissionError:
            raise not_permitted(instance) from None

    def limit(self, seconds: float) -> None:
        """Wait for replies no longer than this, nor longer than the connection was opened for."""
        usual = self._usual_timeout
        timeout = seconds if seconds < (math.inf if usual is None else usual) else usual
        if timeout != self._timeout:
            self._timeout = timeout
            if self._wire.socket.getblocking():
                self._wire.socket.settimeout(timeout)

    def call(self, operation: Callable[P, R], /, *_: P.args, **arguments: P.kwargs) -> R:
        """Request one of `actions.operations`."""
        reply: R = self.request(str(operation), **arguments)
        return reply

    def request(self, op: str, **arguments: object) -> Any:
        """Send a request, and return its reply.

        Raises DaemonDown if it was not delivered, and NoAnswer if it was and no reply comes.
        """
        return finish(self.ask(op, **arguments))

    async def ask(self, op: str, **arguments: object) -> Any:
        """`request` as a coroutine, which blocks unless the connection is an `AsyncConnection`."""
        is_sent = False
        if claim := origin.present_claim():
            arguments[origin.FIELD] = claim
        try:
            try:
                await self._send({"op": op, **arguments})
                is_sent = True
            except ConnectionError:
                pass  # the daemon may have sent an error before it closed the connection
            reply = await self._receive()
        except (TimeoutError, ConnectionError, EOFError):
            self.close()
            raise (no_answer if is_sent else daemon_down)(self._instance) from None
        if "error" in reply:
            raise from_code(reply.get("code"), reply["error"])
        return reply["ok"]

    async def _send(self, request: object) -> None:
        self._wire.send(request)

    async def _receive(self) -> Any:
        return self._wire.receive()

    def close(self) -> None:
        self._wire.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def ask(instance: Instance, op: str, **arguments: object) -> Any:
    """Send one request on a connection of its own."""
    with Connection(instance) as connection:
        return connection.request(op, **arguments)
