"""Turning output into log lines: `TIME RUN STREAM TEXT`, with `+` after a line's early pieces."""

import codecs
import time
from collections.abc import Callable
from functools import lru_cache

from schedd.runner.logfile import LogFile
from schedd.runner.loop import Alarm, Loop
from schedd.runner.masking import escaped
from schedd.runner.output import Event
from schedd.runner.protocol import Spec

LONGEST_PIECE = 8192  # characters
_UNFINISHED_LINE_SECONDS = 0.5
_RETRY_SECONDS = 2


@lru_cache(4)
def _second(second: int) -> str:
    time.tzset()  # the host's zone may have changed
    text = time.strftime("%Y-%m-%dT%H:%M:%S.%%03d%z", time.localtime(second))
    return f"{text[:-2]}:{text[-2:]}"


@lru_cache(4)
def _stamp(millisecond: int) -> str:
    return _second(millisecond // 1000) % (millisecond % 1000)


class Logs:
    """Writes to every job's log. While one cannot be written, its lines are counted and dropped."""

    def __init__(self, loop: Loop, on_fault: Callable[[str | None], None]) -> None:
        self.loop = loop
        self._on_fault = on_fault
        self._lost: dict[LogFile, tuple[int, int]] = {}  # the last run, and how many lines
        self._retry: Alarm | None = None

    def sink(self, spec: Spec) -> "LogSink":
        return LogSink(self, LogFile(spec["log"], spec["log_max_size"], spec["log_keep"]))

    def append(self, file: LogFile, run: int, lines: str) -> None:
        lost_run, lost = self._lost.get(file, (run, 0))
        notice = f"up to {lost} lines were lost while this log could not be written"
        gap = f"{_stamp(int(time.time() * 1000))} {lost_run} schedd {notice}\n" if lost else ""
        try:
            file.append((gap + lines).encode(errors="replace"))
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
    """One process's way into its job's log."""

    def __init__(self, logs: Logs, file: LogFile) -> None:
        self._logs = logs
        self._file = file
        self._run = 0
        self._unfinished: dict[str, tuple[str, bytes]] = {}  # a line, and part of a character
        self._alarm: Alarm | None = None

    def tell(self, events: list[Event]) -> None:
        lines = [f"{_stamp(int(at * 1000))} {run} schedd {text}\n" for at, run, text in events]
        self._logs.append(self._file, events[-1][1], "".join(lines))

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
            self._logs.append(self._file, run, "".join(lines))
        if start < len(text) or used < len(data):
            self._unfinished[stream] = (text[start:], data[used:])
            if not self._alarm:
                self._alarm = self._logs.loop.later(_UNFINISHED_LINE_SECONDS, self._show_unfinished)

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
                self._logs.append(self._file, self._run, f"{self._label(stream)}+ {line}\n")
                self._unfinished[stream] = ("", fragment)

    def _label(self, stream: str) -> str:
        return f"{_stamp(int(time.time() * 1000))} {self._run} {stream}"
