"""What the model of one host knows of each run, slot and job."""

import math
from dataclasses import dataclass, field

PROMPT = 0.05  # what may start must do so within this time
# Alerts wait for those of other jobs, deliveries take turns, and pings are paced.
PATIENCE = {"message": 13, "ping": 70}
ARMED_AHEAD = 0.3
CORRECTION = 3 * 3600
REMINDER = 3600


@dataclass(eq=False)
class Run:
    id: int
    job: str
    trigger: str
    slot: int | None = None  # of its own schedule
    priority: int = 0
    key: str | None = None
    states: set = field(default_factory=lambda: {"waiting"})
    attempts: list = field(default_factory=list)
    created: float = 0.0
    retries_used: int = 0
    earliest: float = -math.inf  # it may not start before this true time
    latest: float = -math.inf  # and from this one on, no delay holds it
    is_delayed_by_wall_time: bool = False
    is_cancelled: bool = False
    has_lost_its_job: bool = False
    accidents: int = 0  # each may have cost it an attempt that no runner saw
    is_tentative: bool = False  # seen with the daemon down: it may be a claim that is taken back
    as_of: int | None = None  # the slot that it is told
    data: object = None
    options: dict = field(default_factory=dict)  # of its `enqueue`
    ended: float = math.inf
    processes: list = field(default_factory=list)  # conditions too, since its flow took it up
    is_reopened: bool = False
    wait_until: float = math.inf  # for its `only_if`
    is_testing: bool = False  # its `only_if` runs, or has just passed
    parallel: set = field(default_factory=set)  # each --parallel that was in force for it
    flow: object = None
    item: int | None = None
    is_tolerated: bool = False  # it failed, and `alert_after` asks for more failures
    is_concluded: bool = False  # its flow has ended it
    is_kept_item: bool = False  # its result counts, unless the retry of its flow comes to it

    def __str__(self):
        return f"run {self.id} of {self.job} ({self.trigger})"

    @property
    def is_waiting_slot(self):
        return self.slot is not None and not self.attempts and "waiting" in self.states


@dataclass(eq=False)
class Slot:
    """One that is yet to be judged, and the circumstances in which it fell due."""

    time: int
    keys: dict
    due_by: float  # true time
    newer_than: int  # the id after which its record comes
    circumstances: set = field(default_factory=set)  # that held at some moment
    constant: set | None = None  # that held throughout
    decided: float | None = None  # wall time


@dataclass(eq=False)
class Job:
    name: str
    keys: dict | None = None  # in force
    file: dict | None = None
    history: list = field(default_factory=list)  # all that were ever in force
    changed: float = -math.inf
    idle_since: float = math.inf  # with a schedule that counts from its runs
    is_paused: bool = False
    is_paused_with_all: bool = False
    paused_by_failure: float = -math.inf
    failures: int = 0
    is_unsure: bool = False  # of the last three
    is_failing: bool | None = False
    was_cancelled: bool = False  # since the last check with the daemon up
    succeeded: float = -math.inf
    alerted: float = -math.inf
    was_slow: bool = False  # and that was told
    awaits_recovery: bool = False
    is_retired: bool = False  # a step that its file no longer has
    lately: list = field(default_factory=list)  # the keys in force since flows were last judged
    good_slots: set = field(default_factory=set)
    backfills: list = field(default_factory=list)
    slots: list = field(default_factory=list)


def state_after(process):
    states = {"stopped": "cancelled", "bad_result": "failed", "unmet": "failed"}
    return states.get(process.outcome, process.outcome)
