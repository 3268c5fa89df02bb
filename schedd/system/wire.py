"""JSON values, one a line, over a socket."""

import json
import socket
from typing import Any

encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().decode
_decode_output = json.JSONDecoder(parse_constant=str).decode

_CHUNK = 1 << 16
_CHUNKS_A_CALL = 64


def frame(value: Any) -> bytes:
    """The line that stands for a value."""
    return f"{encode(value)}\n".encode()


def parse(line: bytes | bytearray) -> Any:
    """The value of a line. Raises ValueError or RecursionError if it has none."""
    return _decode(line.decode())


class LineBuffer:
    """Splits a stream into lines. Its length is that of the line that is not complete yet."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def __len__(self) -> int:
        return len(self._partial)

    def add(self, chunk: bytes) -> list[bytearray]:
        """Returns the lines that this chunk completes."""
        self._partial += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return lines


class BlockingConnection:
    """One end of an exchange of requests and replies, which waits as long as its socket does."""

    def __init__(self, connection: socket.socket, longest: float = float("inf")) -> None:
        self.socket, self._longest = connection, longest
        self._buffer = LineBuffer()
        self._lines: list[bytearray] = []

    def send(self, value: Any) -> None:
        self.socket.sendall(frame(value))

    def receive(self) -> Any:
        """Raises EOFError if the stream ends first, or the line grows past `longest` bytes."""
        while not self._lines:
            if len(self._buffer) > self._longest or not (chunk := self.socket.recv(_CHUNK)):
                raise EOFError
            self._lines = self._buffer.add(chunk)
        return parse(self._lines.pop(0))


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
    """Never blocks, and trusts its peer: a line has no limit, and a bad one raises ValueError."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.at_end = False
        self._buffer = LineBuffer()

    def put(self, value: Any) -> None:
        self.unsent += frame(value)

    def take(self) -> list[Any]:
        """The values that have arrived whole. Sets `at_end` once no more can come."""
        lines: list[bytearray] = []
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
            lines += self._buffer.add(chunk)
        return list(map(parse, lines))


def decode_output(text: str | None) -> object:
    """Read a result or a progress value, which may be nested too deeply or hold a NaN."""
    try:
        return _decode_output(text) if text else None
    except (ValueError, RecursionError):
        return text
