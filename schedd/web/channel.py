"""The private sockets between the two processes: a line of JSON each way, one socket a thread."""

import json
import logging
import queue
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

# JSON escapes can make a run's data six times as long.
_LONGEST_REQUEST = 8 * 2**20


class Refusal(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status  # of HTTP


def answer_requests(connection: socket.socket, carry_out: Callable[[Any, Any], object]) -> None:
    """The keeper's end, which does not trust the other. A cut or endless line ends it."""
    with suppress(ConnectionError), connection, connection.makefile("rb") as requests:
        while (line := requests.readline(_LONGEST_REQUEST)).endswith(b"\n"):
            try:
                reply = json.dumps([200, carry_out(*json.loads(line))])
            except Refusal as refusal:
                reply = json.dumps([refusal.status, str(refusal)])
            except Exception:
                logging.exception("an operation failed")
                reply = json.dumps([500, "This failed. The log of schedd web says why."])
            connection.sendall(f"{reply}\n".encode())


class Channel:
    """The HTTP process's end."""

    def __init__(self, connections: list[socket.socket]) -> None:
        self._idle: queue.SimpleQueue[socket.socket] = queue.SimpleQueue()
        for connection in connections:
            self._idle.put(connection)

    def ask(self, operation: str, /, **arguments: object) -> Any:
        request = f"{json.dumps([operation, arguments])}\n".encode()
        if len(request) > _LONGEST_REQUEST:
            raise Refusal(413, "The request is too large.")
        connection = self._idle.get()
        try:
            connection.sendall(request)
            with connection.makefile("rb", 1 << 16) as replies:
                status, reply = json.loads(replies.readline())
        finally:
            self._idle.put(connection)
        if status != 200:
            raise Refusal(status, reply)
        return reply
