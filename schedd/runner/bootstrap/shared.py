"""A worker that serves many runs at once: coroutines on its loop, and plain functions in threads.

The main thread runs the loop. Two others go on while a run blocks it: one reads orders, and one
watches the loop.
"""

from __future__ import annotations

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from os import _exit, environ, getpid
from threading import Event, Lock, Thread, get_ident
from time import monotonic, sleep, time_ns

from .channel import as_field, next_order, set_run_getter, take_descriptors, try_report
from .coroutines import CANCEL_SECONDS, WarmLoop, outcome_of
from .entrypoint import failure, import_for_batches, is_awaited
from .freshness import Freshness
from .pipes import await_reading
from .streams import CURRENT, route_by_run
from .variables import NAMES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from concurrent.futures import Future
    from typing import Any, BinaryIO

    from .channel import Attempt, Exit
    from .entrypoint import Entrypoint

_FRESH_SECONDS = 0.1  # for which a busy worker trusts a look at its files
# Missed heartbeats are counted, not seconds, so that no run is blamed for a stalled machine.
_HEARTBEAT_SECONDS = 0.2
_BEATS_TO_REPORT, _BEATS_TO_RETIRE = 2, 25
_WAKE_EVERY = 32  # runs, so that the daemon refills the worker while others are still ending
_STOPPED: Exit = (1, b"", b"")


class Stopped(BaseException):
    """Raised in a run's thread at its timeout, or when it is cancelled."""


def serve(settings: dict[str, Any], orders: BinaryIO) -> None:
    take_descriptors()
    for name in NAMES:  # one environment cannot speak for several runs
        environ.pop(name.decode(), None)
    route_by_run()
    set_run_getter(lambda: run.id if (run := CURRENT.get()) else 0)
    freshness = Freshness([sys.prefix, settings["workdir"]], settings["tasks"] or [])
    entrypoint = import_for_batches(settings, lambda: next_order(orders) or sys.exit())
    freshness.note_imports()
    _Worker(entrypoint, settings["per_worker"]).serve(orders, freshness, settings["ahead"])


class _Run:
    task: asyncio.Task[None] | None = None  # while the job's coroutine is going
    thread: int | None = None  # while its plain function is
    is_stopped = False

    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.id = attempt, attempt[0]
        self.tasks: set[asyncio.Task[Any]] = set()
        self.timers: list[asyncio.TimerHandle] = []
        self.calls: set[Future[Any]] = set()  # in the loop's threads


class _Loop(WarmLoop):
    def _own_task(self, task: asyncio.Task[Any]) -> None:
        if run := CURRENT.get():
            run.tasks.add(task)
            task.add_done_callback(run.tasks.discard)

    def _own_timers(self) -> list[asyncio.TimerHandle]:
        return run.timers if (run := CURRENT.get()) else []


class _RunExecutor(ThreadPoolExecutor):
    """The threads of `to_thread` and `run_in_executor`, whose work belongs to the caller's run."""

    def submit(self, function: Any, /, *arguments: Any, **options: Any) -> Future[Any]:
        call = super().submit(copy_context().run, function, *arguments, **options)
        if run := CURRENT.get():
            run.calls.add(call)
            call.add_done_callback(run.calls.discard)
        return call


class _Worker:
    def __init__(self, entrypoint: Entrypoint, size: int) -> None:
        self._entrypoint = entrypoint
        self._loop = _Loop(entrypoint.package).loop
        self._loop.set_default_executor(_RunExecutor(max(size, 32)))
        self._threads = ThreadPoolExecutor(size, "run")
        self._context = copy_context()
        self._main = get_ident()
        self._runs: dict[int, _Run] = {}
        self._interrupting = Lock()
        self._has_work = Event()
        self._is_shutting_down = False
        self._missed_beats = 0
        self._ends_since_wake = 0

    def serve(self, orders: BinaryIO, freshness: Freshness, is_ahead: bool) -> None:
        Thread(target=self._read, args=(orders, freshness, is_ahead), daemon=True).start()
        Thread(target=self._watch, daemon=True).start()
        while self._runs or not self._is_shutting_down:
            # A run's task may stop the loop, or leave it by sys.exit.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    # Orders

    def _read(self, orders: BinaryIO, freshness: Freshness, is_ahead: bool) -> None:
        is_stale, must_check, checked = False, is_ahead, monotonic()
        is_first = True
        try:
            while order := next_order(orders):
                if isinstance(order, int):
                    self._stop(order)
                    continue
                if must_check and (not self._runs or monotonic() > checked + _FRESH_SECONDS):
                    is_stale, checked = is_stale or freshness.is_stale(), monotonic()
                if is_first:
                    is_first = False
                    with suppress(OSError):  # the import has sent its output elsewhere
                        await_reading((1, 2))
                must_check = True  # a worker started for a batch always serves it
                if is_stale:
                    try_report(b"stale\n", wake=True)
                else:
                    self._begin(order)
        except BaseException as error:  # such as a limit on threads
            try_report(b"exit\t1\t0\t0\t\t%s\n" % failure(error)[2])
            _exit(1)
        self._is_shutting_down = True
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _begin(self, attempts: list[Attempt]) -> None:
        try_report(b"begin\t%d\n" % len(attempts))
        entrypoint, coroutines = self._entrypoint, []
        for attempt in attempts:
            run = self._runs[attempt[0]] = _Run(attempt)
            context = self._context.copy()
            context.run(CURRENT.set, run)
            if attempt is attempts[0]:
                context.run(entrypoint.explain_arguments, attempt)
            if entrypoint.is_coroutine(attempt):
                coroutines.append((context, run))
            else:
                self._threads.submit(context.run, self._call, run)
        if coroutines:
            self._loop.call_soon_threadsafe(self._start_all, coroutines)
        self._has_work.set()

    def _stop(self, number: int) -> None:
        if not (run := self._runs.get(number)):
            return
        with self._interrupting:
            run.is_stopped = True
            if run.thread:
                # The exception may land anywhere, also in what the other runs share.
                _retire(run, "a run's thread was stopped")
                _raise_in(run.thread, Stopped)
        self._loop.call_soon_threadsafe(lambda: run.task and run.task.cancel())

    # Plain functions

    def _call(self, run: _Run) -> None:
        entrypoint = self._entrypoint
        try:
            try:
                with self._interrupting:
                    if run.is_stopped:
                        raise Stopped
                    run.thread = get_ident()
                value = entrypoint.invoke(run.attempt)
                if not is_awaited(value):
                    value = entrypoint.complete(value)
            finally:
                with self._interrupting:
                    run.thread = None
                    if run.is_stopped:
                        _raise_in(get_ident(), None)
        except Stopped:
            outcome = _STOPPED
        except BaseException as error:
            outcome = failure(error)
        else:
            if is_awaited(value):
                self._loop.call_soon_threadsafe(self._start, run, value)
                return
            outcome = entrypoint.conclude(value, run.attempt)
        self._end(run, outcome)
        try_report(b"", wake=True)

    # Coroutines

    def _start_all(self, runs: list[tuple[Any, _Run]]) -> None:
        for context, run in runs:
            context.run(self._start, run)

    def _start(self, run: _Run, value: Any = None) -> None:
        asyncio.Task(self._await(run, value), loop=self._loop)

    async def _await(self, run: _Run, value: Any) -> None:
        entrypoint = self._entrypoint
        # The loop holds a task only weakly, so this also keeps it alive.
        run.task = asyncio.current_task()
        try:
            if run.is_stopped:
                raise asyncio.CancelledError
            value = await outcome_of(entrypoint.invoke(run.attempt) if value is None else value)
            if value is not None:
                value = entrypoint.complete(value)
        except BaseException as error:
            was_cancelled = run.is_stopped and isinstance(error, asyncio.CancelledError)
            outcome = _STOPPED if was_cancelled else failure(error)
        else:
            outcome = entrypoint.conclude(value, run.attempt)
        run.task = None
        if run.tasks or run.calls:
            await self._cancel_leftovers(run)
        for timer in run.timers:
            timer.cancel()
        self._end(run, outcome)
        self._ends_since_wake += 1
        if self._ends_since_wake == 1:
            self._loop.call_soon(self._wake_runner)
        elif not self._ends_since_wake % _WAKE_EVERY:
            try_report(b"", wake=True)

    async def _cancel_leftovers(self, run: _Run) -> None:
        """Cancel the run's tasks and wait for them. A stopped run also waits for its threads."""
        deadline = monotonic() + CANCEL_SECONDS
        while run.tasks or (run.calls and run.is_stopped):
            if monotonic() > deadline and not run.is_stopped:
                return _retire(run, "a run left tasks that ignore being cancelled")
            for task in run.tasks:
                task.cancel()
            calls = map(asyncio.wrap_future, run.calls.copy() if run.is_stopped else ())
            if left := {*run.tasks, *calls}:
                with suppress(asyncio.CancelledError):
                    await asyncio.wait(left, timeout=CANCEL_SECONDS)
                run.tasks.difference_update([task for task in run.tasks if task.done()])

    def _wake_runner(self) -> None:
        self._ends_since_wake = 0
        try_report(b"", wake=True)

    def _end(self, run: _Run, outcome: Exit) -> None:
        status, result, why = outcome
        if getpid() != self._entrypoint.pid:  # the job forked, and this is its child
            _exit(status)
        del self._runs[run.id]
        try_report(b"end\t%d\t%d\t%d\t%s\t%s\n" % (run.id, status, time_ns() // 1000, result, why))
        if self._is_shutting_down:
            self._loop.call_soon_threadsafe(self._loop.stop)

    # Watching the loop

    def _watch(self) -> None:
        while self._has_work.wait():
            self._has_work.clear()
            while self._runs:
                self._missed_beats += 1
                if self._missed_beats == 1:
                    self._loop.call_soon_threadsafe(self._beat)
                elif self._missed_beats > _BEATS_TO_REPORT:
                    self._report_blocking_run()
                sleep(_HEARTBEAT_SECONDS)

    def _beat(self) -> None:
        if self._missed_beats > _BEATS_TO_REPORT:
            try_report(b"blocked\t0\n")
        self._missed_beats = 0

    def _report_blocking_run(self) -> None:
        frame: Any = sys._current_frames().get(self._main)
        while frame and frame.f_code is not asyncio.Handle._run.__code__:
            frame = frame.f_back
        if run := frame and frame.f_locals["self"]._context.get(CURRENT):
            try_report(b"blocked\t%d\n" % run.id, wake=True)
            if self._missed_beats >= _BEATS_TO_RETIRE:
                _retire(run, "a run has blocked its event loop for 5 seconds")


def _retire(run: _Run, reason: str) -> None:
    try_report(b"retire\t%d\t%s\n" % (run.id, as_field(reason)), wake=True)


def _raise_in(thread: int, kind: type[BaseException] | None) -> None:
    """Raise an exception in a thread when it next runs Python code. None takes that back."""
    with suppress(ImportError, AttributeError):  # some builds lack it, and the run is then killed
        import ctypes

        exception = kind and ctypes.py_object(kind)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)
