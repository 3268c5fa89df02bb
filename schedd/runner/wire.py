"""JSON values, one a line, over a socket that never blocks."""

import json
import socket
from typing import Any

encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_CHUNK = 1 << 16
_CHUNKS_A_CALL = 64


class Outbox:
    """Bytes on their way to a socket. They are dropped if the peer has gone."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.unsent = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    def flush(self) -> bool:
        """True when all is written; False if the caller should wait for writability."""
        while self.unsent:
            try:
                del self.unsent[: self.socket.send(self.unsent, socket.MSG_NOSIGNAL)]
            except BlockingIOError:
                return False
            except OSError:
                self.unsent.clear()
        return True

    def close(self) -> None:
        self.socket.close()


class Connection(Outbox):
    """It trusts its peer: lines have no limit, and one that is not JSON raises ValueError."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.at_end = False
        self._unread = bytearray()

    def put(self, value: Any) -> None:
        self.unsent += f"{encode(value)}\n".encode()

    def take(self) -> list[Any]:
        """The values that have arrived whole. Sets `at_end` once no more can come."""
        known = len(self._unread)
        for _ in range(_CHUNKS_A_CALL):
            try:
                chunk = self.socket.recv(_CHUNK)
            except BlockingIOError:
                break
            except OSError:
                chunk = b""
            if not chunk:
                self.at_end = True
                break
            self._unread += chunk
        end = self._unread.rfind(b"\n", known)
        if end < 0:
            return []
        lines = self._unread[:end].decode().split("\n")
        del self._unread[: end + 1]
        return [json.loads(line) for line in lines]
