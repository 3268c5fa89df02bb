"""`sys.stdout` and `sys.stderr` for runs that overlap: each write goes to the run that makes it."""

from __future__ import annotations

import sys
from binascii import b2a_base64
from contextvars import ContextVar
from io import BufferedIOBase, TextIOWrapper
from os import getpid, write

from .channel import try_report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CURRENT: ContextVar[Any] = ContextVar("schedd_run", default=None)
_PIECE = 3000  # its report fits one atomic write, which stopping the thread cannot tear


class _Stream(BufferedIOBase):
    mode = "wb"

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self._pid = descriptor, getpid()
        self._kind, self.name = name.encode(), f"<std{name}>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        """Do nothing, since the other runs still need it."""

    def write(self, data: Any) -> int:
        data, run = bytes(memoryview(data)), CURRENT.get()
        for start in range(0, len(data), _PIECE):
            piece = data[start : start + _PIECE]
            if run is None or getpid() != self._pid:
                write(self._descriptor, piece)
            else:
                try_report(b"%s\t%d\t%s" % (self._kind, run.id, b2a_base64(piece)), wake=True)
        return len(data)


def route_by_run() -> None:
    """Replace the streams. Call it before the job's import, where log handlers keep them."""
    for descriptor, name in ((1, "out"), (2, "err")):
        plain = getattr(sys, f"std{name}")
        stream: Any = _Stream(descriptor, name)
        routed = TextIOWrapper(stream, plain.encoding, plain.errors, write_through=True)
        vars(routed)["mode"] = "w"
        setattr(sys, f"std{name}", routed)
