"""Noticing that the code which a worker has loaded is no longer what is on disk."""

from __future__ import annotations

import os
import sys
from os import listdir, stat, unlink
from time import clock_gettime_ns, time_ns

CLOCK_REALTIME_COARSE = 5  # the clock by which files are stamped


class Freshness:
    """Remembers the files that this process has loaded, to notice a deploy.

    In `packages` a new module counts too, since they may import whatever modules they find.
    """

    def __init__(self, folders: list[str], packages: list[str] | None = None) -> None:
        self.packages = tuple(f"{name}." for name in packages or ())
        self.listings: dict[str, set[str]] = {}
        self.folders = {path: self.stamp(path)[:2] for path in folders}
        self.files: dict[str, tuple[tuple[int, ...], str | None]] = {}
        self.seen = set(sys.modules)
        self.standard = os.path.dirname(os.__file__) + os.sep
        self.since = clock_gettime_ns(CLOCK_REALTIME_COARSE)

    @staticmethod
    def stamp(path: str) -> tuple[int, ...]:
        try:
            status = stat(path)
        except OSError:
            return (0, 0, 0, 0)
        return (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)

    def modules_in(self, folder: str, before: float = float("inf")) -> set[str]:
        """Its modules and packages, without those that may have come too late to be imported."""
        try:
            entries = listdir(folder)
        except OSError:
            return set()
        files = (it if "." in it else f"{it}/__init__.py" for it in entries)
        stamps = {it: self.stamp(f"{folder}/{it}")[3] for it in files if it.endswith(".py")}
        return {it for it, at in stamps.items() if at and not before <= at <= time_ns()}

    def note_imports(self) -> None:
        if len(sys.modules) == len(self.seen):
            return
        modules = sys.modules.copy()
        for name in modules.keys() - self.seen:
            try:  # not by getattr, which would set off a lazy import
                names = object.__getattribute__(modules[name], "__dict__")
            except AttributeError:
                continue
            if f"{name}.".startswith(self.packages):
                for folder in names.get("__path__", ()):
                    self.listings[folder] = self.modules_in(folder, self.since)
            path = names.get("__file__")
            if isinstance(path, str) and (
                "-packages" in path or not path.startswith(self.standard)
            ):
                stamp = self.stamp(path)
                # Written since the import began, it may differ from what was loaded.
                doubtful = self.since <= stamp[3] <= time_ns()
                self.files[path] = (() if doubtful else stamp, names.get("__cached__"))
        self.seen = set(modules)

    def is_stale(self) -> bool:
        self.note_imports()
        self.since = clock_gettime_ns(CLOCK_REALTIME_COARSE)
        changed = [cache for path, (old, cache) in self.files.items() if self.stamp(path) != old]
        # Python trusts its cache after an edit that kept the size, within the same second.
        for cache in filter(None, changed):
            if "__pycache__" in cache:
                try:  # noqa: SIM105  (contextlib is slow to import)
                    unlink(cache)
                except OSError:
                    pass
        if changed or any(self.modules_in(it) - old for it, old in self.listings.items()):
            return True
        return any(self.stamp(p)[:2] != old for p, old in self.folders.items())
