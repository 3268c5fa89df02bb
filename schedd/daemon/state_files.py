"""Noticing that the state's files are no longer the ones that the daemon has open."""

import os
import time
from contextlib import suppress
from pathlib import Path

from schedd.daemon.inotify import EVERYTHING, Watcher
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.store.database import Database, is_backup

_RECHECK_SECONDS = 0.05


class StateLost(ScheddError):
    """The daemon must exit: what it would store from now on, no later daemon would find."""


class Files:
    """Paths, and the files that they lead to now."""

    def __init__(self, *paths: Path) -> None:
        self._identities = {path: _identity(path) for path in paths}

    def check(self) -> None:
        for path, identity in self._identities.items():
            if (found := _identity(path)) != identity or found is None:
                raise _lost(path, "replaced" if found else "deleted or moved")


class StateFiles:
    """inotify tells of a change before any request that follows it is read, at no cost to those."""

    def __init__(self, instance: Instance, database: Database) -> None:
        self._database = database
        side_files = [Path(f"{database.path}{suffix}") for suffix in ("-wal", "-shm")]
        paths = instance.state, database.path, *side_files, instance.daemon_lock, instance.socket
        self.watcher = Watcher()
        for path in paths:
            self.watcher.follow(str(path), EVERYTHING, needs_trust=False)
        self._files = Files(*paths)
        self._next_check = 0.0

    def on_change(self) -> None:
        if list(self.watcher.changes()):
            self._files.check()
            path = self._database.path
            if (is_empty := not path.stat().st_size) or is_backup(path):
                self._database.abandon()
                raise _lost(path, "emptied" if is_empty else "overwritten with a backup")

    def check(self) -> None:
        """Call between a commit and its effects. It covers a long turn, and a mount on top."""
        if (now := time.monotonic()) >= self._next_check or self.watcher.is_partial:
            self._next_check = now + _RECHECK_SECONDS
            self._files.check()


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def _lost(path: Path, how: str) -> StateLost:
    advice = "Put the state back, or use `schedd restore`, and start the daemon again."
    if path.suffix in (".lock", ".sock"):
        advice = "Nothing is lost: start the daemon again."
    return StateLost(
        f"{path} was {how} while the daemon ran, so it has stopped. Jobs that are running go on. "
        + advice
    )
