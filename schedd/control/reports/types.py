"""The fields of each report, as `--json`, `Client` and the web API give them.

The API's description is generated from these. A later release may add fields, and removes none.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from schedd.control.parameters import About
from schedd.control.reports.view import STATES

Time = Annotated[str, About(format="date-time")]
RunState = Annotated[str, About(enum=STATES)]


class Attempt(TypedDict):
    number: int
    state: RunState
    started: Time | None
    finished: Time | None
    duration: float | None
    exit_code: int | None
    cpu: float | None
    memory: int | None
    reason: str | None
    exception: str | None
    last_line: str | None
    host: str


class Run(TypedDict):
    id: int
    job: str
    trigger: str
    slot: Time | None
    state: RunState
    reason: str | None
    attempt: int
    created: Time | None
    due: Time | None
    started: Time | None
    finished: Time | None
    duration: float | None
    exit_code: int | None
    cpu: float | None
    memory: int | None
    result: Any
    progress: Any
    host: str
    count: int
    last_slot: Time | None
    waited_for: str | None
    priority: int | None
    key: str | None
    task: str | None
    label: str | None
    limit_key: str | None
    waiting_for: str | None
    exception: str | None
    last_line: str | None
    attempts: list[Attempt]
    flow: int | None
    item: int | None  # its place in a `for_each`, counted from 0
    held_back: bool
    awaits_approval: bool
    activity: str | None  # of a file of steps that is running: what its steps are doing
    by: str | None  # who triggered, enqueued or backfilled it
    data: NotRequired[Any]  # only when one run is asked for


class FailedItem(TypedDict):
    item: int
    run: int | None
    state: RunState
    reason: str | None
    data: Any


class Items(TypedDict):
    total: int
    counts: dict[str, int]  # by state. Empty if the items are pruned, or on another host
    failed: list[FailedItem]  # the first few


class Step(TypedDict):
    job: str
    step_of: str | None
    after: list[str]
    when: str
    for_each: str | None
    state: Annotated[str, About(enum=(*STATES, "held_back", "other_flow"))]
    run: int | None
    slot: Time | None
    started: Time | None
    finished: Time | None
    duration: float | None
    reason: str | None
    waiting_for: str | None
    awaits_approval: bool
    items: Items | None


class Flow(TypedDict):
    id: int
    name: str  # as in SCHEDD_FLOW_ID
    job: str
    trigger: str
    slot: Time | None
    previous_slot: Time | None
    state: RunState
    reason: str | None
    created: Time
    finished: Time | None
    retries: int
    can_retry: bool
    made_good: bool  # it did not succeed, and another flow for its slot has
    host: str
    steps: list[Step]  # each after those that it follows. The first is the flow's own job


class Job(TypedDict):
    name: str
    description: str | None
    schedule: str | None
    depends_on: list[str]
    watch: list[str]
    webhook: bool
    enabled: bool
    next: Time | None
    last_state: RunState | None
    last_run: int | None
    last_time: Time | None
    recent: Sequence[RunState]
    running: int
    waiting: int
    paused: bool
    failing: bool
    overdue: bool
    trouble: str | None
    error: str | None
    steps: list[str]
    step_of: str | None
    held_back: str | None  # the reason
    approvals: int  # runs that await one, those of its steps included
    in_words: NotRequired[str | None]


class JobPage(TypedDict):
    total: int
    daemon_running: bool
    daemon_state: str
    drained: bool
    faults: list[str]
    jobs: list[Job]


class Host(TypedDict):
    name: str
    id: str
    last_contact: Time
    is_alive: bool
    is_drained: bool
    version: str


class Cluster(TypedDict):
    name: str
    connected: bool
    hosts: list[Host]
    differing: list[str]
    warnings: list[str]


class Drain(TypedDict):
    since: Time
    until: Time | None  # when it ends by itself
    running: int  # the runs that a reboot would cut short
    flows: int  # the unfinished ones that this host carries on, and that start no further step
    shared_flows: int  # those of them that another host adopts if this one goes silent


class RunName(TypedDict):
    job: str
    id: int


class Remaining(TypedDict):
    drain: Drain | None
    runs: list[RunName]  # the first hundred that have a process
    is_delivering: bool  # whether a message or a ping has yet to be tried


class Daemon(TypedDict):
    state: str
    pid: int | None
    version: str | None
    since: Time | None
    cluster: NotRequired[Cluster]
    running: bool
    last_seen: Time | None
    stopped_cleanly: bool | None
    drain: Drain | None


class FailedSlot(TypedDict):
    slot: Time
    run: int


class Backfill(TypedDict):
    slots: int
    ended: int
    going: int
    waiting: int
    next: Time | None  # the slot whose turn is next
    failed: int  # slots that no later run has made good
    failed_slots: list[FailedSlot]  # the first few


class JobDetail(Job):
    file: str | None
    keys: dict[str, Any]
    log: str
    paused_at: Time | None
    pause_reason: str | None
    failures_in_a_row: int
    held_by: str | None
    parents_awaited: list[str]
    awaits: str | None  # the parents in other flows, with their slots, in words
    children: list[str]
    flow: Flow | None  # the one that the job is going in, or else its latest
    backfill: Backfill | None
    totals: dict[str, int]
    last_success: Run | None
    last_failure: Run | None
    running_runs: list[Run]
    runs: list[Run]
    daemon: Daemon
    faults: list[str]


class Counts(TypedDict):
    jobs: int
    broken: int
    failing: int
    overdue: int
    paused: int
    held_back: int
    approvals: int
    running: int
    queues: int
    waiting: int


class Trouble(TypedDict):
    job: str
    reason: str


class Approvals(TypedDict):
    """The runs of one job that await approval. All but `job` and `runs` is of the oldest."""

    job: str
    runs: int
    run: int
    flow: int
    slot: Time | None
    since: Time


class Delivery(TypedDict):
    job: str
    waiting: int
    error: str | None


class Queue(TypedDict):
    job: str
    waiting: int
    held_by: str | None


class NextSlot(TypedDict):
    job: str
    time: Time


class Status(TypedDict):
    ok: bool
    instance: str
    daemon: Daemon
    faults: list[str]
    counts: Counts
    broken: list[Trouble]
    failing: list[Trouble]
    overdue: list[Trouble]
    paused: list[Trouble]
    held_back: list[Trouble]
    approvals: list[Approvals]
    deliveries: list[Delivery]
    running: list[Run]
    queues: list[Queue]
    next: list[NextSlot]


class Action(TypedDict):
    time: Time
    by: str
    user: str  # that the request came from: root, for a person who used sudo
    via: str
    offline: bool
    host: str
    action: str
    jobs: list[str]
    run: int | None
    details: dict[str, Any]
    outcome: str


class LogEntry(TypedDict):
    time: Time | None
    run: int | None
    stream: str
    text: str
    continued: bool
    job: NotRequired[str]  # in the log of a file of steps: the step that wrote it


class Log(TypedDict):
    lines: list[LogEntry]
    truncated: bool
