"""What the engine holds in memory. All of it can be rebuilt from the ledger and the job files."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.engine.actions import Action, Log, Notice
from schedd.engine.ledger import Ledger
from schedd.engine.timers import Timers
from schedd.model import JobState, Run

# Only so many places may hold one at once: ("job", name), ("lock", name) or ("host", "").
Resource = tuple[str, str]


@dataclass(slots=True)
class Entry:
    """A job in force."""

    job: Job
    state: JobState
    due: float = 0.0  # the next slot plus its jitter or its place in a pool
    claim: Run | None = None  # the next slot's run, until its runner says whether it started
    disarmed_slot: int | None = None  # not to be armed again
    has_waiting: bool = False  # False only if it is certain that no run waits
    conflicted: bool = False  # its `depends_on` or `spread` is in error, and so is ignored
    pace: float = 1.0  # seconds that a run took lately
    starts: deque[float] | None = None  # recent ones, under a rate limit


@dataclass(slots=True, eq=False)
class Place:
    """The room that one process takes: for a run, a warm worker's batch, or a `run-once`."""

    name: str
    job: Job | None  # as it was at the start; None if the file is gone after a restart
    resources: tuple[Resource, ...]
    runs: dict[int, Run]
    at: float | None = None  # while armed


class Verdict(NamedTuple):
    """The cluster's answer to whether a job has room. It holds only until the engine is idle."""

    obstacle: str = ""  # what is in the way, in words
    is_own: bool = False  # whether that is the job's own `concurrency`
    waiting: int = 0  # its slots that wait on other hosts
    overlapping: bool = False  # whether `concurrency` was left out of the question


@dataclass
class Fleet:
    """What the engine knows of its cluster, and what it has to ask or tell it."""

    me: str
    name: str  # of this host, for people
    hosts: list[str] = field(default_factory=list)  # the live ones, sorted
    skew: float = 0.0  # how far our clock is ahead of the cluster's
    reachable_since: float = 0.0

    claiming: Timers = field(default_factory=Timers)  # when to ask for each job's next slot
    asking: dict[str, bool] = field(default_factory=dict)  # job -> whether it may overlap
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    operations: list[list[object]] = field(default_factory=list)  # see cluster/operations.lua
    closed: list[Run] = field(default_factory=list)
    waiting: set[str] = field(default_factory=set)  # jobs that may have slots waiting here
    stirred: set[str] = field(default_factory=set)  # jobs that may have enqueued runs waiting here
    redefined: set[str] = field(default_factory=set)


@dataclass
class Engine:
    ledger: Ledger
    settings: Settings
    now: float
    monotonic: float
    awake_since: float  # slots due earlier fell in downtime
    fleet: Fleet | None = None
    runner: str = ""  # the one that takes new work

    jobs: dict[str, Entry] = field(default_factory=dict)
    dormant: dict[str, JobState] = field(default_factory=dict)  # of jobs that are not in force
    pools: dict[str, dict[str, float]] = field(default_factory=dict)  # member -> share of a cycle
    children: dict[str, list[str]] = field(default_factory=dict)

    places: dict[int, Place] = field(default_factory=dict)  # by run
    # Dictionaries with no values are ordered sets.
    holders: dict[Resource, dict[Place, None]] = field(default_factory=dict)
    waiters: dict[Resource, dict[str, None]] = field(default_factory=dict)
    freed: dict[Resource, None] = field(default_factory=dict)
    stirred: dict[str, None] = field(default_factory=dict)  # jobs whose waiting runs might start

    arming: Timers = field(default_factory=Timers)  # slots, to be seen to ahead of time
    deciding: Timers = field(default_factory=Timers)  # slots, to be seen to when due
    delays: Timers = field(default_factory=Timers)
    checkups: Timers = field(default_factory=Timers)

    actions: list[Action] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)  # to be queued before the commit
    closed: list[Run] = field(default_factory=list)  # became final; the caller empties it
    troubled: set[str] = field(default_factory=set)

    def log(self, level: Literal["info", "warning", "error"], event: str, **fields: object) -> None:
        self.actions.append(Log(level, event, fields))

    def fleet_of(self, job: Job) -> Fleet | None:
        """The cluster that shares the job's slots and limits, if one does."""
        is_built_in = job.name.startswith("@")  # alerts must go out with Redis down too
        return self.fleet if self.fleet and job.run_on == "one" and not is_built_in else None

    def is_leased(self, place: Place) -> bool:
        """Whether the cluster counts on its runs to end if this host goes silent."""
        is_shared = place.job is None or bool(self.fleet_of(place.job))
        return bool(self.fleet) and (is_shared or any(run.ref for run in place.runs.values()))

    def stir(self, name: str) -> None:
        """Note that the job may have a run that can start."""
        if entry := self.jobs.get(name):
            entry.has_waiting = True
            self.stirred[name] = None
        if self.fleet:
            self.fleet.stirred.add(name)
