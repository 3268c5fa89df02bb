"""What the engine holds in memory. All of it can be rebuilt from the ledger and the job files."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal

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


@dataclass
class Engine:
    ledger: Ledger
    settings: Settings
    now: float
    monotonic: float
    awake_since: float  # slots due earlier fell in downtime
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

    def stir(self, name: str) -> None:
        """Note that the job may have a run that can start."""
        if entry := self.jobs.get(name):
            entry.has_waiting = True
            self.stirred[name] = None
