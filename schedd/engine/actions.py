"""What the engine is asked for, and what it asks its caller to do."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from schedd.config.job import Job
from schedd.lifecycle import State, Trigger
from schedd.model import AttemptRecord, Flow, Item, RunRecord, Step


class Request(NamedTuple):
    """The one way to ask for a run, whatever the trigger."""

    job: str
    trigger: Trigger
    slot: int | None = None
    priority: int = 0
    due: float = 0.0  # the earliest time to start; infinite to hold it until `Engine.reschedule`
    key: str | None = None
    owner: int | None = None
    as_of: int | None = None  # a slot to work on, which leaves the job's own slots as they are
    flow: int | None = None
    item: int | None = None  # in a `for_each`, the number of the first item
    options: str | None = None
    asked_by: str | None = None


@dataclass
class Retry:
    """A request to retry, which may cover several jobs, and what it has retried so far."""

    since: float = 0.0  # it leaves out what failed earlier
    from_step: str | None = None
    dry_run: bool = False
    only: Container[str] | None = None  # the jobs that it may repeat or name, if not all
    runs: int = 0  # that are in no flow
    flows: dict[int, list[str]] = field(default_factory=dict)  # each with the jobs that run again
    left: list[str] = field(default_factory=list)  # why some flows could not be retried

    def may_repeat(self, job: str) -> bool:
        return self.only is None or job in self.only


class Reported(NamedTuple):
    """What another host says of a run."""

    run: RunRecord  # its facts, under the id and the state that it has here: "new" for none
    state: State
    attempts: Sequence[AttemptRecord] = ()


class OpenRun(NamedTuple):
    """A run of a flow that is taken over, in its state before any attempt that was under way."""

    run: RunRecord  # as in `Reported`, but with no id if it is new
    state: State
    attempts: Sequence[AttemptRecord]
    has_begun: bool  # or may have


class FlowCopy(NamedTuple):
    """A flow as another host has left it."""

    flow: Flow
    steps: list[Step]
    results: dict[str, str]  # by job
    items: dict[str, list[Item]]
    runs: list[OpenRun]  # without those that have had no attempt
    former_host: str
    is_whole: bool  # or else its data, results and items are missing


class StartRuns(NamedTuple):
    job: Job
    runs: list[RunRecord]
    at: float | None  # set for a slot that is armed ahead of its time


class RunContext(NamedTuple):
    """The slots and the flow that a run is given. The slots are in ISO 8601, or empty."""

    slot: str
    previous_slot: str
    flow: Flow | None


class Order(NamedTuple):
    """One of the orders in `runner.protocol`, for runs that a runner already has."""

    runner: str
    kind: str
    payload: object


class Log(NamedTuple):
    level: Literal["info", "warning", "error"]
    event: str
    fields: dict[str, object]


class Notice(NamedTuple):
    """Something for a job's `notify` channels or its `ping`, already filtered and throttled."""

    to: Literal["notify", "ping"]
    event: Literal[
        "start",
        "success",
        "failure",
        "recovery",
        "overdue",
        "output",
        "approval",
        "slow",
        "held",
        "silent",
    ]
    job: Job
    run: RunRecord | None = None
    text: str = ""
    output: str | None = None


Action = StartRuns | Order | Log
