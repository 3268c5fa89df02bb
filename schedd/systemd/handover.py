"""What a switch of timers needs beyond one of cron entries.

A timer's slot may wait for hours, in its random delay, so there may be no moment that is clear of
all slots. But both schedulers can tell which slots they have run. So the side that takes over runs
a slot that was due and has not started.
"""

import time
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from schedd.control.connection import ask
from schedd.control.reports.view import open_view
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.store import lookup
from schedd.switch.handover import LONGEST_WAIT, Handover, Report
from schedd.switch.moves import Move, Record
from schedd.switch.timing import latest_slot
from schedd.systemd import syntax
from schedd.systemd.installed import Timers, original
from schedd.text import iso

_LATENESS = 60  # systemd's usual AccuracySec


class _JobStatus(NamedTuple):
    is_busy: bool = False
    next_slot: int | None = None  # the first that the job has not dealt with


class TimerHandover:
    def __init__(
        self,
        instance: Instance,
        record: Record,
        timers: Timers,
        report: Report,
        *,
        sleep: Callable[[float], None],
        say: Callable[[str], None],
    ) -> None:
        self._instance, self._record, self._timers = instance, record, timers
        self._systemd, self._report, self._say = timers.systemd, report, say
        self._steps = Handover(instance, record, timers, report, sleep=sleep)

    def switch(self, moves: list[Move], free: list[str]) -> None:
        """Switch these, finish any interrupted move, and turn on the jobs that are `free`."""
        by_timer = {move.location: move for move in moves}
        for known in self._record.moves.values():
            if known.phase != "switched" and not self._timers.is_off(known.location):
                by_timer[known.location] = known  # it knows how the timer stood at first
        moves = list(by_timer.values())
        self._wait_for([original(move).service for move in moves], self._timers.is_busy)
        counts = {}
        for move in moves:
            self._timers.originals[move.location] = original(move)
            if self._systemd.is_active(move.location):
                move.served = self._timers.served(move)
                counts[move.job] = self._end_of_count(move)
        try:
            self._steps.switch(moves)
            self._steps.release(free)
            for move in self._record.moves.values():
                if move.phase == "switched" and move.served is not None:
                    self._run_as_job_if_owed(move)
        finally:
            self._timers.reload()
        for job in self._report.moved:
            if end := counts.get(job):
                self._warn_if_later(job, end)

    def undo(self, moves: list[Move]) -> None:
        self._wait_for([move.job for move in moves], lambda job: self._job_status(job).is_busy)
        try:
            for move in moves:
                self._undo(move)
        finally:
            self._timers.reload()

    def _undo(self, move: Move) -> None:
        if (status := self._job_status(move.job)).is_busy:
            self._report.errors.append(
                f'"{move.job}" has a run that is going or waiting: try again when that has ended'
            )
            return
        self._steps.undo([move])
        before = original(move)
        if move.job not in self._report.moved or not self._systemd.is_active(move.location):
            return
        if before.counts_from_boot:
            text = f"{move.location} counts from the boot, so it may start {before.service} at once"
            self._report.warnings.append(text)
        elif before.counts_from_run:
            self._start_service(move, f"{move.location} counts from a run")
        elif status.next_slot is not None:
            slot = latest_slot(move, status.next_slot - 1, self._timers.counts_from(move))
            if slot is not None and self._is_owed_by_job(move, slot):
                self._start_service(move, f'"{move.job}" had yet to run for {iso(slot)}')

    def _end_of_count(self, move: Move) -> float | None:
        """When the timer's count from the boot or from a run would end."""
        name = "NextElapseUSecMonotonic"
        span = syntax.seconds(self._systemd.show(move.location, name)[name] or "0")
        return time.time() - time.monotonic() + span if 0 < span < inf else None

    def _warn_if_later(self, job: str, end: float) -> None:
        if (self._job_status(job).next_slot or inf) > end + _LATENESS:
            self._report.warnings.append(
                f'the timer would have started "{job}" at {iso(end)}, but the job counts anew and '
                f"starts later. To run it sooner: schedd {self._instance.options}trigger {job}"
            )

    def _run_as_job_if_owed(self, move: Move) -> None:
        """Trigger the job if the timer was turned off while a slot waited out its delay."""
        slot = latest_slot(move, move.served or 0, time.time())
        move.served = None
        self._record.save()
        with open_view(self._instance) as view:
            next_slot = view.job_facts(move.job).state.next_slot
            if slot is None or (next_slot is not None and next_slot <= slot):
                return
            if lookup.of_slot(view.database, move.job, int(slot)) or view.running[move.job]:
                return
        try:
            ask(self._instance, "trigger", job=move.job)
            outcome = f'so "{move.job}" has been started once now'
        except ScheddError as error:
            outcome = f'and "{move.job}" could not be started: {error}'
        self._report.warnings.append(f"{move.location} had yet to run for {iso(slot)}, {outcome}")

    def _is_owed_by_job(self, move: Move, slot: float) -> bool:
        """Whether schedd would have run this slot, and had not started it."""
        with open_view(self._instance) as view:
            run = lookup.of_slot(view.database, move.job, int(slot))
            # A runner may have started it, and have had no daemon to tell.
            begun = (it for it in view.active if it.job == move.job and it.started)
            if any(it.slot == slot for it in begun) or (run and run.reason_code != "removed"):
                return False
            # With no daemon, the slot is one that passed in downtime.
            return view.is_current or original(move).is_persistent

    def _start_service(self, move: Move, why: str) -> None:
        service = original(move).service
        try:
            self._systemd.call("start", "--no-block", "--", service)
            self._report.warnings.append(f"{why}, so {service} has been started once now")
        except ScheddError as error:
            self._report.errors.append(f"{why}, and {service} could not be started: {error}")

    def _job_status(self, job: str) -> _JobStatus:
        if not self._instance.database.exists():
            return _JobStatus()
        with open_view(self._instance) as view:
            facts = view.job_facts(job)
            is_busy = view.running[job] or (view.is_current and view.waiting[job])
            return _JobStatus(bool(is_busy), facts.state.next_slot if facts.is_enabled else None)

    def _wait_for(self, names: list[str], is_busy: Callable[[str], bool]) -> None:
        """Wait a while for these to end, since neither scheduler knows of the other's runs."""
        deadline = time.monotonic() + LONGEST_WAIT
        if names := list(filter(is_busy, names)):
            self._say(f"Waiting up to {LONGEST_WAIT} s for {', '.join(names)} to end.")
        while (names := list(filter(is_busy, names))) and time.monotonic() < deadline:
            time.sleep(1)
