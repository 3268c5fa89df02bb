"""What the engine announces. Listeners are called at once, within the open transaction."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from schedd.model import Flow, Item, RunRecord, Step

# "host": it happened here. "cluster": another host has logged, notified and published it.
# "inferred": every host works it out for itself, and this is the one that logs and notifies.
Origin = Literal["host", "cluster", "inferred"]


class RunsWaiting(NamedTuple):
    """The job may have waiting runs that it did not have, or that could not start."""

    job: str


class RunsClaimed(NamedTuple):
    job: str
    runs: list[RunRecord]


class RunsStarted(NamedTuple):
    """An attempt of each has begun, or may have."""

    job: str
    runs: list[RunRecord]


class RunsEnded(NamedTuple):
    """They have reached one final state."""

    job: str
    runs: list[RunRecord]
    outputs: Mapping[int, str]  # the end of each run's output, where the runner kept it
    origin: Origin


class RunRetried(NamedTuple):
    """`schedd retry` has made it ready."""

    run: RunRecord
    had_ended: bool  # or else it awaited a retry


class RangeExtended(NamedTuple):
    """Further slots were skipped for the same reason as those before."""

    record: RunRecord
    added: RunRecord  # those slots alone
    origin: Origin


class GroupStopped(NamedTuple):
    """The run of a file of steps was told to stop, so its flow must stop the steps."""

    run: RunRecord


class FlowChanged(NamedTuple):
    flow: Flow


class FlowEnded(NamedTuple):
    flow: Flow


class StepChanged(NamedTuple):
    step: Step
    result: str | None


class StepReached(NamedTuple):
    """The job's runs that still wait in older flows are superseded by this one."""

    flow: Flow
    job: str


class ItemsEnded(NamedTuple):
    step: Step
    items: list[Item]


class JobChanged(NamedTuple):
    """It was added, edited or removed."""

    job: str


class JobPaused(NamedTuple):
    job: str
    reason: str
    origin: Origin


class JobResumed(NamedTuple):
    job: str
    origin: Origin


class JobCancelled(NamedTuple):
    """All its open runs are being cancelled."""

    job: str
    origin: Origin
