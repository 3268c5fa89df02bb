"""Noticing, through inotify, that a path may now lead to other contents."""

import ctypes
import errno
import os
import stat
from collections import deque
from collections.abc import Iterator
from enum import Enum
from itertools import islice

from inotify_simple import Event, INotify, flags

from schedd.config.folder import DEFAULTS, is_leftover
from schedd.config.trust import distrust

_ITSELF = flags.MOVE_SELF | flags.DELETE_SELF
_CONTENTS = _ITSELF | flags.ATTRIB | flags.CLOSE_WRITE
_ARRIVALS = flags.CREATE | flags.MOVED_TO
_ENTRIES = _CONTENTS | _ARRIVALS | flags.DELETE | flags.MOVED_FROM
_MOST_LINKS = 40
_EVENTS_KEPT = 1024

_libc = ctypes.CDLL(None, use_errno=True)


class Scope(Enum):
    EVERYTHING = "everything"
    FOLDER = "an entry of jobs.d, or of a sub-folder that counts"


EVERYTHING, FOLDER = Scope.EVERYTHING, Scope.FOLDER
Tag = str | Scope  # what to look at again: a job file, or more
Change = tuple[Tag, str, bool]  # with its path in jobs.d if that is FOLDER, and whether it is new


class Watches:
    """Adds watches to an inotify descriptor, and knows what each is for.

    To add one touches its path, so a helper process may do it, for `Watcher.adopt`.
    """

    def __init__(self, descriptor: int | None) -> None:
        self.descriptor = descriptor
        self.is_partial = False  # a limit of the kernel's was reached, so changes may be missed
        # Watch -> the entry that matters ("" for the watched thing itself) -> tags.
        self._interests: dict[int, dict[str, set[Tag]]] = {}
        self._prefixes: dict[int, set[str]] = {}  # of the folders that hold jobs, by their watches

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

    def _add(self, path: str, mask: int, entry: str, tag: Tag) -> int:
        if self.descriptor is None:
            return -1
        mask |= flags.MASK_ADD | flags.DONT_FOLLOW
        watch: int = _libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask)
        if watch < 0:
            self.is_partial |= ctypes.get_errno() == errno.ENOSPC
        else:
            self._interests.setdefault(watch, {}).setdefault(entry, set()).add(tag)
        return watch

    def _changes_by(self, event: Event) -> Iterator[Change]:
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


class Watcher(Watches):
    def __init__(self) -> None:
        try:
            self._inotify = INotify(nonblocking=True)
        except OSError:
            self._inotify = None
        super().__init__(self._inotify and self._inotify.fileno())
        self.is_partial = self._inotify is None
        self._source = self._inotify or os.fdopen(os.eventfd(0), "rb")  # which is never readable
        self.events_seen = 0
        self._latest: deque[Event] = deque(maxlen=_EVENTS_KEPT)

    def fileno(self) -> int:
        return int(self._source.fileno())

    def close(self) -> None:
        self._source.close()

    def changes(self) -> Iterator[Change]:
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            self.events_seen += 1
            self._latest.append(event)
            yield from self._changes_by(event)

    def adopt(self, added: Watches, events_seen: int) -> list[Change]:
        """Take over a helper's watches. Returns what they have reported since `events_seen`."""
        count = self.events_seen - events_seen
        events = reversed([*islice(reversed(self._latest), count)])
        missed = [change for event in events for change in added._changes_by(event)]
        if count > _EVENTS_KEPT and added._interests:
            missed.append((EVERYTHING, "", False))
        for watch, entries in added._interests.items():
            for entry, tags in entries.items():
                self._interests.setdefault(watch, {}).setdefault(entry, set()).update(tags)
        for watch, prefixes in added._prefixes.items():
            self._prefixes.setdefault(watch, set()).update(prefixes)
        self.is_partial |= added.is_partial
        return missed
