"""A worker that serves one attempt."""

from __future__ import annotations

import sys
from os import _exit, getpid, set_inheritable
from time import monotonic, sleep

from .channel import TEMPLATE, leave, leave_stale, next_batch, take_descriptors
from .entrypoint import Entrypoint, failure, values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO, NoReturn

    from .channel import Attempt, Exit
    from .freshness import Freshness


def serve(settings: dict[str, Any], orders: BinaryIO) -> None:
    take_descriptors()
    leaves_template = settings["kind"] == "forked"
    if leaves_template:
        set_inheritable(TEMPLATE, False)
    freshness = None
    if settings["ahead"]:
        from .freshness import Freshness

        values()  # while there is time
        freshness = Freshness([sys.prefix])
    (attempt,), _, earliest_exit = next_batch(orders)
    if freshness and freshness.is_stale():
        leave_stale()
    if leaves_template:
        from .freshness import Freshness

        freshness = Freshness([sys.prefix, settings["workdir"]], settings["tasks"] or [])
    pid = getpid()
    try:
        entrypoint = Entrypoint(settings)
    except BaseException as error:
        _leave(pid, failure(error))
    forked = None
    if freshness and leaves_template:
        forked = _split(entrypoint, settings["keyctl"], freshness)
    attempt, earliest_exit = forked or (attempt, earliest_exit)
    entrypoint.explain_arguments(attempt)
    outcome = entrypoint.call(attempt)
    try:
        _leave(entrypoint.pid, outcome)
    finally:
        if (early := earliest_exit - monotonic()) > 0:
            sleep(early)
        if forked and getpid() == entrypoint.pid:
            from .template import end_fork

            end_fork(outcome[0])


def _split(
    entrypoint: Entrypoint, keyctl: int | None, freshness: Freshness
) -> tuple[Attempt, float] | None:
    """Leave a template behind. Returns None here, and in each of its forks that one's order."""
    from .template import split_off
    from .variables import RunVariables

    values()
    freshness.note_imports()
    if not (orders := split_off(keyctl)):
        return None
    entrypoint.pid = getpid()
    try:
        (attempt,), _, earliest_exit = next_batch(orders)
        if freshness.is_stale():
            leave_stale()
    except SystemExit:
        _exit(0)  # the job's handlers for `atexit` are for its runs
    RunVariables().set(attempt)
    return attempt, earliest_exit


def _leave(pid: int, outcome: Exit) -> NoReturn:
    if getpid() != pid:  # the job forked, and this is its child
        raise SystemExit(outcome[0])
    leave(*outcome)
