"""What moves between another scheduler and schedd, and the record of it."""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from schedd.config.trust import distrust
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.switch import files
from schedd.system.processes import boot_id

State = Literal["on", "off", "gone"]
Phase = Literal["switching", "switched", "undoing"]


@dataclass
class Move:
    """A job and its original."""

    job: str
    source: str  # what was imported, which may be a copy of `location`
    location: str  # what holds the original, such as a crontab
    key: str  # finds the original there; only `Originals` reads it
    times: dict[str, Any]  # the original's schedule, timezone and jitter, as a job's values
    id: str = field(default_factory=lambda: os.urandom(4).hex())
    # Any phase but "switched" means that a command was interrupted, in that boot and at that time.
    phase: Phase = "switching"
    boot: str = ""
    since: float = 0
    # If the original can tell: it has run the slots up to here, and a later one may be owed.
    served: float | None = None


class Originals(Protocol):
    """The other scheduler. A change of one location is atomic, or raises ScheddError."""

    name: str

    def read(self, location: str) -> str:
        """Return the text to keep as a backup."""

    def states(self, location: str, moves: list[Move]) -> dict[str, State]:
        """Return the state of each move's original, by the move's id."""

    def turn_off(self, location: str, moves: list[Move]) -> None: ...

    def turn_on(self, location: str, moves: list[Move]) -> None: ...


class Record:
    """The moves from one scheduler. Each is saved before its first step."""

    def __init__(self, instance: Instance, scheduler: str) -> None:
        self.folder = _folder(instance)
        self._path = str(self.folder / f"{scheduler}.json")
        self.moves: dict[str, Move] = {}
        if os.path.exists(self._path):
            try:
                stored = [Move(**fields) for fields in json.loads(files.read(self._path))]
            except (ValueError, TypeError):
                raise ScheddError(f"{self._path} is damaged: restore it from a backup") from None
            self.moves = {move.id: move for move in stored}

    def save(self) -> None:
        files.replace(self._path, json.dumps([*map(asdict, self.moves.values())], indent=1))

    def begin(self, moves: list[Move], phase: Phase) -> None:
        """Save the record with these moves as begun now."""
        for move in moves:
            move.phase, move.boot, move.since = phase, boot_id(), time.time()
            self.moves[move.id] = move
        self.save()

    def remove(self, moves: list[Move]) -> None:
        """Save the record without these moves."""
        for move in moves:
            self.moves.pop(move.id, None)
        self.save()

    def back_up(self, location: str, text: str) -> str:
        """Keep a copy of what is about to change, and return its path."""
        name = re.sub(r"\W+", "_", location).strip("_")[-50:]
        stem = f"{name}.{time.strftime('%Y%m%dT%H%M%S')}"
        path = self.folder / stem
        while path.exists():
            path = self.folder / f"{stem}.{os.urandom(2).hex()}"
        files.replace(str(path), text)
        return str(path)


@contextmanager
def locked(instance: Instance, scheduler: str) -> Iterator[Record]:
    """Give the record to one command at a time."""
    folder = _folder(instance)
    try:
        folder.mkdir(0o700, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise ScheddError(f"cannot use {folder}: {error.strerror}") from None
    try:
        if reason := distrust(folder):  # the record says which files to change
            raise ScheddError(f"{folder} is not trusted: {reason}")
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Record(instance, scheduler)
    finally:
        os.close(descriptor)


def interrupted(instance: Instance) -> Iterator[tuple[str, str]]:
    """Yield the record and a warning for each unfinished move, as far as this user can tell."""
    with suppress(OSError, ScheddError):
        for path in _folder(instance).glob("*.json"):
            for move in Record(instance, path.stem).moves.values():
                if move.phase != "switched":
                    yield (
                        str(path),
                        f'the switch of "{move.job}" was interrupted, so it may run neither here '
                        f"nor under {path.stem}. Run the import again, with --switch or --undo",
                    )


def _folder(instance: Instance) -> Path:
    return instance.config / "switched"
