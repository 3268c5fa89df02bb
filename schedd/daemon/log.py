"""The daemon's own log: JSON in a rotating file, and a readable line on stderr.

A thread does the writing, so that a stalled disk or an unread stderr never holds up a job.
"""

import contextlib
import os
import queue
import sys
import threading
import time
from pathlib import Path
from typing import Any

from schedd.daemon.imports import sparing
from schedd.system.logfile import LogFile
from schedd.system.space import FOR_DAEMON_LOG
from schedd.text import iso, printable

# These serve its tracebacks and its async methods. asyncio and the OpenSSL that it loads take 7 MB.
with sparing(optional=["rich", "greenlet"], required=["asyncio"]):
    import structlog

_MAX_SIZE = 10_000_000
_KEEP = 5
_MOST_QUEUED = 50_000
_PRIORITIES = {"info": "<6>", "warning": "<4>", "error": "<3>"}


class _Outputs:
    """structlog's last step hands over both renderings of an event."""

    def __init__(self, path: Path, state: Path) -> None:
        self._file = LogFile(str(path), _MAX_SIZE, _KEEP, state.stat().st_dev, FOR_DAEMON_LOG)
        self.fault: str | None = None

    def msg(self, record: str, line: str) -> None:
        try:
            self._file.append(f"{record}\n".encode())
        except OSError as error:
            self.fault = f"cannot write {self._file.path}: {error.strerror}"
        else:
            self.fault = None
        # Not through sys.stderr: Python aborts if it exits while this thread is blocked in there.
        with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:
            stderr.write(f"{line}\n".encode())

    info = warning = error = msg


class EventLog:
    def __init__(self, path: Path, state: Path) -> None:
        self._outputs = _Outputs(path, state)
        self._json = structlog.processors.JSONRenderer()
        self._console = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty() and not os.environ.get("NO_COLOR"),
            sort_keys=False,
            pad_event_to=16,
        )
        self._to_journal = _stderr_is_journal()
        self._logger = structlog.wrap_logger(
            self._outputs,
            [structlog.processors.add_log_level, self._render],
            wrapper_class=structlog.BoundLogger,
        ).bind()
        self._queue: queue.SimpleQueue[tuple[float, str, str, dict[str, object]] | None]
        self._queue = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    @property
    def fault(self) -> str | None:
        return self._outputs.fault

    def __call__(self, level: str, event: str, /, **fields: object) -> None:
        if self._queue.qsize() < _MOST_QUEUED:
            self._queue.put((time.time(), level, event, fields))

    def close(self) -> None:
        self._queue.put(None)
        self._writer.join(timeout=5)

    def _write(self) -> None:
        while item := self._queue.get():
            at, level, event, fields = item
            known_fault = self.fault
            getattr(self._logger, level)(event, timestamp=iso(at), **fields)
            if self.fault and self.fault != known_fault:
                self._logger.error(self.fault, timestamp=iso(at))

    def _render(
        self, logger: Any, level: str, event: Any
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        record = self._json(logger, level, event)
        # A reason may quote a job's output.
        shown = {key: printable(v) if isinstance(v, str) else v for key, v in event.items()}
        if self._to_journal:
            del shown["timestamp"], shown["level"]
        else:
            shown["timestamp"] = shown["timestamp"][:19].replace("T", " ")
        prefix = _PRIORITIES[level] if self._to_journal else ""
        return (record, prefix + self._console(logger, level, shown)), {}


def begin_error_line() -> None:
    """Have the journal take the next line on stderr for an error."""
    if _stderr_is_journal():
        sys.stderr.write(_PRIORITIES["error"])


def _stderr_is_journal() -> bool:
    status = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
