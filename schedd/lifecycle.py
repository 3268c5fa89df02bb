"""The two tables that govern a run: its states and events, and how each trigger meets a job."""

from typing import Literal, NamedTuple

State = Literal[
    "new",  # not stored yet
    "pending",  # held until something other than time releases it
    "delayed",  # its first attempt is not due yet
    "retrying",  # its next attempt is not due yet
    "ready",  # due, and waiting for capacity or for its job
    "claimed",  # handed to a runner, which has not yet said that it started
    "running",
    "succeeded",
    "failed",
    "timed_out",
    "cancelled",
    "skipped",
    "missed",
    "lost",
    "withdrawn",  # deleted, so that its slot can be decided afresh
]
WAITING: tuple[State, ...] = ("pending", "delayed", "retrying", "ready")
ACTIVE: tuple[State, ...] = ("claimed", "running")
FAILED: tuple[State, ...] = ("failed", "timed_out", "lost")
SKIPPED: tuple[State, ...] = ("skipped", "missed")
FINAL: tuple[State, ...] = ("succeeded", *FAILED, "cancelled", *SKIPPED)


def shown_state(state: str) -> str:
    """The name by which users know a state: all that has yet to start is "waiting"."""
    return "waiting" if state in WAITING or state == "claimed" else state


Event = Literal[
    "submit",
    "hold",
    "defer",
    "release",
    "claim",
    "put_back",
    "withdraw",
    "start",
    "retract",
    "succeed",
    "fail",
    "time_out",
    "lose",
    "retry",
    "cancel",
    "skip",
    "miss",
    "conclude",
    "reopen",
    "copy",
]


class Transition(NamedTuple):
    sources: tuple[State, ...]
    target: State | None  # None for a state that the caller names
    meaning: str


# A runner reports only the result of a short attempt, so "claimed" leads wherever "running" does.
TRANSITIONS: dict[Event, Transition] = {
    "submit": Transition(("new",), "ready", "A run is asked for."),
    "hold": Transition(("new", *WAITING), "pending", "It must wait for its turn."),
    "defer": Transition(("new", "pending", "claimed"), "delayed", "It is for a later time."),
    "release": Transition(("pending", "delayed", "retrying"), "ready", "Its time has come."),
    "claim": Transition(("new", "ready"), "claimed", "It has capacity, and goes to the runner."),
    "put_back": Transition(("claimed",), "ready", "The runner proves that it never started."),
    "withdraw": Transition(("claimed",), "withdrawn", "Likewise, for a slot that is still ahead."),
    "start": Transition(("claimed",), "running", "The runner has opened its gate."),
    "retract": Transition(
        ("running",), "claimed", "A warm worker did not begin it, or it snoozed."
    ),
    "succeed": Transition(ACTIVE, "succeeded", "The attempt succeeded."),
    "fail": Transition(ACTIVE, "failed", "The attempt failed, and no retry is left."),
    "time_out": Transition(ACTIVE, "timed_out", "It timed out, and no retry is left."),
    "lose": Transition((*ACTIVE, *WAITING), "lost", "Nobody saw it end, and no retry is left."),
    "retry": Transition((*ACTIVE, "pending"), "retrying", "An attempt failed, and one is left."),
    "cancel": Transition((*WAITING, *ACTIVE), "cancelled", "It is cancelled, replaced or removed."),
    "skip": Transition(
        ("new", *WAITING, "claimed"),
        "skipped",
        "A pause, another run or its condition is in its way.",
    ),
    "miss": Transition(("new", *WAITING, "claimed"), "missed", "It fell in downtime."),
    "conclude": Transition(("new", "pending", "running"), None, "Its flow gives it its result."),
    "reopen": Transition(FINAL, "ready", "Someone asks for a retry."),
    "copy": Transition(("new", *WAITING, *FINAL), None, "Another host reports how it stands."),
}


def event_for(state: State) -> Event:
    """The event that ends a run in this state."""
    return next(event for event, step in TRANSITIONS.items() if step.target == state)


Trigger = Literal["schedule", "catch_up", "boot", "manual", "enqueue", "dependency", "backfill"]


class TriggerRule(NamedTuple):
    """How a trigger's runs are treated, in their first attempt and in every retry.

    No run of a disabled job starts. "skip" and "refuse" apply to a request: a run that exists
    already waits.
    """

    lane: int  # higher lanes start first
    # "policy": the job's `overlap` decides. "own": with "allow", only runs of the same trigger
    # count against `concurrency`.
    overlap: Literal["policy", "own", "wait"]
    paused: Literal["skip", "wait", "start"]
    disabled: Literal["refuse", "wait"]
    removed: Literal["cancel", "wait"]
    free_repeats: int = 0  # attempts that a crash may cut short without using up `retries`


TRIGGERS: dict[Trigger, TriggerRule] = {
    "manual": TriggerRule(2, "wait", "start", "refuse", "cancel"),
    "schedule": TriggerRule(1, "policy", "skip", "refuse", "cancel"),
    "catch_up": TriggerRule(1, "own", "wait", "refuse", "cancel"),
    "boot": TriggerRule(1, "wait", "skip", "refuse", "cancel"),
    "dependency": TriggerRule(1, "wait", "wait", "refuse", "cancel"),
    "backfill": TriggerRule(1, "wait", "wait", "refuse", "cancel"),
    "enqueue": TriggerRule(0, "wait", "wait", "wait", "wait", free_repeats=1),
}
BACKFILL_PRIORITY = -1  # live slots, and what follows from them, go first


# The exceptions by which a built-in job, and any other, say that no retry can help.
GAVE_UP = "schedd.notify.delivery.GaveUp"
NO_RETRY_EXCEPTIONS = GAVE_UP, "schedd.errors.CannotRun"


def held_by(trigger: Trigger, *, enabled: bool, paused: bool) -> Literal["pause", "disabled", None]:
    """What about its job keeps a waiting run from starting."""
    if not enabled:
        return "disabled"
    return "pause" if paused and TRIGGERS[trigger].paused != "start" else None
