"""Finding the paths that match some patterns: by listing their folders, and through inotify."""

import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from inotify_simple import INotify, flags

from schedd.config.patterns import is_pattern
from schedd.config.triggers import ANY_DEPTH, resolved

# What is left of a pattern at a folder, as its parts between slashes.
Rest = tuple[str, ...]

_REMOVAL = int(flags.DELETE | flags.MOVED_FROM)
_ENTRIES = int(_REMOVAL | flags.CREATE | flags.MOVED_TO | flags.MOVE_SELF)
_CONTENTS = int(flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB)
_FOLDER_GONE = int(flags.MOVE_SELF | flags.IGNORED)


def _matches(name: str, part: str) -> bool:
    """Match as a shell does, which leaves out the hidden temporary files of rsync and editors."""
    return fnmatchcase(name, part) and (name[0] != "." or part[0] == ".")


class _Folder:
    """A folder, with what is left of each pattern: a file's name in it, or a path below it."""

    def __init__(self, path: str, rests: set[Rest], is_named: bool) -> None:
        self.path = path  # with a slash at its end
        self.is_named = is_named  # or else a wildcard led to it
        rests = rests | {rest[1:] for rest in rests if rest[0] == ANY_DEPTH}
        self.file_parts = [rest[0] for rest in rests if len(rest) == 1]
        self.deeper = [rest for rest in rests if len(rest) > 1]

    def wants(self, name: str) -> bool:
        return any(_matches(name, part) for part in self.file_parts)

    def rests_in(self, name: str, *, is_folder: bool) -> set[Rest]:
        return {
            rest if rest[0] == ANY_DEPTH else rest[1:]
            for rest in self.deeper
            if rest[0] == name or (is_folder and _matches(name, rest[0]))
        }


class Folders:
    """The folders that the patterns lead to.

    inotify has limits, and misses changes on a network mount. The next scan finds those.
    """

    def __init__(self, patterns: list[str]) -> None:
        self._patterns = patterns
        self._watched: dict[int, dict[str, _Folder]] = {}  # links can give a folder several paths
        self.inotify: INotify | None = None
        self.needs_scan = True
        self.problem: str | None = None  # of the latest scan

    def close(self) -> None:
        if self.inotify:
            self.inotify.close()

    def scan(self) -> Iterator[str | None]:
        """Each path that matches, by name. None stands for other work, so that it can be paced."""
        if self.inotify is None:
            with suppress(OSError):
                self.inotify = INotify(nonblocking=True)
        self.needs_scan, problem = False, None
        watched: dict[int, dict[str, _Folder]] = {}
        whole = {tuple(resolved(pattern).split("/")[1:]) for pattern in self._patterns}
        ahead = [_Folder("/", whole, is_named=True)]
        while ahead:
            folder = ahead.pop()
            if (watch := self._watch(folder)) is not None:  # first, or an arrival could go unseen
                watched.setdefault(watch, {})[folder.path] = folder
                self._watched.setdefault(watch, {})[folder.path] = folder
            try:
                names, folders = _list(folder)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                if folder.is_named:
                    problem = f"cannot list {folder.path}: {error.strerror}"
                continue
            for name in names:
                if name in folders and name in folder.file_parts and not is_pattern(name):
                    path = folder.path + name
                    problem = f'{path} is a folder. For its files, write "{path}/*"'
                yield folder.path + name if folder.wants(name) else None
            named = {rest[0] for rest in folder.deeper if not is_pattern(rest[0])}
            for name in sorted(named | folders, reverse=True):
                rests = folder.rests_in(name, is_folder=name in folders)
                is_named = folder.is_named and name in named
                # Past a wildcard, a link may be anyone's.
                if rests and (is_named or not os.path.islink(folder.path + name)):
                    ahead.append(_Folder(f"{folder.path}{name}/", rests, is_named))
                yield None
        for watch in self._watched.keys() - watched.keys():
            with suppress(OSError):
                assert self.inotify
                self.inotify.rm_watch(watch)
        self._watched, self.problem = watched, problem

    def changes(self) -> dict[str, bool]:
        """The paths that inotify has named since the last call, and whether each was removed."""
        changed: dict[str, bool] = {}
        for watch, mask, _, name in self.inotify.read(timeout=0) if self.inotify else ():
            if watch == -1 or (mask & _FOLDER_GONE and watch in self._watched):  # -1: an overflow
                self.needs_scan = True
            for folder in self._watched.get(watch, {}).values() if name else ():
                if folder.wants(name):
                    path = folder.path + name
                    changed[path] = changed.get(path, False) or bool(mask & _REMOVAL)
                if folder.deeper and folder.rests_in(name, is_folder=bool(mask & flags.ISDIR)):
                    self.needs_scan = True
        return changed

    def _watch(self, folder: _Folder) -> int | None:
        mask = _ENTRIES | flags.ONLYDIR | flags.MASK_ADD | (_CONTENTS if folder.file_parts else 0)
        with suppress(OSError):
            return int(self.inotify.add_watch(folder.path, mask)) if self.inotify else None
        return None


def _list(folder: _Folder) -> tuple[list[str], set[str]]:
    """The names in a folder, and those that are folders. One on the way need not be readable."""
    if not (folder.file_parts or any(is_pattern(rest[0]) for rest in folder.deeper)):
        os.stat(f"{folder.path}.")
        return [], set()
    with os.scandir(f"{folder.path}.") as entries:
        found = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
    return sorted(found), {name for name, is_folder in found.items() if is_folder}
