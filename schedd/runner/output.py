"""A process's two output pipes, read for as long as anyone holds them."""

import os
from collections.abc import Callable
from functools import partial
from typing import Protocol

from schedd.runner.loop import Loop
from schedd.runner.masking import Secrets, escaped

Event = tuple[float, int, str]  # time, run, what happened

_CHUNK = 1 << 15  # the worst bytes take two milliseconds to log
_CHUNKS_IN_A_PIPE = 33  # at its largest, and one more to see the end


class Sink(Protocol):
    """Where output goes: a log file, or the terminal."""

    def write(self, run: int, stream: str, data: bytes) -> None: ...
    def flush(self) -> None: ...
    def tell(self, events: list[Event]) -> None: ...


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
        self._held = dict.fromkeys(pipes, b"")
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

    def drain(self) -> None:
        """Read what is there now, but do not keep up with a process left in the background."""
        for stream in list(self._pipes):
            for _ in range(_CHUNKS_IN_A_PIPE):
                if not self._read(stream):
                    break

    def end_run(self) -> str | None:
        """Pass on all that is held back, and return the run's last output."""
        self._flush()
        tail, self._tail, self.unflushed = self._tail, b"", False
        return escaped(tail.decode(errors="surrogateescape")) or None

    def close(self) -> None:
        for stream in list(self._pipes):
            self._close(stream)

    def _read(self, stream: str) -> bool:
        if stream not in self._pipes:
            return False
        try:
            data = os.read(self._pipes[stream], _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._close(stream)
            return False
        self.unflushed = True
        data, self._held[stream] = self._secrets.split(self._held[stream] + data)
        self._pass_on(stream, data)
        return True

    def _pass_on(self, stream: str, data: bytes) -> None:
        if self._tail_size:
            self._tail = (self._tail + data)[-self._tail_size :]
        self._sink.write(self.run, stream, data)

    def _flush(self) -> None:
        for stream, held in self._held.items():
            if held:
                self._held[stream] = b""
                self._pass_on(stream, self._secrets.hide(held))
        self._sink.flush()

    def _close(self, stream: str) -> None:
        descriptor = self._pipes.pop(stream)
        self._loop.unwatch(descriptor)
        os.close(descriptor)
        if not self._pipes:
            self._flush()
            self._watchers.discard(self)
