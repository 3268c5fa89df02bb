"""Calls to helper processes, whose answers come through the daemon's loop."""

from collections.abc import Callable
from typing import Any

from schedd.daemon.loop import NEVER, Loop, Task
from schedd.system.helpers import Call, Helpers, Request


class HelperCalls:
    """Costs the loop nothing while no call is open."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._helpers = Helpers()
        self._is_tending = False
        self.cancel = self._helpers.cancel
        loop.watch(self._helpers.fileno(), self._on_answer)

    def submit(
        self, call: Call, seconds: float, done: Callable[[Any, Exception | None], None]
    ) -> Request:
        request = self._helpers.submit(call, seconds, done)
        self._tend_soon()
        return request

    def close(self) -> None:
        self._loop.unwatch(self._helpers.fileno())
        self._helpers.close()

    def _on_answer(self) -> None:
        self._helpers.process()
        self._tend_soon()

    def _tend_soon(self) -> None:
        if (due := self._helpers.next_due()) != NEVER:
            self._loop.wake_by(due)
            if not self._is_tending:
                self._is_tending = True
                self._loop.spawn(self._tend())

    def _tend(self) -> Task:
        while True:
            self._helpers.process()
            if (due := self._helpers.next_due()) == NEVER:
                break
            yield due
        self._is_tending = False
