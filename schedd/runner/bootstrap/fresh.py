"""A worker that serves one attempt."""

from __future__ import annotations

import sys
from os import _exit, getpid, set_inheritable
from time import monotonic, sleep

from .channel import TEMPLATE, exit_stale, next_batch, report_exit, take_descriptors
from .entrypoint import Entrypoint, failure, values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO, NoReturn

    from .channel import Attempt, Exit
    from .freshness import Freshness


def serve(settings: dict[str, Any], orders: BinaryIO) -> None:
    take_descriptors()
    makes_template = settings["kind"] == "forked"
    if makes_template:
        set_inheritable(TEMPLATE, False)
    freshness = None
    if settings["ahead"]:
        from .freshness import Freshness

        values()  # while there is time
        freshness = Freshness([sys.prefix])
    (attempt,), _, earliest_exit = next_batch(orders)
    if freshness and freshness.is_stale():
        exit_stale()
    if makes_template:
        from .freshness import Freshness

        freshness = Freshness([sys.prefix, settings["workdir"]], settings["tasks"] or [])
    pid = getpid()
    try:
        entrypoint = Entrypoint(settings)
    except BaseException as error:
        _exit_with(pid, failure(error))
    forked = None
    if freshness and makes_template:
        forked = _start_template(entrypoint, settings["keyctl"], freshness)
    attempt, earliest_exit = forked or (attempt, earliest_exit)
    entrypoint.explain_arguments(attempt)
    outcome = entrypoint.call(attempt)
    try:
        _exit_with(entrypoint.pid, outcome)
    finally:
        if (early := earliest_exit - monotonic()) > 0:
            sleep(early)
        if forked and getpid() == entrypoint.pid:
            from .template import end_fork

            end_fork(outcome[0])


def _start_template(
    entrypoint: Entrypoint, keyctl: int | None, freshness: Freshness
) -> tuple[Attempt, float] | None:
    """Fork a template. Returns None here, and in each fork of the template its attempt."""
    from .template import fork_template
    from .variables import RunVariables

    values()
    freshness.note_imports()
    if not (orders := fork_template(keyctl)):
        return None
    entrypoint.pid = getpid()
    try:
        (attempt,), _, earliest_exit = next_batch(orders)
        if freshness.is_stale():
            exit_stale()
    except SystemExit:
        _exit(0)  # the job's handlers for `atexit` are for its runs
    RunVariables().set(attempt)
    return attempt, earliest_exit


def _exit_with(pid: int, outcome: Exit) -> NoReturn:
    if getpid() != pid:  # the job forked, and this is its child
        raise SystemExit(outcome[0])
    report_exit(*outcome)
