"""The rules for a request to enqueue, whether it comes by the socket, the web or Redis."""

from collections.abc import Sequence
from typing import NamedTuple

from schedd.config.data import check_data
from schedd.errors import InvalidRequest

MAX_PRIORITY = 2**31 - 1
LONGEST_KEY = 1000
_LONGEST_DELAY = 100 * 365 * 86400


class EnqueueRequest(NamedTuple):
    job: str
    priority: int
    due: float | None  # None if the runs may start at once
    key: str | None


def check_enqueue(
    job: str,
    items: Sequence[object],
    now: float,
    *,
    priority: int = 0,
    delay: float | None = None,
    at: float | None = None,
    key: str | None = None,
) -> EnqueueRequest:
    """Check a request, or raise InvalidRequest. An item is a run's data as JSON text, or None.

    `delay` is counted from `now`. Whether the job exists is left to the caller.
    """
    refuse_built_in(job)
    for item in items:
        if type(item) is str:
            check_data(item)
        elif item is not None:
            raise InvalidRequest("An item is a string that holds JSON, or null.")
    if abs(priority) > MAX_PRIORITY:
        raise InvalidRequest(
            f"A priority is a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}."
        )
    if key is not None:
        check_key(key, len(items))
    if delay is not None and at is not None:
        raise InvalidRequest('Give "delay" or "at", not both.')
    due = now + (delay or 0) if at is None else at
    if not due <= now + _LONGEST_DELAY:
        raise InvalidRequest("A run can be put off by a hundred years at most.")
    return EnqueueRequest(job, priority, due if due > now else None, key)


def check_key(key: str, runs: int) -> None:
    if runs != 1:
        raise InvalidRequest("An id names one run, so it cannot be given to several.")
    if not 0 < len(key) <= LONGEST_KEY or key.encode(errors="replace").decode() != key:
        raise InvalidRequest(f"An id is UTF-8 text of 1 to {LONGEST_KEY:,} characters.")


def refuse_built_in(job: str) -> None:
    if job.startswith("@"):
        raise InvalidRequest(f'"{job}" is built in, and takes runs only from the daemon.')
