"""Checking and masking results that are too large for the runner's loop, in a fork of it."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from schedd.runner.loop import Loop
from schedd.runner.masking import Secrets
from schedd.runner.protocol import AttemptResult
from schedd.system import processes

_CHUNK = 1 << 16


class LargeResults:
    """One worker's. It has at most one fork at a time."""

    def __init__(
        self, loop: Loop, secrets: Secrets, report: Callable[[list[AttemptResult]], None]
    ) -> None:
        self._loop, self._secrets, self._report = loop, secrets, report
        self._waiting: list[tuple[AttemptResult, bytes]] = []
        self._in_hand: list[AttemptResult] = []
        self._answer = bytearray()

    def add(self, ended: AttemptResult, data: bytes) -> None:
        """Report the attempt once `data` has become its result."""
        self._waiting.append((ended, data))
        if not self._in_hand:
            self._fork()

    def _fork(self) -> None:
        waiting, self._waiting = self._waiting, []
        pipe: tuple[int, ...] = ()
        try:
            pipe = reading, writing = os.pipe()
            if os.fork() == 0:
                self._answer_and_exit(writing, [data for _, data in waiting])
        except OSError:  # to be late is better than to lose a result
            for descriptor in pipe:
                os.close(descriptor)
            check = self._secrets.json
            return self._report([ended._replace(result=check(data)) for ended, data in waiting])
        os.close(writing)
        os.set_blocking(reading, False)
        self._in_hand = [ended for ended, _ in waiting]
        self._loop.watch(reading, lambda: self._read(reading))

    def _answer_and_exit(self, writing: int, results: list[bytes]) -> NoReturn:
        try:
            os.dup2(writing, 1)
            # At once: while this copy holds the runner's ends, nobody sees them close.
            os.closerange(3, processes.own_descriptor_bound())
            with open(1, "w", encoding="ascii") as answer:
                answer.writelines(f"{self._secrets.json(data) or ''}\n" for data in results)
        finally:
            os._exit(0)

    def _read(self, reading: int) -> None:
        with suppress(BlockingIOError):
            if chunk := os.read(reading, _CHUNK):
                self._answer += chunk
            else:
                self._loop.unwatch(reading)
                os.close(reading)
                self._finish()

    def _finish(self) -> None:
        lines = iter(self._answer.decode().split("\n")[:-1])  # too few, if the fork was killed
        ended = [result._replace(result=next(lines, "") or None) for result in self._in_hand]
        self._in_hand, self._answer = [], bytearray()
        self._report(ended)
        if self._waiting:
            self._fork()
