"""Noticing, through inotify, that a path may now lead to other contents."""

import errno
import os
import stat
from collections.abc import Iterator
from enum import Enum

from inotify_simple import INotify, flags

from schedd.config.folder import DEFAULTS, is_leftover
from schedd.config.trust import distrust

_ITSELF = flags.MOVE_SELF | flags.DELETE_SELF
_CONTENTS = _ITSELF | flags.ATTRIB | flags.CLOSE_WRITE
_ARRIVALS = flags.CREATE | flags.MOVED_TO
_ENTRIES = _CONTENTS | _ARRIVALS | flags.DELETE | flags.MOVED_FROM
_MOST_LINKS = 40


class Scope(Enum):
    EVERYTHING = "everything"
    FOLDER = "an entry of jobs.d, or of a sub-folder that counts"


EVERYTHING, FOLDER = Scope.EVERYTHING, Scope.FOLDER
Tag = str | Scope  # what to look at again: a job file, or more


class Watcher:
    def __init__(self) -> None:
        self.is_partial = False  # a limit of the kernel's was reached, so changes may be missed
        try:
            self._inotify = INotify(nonblocking=True)
        except OSError:
            self._inotify, self.is_partial = None, True
        self._source = self._inotify or os.fdopen(os.eventfd(0), "rb")  # which is never readable
        # Watch -> the entry that matters ("" for the watched thing itself) -> tags.
        self._interests: dict[int, dict[str, set[Tag]]] = {}
        self._prefixes: dict[int, set[str]] = {}  # of the folders that hold jobs, by their watches

    def fileno(self) -> int:
        return int(self._source.fileno())

    def close(self) -> None:
        self._source.close()

    def watch_jobs_folder(self, folder: str) -> None:
        self.follow(folder, EVERYTHING)
        self._watch_entries(folder, "")

    def watch_subfolder(self, folder: str, prefix: str) -> None:
        """Watch its files if it counts, and in any case for whether it does."""
        if not os.path.isfile(folder):
            self.follow(f"{folder}/{DEFAULTS}", EVERYTHING)
        if os.path.lexists(f"{folder}/{DEFAULTS}"):
            self._watch_entries(folder, prefix)

    def _watch_entries(self, folder: str, prefix: str) -> None:
        watch = self._add(os.path.realpath(folder), _ENTRIES, "", EVERYTHING)
        self._prefixes.setdefault(watch, set()).add(prefix)

    def follow(self, path: str, tag: Tag, *, needs_trust: bool = True) -> None:
        """Watch each folder and link on the way to `path`, and the file at its end."""
        # A folder's attribute events include those of everything in it: too many to ask for
        # unless somebody has to mend the permissions.
        folder_events = _ITSELF | flags.ATTRIB if needs_trust and distrust(path) else _ITSELF
        here, links = "/", 0
        steps = path.split("/")[::-1]
        while steps and links < _MOST_LINKS:
            step = steps.pop()
            reached = os.path.normpath(os.path.join(here, step))
            if reached == here:
                continue
            if not os.path.lexists(reached):
                self._add(here, _ARRIVALS, step, tag)
            try:
                mode = os.lstat(reached).st_mode
                self._add(reached, folder_events if stat.S_ISDIR(mode) else _CONTENTS, "", tag)
                if stat.S_ISLNK(mode):
                    target, links = os.readlink(reached), links + 1
                    steps += target.split("/")[::-1]
                    reached = "/" if target.startswith("/") else here
            except OSError:
                return
            here = reached

    def changes(self) -> Iterator[tuple[Tag, str, bool]]:
        """For each: its tag, its path in jobs.d if that is FOLDER, and whether it is new."""
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            is_new = bool(event.mask & flags.CREATE)
            if event.mask & flags.Q_OVERFLOW:
                yield EVERYTHING, "", False
            if event.name and event.wd in self._prefixes and not is_leftover(event.name):
                for prefix in tuple(self._prefixes[event.wd]):
                    scope = EVERYTHING if event.mask & flags.ISDIR else FOLDER
                    yield scope, prefix + event.name, is_new
            for tag in tuple(self._interests.get(event.wd, {}).get(event.name, ())):
                yield tag, "", is_new
            if event.mask & flags.IGNORED:
                self._interests.pop(event.wd, None)
                self._prefixes.pop(event.wd, None)

    def _add(self, path: str, mask: int, entry: str, tag: Tag) -> int:
        if self._inotify is None:
            return -1
        try:
            watch: int = self._inotify.add_watch(path, mask | flags.MASK_ADD | flags.DONT_FOLLOW)
        except OSError as error:
            self.is_partial |= error.errno == errno.ENOSPC
            return -1
        self._interests.setdefault(watch, {}).setdefault(entry, set()).add(tag)
        return watch
