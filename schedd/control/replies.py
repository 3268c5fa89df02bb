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
    flows: NotRequired[list[int]]  # that it has stopped
    items: NotRequired[int]  # of a `for_each`, that were dropped before they had a run
    spared: NotRequired[list[str]]  # the steps that still run, since they have when = "always"
    passed_over: NotRequired[int]  # of `runs`: those that had ended or moved on


class FlowResult(TypedDict):
    id: int
    job: str
    slot: str | None
    state: str
    reason: str | None  # why it did not succeed
    exit_code: int | None  # of the step that failed


class StepProgress(TypedDict):
    job: str
    group: str | None  # the file of steps that it is in
    run: int | None
    state: str  # as stored, or "awaits_approval"
    reason: str
    items: int


class AwaitedFlows(TypedDict):
    unfinished: int
    flows: list[FlowResult | None]  # up to the first that is unfinished; None if it was pruned
    steps: NotRequired[list[StepProgress]]  # of the first run's flow


class Backfilled(TypedDict):
    job: str
    first: int | None  # the id of the first flow that was added; the others follow on
    count: int
    first_slot: str | None
    last_slot: str | None
    slots: NotRequired[list[str]]  # in a dry run
    # The slots that were left out
    succeeded: int
    going: list[int]  # the flows of those that are waiting or running already
    upcoming: int  # that the schedule itself is about to run
    # What may hold it up
    parallel: int
    concurrency: int
    paused: bool


class ApprovedRun(TypedDict):
    id: int
    job: str
    flow: int


class Approved(TypedDict):
    approved: list[ApprovedRun]


class RetriedFlow(TypedDict):
    id: int
    job: str
    slot: str | None
    steps: list[str]  # that run again, as far as their parents' results call for it


class Retried(TypedDict):
    retried: int  # a flow counts as one
    flow_count: NotRequired[int]  # how many of those are flows
    flows: NotRequired[list[RetriedFlow]]  # the first hundred
    left: NotRequired[list[str]]  # of all jobs: why a failed flow could not be taken
    passed_over: NotRequired[int]  # of `runs`: those that had moved on, or were refused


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


def as_changed(jobs: list[str]) -> Changed:
    return {"changed": bool(jobs)}
