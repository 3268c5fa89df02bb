"""Appending whole lines to a file that rotates, and that another runner may be writing too."""

import errno
import fcntl
import os
import stat
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from schedd.system import space

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
MOST_KEPT = 999
_BYTES_FREED_A_STEP = 2**24


def gap_marker(path: str) -> str:
    """A file that exists while the numbers of the older files may have a gap wider than one."""
    return f"{path}.moving"


class LogFile(NamedTuple):
    """A log that is opened for each write, so it can be rotated, moved or deleted at any time."""

    path: str
    max_size: int
    keep: int
    state_device: int | None = None  # on that disk, it leaves the reserve for this use free
    use: float = space.FOR_JOB_LOGS

    @property
    def capacity(self) -> int:
        """More bytes than all of its files can hold."""
        return self.max_size * (self.keep + 2)

    def append(self, lines: bytes) -> None:
        for _ in self.appending(lines):
            pass

    def appending(self, lines: bytes) -> Iterator[None]:
        """Append in short steps, of which a rotation may take a few thousand."""
        # What would be rotated away within this call need not be written.
        if (excess := len(lines) - self.capacity) > 0:
            lines = lines[lines.rfind(b"\n", 0, excess) + 1 :]
        while lines:
            descriptor = self._open(self.path)
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise OSError(errno.EINVAL, "Not a regular file")
                is_shared = status.st_dev == self.state_device
                if is_shared and space.disk_of(descriptor).spare(self.use) < len(lines):
                    raise OSError(errno.ENOSPC, "No space left but the state's reserve")
                if length := self._fitting(lines, 0, status.st_size):
                    _write(descriptor, lines[:length])
                    lines = lines[length:]
                elif not _lock(descriptor):  # another runner is in the middle of a rotation
                    return _write(descriptor, lines)
                elif _is_at(self.path, status):
                    lines = yield from self._rotate(lines)
            finally:
                os.close(descriptor)

    @staticmethod
    def _open(path: str) -> int:
        try:
            return os.open(path, _FLAGS, 0o640)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), 0o750, exist_ok=True)
            return os.open(path, _FLAGS, 0o640)

    def _fitting(self, lines: bytes, start: int, size: int) -> int:
        """Where the lines from `start` end that fit in a file of this size; 0 if none does."""
        end = lines.rfind(b"\n", start, start + max(0, self.max_size - size)) + 1
        return end if end or size else lines.index(b"\n", start) + 1

    def _rotate(self, lines: bytes) -> Generator[None, None, bytes]:
        """Make way for all of `lines`, moving each file once. Returns those for the new file."""
        pieces, start = [], 0
        while start < len(lines):
            pieces.append(lines[start : (start := self._fitting(lines, start, 0))])
        marker = gap_marker(self.path)
        has_gaps = os.path.lexists(marker)  # an earlier rotation was cut short
        names = {0: self.path}
        for age in range(1, MOST_KEPT + 1):
            if os.path.lexists(name := f"{self.path}.{age}"):
                names[age] = name
            elif not has_gaps and (len(pieces) == 1 or age > self.keep):
                break
            yield
        if len(pieces) > 1:
            os.close(self._open(marker))
        for age, name in reversed(names.items()):
            if age + len(pieces) > self.keep:
                yield from delete(name)
            else:
                with suppress(FileNotFoundError):
                    os.rename(name, f"{self.path}.{age + len(pieces)}")
            yield
        for age in range(min(self.keep, len(pieces) - 1), 0, -1):
            descriptor = self._open(f"{self.path}.{age}")
            try:
                _write(descriptor, pieces[-1 - age])
            finally:
                os.close(descriptor)
            yield
        if (has_gaps or len(pieces) > 1) and len(names) == max(names) + 1:
            with suppress(FileNotFoundError):
                os.unlink(marker)
        return pieces[-1]


def _write(descriptor: int, lines: bytes) -> None:
    written = os.write(descriptor, lines)
    if written < len(lines):  # leave no half line for the next one to continue
        torn = written - lines.rfind(b"\n", 0, written) - 1
        os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - torn)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_at(path: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(status, os.lstat(path))
    except FileNotFoundError:
        return False


def files_of(path: str) -> list[str]:
    """Those of a log's files that exist, oldest first."""
    older = (f"{path}.{age}" for age in range(1, MOST_KEPT + 1))
    if not os.path.lexists(marker := gap_marker(path)):
        return [*reversed([*takewhile(os.path.lexists, older)]), *filter(os.path.lexists, [path])]
    return [*filter(os.path.lexists, reversed([marker, path, *older]))]


def delete(path: str) -> Iterator[None]:
    """Remove a file. The kernel may take seconds to free a large one, so that is done in parts."""
    with suppress(FileNotFoundError):
        if os.lstat(path).st_size <= 4 * _BYTES_FREED_A_STEP:
            return os.unlink(path)
        descriptor = os.open(path, _FLAGS & ~os.O_CREAT)
        try:
            os.unlink(path)
            status = os.fstat(descriptor)
            for size in range(0 if status.st_nlink else status.st_size, 0, -_BYTES_FREED_A_STEP):
                os.ftruncate(descriptor, size)
                yield
        finally:
            os.close(descriptor)
