"""Calling a control operation once: through the daemon, or on the state if it works offline."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from schedd.control.connection import Connection, P, R
from schedd.errors import DaemonDown, NoAnswer, ScheddError
from schedd.instance import Instance
from schedd.system.coroutines import finish
from schedd.text import printable

# To a type checker, `operations.pause` is the definition, with its arguments and its reply. At run
# time it is only the name, since the definitions import the engine and a client must start quickly.
if TYPE_CHECKING:
    from schedd.control import handlers as operations
    from schedd.control.replies import Approved, Cancelled, Reloaded, Retried
else:

    class _Names:
        def __getattr__(self, name):
            setattr(self, name, name)
            return name

    operations = _Names()

__all__ = [
    "approve",
    "call",
    "call_by_name",
    "cancel",
    "operations",
    "pause",
    "reload",
    "resume",
    "retry",
    "trigger_request",
]

T = TypeVar("T")

# A reload, a cancel or a retry takes longer the more files or runs there are.
_LONG_REPLY_SECONDS = 1800
_ANSWER_SECONDS = 15
_LOCK_SECONDS = 15
_LONGEST_REASON = 1000
_PAUSE = 0.06


def call(instance: Instance, operation: Callable[P, R], /, *_: P.args, **arguments: P.kwargs) -> R:
    """Carry out one of `operations`."""
    reply: R = call_by_name(instance, str(operation), arguments)
    return reply


def call_by_name(instance: Instance, name: str, arguments: dict[str, Any]) -> Any:
    """Send a request to the daemon or, if that is down and the operation allows, run it here."""

    async def run_here(work: Callable[[Instance], T]) -> T:
        return work(instance)

    return finish(carry_out(instance, name, arguments, Connection, run_here))


async def carry_out(
    instance: Instance,
    name: str,
    arguments: dict[str, Any],
    connect: type[Connection],
    run_blocking: Callable[[Callable[[Instance], Any]], Awaitable[Any]],
) -> Any:
    """`call_by_name` for any link. `run_blocking` is given all the work on files."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        await _refuse_if_frozen(instance, connect)
        try:
            with connect(instance, _LONG_REPLY_SECONDS) as daemon:
                return await daemon.ask(name, **arguments)
        except DaemonDown as error:
            reply = await run_blocking(partial(_try_offline, name, arguments, error))
            if not isinstance(reply, _LockHolder):
                return reply
            if reply.is_command:
                deadline = time.monotonic() + _LOCK_SECONDS
            if time.monotonic() > deadline:
                raise


class _LockHolder(NamedTuple):
    is_command: bool  # or else it is a daemon that is starting


def _try_offline(name: str, arguments: dict[str, Any], down: DaemonDown, instance: Instance) -> Any:
    """The operation's reply; or, after a pause, who has the state. Raises `down` if only a
    daemon can carry it out.
    """
    from schedd.control import offline
    from schedd.control.state import lock

    if not offline.can_carry_out(name, may_be_done=isinstance(down, NoAnswer)):
        raise down
    try:
        return offline.carry_out(instance, name, arguments)
    except offline.LockTaken:
        holder = _LockHolder(lock.is_held_by_command(instance))
    time.sleep(_PAUSE)
    return holder


class Frozen(DaemonDown):
    """The daemon is there and does not answer, so the request was not sent."""


def frozen(instance: Instance) -> Frozen:
    return Frozen(f"The daemon of {instance.label} does not answer. Nothing was done.")


async def _refuse_if_frozen(instance: Instance, connect: type[Connection]) -> None:
    """Raise Frozen if the daemon is, or it would carry out the request much later."""
    began = time.monotonic()
    try:
        with connect(instance, _ANSWER_SECONDS) as daemon:
            await daemon.ask("status")
    except BlockingIOError:  # it has left so many connections unaccepted that no more fit
        raise frozen(instance) from None
    except ScheddError:  # any cause but silence is for the request itself to find
        if time.monotonic() - began >= _ANSWER_SECONDS:
            raise frozen(instance) from None


# A run's id, a job's name, several names, or None for every job.
Target = int | str | list[str] | None


def reload(instance: Instance) -> "Reloaded":
    report: Reloaded = call_by_name(instance, "reload", {})
    return report


def trigger_request(job: str, slot: str | None, data: str | None) -> tuple[str, dict[str, Any]]:
    """The operation's name and its arguments. A daemon of 0.1.0 carries out only a bare one."""
    if slot is None and data is None:
        return "trigger", {"job": job}
    return "trigger_with", {"job": job, "slot": slot, "data": data}


def pause(instance: Instance, job: str | list[str] | None, reason: str | None = None) -> list[str]:
    """Returns the jobs that were not paused before."""
    return call(instance, operations.pause, reason=pause_reason(reason), **naming(job))


def pause_reason(typed: str | None) -> str:
    return printable(typed or "")[:_LONGEST_REASON]


def resume(instance: Instance, job: str | list[str] | None) -> list[str]:
    """Returns the jobs that were paused."""
    return call(instance, operations.resume, **naming(job))


def cancel(instance: Instance, target: Target) -> "Cancelled":
    return call(instance, operations.cancel, **naming(target))


def retry(
    instance: Instance,
    target: Target,
    since: float | None = None,
    dry_run: bool = False,
    from_step: str | None = None,
) -> "Retried":
    choice = naming(target)
    return call(
        instance, operations.retry_runs, since=since, from_step=from_step, dry_run=dry_run, **choice
    )


def approve(instance: Instance, target: int | str) -> "Approved":
    return call(instance, operations.approve, **naming(target))


def naming(target: Target) -> dict[str, Any]:
    """The arguments that name this target in a request."""
    if target is None:
        return {"all": True}
    if isinstance(target, list):
        return {"jobs": target}
    return {"run" if isinstance(target, int) else "job": target}
