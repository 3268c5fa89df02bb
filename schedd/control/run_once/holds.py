"""Files by which each `run-once` tells the daemon, or the next daemon, what capacity it uses.

The first line of a file describes the `run-once`. Each further line names a process that it has
started, so that the hold lasts as long as the job even if `run-once` itself is killed.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from schedd.instance import Instance
from schedd.system import processes
from schedd.system.processes import Identity


class Hold(NamedTuple):
    job: str
    lock: str | None
    holder: Identity  # the `run-once`
    started: list[Identity]

    def is_live(self) -> bool:
        return any(processes.is_alive(*process) for process in (self.holder, *self.started))


def write(instance: Instance, job: str, lock: str | None) -> tuple[Path, int]:
    """Write this process's hold. Returns its path, and a descriptor for adding lines to it."""
    pid, start = processes.identity(os.getpid())
    draft = instance.holds / f"{pid}-{start}.new"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    with open(descriptor, "w", closefd=False) as file:
        print(json.dumps([job, lock, pid, start, processes.boot_id()]), file=file)
    return draft.rename(draft.with_suffix(".json")), descriptor


def live(instance: Instance) -> list[Hold]:
    """The holds that still have a process. The files of the others are deleted."""
    holds = []
    for path in instance.holds.glob("*.json"):
        hold = _read(path)
        if hold and not hold.is_live():
            hold = _read(path)  # it may have started the job and died since the first reading
        if hold and hold.is_live():
            holds.append(hold)
        else:
            path.unlink(missing_ok=True)
    return holds


def _read(path: Path) -> Hold | None:
    try:
        first, *others = path.read_bytes().split(b"\n")
        job, lock, pid, start, boot = json.loads(first)
        started = [tuple(json.loads(line)) for line in others[:-1]]  # the last is not whole yet
    except (FileNotFoundError, ValueError):  # just ended, or emptied by a power cut
        return None
    return Hold(job, lock, (pid, start), started) if boot == processes.boot_id() else None
