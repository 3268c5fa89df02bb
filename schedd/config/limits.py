"""The resources that a job's process holds while it runs, and the capacity of each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from schedd.config.settings import Settings
from schedd.model import is_delivery

# ("job", name), ("lock", name) or HOST.
Resource = tuple[str, str]
HOST: Resource = ("host", "")


class Holder(NamedTuple):
    job: str
    run: int | None  # None for a `run-once`


def resources(job: str, lock: str | None) -> tuple[Resource, ...]:
    """What a process of the job holds. The job's own resource is the first."""
    if is_delivery(job):  # alerts must go out when hung jobs fill `max_running`
        return (("job", job),)
    return (("job", job), ("lock", lock), HOST) if lock else (("job", job), HOST)


def run_once_resources(job: str, lock: str | None) -> tuple[Resource, ...]:
    return tuple(resource for resource in resources(job, lock) if resource != HOST)


def capacity_of(resource: Resource, concurrency: int, settings: Settings) -> int:
    """How many may hold the resource. `concurrency` is that of the job, if it is a job's own."""
    kind, name = resource
    if kind == "job":
        return concurrency
    return settings.locks.get(name, 1) if kind == "lock" else settings.max_running


def describe(resource: Resource, oldest: Holder, settings: Settings) -> str:
    """What a run waits for when the resource is full."""
    kind, name = resource
    if kind == "host":
        return f"max_running ({settings.max_running})"
    holder = "a run-once" if oldest.run is None else f"run {oldest.run}"
    return holder if kind == "job" else f'lock "{name}", held by {holder} of {oldest.job}'


def first_full(
    needed: Sequence[Resource],
    holders: Callable[[Resource], Sequence[Holder]],
    concurrency: int,
    settings: Settings,
) -> str | None:
    """The description of the first needed resource that its holders have used up."""
    for resource in needed:
        if len(held := holders(resource)) >= capacity_of(resource, concurrency, settings):
            return describe(resource, held[0], settings)
    return None
