"""The records that the engine decides on and the store keeps.

A *slot* is an instant at which a job's schedule is due. A *run* is one request to execute a job,
and an *attempt* is one try of a run.
"""

from dataclasses import dataclass
from typing import Literal

Trigger = Literal["schedule", "catch_up", "boot", "manual", "enqueue", "dependency"]

# "claimed" is internal: handed to a runner, which has not yet said that it started.
State = Literal[
    "waiting",
    "claimed",
    "running",
    "succeeded",
    "failed",
    "timed_out",
    "cancelled",
    "skipped",
    "missed",
    "lost",
]
FAILED: tuple[State, ...] = ("failed", "timed_out", "lost")
FINAL: tuple[State, ...] = ("succeeded", *FAILED, "cancelled", "skipped", "missed")

# One letter a state, for `JobState.recent`.
LETTERS: dict[State, str] = dict(zip(FINAL, "SFTLCKM", strict=True))

# Enqueued runs have lower priorities than these, so that a backlog delays no other trigger.
URGENT = 2**31
MANUAL = URGENT + 1

MAX_WAITING = 1_000_000


@dataclass(slots=True)
class Run:
    id: int
    job: str
    trigger: Trigger
    priority: int = URGENT
    slot: int | None = None
    data: str | None = None  # JSON text; erased on success
    attempt: int = 0  # the latest, counted from 1
    retried: int = 0  # how many of the job's `retries` are used
    losses: int = 0  # attempts that a crash or a shutdown cut short
    ref: str | None = None  # its name throughout a cluster
    key: str | None = None
    state: State = "waiting"
    created: float = 0.0
    # A waiting run is held until then; 0 once it may start. Negated while the cluster has it.
    due: float = 0.0
    owner: int | None = None  # who enqueued it, if not the daemon's user
    host: str | None = None  # where it ran, in a cluster
    waited_for: str | None = None
    runner: str | None = None
    started: float | None = None
    finished: float | None = None
    exit_code: int | None = None
    cpu: float | None = None
    memory: int | None = None
    result: str | None = None  # JSON text
    progress: str | None = None  # JSON text
    reason: str | None = None  # while it runs: why it was told to stop
    # A stretch of slots that did not run, all for one reason, is one record.
    count: int = 1
    last_slot: int | None = None


@dataclass(slots=True)
class JobState:
    """What is remembered of a job beyond its file. It outlasts the file."""

    name: str
    cursor: float  # every slot up to here is accounted for
    next_slot: int | None = None
    owned_until: int = 0  # in a cluster, the slots from the cursor to here are this host's
    claim: int = 0  # the run that has claimed the next slot, and is not known to have started
    era: int = 0  # the last `Clock.era` that the cursor was adjusted for
    fixed_after: float = 0.0  # fixed-time slots up to here came before the clock was set back
    paused_at: float | None = None
    pause_reason: str = ""
    blocked_by: str = ""  # what its waiting runs wait for
    parents_done: str = ""  # which of `depends_on` succeeded since its last run, "/" between
    stretch: int = 0  # the record that further unrun slots may join
    recent: str = ""  # LETTERS of the latest results, newest last
    last_run: int = 0
    last_success: int = 0
    last_failure: int = 0
    succeeded_at: float = 0.0  # or when the job appeared, if it has not succeeded yet
    failures: int = 0  # failed runs in a row
    overlaps: int = 0  # slots in a row that found no room
    trouble: str = ""  # what is wrong; the next success clears it
    overdue: int = 0  # 1 while `expect_success_within` is exceeded
    alerted_at: float = 0.0
    alert_level: float = 0.0  # rises with each alert and sinks with time
    alerted: int = 0  # 1 if the present trouble was told


@dataclass(slots=True)
class Clock:
    """What is remembered of the wall clock, to notice that it was set back."""

    seen: float = 0.0
    era: int = 0  # how often it was set back
    step: float = 0.0  # by how much, the last time
    correction_era: int = 0  # the last era that began with a step of three hours or more
    doubted_until: float = 0.0  # after a leap forward, age is no reason to prune


@dataclass(slots=True)
class Definition:
    """A job file as it was last read."""

    name: str
    path: str
    signature: str
    since: float  # when `keys` came into force
    keys: str | None = None  # `Job.values` of the last good version, as JSON
    error: str | None = None  # why the file as it stands is not in force
    conflict: str | None = None  # what is wrong between this job and others
