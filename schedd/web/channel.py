"""The private sockets between the two processes: a line of JSON each way, one socket a thread."""

import logging
import queue
import socket
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NotRequired, TypedDict

from schedd.system.wire import BlockingConnection, frame

# JSON escapes can make a run's data six times as long.
_LONGEST_REQUEST = 8 * 2**20


# What the present HTTP request has shown: {"token": …}, {"key": …, "root": …}, or nothing.
credential: ContextVar[dict[str, str] | None] = ContextVar("credential", default=None)

# What the HTTP process can ask about sessions, besides the operations.
WHO, LOG_IN, PEEK, USE_LINK, LOG_OUT = (
    f"sessions.{name}" for name in ("who", "log_in", "peek", "use_link", "log_out")
)
NOT_OWN_FORM = "This form is not from your session. Reload its page and try again."


class Who(TypedDict):
    """For what the pages offer. Each operation checks the rights itself."""

    user: str | None  # None for the token
    roles: list[str]
    jobs: list[str]
    csrf: NotRequired[str]  # of a session


class Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status  # of HTTP


def answer_requests(connection: socket.socket, carry_out: Callable[..., object]) -> None:
    """Serve as the backend's end, which does not trust the other. A cut or endless line ends it."""
    wire = BlockingConnection(connection, _LONGEST_REQUEST)
    with suppress(ConnectionError, EOFError), connection:
        while True:
            try:
                wire.send([200, carry_out(*wire.receive())])
            except Refusal as refusal:
                wire.send([refusal.status, str(refusal)])
            except (ConnectionError, EOFError):
                raise
            except Exception:
                logging.exception("an operation failed")
                wire.send([500, "This failed. The log of schedd web says why."])


class BackendClient:
    """The HTTP process's end."""

    def __init__(self, connections: list[socket.socket]) -> None:
        self._idle: queue.SimpleQueue[BlockingConnection] = queue.SimpleQueue()
        for connection in connections:
            self._idle.put(BlockingConnection(connection))

    def ask(self, operation: str, /, **arguments: object) -> Any:
        request = frame([operation, arguments, credential.get()])
        if len(request) > _LONGEST_REQUEST:
            raise Refusal(413, "The request is too large.")
        connection = self._idle.get()
        try:
            connection.socket.sendall(request)
            status, reply = connection.receive()
        finally:
            self._idle.put(connection)
        if status != 200:
            raise Refusal(status, reply)
        return reply
