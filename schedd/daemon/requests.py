"""Answering a request in the daemon, and the operations that are about the daemon itself."""

import os
from contextlib import suppress
from typing import Any

from schedd import __version__
from schedd.control import origin
from schedd.control.access import Access
from schedd.control.dispatch import note_origin, perform
from schedd.control.handlers import OPERATIONS
from schedd.control.operation import Caller, DaemonContext, Operation, Steps, operation
from schedd.control.replies import Reloaded
from schedd.daemon.callers import on_behalf
from schedd.daemon.loop import NEVER
from schedd.daemon.scheduler import Scheduler
from schedd.daemon.server import Peer
from schedd.errors import InvalidRequest, ScheddError


def answer(scheduler: Scheduler, caller: Peer, request: dict[str, Any]) -> Steps[Any]:
    name = request.pop("op", None)
    if (asked := OPERATIONS.get(name) if type(name) is str else None) is None:
        raise InvalidRequest(
            f"The daemon (version {__version__}) does not know {ascii(name)[:80]}. Restart it."
        )
    while not scheduler.is_ready and not (asked.works_while_starting and caller.is_owner):
        yield NEVER
        if caller.is_gone:
            return None
    if not caller.is_owner:
        yield from scheduler.callers.identify(caller, asked.access)
        if caller.is_gone:
            return None
    note_origin(caller, claim := request.pop(origin.FIELD, None))
    if caller.is_owner and isinstance(claim, dict) and "ids" in claim:
        caller = on_behalf(caller, claim["ids"])
        yield from scheduler.callers.identify(caller, asked.access)
        if caller.is_gone:
            return None
    if asked.is_action and scheduler.reloader.may_be_behind(request.get("job")):
        yield from _wait_for_files(scheduler, asked, request)
        if caller.is_gone:
            return None
    context: DaemonContext = scheduler
    return (yield from perform(context, caller, asked, request, is_offline=False))


def _wait_for_files(scheduler: Scheduler, asked: Operation, request: dict[str, Any]) -> Steps[None]:
    """Let helpers read the file of the request's job, which its handler cannot wait for."""
    with suppress(ScheddError):  # the handler meets it again, after the caller's rights are checked
        given = asked.parameters.check(request)
        run = scheduler.store.get(given["run"]) if "run" in given else None
        names = given.get("job"), run and run.job
        yield from scheduler.reloader.wait_for_files([it for it in names if it])


def identify(scheduler: Scheduler, caller: Peer, access: Access) -> Steps[None]:
    """Find the caller's rights ahead of `answer`."""
    while not (caller.is_owner or scheduler.is_ready):
        yield NEVER
    if not caller.is_owner:
        yield from scheduler.callers.identify(caller, access)


@operation(access=Access.VIEWER, is_action=False)
def read(scheduler: Scheduler, caller: Any) -> None:
    """Hand the connection to a process that serves the reports."""
    scheduler.readers.take(caller)


@operation(access=Access.READER, is_action=False, works_while_starting=True)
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


@operation(is_action=False)
def has_followers(scheduler: Scheduler, caller: Caller, *, job: str) -> bool | None:
    """Whether an enabled job depends on this one. None unless every file is read."""
    loader, reloader = scheduler.catalog.loader, scheduler.reloader
    reloader.on_change()
    if reloader.may_be_behind(job) or reloader.folder_error:
        return None
    others = (loader.jobs[name] for name in loader.related)
    return any(it.enabled and job in it.depends_on for it in others)


@operation(access=Access.ADMIN)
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
