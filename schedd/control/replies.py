"""What the control operations reply. A later release may add fields, and removes none."""

from typing import Any, NotRequired, TypedDict


class Enqueued(TypedDict):
    first: int  # the ids are consecutive
    added: bool  # False if the history holds a run with the key, which `first` then is
    state: NotRequired[str]  # of that run


class Awaited(TypedDict):
    unfinished: int
    runs: list[dict[str, Any]]  # once none is unfinished; without those that were pruned
    count: int  # how many ids `runs` covers, which may be fewer than were asked for


class Cancelled(TypedDict):
    waiting: int  # how many will not start
    running: list[int]  # told to stop, and not yet ended


class Reloaded(TypedDict):
    added: list[str]
    changed: list[str]
    removed: list[str]
    jobs: int
    broken: dict[str, str]  # each job's error
    errors: list[str]  # of schedd.toml, and of jobs.d itself


# The forms that the web API gives.


class Added(TypedDict):
    id: int
    added: bool
    state: NotRequired[str]  # of the run that has the key, if nothing was added


class Changed(TypedDict):
    changed: bool


class Retried(TypedDict):
    retried: int


def as_added(run: int) -> Added:
    return {"id": run, "added": True}


def as_changed(jobs: list[str]) -> Changed:
    return {"changed": bool(jobs)}


def as_retried(count: int) -> Retried:
    return {"retried": count}
