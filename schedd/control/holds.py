"""Files by which each live `run-once` tells the daemon, or the next daemon, that it has a place."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from schedd.instance import Instance
from schedd.runner import processes


class Hold(NamedTuple):
    job: str
    lock: str | None
    pid: int
    pid_start: int
    boot: str


def write(instance: Instance, job: str, lock: str | None) -> Path:
    pid = os.getpid()
    hold = Hold(job, lock, pid, processes.start_time(pid) or 0, processes.boot_id())
    draft = instance.holds / f"{pid}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(hold, file)
    return draft.rename(instance.holds / f"{pid}.json")


def live(instance: Instance) -> list[Hold]:
    """Clears away the files of processes that have ended."""
    holds = []
    for path in instance.holds.glob("*.json"):
        try:
            hold = Hold(*json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError):  # just ended, or emptied by a power cut
            continue
        if hold.boot == processes.boot_id() and processes.is_alive(hold.pid, hold.pid_start):
            holds.append(hold)
        else:
            path.unlink(missing_ok=True)
    return holds
