"""The rules for a request to enqueue, whether it comes by the socket, the web or Redis."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from schedd.config.data import MAX_PER_KEY, check_data, check_label
from schedd.errors import InvalidRequest
from schedd.model import Options

MAX_PRIORITY = 2**31 - 1
KEY_OF_ANOTHER_USER = "another user's run has this id"
MERGED = "merged into run {}, which is equal"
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
    debounce: float | None = None,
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
    due = max(due, now + debounce) if debounce else due
    return EnqueueRequest(job, priority, due_time(due, now), key)


def due_time(at: float, now: float) -> float | None:
    """When a run may start, or None if that time has passed. Raises if it is too far off."""
    if not at <= now + _LONGEST_DELAY:
        raise InvalidRequest("A run can be put off by a hundred years at most.")
    return at if at > now else None


@lru_cache(256)  # the calls of a task repeat its options
def check_options(
    *,
    scope: str = "all",
    unique: bool = False,
    debounce: float | None = None,
    limit_key: str | None = None,
    per_key: int | None = None,
    task: str | None = None,
    retries: int | None = None,
    retry_delay: float | None = None,
    timeout: float | None = None,
) -> Options:
    """Check a run's own options. `unique` merges only runs that have the same `scope`."""
    for name, value, least, most in (
        ("debounce", debounce, 0.001, _LONGEST_DELAY),
        ("per_key", per_key, 1, MAX_PER_KEY),
        ("retries", retries, 0, 1_000_000),
        ("retry_delay", retry_delay, 0, _LONGEST_DELAY),
        ("timeout", timeout, 0.001, _LONGEST_DELAY),
    ):
        if value is not None and not least <= value <= most:
            raise InvalidRequest(f'"{name}" is a number from {least:,} to {most:,}.')
    if limit_key is None and per_key is not None:
        raise InvalidRequest('"per_key" limits the runs that have one key, so it needs a key.')
    for name, text in (("A key", limit_key), ("A task's name", task)):
        if text is not None:
            check_label(name, text)
    unique_within = scope if unique or debounce else None
    limits = retries, retry_delay, timeout, limit_key, per_key or 1
    return Options(task, *limits, unique_within, debounces=debounce is not None)


def check_unique(options: Options, runs: int, key: str | None) -> None:
    if options.unique and (runs != 1 or key is not None):
        raise InvalidRequest('"unique" and "debounce" are for one run, which has no id.')


def check_key(key: str, runs: int) -> None:
    if runs != 1:
        raise InvalidRequest("An id names one run, so it cannot be given to several.")
    check_label("An id", key)


def refuse_built_in(job: str) -> None:
    if job.startswith("@"):
        raise InvalidRequest(f'"{job}" is built in, and takes runs only from the daemon.')
