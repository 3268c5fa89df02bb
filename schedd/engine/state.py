"""What the engine holds in memory. All of it can be rebuilt from the store and the job files."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from schedd.config.job import Job
from schedd.config.limits import Resource
from schedd.config.settings import Settings
from schedd.engine.actions import Action, Log, Notice
from schedd.engine.coordinator import Coordinator
from schedd.engine.events import RunsWaiting
from schedd.engine.storage import Storage
from schedd.model import JobState, RunRecord, is_delivery
from schedd.timers import Timers


@dataclass(slots=True)
class ScheduledJob:
    """A job in force."""

    job: Job
    state: JobState
    due: float = 0.0  # the next slot plus its jitter or its offset in a pool
    claim: RunRecord | None = None  # the next slot's run, until its runner says whether it started
    disarmed_slot: int | None = None  # not to be armed again
    blocked_slot: int | None = None  # something was in its way when it was to be armed
    has_waiting: bool = False  # False only if it is certain that no run waits
    is_stalled: bool = False  # paused, disabled or at `concurrency`, whose end marks it ready
    conflicted: bool = False  # its `depends_on` or `spread` is in error, and so is ignored
    boot_run: int = 0  # the run after the boot that this engine has added for a new schedule
    run_seconds: float = 1.0  # seconds that a run took lately
    starts: deque[float] | None = None  # recent ones, under a rate limit


@dataclass(slots=True, eq=False)
class Allocation:
    """The capacity that one process takes: for a run, a warm worker's batch, or a `run-once`.

    The run of a file of steps has one too, though it has no process.
    """

    name: str
    job: Job | None  # as it was at the start; None if the file is gone after a restart
    resources: tuple[Resource, ...]
    runs: dict[int, RunRecord]
    at: float | None = None  # while armed
    per_worker: int = 1  # above 1, it is for one run, and its process is counted in `SharedWorkers`


@dataclass(slots=True)
class SharedWorkers:
    """The processes of a job with `per_worker`, as `max_running` counts them."""

    runs: int = 0
    processes: list[Allocation] = field(default_factory=list)


@dataclass
class EngineState:
    store: Storage
    settings: Settings
    coordinator: Coordinator
    now: float
    monotonic: float
    awake_since: float  # slots due earlier fell in downtime
    runner: str = ""  # the one that takes new work
    arms_ahead: bool = True  # or else each slot is decided when it is due

    jobs: dict[str, ScheduledJob] = field(default_factory=dict)
    inactive: dict[str, JobState] = field(default_factory=dict)  # of jobs that are not in force
    pools: dict[str, dict[str, float]] = field(default_factory=dict)  # member -> share of a cycle
    children: dict[str, list[str]] = field(default_factory=dict)
    plans: dict[str, str] = field(default_factory=dict)  # of the jobs that have begun flows
    retired: set[str] = field(default_factory=set)  # removed steps that open flows still have
    troubled: set[str] = field(default_factory=set)

    allocations: dict[int, Allocation] = field(default_factory=dict)  # by run
    groups: dict[int, Allocation] = field(default_factory=dict)  # likewise, for files of steps
    shared_workers: dict[str, SharedWorkers] = field(default_factory=dict)  # by job
    # Dictionaries with no values are ordered sets.
    holders: dict[Resource, dict[Allocation, None]] = field(default_factory=dict)
    waiters: dict[Resource, dict[str, None]] = field(default_factory=dict)
    freed: dict[Resource, None] = field(default_factory=dict)
    ready: dict[str, None] = field(default_factory=dict)  # jobs whose waiting runs might start
    changed_flows: dict[int, None] = field(default_factory=dict)
    changed_backfills: dict[str, None] = field(default_factory=dict)
    recounts: dict[str, None] = field(default_factory=dict)  # jobs whose `run_slot` may be stale
    cancelling: list[str] = field(default_factory=list)  # jobs between two steps of a cancel

    arming: Timers = field(default_factory=Timers)  # slots to arm ahead of time
    deciding: Timers = field(default_factory=Timers)  # slots to decide when they are due
    delays: Timers = field(default_factory=Timers)  # jobs with a run that may start then
    health_checks: Timers = field(default_factory=Timers)
    warnings: Timers = field(default_factory=Timers)  # runs that may have become slow

    actions: list[Action] = field(default_factory=list)
    listeners: dict[type, list[Callable[[Any], None]]] = field(default_factory=dict)

    def emit(self, event: tuple[object, ...] | Notice) -> None:
        for listener in self.listeners.get(type(event), ()):
            listener(event)

    def log(self, level: Literal["info", "warning", "error"], event: str, **fields: object) -> None:
        self.actions.append(Log(level, event, fields))

    def state_of(self, name: str) -> JobState | None:
        """The job's state, whether or not it is in force."""
        entry = self.jobs.get(name)
        return entry.state if entry else self.inactive.get(name)

    def is_held_by_drain(self, name: str) -> bool:
        return self.store.drain.is_on and not is_delivery(name)

    def mark_ready(self, name: str, *, is_enqueued: bool = False) -> None:
        """Note that the job may have a run that can start. `is_enqueued` is for a new one."""
        if (entry := self.jobs.get(name)) and not (is_enqueued and entry.is_stalled):
            entry.has_waiting = True
            self.ready[name] = None
        self.emit(RunsWaiting(name))
