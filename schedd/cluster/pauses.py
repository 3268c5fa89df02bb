"""Keeping this host's pauses the same as the cluster's."""

from collections.abc import Iterable

from schedd.cluster.coordinator import RedisCoordinator
from schedd.cluster.messages import Pause
from schedd.engine.api import Engine


def follow(
    engine: Engine, coordinator: RedisCoordinator, pauses: dict[str, str], names: Iterable[str]
) -> None:
    """Pause or resume each of these jobs, as the cluster's `pauses` say."""
    for name in names:
        job = engine.job(name)
        if job and not coordinator.shares(job):
            continue
        if name not in pauses:  # also with no file, or the job would come back paused
            engine.resume(name, "cluster")
        elif job:
            engine.pause(name, pauses[name], "cluster")


def push(
    engine: Engine, coordinator: RedisCoordinator, pauses: dict[str, str], names: Iterable[str]
) -> None:
    """Send these jobs' pauses that the cluster lacks, as those from before they were shared."""
    for name in names:
        job, state = engine.job(name), engine.job_state(name)
        is_paused = state is not None and state.paused_at is not None
        if job and state and is_paused and coordinator.shares(job) and name not in pauses:
            coordinator.outgoing.append(Pause(name, state.pause_reason))
