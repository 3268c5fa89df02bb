"""What the engine asks its caller to do."""

from typing import Literal, NamedTuple

from schedd.config.job import Job
from schedd.model import Run


class Start(NamedTuple):
    job: Job
    runs: list[Run]
    at: float | None  # set for a slot that is armed ahead of its time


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
    event: Literal["start", "success", "failure", "recovery", "overdue", "output"]
    job: Job
    run: Run | None = None
    text: str = ""
    output: str | None = None


Action = Start | Order | Log
