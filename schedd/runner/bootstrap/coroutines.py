"""Running an `async` entrypoint to its end, and ending what it started."""

from __future__ import annotations

import asyncio
import sys
from types import AsyncGeneratorType, CoroutineType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CANCEL_SECONDS = 5


async def outcome_of(value: Any) -> Any:
    if type(value) is not AsyncGeneratorType:
        value = await value
    while type(value) is CoroutineType:  # a wrapper that did not await it
        value = await value
    if type(value) is not AsyncGeneratorType:
        return value
    async for _ in value:
        pass


class FreshLoop:
    def run(self, value: Any) -> Any:
        return asyncio.run(outcome_of(value))


class WarmLoop:
    """One loop for all runs, since connections made in one run belong to it.

    The tasks and timers that the job's code starts end with their run. Those that an installed
    library starts for itself stay, as they serve its connections.
    """

    def __init__(self, package: str) -> None:
        self.has_stuck_tasks = False  # tasks that would not be cancelled
        self._package = package
        self._library_tasks: set[asyncio.Task[Any]] = set()
        self._timers: list[asyncio.TimerHandle] = []
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self._has_made_tasks = False
        self._factory = self._make_task
        self.loop.set_task_factory(self._factory)
        self._plain_call_later = self.loop.call_later
        if hasattr(self.loop, "__dict__"):
            vars(self.loop)["call_later"] = self._call_later

    def run(self, value: Any) -> Any:
        loop = self.loop
        task = asyncio.Task(outcome_of(value), loop=loop)
        try:
            return loop.run_until_complete(task)
        finally:
            if self._has_made_tasks or not task.done() or loop.get_task_factory() != self._factory:
                self._cancel_tasks()
            while self._timers:
                self._timers.pop().cancel()

    def _cancel_tasks(self) -> None:
        deadline = self.loop.time() + CANCEL_SECONDS
        while tasks := asyncio.all_tasks(self.loop) - self._library_tasks:
            if (timeout := deadline - self.loop.time()) <= 0:
                self.has_stuck_tasks = True
                break
            for task in tasks:
                task.cancel()
            waiting = asyncio.Task(asyncio.wait(tasks, timeout=timeout), loop=self.loop)
            self.loop.run_until_complete(waiting)
        self._has_made_tasks = False

    def _make_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=loop, **options)
        self._has_made_tasks = True
        frame: Any = sys._getframe(1)
        while frame and frame.f_globals.get("__package__") == "asyncio":
            frame = frame.f_back
        # A library that runs the job's coroutine does so for the run.
        inner = getattr(coroutine, "cr_frame", None)
        if frame and self._is_library(frame) and not (inner and self._is_jobs(inner)):
            self._library_tasks.add(task)
            task.add_done_callback(self._library_tasks.discard)
        else:
            self._own_task(task)
        return task

    def _own_task(self, task: asyncio.Task[Any]) -> None:
        """Assign a task to its run. With one run at a time there is nothing to record."""

    def _own_timers(self) -> list[asyncio.TimerHandle]:
        return self._timers

    def _call_later(self, *arguments: Any, **options: Any) -> asyncio.TimerHandle:
        timer = self._plain_call_later(*arguments, **options)
        if self._is_jobs(sys._getframe(1)):
            timers = self._own_timers()
            if len(timers) % 1024 == 1023:
                now = self.loop.time()
                timers[:] = [it for it in timers if it.when() > now - CANCEL_SECONDS]
            timers.append(timer)
        return timer

    def _is_jobs(self, frame: Any) -> bool:
        return frame.f_globals.get("__package__") != "asyncio" and not self._is_library(frame)

    def _is_library(self, frame: Any) -> bool:
        if "-packages/" not in frame.f_code.co_filename:
            return False
        package: str = frame.f_globals.get("__name__", "").partition(".")[0]
        return package != self._package and not package.startswith("<schedd")
