"""The steps of a switch and of its undoing.

One side is always turned off before the other is turned on, so no interruption can leave both on.
If it leaves both off, the record shows since when, and the next command finishes the work.
"""

import json
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from schedd.config.folder import prefix_of, scan
from schedd.config.job import Job
from schedd.config.job_file import load_jobs
from schedd.config.settings import load_settings
from schedd.control.client import actions
from schedd.control.connection import ask
from schedd.control.state.owner import daemon_uid
from schedd.errors import DaemonDown, ScheddError
from schedd.instance import Instance
from schedd.launch.accounts import uid_of
from schedd.switch import files, jobfile, timing
from schedd.switch.moves import Move, Originals, Record
from schedd.system.processes import boot_id
from schedd.text import iso

LONGEST_WAIT = 90
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


@dataclass
class Report:
    moved: list[str] = field(default_factory=list)  # jobs
    backups: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def require_owner(instance: Instance) -> None:
    if (uid := daemon_uid(instance)) != os.geteuid():
        user = f"the user with id {uid}" if uid else "root"
        raise ScheddError(f"The daemon of {instance.label} runs as {user}: do this as that user.")


def require_daemon(instance: Instance) -> None:
    """Refuse unless the daemon runs. One that started later would repeat the @reboot entries."""
    try:
        actions.reload(instance)
    except DaemonDown:
        raise ScheddError(
            f"The daemon of {instance.label} is not running, so nothing would run these jobs. "
            "Start it, and then switch. Nothing was changed."
        ) from None


class Handover:
    def __init__(
        self,
        instance: Instance,
        record: Record,
        originals: Originals,
        report: Report,
        *,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._report = report
        self._instance, self._record, self._originals = instance, record, originals
        self._sleep = sleep
        self._settings = load_settings(instance)
        self._paths = scan(instance.jobs).files
        names: dict[str, str] = {}  # a move's id -> its job, which may have been renamed
        for name, path in self._paths.items():
            with suppress(ScheddError):
                if move := jobfile.move_of(files.read(path)):
                    names[move] = name
        for known in record.moves.values():
            known.job = names.get(known.id, known.job)

    def switch(self, moves: list[Move]) -> None:
        """Turn the originals off and the jobs on, and finish any interrupted move."""
        ids = {move.job: move.id for move in self._record.moves.values()}
        for move in moves:  # its original may be on again, as after a deploy of the old file
            move.id = ids.get(move.job, move.id)
        jobs = {move.job for move in moves}
        unfinished = [
            move
            for move in self._record.moves.values()
            if move.phase != "switched" and move.job not in jobs
        ]
        self._each_location(unfinished, self._finish)
        self._each_location(moves, self._switch)

    def release(self, jobs: Iterable[str]) -> None:
        """Turn on jobs that were held for an original which is no longer there."""
        for job in jobs:
            if jobfile.is_held(files.read(self._paths[job])):
                jobfile.turn_on(self._paths[job], None)
                self._report.moved.append(job)

    def undo(self, moves: Iterable[Move]) -> None:
        """Turn the jobs off and the originals on."""
        self._each_location(moves, self._undo)

    def _each_location(
        self, moves: Iterable[Move], step: Callable[[str, list[Move]], None]
    ) -> None:
        groups = defaultdict(list)
        for move in moves:
            groups[move.location].append(move)
        for location, group in groups.items():
            try:
                step(location, group)
            except ScheddError as error:
                self._report.errors.append(f"{location}: {error}")

    def _switch(self, location: str, moves: list[Move]) -> None:
        if not (moves := self._try_each(moves, self._runnable_job)):
            return
        with self._between_slots(moves):
            backup = self._record.back_up(location, self._originals.read(location))
            self._report.backups.append(backup)
            self._record.begin(moves, "switching")
            try:
                self._originals.turn_off(location, moves)
            except ScheddError:
                states = self._originals.states(location, moves)
                self._record.remove([move for move in moves if states[move.id] != "off"])
                raise
            self._turn_jobs_on(location, moves)

    def _finish(self, location: str, moves: list[Move]) -> None:
        """Complete the interrupted moves whose original is off, and drop the others."""
        states = self._originals.states(location, moves)
        self._record.remove([move for move in moves if states[move.id] != "off"])
        moves = [move for move in moves if states[move.id] == "off"]
        if not (moves := self._try_each(moves, self._runnable_job)):
            return
        with self._between_slots(moves):
            idle = [(move, job) for move in moves if not (job := self._runnable_job(move)).enabled]
            self._turn_jobs_on(location, moves)
        for move, job in idle:
            if move.phase == "switched":
                self._catch_up(move, job.catch_up_within)

    def _turn_jobs_on(self, location: str, moves: list[Move]) -> None:
        """Turn the jobs on. Where that fails, turn the original back on."""
        done = self._try_each(moves, lambda m: jobfile.turn_on(self._paths[m.job], m.id))
        for move in done:
            move.phase = "switched"
            self._report.moved.append(move.job)
        if failed := [move for move in moves if move.phase != "switched"]:
            self._originals.turn_on(location, failed)
        self._record.remove(failed)

    def _undo(self, location: str, moves: list[Move]) -> None:
        states = self._originals.states(location, moves)
        for move in (gone := [move for move in moves if states[move.id] == "gone"]):
            self._report.warnings.append(
                f'{location}: "{move.job}" is left as it is, since its original is no longer '
                f"there. The backups are in {self._record.folder}"
            )
        self._record.remove(gone)
        if not (moves := [move for move in moves if states[move.id] != "gone"]):
            return
        with self._between_slots(moves):
            for move in moves:
                if move.phase != "switched" and states[move.id] == "off" and self._is_off(move):
                    self._catch_up(move, within=None)
            self._record.begin(moves, "undoing")
            done = self._try_each(moves, self._turn_job_off)
            for stuck in {move.id for move in moves} - {move.id for move in done}:
                self._record.moves[stuck].phase = "switched"
            try:
                self._reload()  # or a slot that falls just now could be run by both
                self._originals.turn_on(location, done)
            except ScheddError:
                states = self._originals.states(location, done)
                for move in done:
                    if states[move.id] == "off" and move.job in self._paths:
                        jobfile.turn_on(self._paths[move.job], move.id)
                        move.phase = "switched"
                self._record.save()
                raise
            self._record.remove(done)
            self._report.moved += [move.job for move in done]

    def _turn_job_off(self, move: Move) -> None:
        if move.job in self._paths:
            jobfile.turn_off(self._paths[move.job])

    def _is_off(self, move: Move) -> bool:
        return move.job in self._paths and jobfile.is_held(files.read(self._paths[move.job]))

    def _runnable_job(self, move: Move) -> Job:
        if move.job not in self._paths:
            raise ScheddError("its job file is gone")
        job = load_jobs(self._paths[move.job], self._settings, prefix=prefix_of(move.job))[0]
        if job.user and os.geteuid() not in (0, uid_of(job.user)):
            raise ScheddError(f'only a daemon that runs as root can run a job as "{job.user}"')
        return job

    def _try_each(self, moves: list[Move], step: Callable[[Move], object]) -> list[Move]:
        """Take the step for each move. Report those that fail, and return the others."""
        passed = []
        for move in moves:
            try:
                step(move)
                passed.append(move)
            except ScheddError as error:
                self._report.errors.append(f'"{move.job}" was not switched: {error}')
        return passed

    @contextmanager
    def _between_slots(self, moves: list[Move]) -> Iterator[None]:
        """Wait until no slot is near, run the steps undisturbed, and have the daemon read them."""
        jobs = list({json.dumps(move.times): timing.as_job(move) for move in moves}.values())
        began = self._wait_for_quiet(jobs)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._reload()
        for move in moves:
            if (slot := timing.latest_slot(move, began, time.time())) is not None:
                self._report.warnings.append(
                    f'"{move.job}" was due at {iso(slot)}, while it was being switched: '
                    "see whether it ran"
                )

    def _reload(self) -> None:
        with suppress(DaemonDown):  # then it reads the files when it starts
            actions.reload(self._instance)

    def _wait_for_quiet(self, jobs: list[Job]) -> float:
        with_jitter = timing.quiet_moment(jobs, time.time()) is not None
        if not with_jitter:
            self._report.warnings.append(
                "some slot is always due or delayed, so one may run twice or not at all"
            )
        while True:
            now = time.time()
            moment = timing.quiet_moment(jobs, now, with_jitter=with_jitter)
            if moment is None or moment == now:
                return now
            if moment - now > LONGEST_WAIT:
                raise ScheddError(
                    f"a slot may still be waiting out its random delay: try again at {iso(moment)}"
                )
            self._sleep(moment - now)

    def _catch_up(self, move: Move, within: float | None) -> None:
        """Run the job once for the time in which both sides were off, if that is recent."""
        now, timetable = time.time(), timing.as_job(move).timetable
        slot = timing.latest_slot(move, move.served or move.since, now)
        move.served = None
        self._record.save()
        if timetable and timetable.at_boot and move.boot != boot_id():
            slot = now - time.clock_gettime(time.CLOCK_BOOTTIME)
        if slot is None:
            return
        if within is not None and now - slot <= within:
            ask(self._instance, "trigger", job=move.job)
            outcome = "It has been started once now"
        else:
            outcome = f"To run it now: schedd {self._instance.options}run-once {move.job}"
        self._report.warnings.append(
            f'"{move.job}" has not run since a switch was interrupted at {iso(move.since)}, and '
            f"was last due at {iso(slot)}. {outcome}"
        )
