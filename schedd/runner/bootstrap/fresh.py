"""A worker that serves one attempt."""

from __future__ import annotations

import sys
from os import getpid

from .channel import leave, leave_stale, next_batch, take_descriptors
from .entrypoint import Entrypoint, failure, values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO


def serve(settings: dict[str, Any], orders: BinaryIO) -> None:
    take_descriptors()
    freshness = None
    if settings["ahead"]:
        from .freshness import Freshness

        values()  # while there is time
        freshness = Freshness([sys.prefix])
    (attempt,), _, _ = next_batch(orders)
    if freshness and freshness.is_stale():
        leave_stale()
    pid = getpid()
    try:
        entrypoint = Entrypoint(settings)
    except BaseException as error:
        outcome = failure(error)
    else:
        entrypoint.explain_arguments(attempt)
        outcome = entrypoint.call(attempt)
    if getpid() != pid:  # the job forked, and this is its child
        raise SystemExit(outcome[0])
    leave(*outcome)
