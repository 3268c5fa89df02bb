"""The capacity that `schedd run-once` holds, so that it counts against its job's limits."""

from itertools import takewhile

from schedd.config.limits import Holder, Resource, first_full, run_once_resources
from schedd.engine import capacity, launches
from schedd.engine.state import Allocation, EngineState


def hold(engine: EngineState, name: str, lock: str | None) -> Allocation:
    """Count a `run-once` against the job's limits, and disarm the slots that compete with it."""
    needs = run_once_resources(name, lock)
    allocation = Allocation(name, None, needs, {})
    for resource in needs:
        for other in capacity.holders(engine, resource):
            if other.at is not None:
                launches.disarm(engine, other)
    capacity.take(engine, allocation)
    return allocation


def is_settled(engine: EngineState, held: Allocation) -> bool:
    """Whether it is known which of the runs that compete with a hold have started."""
    competitors = (other for each in held.resources for other in capacity.holders(engine, each))
    return all(other.at is None for other in competitors)


def obstacle_to(engine: EngineState, held: Allocation, concurrency: int) -> str | None:
    """What took the capacity that the hold needs before it did, in words."""

    def earlier(resource: Resource) -> list[Holder]:
        before = takewhile(lambda other: other is not held, capacity.holders(engine, resource))
        return list(map(capacity.holder_of, before))

    return first_full(held.resources, earlier, concurrency, engine.settings)
