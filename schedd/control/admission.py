"""Room for a `run-once`: it starts beside no live run, and no run starts beside it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control import holds
from schedd.control.connection import Connection
from schedd.control.owner import as_owner
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.runner import journal, processes

_REPLY_SECONDS = 15


@contextmanager
def place_for(instance: Instance, job: Job, settings: Settings, *, force: bool) -> Iterator[None]:
    """Raises ScheddError if there is no room, and OSError if the state cannot be written."""
    with as_owner(instance), _one_at_a_time(instance):
        # First the hold: a daemon that is not there to be told will read it as it starts.
        path = holds.write(instance, job.name, job.lock)
        try:
            with Connection(instance, _REPLY_SECONDS) as daemon:
                obstacle = daemon.request("hold", pid=os.getpid(), concurrency=job.concurrency)
        except ScheddError:
            obstacle = _obstacle_on_disk(instance, job, settings)
        if obstacle and not force:
            path.unlink()
            raise ScheddError(
                f'"{job.name}" has no room: it would have to wait for {obstacle}. '
                "Try later, or use --force."
            )
    try:
        yield
    finally:
        with suppress(OSError), as_owner(instance):
            path.unlink()


@contextmanager
def _one_at_a_time(instance: Instance) -> Iterator[None]:
    instance.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    instance.holds.mkdir(mode=0o700, exist_ok=True)
    folder = os.open(instance.holds, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _obstacle_on_disk(instance: Instance, job: Job, settings: Settings) -> str | None:
    # By process, since a warm worker's batch takes one place.
    others = {hold.pid: ("a run-once", hold.job, hold.lock) for hold in holds.live(instance)}
    others.pop(os.getpid(), None)
    for runner in journal.runner_ids(instance.runners):
        snapshot = journal.read_journal(instance.runners, runner)
        for start, name, lock in snapshot.live:
            if snapshot.complete and processes.is_alive(start.pid, start.pid_start):
                others.setdefault(start.pid, (f"run {start.run}", name, lock))
    of_job = [who for who, name, _ in others.values() if name == job.name]
    if len(of_job) >= job.concurrency:
        return of_job[0]
    of_lock = [f"{who} of {name}" for who, name, lock in others.values() if lock == job.lock]
    if job.lock and len(of_lock) >= settings.locks.get(job.lock, 1):
        return f'lock "{job.lock}", held by {of_lock[0]}'
    return None
