"""A worker that serves batch after batch."""

from __future__ import annotations

import sys
from fcntl import ioctl
from os import _exit, dup, dup2, getpid
from termios import FIONREAD
from time import monotonic, process_time_ns, time_ns

from .channel import (
    CANNOT_RUN,
    SNOOZED,
    as_field,
    exit_stale,
    next_batch,
    report,
    take_descriptors,
    try_report,
    wake_runner,
)
from .entrypoint import import_for_batches
from .freshness import Freshness
from .pipes import await_reading
from .process_state import BY_MODULE
from .reset import ProcessState
from .variables import RunVariables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

    from .channel import Attempt
    from .entrypoint import Entrypoint

_WAKE_EVERY = 250  # runs, so that the results of a long batch are stored while it goes on
_EMPTY = bytes(4)  # what FIONREAD says of an empty pipe


def serve(settings: dict[str, Any], orders: BinaryIO) -> None:
    take_descriptors()
    pipes = (dup(1), dup(2))
    freshness = Freshness([sys.prefix, settings["workdir"]], settings["tasks"] or [])
    state = ProcessState(BY_MODULE)
    entrypoint = import_for_batches(settings, lambda: next_batch(orders))
    worker = _Worker(entrypoint, state, pipes)
    checked = not settings["ahead"]  # a worker started for a batch always serves it
    while True:
        freshness.note_imports()
        batch = next_batch(orders)
        if not checked and freshness.is_stale():
            exit_stale()
        checked = False
        worker.serve(*batch)
        wake_runner()


class _Worker:
    def __init__(self, entrypoint: Entrypoint, state: ProcessState, pipes: tuple[int, int]) -> None:
        self._entrypoint, self._state, self._pipes = entrypoint, state, pipes
        self._outputs = (dup(1), dup(2))  # where the import has left them
        self._variables = RunVariables()
        self._unread = bytearray(4)
        self._failures = 0  # in a row
        state.begin()

    def serve(self, attempts: list[Attempt], failure_limit: int, deadline: float) -> None:
        entrypoint, state = self._entrypoint, self._state
        entrypoint.explain_arguments(attempts[0])
        cpu = process_time_ns()
        for count, attempt in enumerate(attempts, 1):
            self._variables.set(attempt)
            status, result, why = state.context.copy().run(entrypoint.call, attempt)
            if getpid() != entrypoint.pid:
                _exit(status)
            has_failed = (
                not why.startswith(SNOOZED) if why else status not in entrypoint.success_codes
            )
            if not why.startswith(CANNOT_RUN):
                self._failures = self._failures + 1 if has_failed else 0
            last = (
                not self._reset(status)
                or attempt is attempts[-1]
                or self._failures >= failure_limit > 0
                or monotonic() >= deadline
            )
            before, cpu = cpu, process_time_ns()
            report(
                b"%s\t%d\t%d\t%d\t%s\t%s\n"
                % (
                    b"last" if last else b"next",
                    status,
                    time_ns() // 1000,
                    (cpu - before) // 1000,
                    result,
                    why,
                )
            )
            if last:
                return
            if not count % _WAKE_EVERY:
                try_report(b"", wake=True)
            # Only after "next" is written: past the deadline, the runner trusts what it has read.
            if monotonic() >= deadline:
                return report(b"late\n")

    def _reset(self, status: int) -> bool:
        """Clean up after a run. Returns False if the worker must retire instead."""
        unread, irreversible = self._unread, ""
        try:
            sys.stdout.flush()
            sys.stderr.flush()
            ioctl(1, FIONREAD, unread)
            if unread == _EMPTY:
                ioctl(2, FIONREAD, unread)
            is_clean = unread == _EMPTY and not self._state.has_changed()
        except Exception:
            is_clean = False
        if not is_clean:
            irreversible = self._clean_up(status)
        if (loop := self._entrypoint.loop) and loop.has_stuck_tasks:
            irreversible = "tasks that ignore being cancelled"
        if irreversible:
            try_report(
                b"retire\t%s\n" % as_field(f"what the run left cannot be undone: {irreversible}")
            )
        return not irreversible

    def _clean_up(self, status: int) -> str:
        """Restore the state and the output pipes. Returns what cannot be undone, if anything."""
        for name in ("stdout", "stderr"):
            try:  # noqa: SIM105  (contextlib is slow to import)
                getattr(sys, name).flush()
            except Exception:
                pass
        irreversible = ""
        if self._state.has_changed():
            if not status:
                try_report(b"returned\n")
            irreversible = self._state.restore()
            self._variables.forget()
        try:
            dup2(self._outputs[0], 1)
            dup2(self._outputs[1], 2)
            await_reading(self._pipes)
        except OSError:
            return "it closed descriptors that belong to schedd"
        return irreversible
