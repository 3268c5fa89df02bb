"""Steering jobs and runs. A job of None means all of them."""

import time
from typing import Any, NamedTuple

from schedd.control.connection import Connection
from schedd.errors import DaemonDown
from schedd.instance import Instance
from schedd.text import printable

# These take as long as there are files or runs.
_REPLY_SECONDS = 1800
_LOCK_SECONDS = 15
_LONGEST_REASON = 1000
_PAUSE = 0.06  # long enough for a daemon that is starting to take the lock


class Cancelled(NamedTuple):
    waiting: int
    running: list[int]  # told to stop, and not yet ended


def reload(instance: Instance) -> dict[str, Any]:
    """{jobs: count, added, changed, removed: [job], broken: {job: error}, errors: [text]}"""
    report: dict[str, Any] = _ask(instance, "reload")
    return report


def resume(instance: Instance, job: str | None) -> list[str]:
    """Returns the jobs that were paused."""
    resumed: list[str] = _ask(instance, "resume", **_naming(job))
    return resumed


def retry(instance: Instance, target: int | str | None) -> int:
    """Try a run again, or a job's failed runs. Returns how many now wait."""
    count: int = _ask(instance, "retry", **_naming(target))
    return count


def pause(instance: Instance, job: str | None, reason: str | None = None) -> list[str]:
    """Works with or without a daemon. Returns the jobs that were not paused before."""
    reason = printable(reason or "")[:_LONGEST_REASON]
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            paused: list[str] = _ask(instance, "pause", reason=reason, **_naming(job))
            return paused
        except DaemonDown:
            from schedd.control import offline

            with offline.engine_of(instance) as engine:
                if engine:
                    return offline.pause(instance, engine, job, reason)
            if time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE)


def cancel(instance: Instance, target: int | str | None) -> Cancelled:
    """Cancel a run, or all of a job's. Works with or without a daemon."""
    deadline = time.monotonic() + _LOCK_SECONDS
    waiting, running = 0, list[int]()
    while True:
        try:
            reply = _ask(instance, "cancel", **_naming(target))
            return Cancelled(waiting + reply["waiting"], running + reply["running"])
        except DaemonDown:
            from schedd.control import offline

            with offline.engine_of(instance) as engine:
                if engine:
                    closed, stopped, is_done = offline.cancel(instance, engine, target)
                    waiting, running = waiting + closed, running + stopped
                    if is_done:
                        return Cancelled(waiting, running)
                    deadline = time.monotonic() + _LOCK_SECONDS
            if time.monotonic() > deadline:
                raise
        time.sleep(_PAUSE)


def _naming(target: int | str | None) -> dict[str, object]:
    if target is None:
        return {"all": True}
    return {"run" if isinstance(target, int) else "job": target}


def _ask(instance: Instance, op: str, **arguments: object) -> Any:
    with Connection(instance, _REPLY_SECONDS) as connection:
        return connection.request(op, **arguments)
