"""Waiting for descriptors and deadlines, and long work done a step at a time."""

import math
import select
import time
from collections.abc import Callable, Iterator

# A task is resumed once on every turn. It yields None to have the next turn at once, or the
# monotonic time up to which it can wait for something else to bring one.
Task = Iterator[float | None]
NEVER = math.inf


def sleep_until(deadline: float) -> Task:
    """Part of a task, which goes on at this monotonic time."""
    while time.monotonic() < deadline:
        yield deadline


class Loop:
    def __init__(self) -> None:
        self._poller = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._masks: dict[int, int] = {}
        self.tasks: list[Task] = []
        self._deadline = NEVER

    def watch(self, descriptor: int, handler: Callable[[], None]) -> None:
        self._handlers[descriptor] = handler
        self._masks[descriptor] = select.EPOLLIN
        self._poller.register(descriptor, select.EPOLLIN)

    def want(self, descriptor: int, *, read: bool = True, write: bool = False) -> None:
        mask = select.EPOLLIN * read | select.EPOLLOUT * write
        if self._masks[descriptor] != mask:
            self._masks[descriptor] = mask
            self._poller.modify(descriptor, mask)

    def unwatch(self, descriptor: int) -> None:
        del self._handlers[descriptor], self._masks[descriptor]
        self._poller.unregister(descriptor)

    def spawn(self, task: Task) -> None:
        self.tasks.append(task)
        self.wake_by(0)

    def wake_by(self, deadline: float) -> None:
        self._deadline = min(self._deadline, deadline)

    def wait(self) -> list[int]:
        deadline, self._deadline = self._deadline, NEVER
        timeout = None if deadline == NEVER else min(max(0, deadline - time.monotonic()), 86400)
        return [descriptor for descriptor, _ in self._poller.poll(timeout)]

    def handle(self, descriptors: list[int]) -> None:
        for descriptor in descriptors:
            if handler := self._handlers.get(descriptor):  # an earlier one may have dropped it
                handler()

    def step_tasks(self) -> None:
        tasks, self.tasks = self.tasks, []
        for task in tasks:
            try:
                deadline = next(task) or 0
            except StopIteration:
                continue
            if deadline < self._deadline:
                self._deadline = deadline
            self.tasks.append(task)
