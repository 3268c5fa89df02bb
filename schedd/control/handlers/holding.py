"""Reserving capacity for a `run-once`."""

import time

from schedd.control.operation import Caller, DaemonContext, Steps, operation
from schedd.errors import NotFound

_SETTLE_SECONDS = 10


@operation(is_action=False)
def hold(
    context: DaemonContext, caller: Caller, *, pid: int, concurrency: int
) -> Steps[str | None]:
    """Count a `run-once` that has written its hold. Returns what is in its way, if anything."""
    engine, holds = context.engine, context.holds
    holds.refresh()
    allocation = holds.allocation_of(pid)
    deadline = time.monotonic() + _SETTLE_SECONDS
    while allocation and not engine.is_settled(allocation) and time.monotonic() < deadline:
        yield deadline
        allocation = holds.allocation_of(pid)  # it may have been killed meanwhile
    if allocation is None:
        raise NotFound("The daemon cannot see this process. Is it in another container?")
    obstacle, job = engine.obstacle_to(allocation, concurrency), engine.job(allocation.name)
    if not obstacle and context.cluster and job:
        return (yield from context.cluster.obstacle_to(pid, job))
    return obstacle
