"""A process's two output pipes, read for as long as anyone holds them."""

import fcntl
import os
import re
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from schedd.runner.loop import Action, Loop
from schedd.runner.masking import Secrets
from schedd.system.escaping import escaped

Event = tuple[float, int, str]  # time, run, what happened

_CHUNK = 1 << 15  # the worst bytes take two milliseconds to log
_SMALLEST_CHUNK = 1 << 9
_MASKING_SECONDS = 0.002  # for one chunk
_DRAINING_SECONDS = 0.005  # in one go
_LARGEST_PIPE = 1 << 20
_END_SIZE = 4096  # in which to look for the last line
_LONGEST_LINE = 300
_TERMINAL_CODE = re.compile(rb"\x1b(\[[0-?]*[ -/]*[@-~]|\([A-Z])")
# A line with no letter or digit, a frame of a Java or Node stack, and what Node ends with.
_DECORATION = re.compile(
    r"[\W_]*|[\W_]*-{3,} \d+ -{3,}|\s+(at .*[\d)]|\.\.\. \d+ more)|Node\.js v[\d.]+", re.DOTALL
)


class Sink(Protocol):
    """Where output goes: a log file, or the terminal."""

    def write(self, run: int, stream: str, data: bytes) -> None: ...
    def flush(self) -> None: ...
    def write_events(self, events: list[Event]) -> None: ...


class Output:
    def __init__(
        self, loop: Loop, sink: Sink, secrets: Secrets, pipes: dict[str, int], tail_size: int
    ) -> None:
        self.run = 0  # whose output it is
        self.unflushed = False
        self._loop = loop
        self._sink = sink
        self._secrets = secrets
        self._pipes = pipes
        self._held = {"out": b"", "err": b""}
        self._chunk = _SMALLEST_CHUNK if secrets else _CHUNK
        self._ends: dict[str, bytes] = {}
        self._tail = b""
        self._tail_size = tail_size
        self._watchers: set[Output] = set()

    def watch(self, watchers: set["Output"], before_reading: Callable[[], None]) -> None:
        """Start reading, and be one of `watchers` until both pipes have closed."""

        def on_readable(stream: str) -> None:
            before_reading()
            self._read(stream)

        self._watchers = watchers
        watchers.add(self)
        for stream, descriptor in self._pipes.items():
            self._loop.watch(descriptor, partial(on_readable, stream))

    def drain(self, done: Action) -> None:
        """Read what is there now, but do not keep up with a process left in the background."""
        sizes = {name: fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) for name, pipe in self._pipes.items()}
        self._drain({name: min(size, _LARGEST_PIPE) for name, size in sizes.items()}, done)

    def _drain(self, left: dict[str, int], done: Action) -> None:
        until = time.monotonic() + _DRAINING_SECONDS
        for stream in left:
            while left[stream] >= 0:
                size = self._read(stream)
                left[stream] = left[stream] - size if size else -1
                if size and time.monotonic() > until:
                    return self._loop.soon(partial(self._drain, left, done))
        done()

    def end_run(self, succeeded: bool = True) -> tuple[str | None, str | None]:
        """Pass on all that is held back. Returns the tail, and after a failure the last line."""
        self._flush()
        tail, self._tail, self.unflushed = self._tail, b"", False
        line = None
        if not succeeded:
            ends = (self._ends.get(stream, b"") for stream in ("err", "out"))
            line = last_useful_line(ends, self._secrets)
        self._ends.clear()
        return escaped(tail.decode(errors="surrogateescape")) or None, line

    def close(self) -> None:
        for stream in list(self._pipes):
            self._close(stream)

    def _read(self, stream: str) -> int:
        if stream not in self._pipes:
            return 0
        try:
            data = os.read(self._pipes[stream], self._chunk)
        except BlockingIOError:
            return 0
        if not data:
            self._close(stream)
            return 0
        self.feed(stream, data)
        return len(data)

    def feed(self, stream: str, data: bytes) -> None:
        self.unflushed = True
        self._write(stream, self._mask(stream, data) if self._secrets else data)

    def _mask(self, stream: str, data: bytes) -> bytes:
        """Mask data, and size the next read so that costly secrets slow only their own job."""
        began = time.thread_time()
        masked, self._held[stream] = self._secrets.split(self._held[stream] + data)
        affordable = len(data) * _MASKING_SECONDS / max(time.thread_time() - began, 1e-6)
        self._chunk = int(max(_SMALLEST_CHUNK, min(affordable, 2 * self._chunk, _CHUNK)))
        return masked

    def _write(self, stream: str, data: bytes) -> None:
        self._ends[stream] = (self._ends.get(stream, b"") + data[-_END_SIZE:])[-_END_SIZE:]
        if self._tail_size:
            self._tail = (self._tail + data)[-self._tail_size :]
        self._sink.write(self.run, stream, data)

    def _flush(self) -> None:
        for stream, held in self._held.items():
            if held:
                self._held[stream] = b""
                self._write(stream, self._secrets.hide(held))
        self._sink.flush()

    def _close(self, stream: str) -> None:
        descriptor = self._pipes.pop(stream)
        self._loop.unwatch(descriptor)
        os.close(descriptor)
        if not self._pipes:
            self._flush()
            self._watchers.discard(self)


def last_useful_line(ends: Iterable[bytes], secrets: Secrets) -> str | None:
    """The line of a failed attempt's output that is most likely to say what went wrong.

    `ends` are the last bytes of each stream, with the one to prefer first.
    """
    for end in ends:
        for line in reversed(_TERMINAL_CODE.sub(b"", end).splitlines()):
            if not _DECORATION.fullmatch(line.decode(errors="ignore")[:_LONGEST_LINE].rstrip()):
                return secrets.reason(line)[:_LONGEST_LINE]  # a colour code may have split a secret
    return None
