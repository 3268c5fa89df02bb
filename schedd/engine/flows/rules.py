"""What the results of parents mean for a step, and those of steps for their flow."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from schedd.lifecycle import FAILED, State
from schedd.model import Step, StepState

LARGEST_RESULT = 2**20  # that a file of steps has as its own, or that another flow is given
_VERBS = {"failed": "failed", "timed_out": "timed out", "held_back": "was held back"}


class Outcome(NamedTuple):
    """How a parent ended, as far as its children care."""

    state: StepState
    cause: str = ""  # of anything but a success, as in "etl:load failed in run 7"
    is_failure: bool = False  # its own, or one that held it back


class Decision(NamedTuple):
    kind: Literal["run", "skipped", "held_back"]
    cause: str = ""
    is_failure: bool = False


def outcome_of(step: Step) -> Outcome:
    return Outcome(step.state, step.cause, step.state in FAILED or step.follows_failure)


def verb_for(state: str) -> str:
    return _VERBS.get(state, f"was {state}")


def cause_of(job: str, state: str, run: int | None) -> str:
    if state == "succeeded":
        return ""
    return f"{job} {verb_for(state)}" + (f" in run {run}" if run else "")


def decide(when: str, parents: Iterable[Outcome]) -> Decision:
    """Whether a step runs, once all its parents have ended."""
    others = [parent for parent in parents if parent.state != "succeeded"]
    failure = next((parent for parent in others if parent.is_failure), None)
    if when == "always" or (failure is not None if when == "failure" else not others):
        return Decision("run")
    if when == "failure":
        return Decision("skipped", "nothing that it follows has failed")
    held = failure or next((it for it in others if it.state in ("cancelled", "held_back")), None)
    if held is not None:
        return Decision("held_back", held.cause, held.is_failure)
    return Decision("skipped", others[0].cause)


def overall(steps: list[Step], when: Mapping[str, str], cancels: int) -> tuple[State, Step | None]:
    """The state of a flow or a group whose steps have all ended, and the step that decides it."""
    state, step = _by_steps(steps, when)
    # A cancel counts even if it spared every step.
    return "cancelled" if cancels and state != "failed" else state, step


def _by_steps(steps: list[Step], when: Mapping[str, str]) -> tuple[State, Step | None]:
    precedence: tuple[tuple[State, tuple[StepState, ...]], ...] = (
        ("failed", FAILED),
        ("cancelled", ("cancelled",)),
        ("skipped", ("superseded", "held_back")),
    )
    for state, kinds in precedence:
        if step := next((step for step in steps if step.state in kinds), None):
            return state, step
    for step in reversed(steps):
        if step.state == "succeeded" and when[step.job] == "success":
            return "succeeded", step
    return "skipped", next((step for step in steps if step.state == "skipped"), None)
