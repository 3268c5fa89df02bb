"""The records that the engine decides on and the store keeps.

A *slot* is an instant at which a job's schedule is due. A *run* is one request to execute a job,
and an *attempt* is one try of a run.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from schedd.lifecycle import FAILED, FINAL, State, Trigger
from schedd.text import duration

# One letter a state, for `JobState.recent`.
LETTERS: dict[State, str] = dict(zip(FINAL, "SFTLCKM", strict=True))

MAX_WAITING = 1_000_000
ONE_OFF = "@at"  # the built-in job of `schedd at`
DELIVERIES = ("@notify", "@ping")  # the built-in jobs that send notifications
# The reason of another host's successful `for_each`, whose record has come without its result.
RESULT_ELSEWHERE = "its result is over 1 MiB, and only its own host has it"

DRAINED = "the host was drained"
SCHEDULE_CHANGED = "the schedule was changed before it could run"
# How a pause's reason begins if `resume --all` ends it. Hosts share a pause by its reason alone.
PAUSED_WITH_ALL = "paused with --all"

# What kind of cause a run's `reason` puts into words.
ReasonCode = Literal[
    "attempt",  # how its latest attempt ended
    "cancel",  # a cancel, or a replacement by a later slot
    "removed",  # its job's file was removed, or its schedule changed
    "overlap",
    "paused",
    "drained",
    "downtime",
    "elsewhere",  # another host had it, and has not said what became of it
    "held_back",  # something further up its flow failed or was cancelled
    "parent",  # its parents' results do not call for it
    "superseded",  # by the same step of another flow
    "disabled",
    "snoozed",
    "condition",  # `only_if` was not met
    "outage",  # a provisional record, until the cluster can be reached again
]


class Options(NamedTuple):
    """What an enqueued run asks for itself. It is stored as JSON, without the defaults."""

    task: str | None = None  # a label, which outlasts the data
    retries: int | None = None
    retry_delay: float | None = None
    timeout: float | None = None
    limit_key: str | None = None
    per_key: int = 1
    unique: str | None = None  # whose equal runs it stands for: "all" is every admin's
    debounces: bool = False
    label: str | None = None  # the file or the delivery that it is for, or the command of `at`
    alias: str | None = None  # in a cluster, a second key: an earlier run with either stands for it

    def text(self) -> str | None:
        return _options_text(self)

    def digest(self, data: str | None) -> str | None:
        """What equal runs have in common, however their data was spelled."""
        if self.unique is None:
            return None
        import hashlib

        same = json.dumps([self.unique, json.loads(data or "null")], sort_keys=True)
        return hashlib.sha256(same.encode()).hexdigest()[:32]


@lru_cache(256)
def _options_text(options: Options) -> str | None:
    defaults = options._field_defaults
    given = {name: it for name, it in options._asdict().items() if it != defaults[name]}
    return json.dumps(given, separators=(",", ":")) if given else None


@lru_cache(1024)
def parse_options(text: str | None) -> Options:
    return Options(**json.loads(text or "{}"))


@dataclass(slots=True)
class RunRecord:
    id: int
    job: str
    trigger: Trigger
    priority: int = 0  # within its trigger's lane
    slot: int | None = None
    data: str | None = None  # JSON text; erased on success
    attempt: int = 0  # the latest, counted from 1
    retried: int = 0  # how many of the job's `retries` are used
    losses: int = 0  # attempts that a crash or a shutdown cut short
    ref: str | None = None  # its name throughout a cluster
    key: str | None = None
    state: State = "new"  # assigned by `engine.transitions.apply` alone
    created: float = 0.0
    waited_for: str | None = None
    due: float = 0.0  # of a delayed or retrying run; infinite while pending; otherwise 0
    in_cluster: bool = False  # it waits in the cluster's queue, and not in this host's
    owner: int | None = None  # who enqueued it, if not the daemon's user
    host: str | None = None  # where it ran, in a cluster
    runner: str | None = None
    cancel_request: str | None = None  # why its attempt was told to stop
    job_removed: bool = False  # since its attempt was claimed
    reopened: int = 0  # how often `schedd retry` has taken it up after it had ended
    # The facts of its latest attempt; but `finished` of a final run is when it became that.
    started: float | None = None
    finished: float | None = None
    exit_code: int | None = None
    cpu: float | None = None
    memory: int | None = None
    result: str | None = None  # JSON text
    progress: str | None = None  # JSON text
    exception: str | None = None
    last_line: str | None = None
    reason: str | None = None
    reason_code: ReasonCode | None = None
    # A range of slots that did not run, all for one reason, is one record.
    count: int = 1
    last_slot: int | None = None
    flow: int | None = None
    item: int | None = None  # its place in a `for_each`, counted from 0
    as_of: int | None = None  # the slot that it works on, if it is not the job's own run for it
    wait_until: float = 0.0  # when `wait_up_to` ends, once `only_if` has been unmet
    options: str | None = None  # `Options.text`
    asked_by: str | None = None  # who triggered, enqueued or backfilled it

    @property
    def own(self) -> Options:
        return parse_options(self.options)


def is_delivery(job: str) -> bool:
    """Whether it is one of the built-in jobs that send notifications, and so no user's work."""
    return job.startswith("@") and job != ONE_OFF


def runs_elsewhere(run: RunRecord) -> bool:
    """Whether the row only stands for a file of steps that another host is running."""
    return run.state == "ready" and run.reason_code == "elsewhere"


def awaits_approval(run: RunRecord) -> bool:
    return run.state == "pending" and run.flow not in (None, run.id) and not run.reopened


class Node(NamedTuple):
    """A job's place in a flow."""

    parents: list[str]  # some may be outside the flow
    when: str
    for_each: str | None
    approve: bool
    # A *group* is the job that stands for a file of steps. Its run has no process, and lasts from
    # before the first of its members until after the last.
    group: str | None
    members: list[str]  # in the plan's order


Plan = Mapping[str, Node]  # the flow's first job comes first, and each job after its parents


@lru_cache(256)
def parse_plan(text: str) -> Plan:
    return {name: Node(*fields) for name, fields in json.loads(text).items()}


@dataclass(slots=True)
class Flow:
    """One run and all that follows from it. It has the id of that run, and is pruned with it."""

    id: int
    job: str
    trigger: Trigger
    is_independent: bool
    plan: str  # JSON text
    state: State = "running"
    slot: int | None = None
    previous_slot: int | None = None
    data: str | None = None  # JSON text
    created: float = 0.0
    finished: float | None = None
    token: str = ""  # tells it from a flow with the same id in another database
    generation: int = 0  # how often it was retried
    cancels: int = 0  # since then
    is_erased: bool = False  # it had data, and has succeeded
    is_cleared: bool = False  # its inputs are pruned, so it cannot be retried
    ref: str | None = None  # its name throughout a cluster
    host: str | None = None  # that carries it on, in a cluster

    @property
    def nodes(self) -> Plan:
        return parse_plan(self.plan)

    @property
    def name(self) -> str:
        return self.ref or str(self.id)

    @property
    def is_copy(self) -> bool:
        """Whether another host carries it on. This one then has no inputs or folder for it."""
        return self.host is not None and not self.token

    @property
    def folder(self) -> str:
        return f"{self.id}-{self.token}"

    def can_leave_out(self, job: str) -> bool:
        """Whether the job runs if the first run is lost, and none of its followers needs another.

        Another flow of that run can then stand in for the job and all that follows it.
        """
        node = self.nodes.get(job)
        if not node or node.when == "success" or node.parents != [self.job] or node.for_each:
            return False
        branch = {job}
        for name, other in self.nodes.items():  # parents come first
            if other.group in branch or not branch.isdisjoint(other.parents):
                if not branch.issuperset(other.parents):
                    return False
                branch.add(name)
        return not self.nodes[self.job].members

    def awaits_approval(self, step: "Step") -> bool:
        """Whether the step does, as far as one can tell without its run."""
        node = self.nodes.get(step.job)
        is_asking = node is not None and node.approve and step.job != self.job
        return is_asking and step.state == "open" and not step.is_approved


StepState = (
    State
    | Literal[
        "ahead",  # not decided yet
        "joining",  # it waits for a cluster to accept its parents' results
        "open",  # it has runs that have not ended
        "absent",  # it is for another flow to run
        "held_back",
        "superseded",
    ]
)


UNFINISHED: tuple[StepState, ...] = (*FAILED, "cancelled", "held_back")  # a retry takes these up


@dataclass(slots=True)
class Step:
    """How far one job has come in one flow. It does not depend on the runs being kept."""

    flow: int
    job: str
    state: StepState = "ahead"
    run: int | None = None  # of a `for_each` that has ended, the item that tells the most
    source: str = ""  # the job whose slots these are, which a join may take from another flow
    slot: int | None = None
    previous_slot: int | None = None
    reason: str = ""
    cause: str = ""  # what to tell the steps that it keeps from running
    follows_failure: bool = False  # it is held back by one
    output: str | None = None  # the end of what a failure printed
    is_approved: bool = False
    cancels: int = 0  # of a file of steps
    items: int = 0  # how many a `for_each` has
    next_item: int = 0  # the first that has no run yet
    open_items: int = 0
    result_bytes: int = 0  # of its items
    outside: str | None = None  # JSON: the results of its parents in other flows
    verdict: str | None = None  # JSON: what follows if the cluster accepts its join

    @property
    def has_ended(self) -> bool:
        return self.state not in ("ahead", "joining", "open")

    @property
    def is_unfinished(self) -> bool:
        return self.state in UNFINISHED


class Item(NamedTuple):
    """An item of a `for_each` that has ended."""

    number: int
    state: State
    run: int | None
    result: str | None


class Batch(NamedTuple):
    runs: list[RunRecord]
    has_more: bool  # whether further runs may match


class AttemptRecord(NamedTuple):
    """An attempt that has ended. One that succeeded is its run's last, and is stored as the run."""

    run: int
    number: int
    state: State
    started: float | None
    finished: float | None
    exit_code: int | None
    cpu: float | None
    memory: int | None
    reason: str | None
    exception: str | None
    last_line: str | None
    host: str | None


def has_run(attempts: int, state: State) -> bool:
    """Whether a final run counts as a result for the jobs that depend on its job."""
    return attempts > 0 or state == "lost"


def latest_attempt(run: RunRecord, state: State) -> AttemptRecord:
    """The attempt whose facts the run holds."""
    facts = run.started, run.finished, run.exit_code, run.cpu, run.memory, run.reason
    return AttemptRecord(run.id, run.attempt, state, *facts, run.exception, run.last_line, run.host)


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
    parents_awaited: str = ""  # JSON, for `awaited_slots`, once one parent has ended
    skipped_range: int = 0  # the record that further skipped slots may join
    recent: str = ""  # LETTERS of the latest results, newest last
    last_run: int = 0
    last_success: int = 0
    last_failure: int = 0
    succeeded_at: float = 0.0  # or when the job appeared, if it has not succeeded yet
    failures: int = 0  # failed runs in a row
    overlaps: int = 0  # slots in a row that were skipped for overlap
    trouble: str = ""  # the latest failure; the next success clears it
    overdue: int = 0  # 1 while `expect_success_within` is exceeded
    alerted_at: float = 0.0
    alert_level: float = 0.0  # rises with each alert and sinks with time
    alerted: int = 0  # 1 if the present trouble was told
    trouble_line: str = ""  # the last telling line of that failure's output
    warned_at: float = 0.0  # when `warn_after` last told of a run
    held_at: float = 0.0  # when it was last told that only a drain keeps it from being overdue
    backfill_parallel: int = 0  # how many flows of its backfill may go at once; 0 with none
    backfill_slots: int = 0  # how many its latest backfill has
    counted_from: float = 0.0  # with "after each run", the end of the last run; otherwise 0
    run_slot: int = 0  # the slot that follows from that; 0 while a run is under way

    @property
    def is_paused_with_all(self) -> bool:
        return self.pause_reason.startswith(PAUSED_WITH_ALL)

    def awaited(self, parents: list[str]) -> list[str]:
        """Those of the parents that have yet to succeed."""
        listed = json.loads(self.parents_awaited) if self.parents_awaited else parents
        return [parent for parent in parents if parent in listed]

    def awaited_slots(self) -> dict[str, int | None]:
        """The parents in other flows that it waits for, each with the slot if that is known."""
        listed = json.loads(self.parents_awaited or "{}")
        return listed if isinstance(listed, dict) else dict.fromkeys(listed)  # as migrated


def failure_text(reason: str, last_line: str | None) -> str:
    """A failure's reason, with the last telling line of its output if that adds something."""
    return f"{reason} ({last_line})" if last_line and last_line not in reason else reason


def overdue_text(succeeded_at: float, now: float) -> str:
    return f"overdue: no success for {duration(max(1, round(now - succeeded_at)))}"


@dataclass(slots=True)
class Clock:
    """What is remembered of the wall clock, to notice that it was set back."""

    seen: float = 0.0
    era: int = 0  # how often it was set back
    step: float = 0.0  # by how much, the last time
    correction_era: int = 0  # the last era that began with a step of three hours or more
    doubted_until: float = 0.0  # after a leap forward, age is no reason to prune


class Drain(NamedTuple):
    """The latest time in which this host was to start nothing."""

    since: float = 0.0
    until: float | None = 0.0  # None if only `undrain` ends it
    is_on: bool = False  # until an engine has seen its end

    @property
    def ends(self) -> float:
        """When it is yet to end by itself, or infinity."""
        return self.until if self.is_on and self.until else math.inf

    def covers(self, instant: float) -> bool:
        return self.since <= instant < (math.inf if self.until is None else self.until)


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


def taken_by(host: str) -> str:
    """The reason of a run that leaves its slot to another host."""
    return f"{host} has taken this slot, for another backfill"


class Period(NamedTuple):
    """A stretch of time, with both its ends."""

    start: float
    end: float


ALWAYS = Period(-math.inf, math.inf)
