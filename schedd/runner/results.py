"""What a job hands back, checked and masked. A large result is left to a fork of the runner."""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from schedd.runner.loop import Loop
from schedd.runner.masking import Secrets
from schedd.runner.protocol import AttemptResult
from schedd.system import processes

_CHUNK = 1 << 16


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
    if in_flow and "***" in text and text != Secrets([]).strict_json(data):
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
    """One process's. It has at most one fork at a time."""

    def __init__(self, loop: Loop, report: Callable[[list[AttemptResult]], None]) -> None:
        self._loop, self._report = loop, report
        self._waiting: list[tuple[AttemptResult, Pending]] = []
        self._in_hand: list[tuple[AttemptResult, Pending]] = []
        self._answer = bytearray()

    def add(self, ended: AttemptResult, pending: Pending) -> None:
        """Report the attempt once its result has been checked."""
        self._waiting.append((ended, pending))
        if not self._in_hand:
            self._fork()

    def _fork(self) -> None:
        self._in_hand, self._waiting = self._waiting, []
        pipe: tuple[int, ...] = ()
        try:
            pipe = reading, writing = os.pipe()
            if os.fork() == 0:
                self._answer_and_exit(writing)
        except OSError:  # to be late is better than to lose a result
            for descriptor in pipe:
                os.close(descriptor)
            return self._finish([pending.check() for _, pending in self._in_hand])
        os.close(writing)
        os.set_blocking(reading, False)
        self._loop.watch(reading, lambda: self._read(reading))

    def _answer_and_exit(self, writing: int) -> NoReturn:
        try:
            os.dup2(writing, 1)
            # At once: while this copy holds the runner's ends, nobody sees them close.
            os.closerange(3, processes.own_descriptor_bound())
            with open(1, "w", encoding="ascii") as answer:
                for _, pending in self._in_hand:
                    text, fault = pending.check()
                    answer.write(f"{json.dumps(fault)}\t{text or ''}\n")
        finally:
            os._exit(0)

    def _read(self, reading: int) -> None:
        with suppress(BlockingIOError):
            if chunk := os.read(reading, _CHUNK):
                self._answer += chunk
            else:
                self._loop.unwatch(reading)
                os.close(reading)
                lines = (line.split("\t") for line in self._answer.decode().split("\n")[:-1])
                self._finish([Checked(text or None, json.loads(fault)) for fault, text in lines])

    def _finish(self, answers: list[Checked]) -> None:
        killed = Checked(None, "the result is lost: the process that checked it was killed")
        given = iter(answers)
        ended = [
            with_result(result, next(given, killed), pending.is_needed)
            for result, pending in self._in_hand
        ]
        self._in_hand, self._answer = [], bytearray()
        self._report(ended)
        if self._waiting:
            self._fork()
