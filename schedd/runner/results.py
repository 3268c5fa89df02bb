"""What a job hands back, checked and masked. A large result is left to a fork of the runner."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from schedd.runner.background import run_in_fork
from schedd.runner.loop import Loop
from schedd.runner.masking import MASK, Secrets
from schedd.runner.protocol import AttemptResult


class Checked(NamedTuple):
    text: str | None = None  # JSON
    fault: str | None = None  # why there is none, though the job gave one


class Pending(NamedTuple):
    check: Callable[[], Checked]
    is_needed: bool  # whether a fault fails the attempt


def check(secrets: Secrets, data: bytes, *, in_flow: bool) -> Checked:
    try:
        text = secrets.strict_json(data)
    except ValueError as error:
        return Checked(None, f"the result is not JSON: {error}")
    # The steps that follow would take the mask for the value.
    if in_flow and MASK in text and text != Secrets([]).strict_json(data):
        return Checked(None, "the result holds the value of a secret, which cannot be passed on")
    return Checked(text)


def with_result(ended: AttemptResult, checked: Checked, is_needed: bool) -> AttemptResult:
    if checked.fault and is_needed and ended.outcome == "succeeded":
        return ended._replace(outcome="bad_result", reason=checked.fault)
    return ended._replace(result=checked.text)


def snoozed(ended: AttemptResult, seconds: bytes) -> AttemptResult:
    """The result of an attempt that raised `Snooze`, in place of its failure."""
    with suppress(ValueError):
        if 0 <= (wait := float(seconds)) < math.inf:
            started, finished, _, cpu, memory = ended[2:7]
            result = AttemptResult(ended.run, "snoozed", started, finished, None, cpu, memory)
            return result._replace(result=json.dumps(wait), progress=ended.progress)
    return ended._replace(reason="Snooze was given no usable duration")


class LargeResults:
    """Checks the large results of one process, in at most one fork at a time."""

    def __init__(self, loop: Loop, report: Callable[[list[AttemptResult]], None]) -> None:
        self._loop, self._report = loop, report
        self._waiting: list[tuple[AttemptResult, Pending]] = []
        self._checking: list[tuple[AttemptResult, Pending]] = []

    def add(self, ended: AttemptResult, pending: Pending) -> None:
        """Report the attempt once its result has been checked."""
        self._waiting.append((ended, pending))
        if not self._checking:
            self._fork()

    def _fork(self) -> None:
        self._checking, self._waiting = self._waiting, []
        try:
            run_in_fork(self._loop, self._check_each, self._on_answers)
        except OSError:  # to be late is better than to lose a result
            self._finish([pending.check() for _, pending in self._checking])

    def _check_each(self) -> Iterator[bytes]:
        for _, pending in self._checking:
            text, fault = pending.check()
            yield f"{json.dumps(fault)}\t{text or ''}\n".encode()

    def _on_answers(self, output: bytearray) -> None:
        lines = (line.split("\t") for line in output.decode().split("\n")[:-1])
        self._finish([Checked(text or None, json.loads(fault)) for fault, text in lines])

    def _finish(self, answers: list[Checked]) -> None:
        killed = Checked(None, "the result is lost: the process that checked it was killed")
        given = iter(answers)
        ended = [
            with_result(result, next(given, killed), pending.is_needed)
            for result, pending in self._checking
        ]
        self._checking = []
        self._report(ended)
        if self._waiting:
            self._fork()
