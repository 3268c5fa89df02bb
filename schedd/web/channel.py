"""The private sockets between the two processes: a line of JSON each way, one socket a thread."""

import logging
import queue
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from schedd.system.wire import BlockingConnection, frame

# JSON escapes can make a run's data six times as long.
_LONGEST_REQUEST = 8 * 2**20


class Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status  # of HTTP


def answer_requests(connection: socket.socket, carry_out: Callable[[Any, Any], object]) -> None:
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
        request = frame([operation, arguments])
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
