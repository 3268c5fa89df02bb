"""A job's log for a user who cannot open it: the daemon's side gives bytes, and nothing more.

Searching, merging and following them is then the work of that user's own process.
"""

import base64
import os
from pathlib import Path
from typing import BinaryIO

from schedd.control.access import Access
from schedd.control.reports.registry import served, viewer
from schedd.control.reports.view import open_view
from schedd.errors import InvalidRequest, NotFound
from schedd.instance import Instance
from schedd.runner.logread import Log, LogFile, open_newer
from schedd.system.files import can_read
from schedd.text import printable

_MOST_BYTES = 2**20

# By job and inode, what the one caller of this process is reading. A rotation may have deleted it.
_open: dict[str, dict[int, BinaryIO]] = {}


def log_of(instance: Instance, job: str) -> Path | Log:
    """The job's log as `runner.logread` takes it. It does not check that there is such a job."""
    return instance.job_log(job) if can_read(instance.logs) else _ServedLog(instance, job)


@served(Access.VIEWER)
def require_job(instance: Instance, job: str) -> None:
    """Raise NotFound unless there is such a job."""
    with open_view(instance, ask=False) as view:
        view.require(job)


@served(Access.VIEWER)
def log_files(instance: Instance, job: str, held: list[int]) -> list[tuple[int, int]]:
    """The inode and the size of the log's files that the caller holds, and of all newer ones."""
    path, files = _path(instance, job), _open.setdefault(job, {})
    if held and not files:  # the caller had them from another daemon
        files |= _by_inode(open_newer(path, None))
    for inode in [it for it in files if it not in held]:
        files.pop(inode).close()
    files |= _by_inode(open_newer(path, next(reversed(files.values()), None)))
    return [(inode, os.fstat(file.fileno()).st_size) for inode, file in files.items()]


@served(Access.VIEWER)
def log_bytes(instance: Instance, job: str, inode: int, offset: int, size: int) -> str:
    """A part of a file that `log_files` has listed, in base64."""
    path, files = _path(instance, job), _open.setdefault(job, {})
    if not files:
        files |= _by_inode(open_newer(path, None))
    if inode not in files:
        raise NotFound(f'A part of the log of "{printable(job)}" was rotated out. Read it again.')
    if not (0 <= size <= _MOST_BYTES and 0 <= offset < 2**62):
        raise InvalidRequest(f"One request is for up to {_MOST_BYTES:,} bytes of a log.")
    return base64.b64encode(os.pread(files[inode].fileno(), size, offset)).decode()


def _path(instance: Instance, job: str) -> str:
    if (rights := viewer.get()) and not rights.sees(job):
        raise rights.refusal(Access.VIEWER, "read the log of", job)
    if job not in _open:
        require_job(instance, job)
    return str(instance.job_log(job))


def _by_inode(files: list[BinaryIO]) -> dict[int, BinaryIO]:
    return {os.fstat(file.fileno()).st_ino: file for file in files}


class _ServedLog:
    """A log that is read through the daemon."""

    def __init__(self, instance: Instance, job: str) -> None:
        from schedd.control.reports.remote import keep_session

        self._instance, self._job = instance, job
        self._files: list[_ServedFile] = []
        keep_session(instance)

    def open_newer(self, known: LogFile | None) -> list[LogFile]:
        held = [file for file in self._files if not file.is_closed]
        sizes = dict(log_files(self._instance, self._job, [file.inode for file in held]))
        for file in held:
            file.size = sizes.pop(file.inode, file.size)
        newer = [_ServedFile(self._instance, self._job, *each) for each in sizes.items()]
        self._files = held + newer
        return [*newer]


class _ServedFile:
    def __init__(self, instance: Instance, job: str, inode: int, size: int) -> None:
        self._instance, self._job, self._offset = instance, job, 0
        self.inode, self.size = inode, size  # as of the last listing
        self.is_closed = False

    def read(self, size: int, /) -> bytes:
        if (size := min(size, self.size - self._offset)) <= 0:
            return b""
        text = log_bytes(self._instance, self._job, self.inode, self._offset, size)
        self._offset += len(block := base64.b64decode(text))
        return block

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        starts = {os.SEEK_SET: 0, os.SEEK_CUR: self._offset, os.SEEK_END: self.size}
        self._offset = starts[whence] + offset
        return self._offset

    def tell(self) -> int:
        return self._offset

    def close(self) -> None:
        self.is_closed = True  # the other side learns of that at the next listing
