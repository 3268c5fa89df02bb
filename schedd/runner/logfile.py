"""Appending whole lines to a file that rotates, and that another runner may be writing too."""

import errno
import fcntl
import os
import stat
from typing import NamedTuple

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK


class LogFile(NamedTuple):
    """Opened for each write, so that it can be rotated, moved or deleted at any time."""

    path: str
    max_size: int
    keep: int

    def append(self, lines: bytes) -> None:
        # What would be rotated away within this call need not be written.
        excess = len(lines) - self.max_size * (self.keep + 2)
        if excess > 0:
            lines = lines[lines.rfind(b"\n", 0, excess) + 1 :]
        while lines:
            descriptor = self._open()
            try:
                lines = lines[self._fill(descriptor, lines) :]
            finally:
                os.close(descriptor)

    def _open(self) -> int:
        try:
            return os.open(self.path, _FLAGS, 0o640)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self.path), 0o750, exist_ok=True)
            return os.open(self.path, _FLAGS, 0o640)

    def _fill(self, descriptor: int, lines: bytes) -> int:
        """Write as many lines as fit, or else rotate. Returns the number of bytes written."""
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        length = lines.rfind(b"\n", 0, max(0, self.max_size - status.st_size)) + 1
        if not length:
            if not status.st_size:
                length = lines.index(b"\n") + 1
            elif self._rotate(descriptor, status):
                return 0
            else:
                length = len(lines)
        written = os.write(descriptor, memoryview(lines)[:length])
        if written < length:  # leave no half line for the next one to continue
            torn = written - lines.rfind(b"\n", 0, written) - 1
            os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - torn)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return length

    def _rotate(self, descriptor: int, status: os.stat_result) -> bool:
        """False if another runner is in the middle of doing so."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(status, os.lstat(self.path)):
                return True
        except BlockingIOError:
            return False
        except FileNotFoundError:
            return True
        names = [self.path]
        while os.path.lexists(older := f"{self.path}.{len(names)}"):
            names.append(older)
        for age, name in reversed(list(enumerate(names))):
            if age >= self.keep:
                os.unlink(name)
            else:
                os.rename(name, f"{self.path}.{age + 1}")
        return True
