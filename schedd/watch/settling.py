"""Which files are new or changed, and when each has been still for long enough."""

import math
import os
import stat
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from schedd.system.files import is_being_written

_MISSING_SECONDS = 30 * 86400  # for which the files of a folder that is not there are remembered


class Version(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int  # which chmod, chown and ln move too

    def is_same_file(self, other: "Version") -> bool:
        """Whether it is the same file, unwritten. A new mount may give it another inode."""
        is_unwritten = (self.size, self.modified) == (other.size, other.modified)
        return is_unwritten and (self.inode == other.inode or self.changed == other.changed)


class Mark(NamedTuple):
    """What is remembered of a file that has had its run."""

    version: Version
    folder: int  # its inode
    missing_since: float = 0.0


def _version(path: str) -> Version | None:
    """The version of a regular file, or None. A link could lead the job to any other file."""
    try:
        return _version_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _version_of(it: os.stat_result) -> Version | None:
    is_file = stat.S_ISREG(it.st_mode)
    return Version(it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns) if is_file else None


def _is_finished(path: str, version: Version) -> bool:
    """Whether the file is still this version, and nobody has it open for writing.

    It is opened without following links, since the name may by now lead to a device.
    """
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        is_same = _version_of(os.fstat(descriptor)) == version
        return is_same and not is_being_written(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


class Files:
    """The files that have had their runs, and those that are waiting to settle."""

    def __init__(self, settle: float, report: Callable[[str, Mark | None, bool], None]) -> None:
        """`report` is told of each change to `marks`, and whether it calls for a run."""
        self._settle, self._report = settle, report
        self.marks: dict[str, Mark] = {}
        self._settling: OrderedDict[str, tuple[float, Version]] = OrderedDict()  # soonest first

    def look_at(self, path: str, *, restart_wait: bool = False, was_removed: bool = False) -> None:
        """Check one file. With `restart_wait`, it must settle again even if it looks as it did."""
        try:
            version = _version(path)
        except OSError:
            return  # so it is not known to be gone
        mark = self.marks.get(path)
        if mark and was_removed and not (version and version.changed == mark.version.changed):
            mark = self._mark(path, None)
        if version is None:
            self._settling.pop(path, None)
            if mark:
                self._note_absence(path, mark)
        elif mark and version.is_same_file(mark.version):
            self._settling.pop(path, None)
            if mark.missing_since:
                self._mark(path, mark._replace(missing_since=0.0))
        elif restart_wait or path not in self._settling or self._settling[path][1] != version:
            self._settling[path] = time.monotonic() + self._settle, version
            self._settling.move_to_end(path)

    def next_due(self) -> float:
        return next(iter(self._settling.values()))[0] if self._settling else math.inf

    def release_next(self) -> None:
        """Report the file that is due first, unless it turns out to be unfinished."""
        path, (_, version) = self._settling.popitem(last=False)
        with suppress(OSError):  # the next scan tries again, and says what is wrong
            # inotify goes on naming the files of a folder that may no longer be listed.
            folder = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
            try:
                mark = Mark(version, os.fstat(folder).st_ino)
            finally:
                os.close(folder)
            if not _is_finished(path, version):
                self.look_at(path)
            else:
                self.marks[path] = mark
                self._report(path, mark, True)

    def _note_absence(self, path: str, mark: Mark) -> None:
        """Forget a deleted file, but not yet one whose folder is unmounted or moved away."""
        is_deleted = (
            bool(mark.missing_since) and time.time() - mark.missing_since > _MISSING_SECONDS
        )
        with suppress(OSError):
            is_deleted |= os.stat(os.path.dirname(path)).st_ino == mark.folder
            is_deleted = is_deleted and not os.path.isfile(path)  # it was back just now
        if is_deleted:
            self._mark(path, None)
        elif not mark.missing_since:
            self._mark(path, mark._replace(missing_since=time.time()))

    def _mark(self, path: str, mark: Mark | None) -> Mark | None:
        if mark:
            self.marks[path] = mark
        else:
            del self.marks[path]
        self._report(path, mark, False)
        return mark
