"""Turning output into log lines: `TIME RUN STREAM TEXT`, with `+` after a line's early pieces."""

import codecs
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice

from schedd.runner.forwarding import Forwarder, Stdout, SystemJournal
from schedd.runner.loop import Alarm, Loop
from schedd.runner.output import Event
from schedd.runner.protocol import Spec
from schedd.system.escaping import escaped
from schedd.system.logfile import LogFile

LONGEST_PIECE = 8192  # characters
_UNFINISHED_LINE_SECONDS = 0.5
_RETRY_SECONDS = 2
_STEPS_AT_ONCE = 32  # enough for any rotation of the default five files


@lru_cache(4)
def _second(second: int) -> str:
    time.tzset()  # the host's zone may have changed
    text = time.strftime("%Y-%m-%dT%H:%M:%S.%%03d%z", time.localtime(second))
    return f"{text[:-2]}:{text[-2:]}"


@lru_cache(4)
def _stamp(millisecond: int) -> str:
    return _second(millisecond // 1000) % (millisecond % 1000)


def _gap_line(run: int, lost: int) -> str:
    notice = f"up to {lost} lines were lost while this log could not be written"
    return f"{_stamp(int(time.time() * 1000))} {run} schedd {notice}\n"


class _Backlog:
    """The lines that arrive for a log while it is being written to."""

    __slots__ = ("file", "lines", "run", "size", "steps")
    steps: Iterator[bool]

    def __init__(self) -> None:
        self.lines: deque[str] = deque()
        self.size = 0

    def add(self, file: LogFile, run: int, lines: str) -> None:
        self.file, self.run = file, run
        self.lines.append(lines)
        self.size += len(lines)
        while self.size - len(self.lines[0]) > file.capacity:  # they would be rotated away
            self.size -= len(self.lines.popleft())

    def take(self) -> str:
        lines, self.size = "".join(self.lines), 0
        self.lines.clear()
        return lines


class Logs:
    """Writes to every job's log. While one cannot be written, its lines are counted and dropped."""

    def __init__(
        self, loop: Loop, on_fault: Callable[[str | None], None], state_device: int | None = None
    ) -> None:
        self.loop, self._state_device = loop, state_device
        self._report_fault = on_fault
        self._faults: dict[str, str | None] = {}  # by place
        self.forwarders: dict[str, Forwarder] = {}
        self._lost: dict[LogFile, tuple[int, int]] = {}  # the last run, and how many lines
        self._retry: Alarm | None = None
        self.backlogs: dict[str, _Backlog] = {}  # by path, during a long rotation

    def sink(self, spec: Spec) -> "LogSink":
        file = LogFile(spec["log"], spec["log_max_size"], spec["log_keep"], self._state_device)
        if "log_to" not in spec:
            return LogSink(self.loop, partial(self.append, file))
        places = [
            partial(self.append, file)
            if it == "file"
            else partial(self._forwarder(it).add, spec["job"])
            for it in spec["log_to"]
        ]

        def append(run: int, lines: str) -> None:
            for place in places:
                place(run, lines)

        return LogSink(self.loop, append)

    @property
    def is_busy(self) -> bool:
        return bool(self.backlogs) or any(it.is_draining for it in self.forwarders.values())

    def _forwarder(self, place: str) -> Forwarder:
        if place not in self.forwarders:
            destination = SystemJournal() if place == "journal" else Stdout()
            on_fault = partial(self._on_fault, place=place)
            self.forwarders[place] = Forwarder(self.loop, destination, _gap_line, on_fault)
        return self.forwarders[place]

    def _on_fault(self, fault: str | None, place: str = "file") -> None:
        self._faults[place] = fault
        self._report_fault("; ".join(filter(None, self._faults.values())) or None)

    def append(self, file: LogFile, run: int, lines: str) -> None:
        """Write the lines now, or as soon as a long rotation is over."""
        if backlog := self.backlogs.get(file.path):
            backlog.add(file, run, lines)
            self._advance(backlog)  # so that a flood cannot outrun the rotation
        else:
            backlog = self.backlogs[file.path] = _Backlog()
            backlog.add(file, run, lines)
            backlog.steps = self._write_backlog(backlog)
            self._keep_advancing(backlog)

    def _advance(self, backlog: _Backlog) -> bool:
        """Returns whether steps are left."""
        return next(islice(backlog.steps, _STEPS_AT_ONCE, None), False)

    def _keep_advancing(self, backlog: _Backlog) -> None:
        if self._advance(backlog):
            self.loop.soon(partial(self._keep_advancing, backlog))

    def _write_backlog(self, backlog: _Backlog) -> Iterator[bool]:
        try:
            while backlog.lines:
                yield from self._write(backlog.file, backlog.run, backlog.take())
        finally:
            del self.backlogs[backlog.file.path]

    def _write(self, file: LogFile, run: int, lines: str) -> Iterator[bool]:
        lost_run, lost = self._lost.get(file, (run, 0))
        gap = _gap_line(lost_run, lost) if lost else ""
        try:
            for _ in file.appending((gap + lines).encode(errors="replace")):
                yield True
        except OSError as error:
            if not self._lost:
                self._on_fault(f"cannot write {file.path}: {error.strerror}; output is dropped")
            self._lost[file] = (run, lost + lines.count("\n"))
            self._retry = self._retry or self.loop.later(_RETRY_SECONDS, self._try_again)
        else:
            if self._lost.pop(file, None) and not self._lost:
                self._on_fault(None)

    def _try_again(self) -> None:
        self._retry = None
        for file, (run, _) in list(self._lost.items()):
            self.append(file, run, "")


class LogSink:
    """Turns one process's output and events into lines for its job's log."""

    def __init__(self, loop: Loop, append: Callable[[int, str], None]) -> None:
        self._loop = loop
        self._append = append
        self._run = 0
        self._unfinished: dict[str, tuple[str, bytes]] = {}  # a line, and part of a character
        self._alarm: Alarm | None = None

    def write_events(self, events: list[Event]) -> None:
        lines = [f"{_stamp(int(at * 1000))} {run} schedd {text}\n" for at, run, text in events]
        self._append(events[-1][1], "".join(lines))

    def write(self, run: int, stream: str, data: bytes) -> None:
        self._run = run
        line, fragment = self._unfinished.pop(stream, ("", b""))
        data = fragment + data
        text, used = codecs.utf_8_decode(data, "surrogateescape", False)
        text = line + escaped(text)
        label = self._label(stream)
        lines = []
        start = 0
        while True:
            end = text.rfind("\n", start, start + LONGEST_PIECE + 1)
            if end >= 0:
                body = text[start:end].replace("\n", f"\n{label} ")
                lines.append(f"{label} {body}\n")
                start = end + 1
            elif len(text) - start > LONGEST_PIECE:
                lines.append(f"{label}+ {text[start : start + LONGEST_PIECE]}\n")
                start += LONGEST_PIECE
            else:
                break
        if lines:
            self._append(run, "".join(lines))
        if start < len(text) or used < len(data):
            self._unfinished[stream] = (text[start:], data[used:])
            if not self._alarm:
                self._alarm = self._loop.later(_UNFINISHED_LINE_SECONDS, self._show_unfinished)

    def flush(self) -> None:
        for stream, (line, fragment) in self._unfinished.items():
            rest = escaped(fragment.decode(errors="surrogateescape"))
            self._unfinished[stream] = (line + rest, b"")
        self._show_unfinished()

    def _show_unfinished(self) -> None:
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        for stream, (line, fragment) in self._unfinished.items():
            if line:
                self._append(self._run, f"{self._label(stream)}+ {line}\n")
                self._unfinished[stream] = ("", fragment)

    def _label(self, stream: str) -> str:
        return f"{_stamp(int(time.time() * 1000))} {self._run} {stream}"
