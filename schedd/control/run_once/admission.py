"""Capacity for a `run-once`, so that it and the daemon's runs keep to the same limits."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from schedd.config.job import Job
from schedd.config.limits import Holder, Resource, first_full, resources, run_once_resources
from schedd.config.settings import Settings
from schedd.control.connection import Connection
from schedd.control.run_once import holds
from schedd.control.state.owner import as_owner
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.runner import journal
from schedd.system import processes

_REPLY_SECONDS = 15


class NoCapacity(ScheddError):
    def __init__(self, job: str, obstacle: str) -> None:
        super().__init__(
            f'"{job}" cannot start now: it would have to wait for {obstacle}. '
            "Try later, or use --force."
        )
        self.obstacle = obstacle


@contextmanager
def admit(instance: Instance, job: Job, settings: Settings, *, force: bool) -> Iterator[int]:
    """Hold capacity for the job, and yield the descriptor of the hold's file.

    Raises NoCapacity if there is no capacity, and OSError if the state cannot be written.
    """
    with as_owner(instance), _one_at_a_time(instance):
        # First the hold: a daemon that is not there to be told will read it as it starts.
        path, descriptor = holds.write(instance, job.name, job.lock)
        try:
            with Connection(instance, _REPLY_SECONDS) as daemon:
                obstacle = daemon.request("hold", pid=os.getpid(), concurrency=job.concurrency)
        except ScheddError:
            obstacle = _obstacle_on_disk(instance, job, settings)
        if obstacle and not force:
            os.close(descriptor)
            path.unlink()
            raise NoCapacity(job.name, obstacle)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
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
    """What is in the job's way, among the processes that the holds and the journals name."""
    # By process, since a warm worker's batch counts once.
    others = {it.holder: (Holder(it.job, None), it.lock) for it in holds.live(instance)}
    others.pop(processes.identity(os.getpid()), None)
    for runner in journal.runner_ids(instance.runners):
        snapshot = journal.read_journal(instance.runners, runner)
        for start, name, lock in snapshot.live:
            if snapshot.complete and processes.is_alive(start.pid, start.pid_start):
                others.setdefault((start.pid, start.pid_start), (Holder(name, start.run), lock))
    # The run of a file of steps has no process, but a step that the daemon started shows it.
    step = next((it for it, _ in others.values() if it.run and it.job in job.steps), None)
    users = [*others.values(), *([(Holder(job.name, step.run), None)] if step else [])]

    def holders(resource: Resource) -> list[Holder]:
        return [it for it, lock in users if resource in resources(it.job, lock)]

    return first_full(run_once_resources(job.name, job.lock), holders, job.concurrency, settings)
