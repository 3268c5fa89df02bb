"""Answering a request in the daemon, and the two operations that are about the daemon itself."""

import os
from types import GeneratorType
from typing import Any

from schedd import __version__
from schedd.control.access import Role
from schedd.control.handlers import OPERATIONS
from schedd.control.operation import Caller, DaemonContext, Steps, operation
from schedd.control.replies import Reloaded
from schedd.daemon.loop import NEVER
from schedd.daemon.scheduler import Scheduler
from schedd.errors import InvalidRequest, PermissionDenied


def answer(scheduler: Scheduler, caller: Caller, request: dict[str, Any]) -> Steps[Any]:
    name = request.pop("op", None)
    if (asked := OPERATIONS.get(name) if type(name) is str else None) is None:
        raise InvalidRequest(
            f"The daemon (version {__version__}) does not know {ascii(name)[:80]}. Restart it."
        )
    if not (caller.is_owner or asked.access.admits(Role.ENQUEUER)):
        raise PermissionDenied("Permission denied: only the daemon's user may do this. Use sudo.")
    arguments = asked.parameters.check(request)
    while not scheduler.is_ready and not asked.works_while_starting:
        yield NEVER
        if caller.is_gone:
            return None
    context: DaemonContext = scheduler
    reply = asked.handler(context, caller, **arguments)
    return (yield from reply) if isinstance(reply, GeneratorType) else reply


@operation(is_action=False, works_while_starting=True)
def status(scheduler: Scheduler, caller: Caller) -> dict[str, Any]:
    """Report what only a live daemon knows."""
    return {
        "pid": os.getpid(),
        "version": __version__,
        "since": scheduler.since,
        "ready": scheduler.is_ready,
        "faults": scheduler.faults(),
        **({"cluster": scheduler.cluster.report()} if scheduler.cluster else {}),
    }


@operation()
def reload(scheduler: Scheduler, caller: Caller) -> Steps[Reloaded]:
    """Read every file again, and report what changed."""
    changes = sorted((yield from scheduler.reload()).items())
    catalog, reloader = scheduler.catalog, scheduler.reloader
    return {
        "added": [name for name, change in changes if change == "added"],
        "changed": [name for name, change in changes if change == "changed"],
        "removed": [name for name, change in changes if change == "removed"],
        "jobs": len(catalog.loader.definitions),
        "broken": catalog.conflicts | catalog.errors,
        "errors": [*filter(None, (reloader.settings_error, reloader.folder_error))],
    }
