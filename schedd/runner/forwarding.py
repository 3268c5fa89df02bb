"""Passing log lines on to the journal or to stdout, without ever waiting for their reader."""

import os
import select
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol

from schedd.runner.loop import Loop

JOURNAL_SOCKET = "/run/systemd/journal/socket"
MOST_WAITING = 16 << 20  # characters, for each job
_WRITES_AT_ONCE = 16
_FIRST_DELAY = 0.001
_LONGEST_DELAY = 0.5
_DRAIN_SECONDS = 2.0  # of a runner that has nothing else left to do


class Destination(Protocol):
    name: str

    def pieces(self, job: str, lines: str) -> Iterator[bytes]:
        """Turn lines in the format of the log files into what `write` takes."""

    def write(self, piece: bytes) -> int:
        """Return how much was written, or raise OSError. It never blocks."""


class SystemJournal:
    name = "the journal"

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)

    def pieces(self, job: str, lines: str) -> Iterator[bytes]:
        # No field can be forged, since a line's text holds no newline.
        common = f"PRIORITY=6\nSYSLOG_IDENTIFIER={job}\nSCHEDD_JOB={job}\n"
        for line in lines.split("\n")[:-1]:
            _, run, stream, text = line.split(" ", 3)
            entry = f"{common}SCHEDD_RUN_ID={run}\nSCHEDD_STREAM={stream.rstrip('+')}\n"
            yield f"{entry}MESSAGE={text}\n".encode(errors="replace")

    def write(self, piece: bytes) -> int:
        return self._socket.sendto(piece, JOURNAL_SOCKET)  # by name, which outlasts a restart


class Stdout:
    name = "stdout"

    def __init__(self, descriptor: int = 1) -> None:
        # Others share the open file, so it cannot be made non-blocking.
        self._descriptor, self._poll = descriptor, select.poll()
        self._poll.register(descriptor, select.POLLOUT)

    def pieces(self, job: str, lines: str) -> Iterator[bytes]:
        """Whole lines where they fit, since the daemon's own log may go to the same pipe."""
        data = (f"{job} " + lines[:-1].replace("\n", f"\n{job} ") + "\n").encode(errors="replace")
        start = 0
        while start < len(data):
            end = data.rfind(b"\n", start, start + select.PIPE_BUF) + 1
            end = end or data.index(b"\n", start) + 1
            yield data[start:end]
            start = end

    def write(self, piece: bytes) -> int:
        if not self._poll.poll(0):
            raise BlockingIOError
        return os.write(self._descriptor, piece[: select.PIPE_BUF])


class _Waiting:
    """One job's lines, and the count of those that were dropped."""

    def __init__(self) -> None:
        self.lines: deque[str] = deque()
        self.size = self.lost = self.run = 0
        self.pieces: Iterator[bytes] = iter(())


class Forwarder:
    """Jobs take turns, and each has a limit of its own, so a flood costs no other job a line."""

    def __init__(
        self,
        loop: Loop,
        destination: Destination,
        gap_line: Callable[[int, int], str],
        on_fault: Callable[[str | None], None],
    ) -> None:
        self._loop, self._destination = loop, destination
        self._gap_line, self._on_fault = gap_line, on_fault
        self._jobs: dict[str, _Waiting] = {}
        self._piece = b""
        self._is_active = False
        self._delay = _FIRST_DELAY
        self._progress_at = 0.0

    @property
    def is_draining(self) -> bool:
        """Whether lines wait for a reader that still takes some."""
        return self._is_active and time.monotonic() < self._progress_at + _DRAIN_SECONDS

    def add(self, job: str, run: int, lines: str) -> None:
        waiting = self._jobs.setdefault(job, _Waiting())
        waiting.lines.append(lines)
        waiting.size += len(lines)
        waiting.run = run
        while waiting.size > MOST_WAITING:  # the end of a log says more than its middle
            waiting.size -= len(dropped := waiting.lines.popleft())
            waiting.lost += dropped.count("\n")
            self._on_fault(f"{self._destination.name} does not keep up; output is dropped")
        if not self._is_active:
            self._is_active, self._progress_at = True, time.monotonic()
            self._loop.soon(self._write)

    def _write(self) -> None:
        try:
            for _ in range(_WRITES_AT_ONCE):
                if not (piece := self._piece or self._next_piece()):
                    self._is_active = False
                    return self._on_fault(None)
                self._piece = piece
                self._piece = piece[self._destination.write(piece) :]
                self._delay, self._progress_at = _FIRST_DELAY, time.monotonic()
        except OSError as error:
            if not isinstance(error, BlockingIOError):
                self._on_fault(f"cannot write to {self._destination.name}: {error.strerror}")
            self._loop.later(self._delay, self._write)
            self._delay = min(2 * self._delay, _LONGEST_DELAY)
        else:
            self._loop.soon(self._write)

    def _next_piece(self) -> bytes:
        while self._jobs:
            waiting = self._jobs.pop(job := next(iter(self._jobs)))
            if not (piece := next(waiting.pieces, b"")) and waiting.lines:
                waiting.size -= len(lines := waiting.lines.popleft())
                gap = self._gap_line(waiting.run, waiting.lost) if waiting.lost else ""
                waiting.pieces, waiting.lost = self._destination.pieces(job, gap + lines), 0
                piece = next(waiting.pieces)
            if piece:
                self._jobs[job] = waiting
                return piece
        return b""
