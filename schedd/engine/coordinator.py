"""What the engine must agree on with others before it acts."""

import math
from typing import NamedTuple

from schedd.config.job import Job
from schedd.config.limits import Resource
from schedd.model import Flow, JobState, ReasonCode, RunRecord


class Limit(NamedTuple):
    """Only so many processes may hold the resource at once."""

    resource: Resource
    capacity: int


class Permit(NamedTuple):
    """Whether the other hosts leave a job the capacity for one start."""

    obstacle: str = ""  # what is in the way, in words
    is_own: bool = False  # whether that is the job's own `concurrency`
    waiting: int = 0  # its slots that wait elsewhere
    overlapping: bool = False  # whether `concurrency` was left out of the question
    runs: int | None = None  # how many it is for, where each counts; None for any number


class Closing(NamedTuple):
    """The end of a schedule, and why its slots that are still undecided do not run."""

    at: float
    last: int  # of those slots; 0 if there are none
    code: ReasonCode
    reason: str


_GRANTED = Permit()


class Coordinator:
    """The coordinator of a single host, which grants everything. `cluster` has one for Redis.

    One that cannot answer at once says no, and wakes the job when it knows.
    """

    def shares(self, job: Job) -> bool:
        """Whether others may hold the job's slots, capacity and queue."""
        return False

    # Slots

    def reserve_slot(self, job: Job, state: JobState, due: float, is_drained: bool) -> bool:
        """Whether the job's next slot is this engine's to run. Called whenever that changes."""
        return True

    def release_slots(self, state: JobState) -> None:
        """Give up what was reserved, and stop asking for more."""

    def close_schedule(
        self, job: Job, state: JobState, closing: Closing, *, is_removed: bool
    ) -> None:
        """Account for the slots beyond the `horizon`, of a schedule that is being dropped."""

    def horizon(self, job: Job, state: JobState) -> float:
        """The time up to which this engine has to account for the job's slots."""
        return math.inf

    def clock_lead(self, job: Job) -> float:
        """How long to wait after a slot for the others' clocks to reach it."""
        return 0.0

    def available_since(self, job: Job) -> float:
        """Slots that were due before this fell in downtime."""
        return 0.0

    def downtime_cause(self, job: Job) -> str:
        return "the daemon was down or could not write, or the clock jumped"

    # Capacity

    def permit(self, job: Job, *, overlapping: bool) -> Permit | None:
        """None while the answer is awaited. A start uses the permit up."""
        return _GRANTED

    def startable(self, job: Job, runs: list[RunRecord]) -> list[RunRecord]:
        """Those of the ready runs that this engine may start."""
        return runs

    def name_in_cluster(self, job: Job, local_name: str, *, is_running: bool) -> str:
        """The name of a run of this host, for a reason that other hosts also record."""
        return local_name

    def replace_oldest(self, job: Job) -> None:
        """Ask the host that has the job's oldest run to stop it."""

    # Flows and alerts

    def owns_flow(self, flow: Flow) -> bool:
        """Whether the flow is surely still this engine's. If not, `wake_flow` will follow."""
        return True

    def flow_host(self, run: RunRecord) -> str | None:
        """For a run that has no flow here, the host that ran it as a step of one."""
        return None

    def forward(self, flow: Flow, verb: str, steps: list[str], *, dry_run: bool = False) -> None:
        """Send "retry", "cancel" or "approve" to the host that owns the flow."""

    def swap_join(self, child: Job, flow: Flow, state: str, parents: list[str]) -> bool:
        """Whether the child's join may have this state now, or `settle_join` will tell.

        `parents` are those that then have a success which the child has not used.
        """
        return True

    def is_joining(self, child: str) -> bool:
        """Whether the answer to a `swap_join` is awaited."""
        return False

    def sends_alerts_for(self, job: Job) -> bool:
        """Whether this host sends the job's alerts about things that every host notices."""
        return True
