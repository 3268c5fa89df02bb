"""All that the daemon asks of jobs.d and schedd.toml. It is done in the loop or in a helper.

Nothing here touches a path before `_obstacle` has cleared it.
"""

import os
import time
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from schedd.config import folder
from schedd.config.loader import Reading, read_file, refusal
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings, load_settings
from schedd.config.sources import BEING_WRITTEN, TakesLong, is_up_to_date, unstamp
from schedd.config.trust import TrustCache, distrust
from schedd.daemon.inotify import EVERYTHING, Watches
from schedd.instance import Instance
from schedd.system.files import is_being_written
from schedd.system.mounts import Mounts

LARGE_FILES = "large files"  # stands for a mount, as a reason to need a helper
_LARGE = 16 * 1024  # bytes; a megabyte of TOML takes a second to parse
_BATCH_SECONDS, _HELPERS_BATCH_SECONDS = 0.004, 0.05
_FILE_SECONDS = 0.04  # a small file may still have many instances, each with a costly schedule


class NeedsHelper(Exception):
    """The task has come to a path on this mount, which it may not touch here."""

    def __init__(self, mount: str, path: str) -> None:
        super().__init__(mount, path)
        self.mount, self.path = mount, path


class SettingsFound(NamedTuple):
    settings: Settings | None = None
    error: str | None = None
    is_missing: bool = False
    is_open: bool = False  # for writing
    is_blocked: bool = False  # by a mount that does not answer


class FolderFound(NamedTuple):
    listing: folder.Listing | None
    error: str = ""
    distrust: str | None = None
    is_blocked: bool = False


class Wanted(NamedTuple):
    file: str
    stamp: str | None  # it is not read if it still has this
    path: str = ""  # if a listing has given it
    may_be_link: bool = True


class FileFound(NamedTuple):
    file: str
    paths: list[str] | None  # None if its folder does not answer
    reading: Reading | None = None
    is_blocked: bool = False


class Disk:
    """Its methods raise NeedsHelper for any unsafe mount that is neither `passable` nor `dead`."""

    def __init__(
        self,
        instance: Instance,
        mounts: Mounts,
        watches: Watches,
        trust: TrustCache,
        dead: Mapping[str, str],
        passable: Collection[str] = (),
    ) -> None:
        self._instance, self._jobs = instance, str(instance.jobs)
        self._mounts, self._watches, self._trust = mounts, watches, trust
        self._dead, self._passable = dead, passable
        self._obstacles: dict[str, str] = {}  # by path

    def settings(self) -> SettingsFound:
        path = str(self._instance.settings_file)
        if obstacle := self._obstacle(path):
            return SettingsFound(error=f"{path}: cannot be read: {obstacle}", is_blocked=True)
        self._watches.follow(path, EVERYTHING)
        if is_being_written(path):
            return SettingsFound(error=str(ConfigError(path, [BEING_WRITTEN])), is_open=True)
        try:
            is_missing = not os.path.lexists(path)
            return SettingsFound(load_settings(self._instance), is_missing=is_missing)
        except ConfigError as problem:
            return SettingsFound(error=str(problem))

    def folder(self) -> FolderFound:
        """List jobs.d, and watch each folder before it is listed."""

        def enter(path: str, prefix: str) -> str:
            if not (obstacle := self._obstacle(f"{path}/{folder.DEFAULTS}")):
                self._watches.watch_subfolder(path, prefix)
            return obstacle

        if obstacle := self._obstacle(self._jobs):
            return FolderFound(None, obstacle, is_blocked=True)
        self._watches.watch_jobs_folder(self._jobs)
        reason = distrust(self._jobs)
        try:
            listing = folder.scan(self._jobs, enter)
        except OSError as error:
            return FolderFound(None, str(error.strerror), reason)
        return FolderFound(listing, "", reason, any(self._obstacles.values()))

    def files(self, wanted: Sequence[Wanted], settings: Settings) -> list[FileFound]:
        """Look at as many of these as a turn has time for, and at least at the first."""
        seconds = _HELPERS_BATCH_SECONDS if self._passable else _BATCH_SECONDS
        found, end = [], time.monotonic() + seconds
        for each in wanted:
            try:
                found.append(self._file(each, settings))
            except NeedsHelper:
                if not found:
                    raise
                break
            if time.monotonic() > end:
                break
        if any(it.reading and it.reading.error for it in found):
            self._watches.follow(self._jobs, EVERYTHING)  # the cause may be in a folder above
        return found

    def _file(self, wanted: Wanted, settings: Settings) -> FileFound:
        file, prefix = wanted.file, folder.prefix_of(wanted.file)
        if self._obstacle(f"{self._jobs}/{prefix}{folder.DEFAULTS}" if prefix else self._jobs):
            return FileFound(file, None)
        paths = [wanted.path] if wanted.path else folder.files_of(self._instance, file)
        if len(paths) != 1:
            return FileFound(file, paths)
        path = paths[0]
        try:
            if wanted.may_be_link and os.path.islink(path):
                self._follow(file, path)
            if wanted.stamp and self._is_up_to_date(file, path, wanted.stamp):
                return FileFound(file, paths)
            reading = self._read(file, path, prefix, settings)
        except ConfigError as error:
            return FileFound(file, paths, refusal(path, error.problems[0], prefix), True)
        is_blocked = reading.error and any(map(self._obstacle, unstamp(reading.signature)[1]))
        return FileFound(file, paths, reading, bool(is_blocked))

    def _read(self, file: str, path: str, prefix: str, settings: Settings) -> Reading:
        self._check_size(path)
        guard, seconds = partial(self._guard, file), None if self._passable else _FILE_SECONDS
        try:
            return read_file(path, settings, self._trust, prefix, guard, seconds)
        except TakesLong:
            raise self._too_large(path) from None

    def _is_up_to_date(self, file: str, path: str, stamp: str) -> bool:
        try:
            for source in unstamp(stamp)[1]:
                self._follow(file, source)
        except ConfigError:
            return False
        return is_up_to_date(path, stamp, self._trust)

    def _guard(self, file: str, source: str) -> None:
        self._follow(file, source)
        self._check_size(source)

    def _follow(self, file: str, path: str) -> None:
        """Watch a path on behalf of a job file. Raises ConfigError if it must not be touched."""
        if obstacle := self._obstacle(path):
            raise ConfigError(path, [f"cannot be read: {obstacle}"])
        if not folder.is_defaults(path):  # those are watched with their folder
            self._watches.follow(path, file)

    def _check_size(self, path: str) -> None:
        try:
            is_for_helper = not self._passable and os.stat(path).st_size > _LARGE
        except OSError:
            return
        if is_for_helper:
            raise self._too_large(path)

    def _too_large(self, path: str) -> Exception:
        if LARGE_FILES in self._dead:
            return ConfigError(path, [f"cannot be read: {self._dead[LARGE_FILES]}"])
        return NeedsHelper(LARGE_FILES, "/")

    def _obstacle(self, path: str) -> str:
        """Why the path must not be touched, or nothing."""
        if path not in self._obstacles:
            mount = self._mounts.unsafe_mount(path, self._passable)
            if mount and mount not in self._dead:
                raise NeedsHelper(mount, path)
            self._obstacles[path] = self._dead[mount] if mount else ""
        return self._obstacles[path]
