"""What all of a runner's job processes share: the loop, signals, reaping and cgroups."""

import errno
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import NamedTuple, Protocol

from schedd.runner.cgroups import Cgroups
from schedd.runner.journal import Gate
from schedd.runner.loop import Loop
from schedd.runner.masking import one_line
from schedd.runner.output import Output, Sink
from schedd.runner.protocol import Attempt, AttemptResult, Outcome, Spec, Start
from schedd.runner.stopper import Stopper
from schedd.system import kernel, processes
from schedd.system.mounts import Mounts

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SIGNALS = (signal.SIGCHLD, *STOP_SIGNALS)
_SIGNAL_RECORD = 128  # struct signalfd_siginfo
_DESCRIPTORS_A_PROCESS = 6  # at most, with its log
_SPARE_DESCRIPTORS = 48  # for the start itself, and for logs, the journal and /proc meanwhile
_OWN_DESCRIPTORS = 32
# Steps of reaping take turns with starts. At one child a step, a crowd that has ended would count
# as running for as long as the next crowd is being started.
_REAPED_A_STEP = 8


class Stop(NamedTuple):
    outcome: Outcome
    reason: str
    grace: float | None = None  # in place of kill_after, if shorter
    has_term: bool = False  # someone else has sent TERM already

    def applied_to(self, ended: AttemptResult) -> AttemptResult:
        return ended._replace(outcome=self.outcome, reason=one_line(self.reason))


class Process(Protocol):
    """A job's process, as `execution.Execution` looks after it."""

    spec: Spec

    def stop(self, run: int, stop: Stop) -> None: ...
    def exited(self, status: int, usage: resource.struct_rusage) -> None: ...


class Owner(Protocol):
    """Receives the runs' events: the server for a daemon, or `run-once` in a terminal."""

    def sink(self, spec: Spec) -> Sink: ...
    def read_orders(self) -> None: ...
    def opening(self, at: float, gates: list[Gate]) -> str | None:
        """Record that these gates are about to open. Returns the reason if they must not."""

    def started(self, start: Start) -> None: ...
    def progressed(self, run: int, value: str) -> None: ...
    def ended(self, results: list[AttemptResult]) -> None: ...
    def start_again(self, spec: Spec, attempts: list[Attempt]) -> None:
        """Launch these again, since their process became unusable before it began any."""

    def condition_passed(self, spec: Spec, attempt: Attempt) -> None:
        """Launch the job itself, now that the attempt's condition has passed."""

    def signalled(self, number: int, sender: int) -> None: ...


class Host:
    def __init__(self, loop: Loop, cgroups: Cgroups, owner: Owner, own_folder: str = "/") -> None:
        self.loop = loop
        self.cgroups = cgroups
        self.owner = owner
        self.mounts = Mounts(own_folder)
        self.stopper = Stopper(loop)
        self.children: dict[int, Process] = {}
        self.running: dict[int, Process] = {}  # by run, from the gate to the result
        self.outputs: set[Output] = set()
        # An interpreter takes milliseconds to exit, which the rest of a burst needs for starting.
        self.earliest_exit = 0.0
        self._reaping = False
        self._peak_memory = 0
        self._most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        kernel.set_subreaper(True)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        self._signals = kernel.signalfd(_SIGNALS)
        loop.watch(self._signals, self._read_signals)
        _keep_descriptors_from_jobs()

    def has_children(self) -> bool:
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True

    def check_descriptors(self) -> None:
        """Raise OSError if another process would take descriptors that the running ones need."""
        available = self._most_descriptors - _SPARE_DESCRIPTORS
        holders = len(self.children) + len(self.outputs)
        is_near = _OWN_DESCRIPTORS + holders * _DESCRIPTORS_A_PROCESS > available
        if is_near and holders and len(os.listdir("/proc/self/fd")) > available:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    def exceeds_own_memory(self, peak: int) -> bool:
        """Whether a child's peak is its own. It inherits the runner's, so a lower one is not."""
        if peak > self._peak_memory:  # the runner's only grows, so most runs need no new reading
            self._peak_memory = processes.own_peak_memory()
        return peak > self._peak_memory

    def close(self) -> None:
        self.mounts.close()
        os.close(self._signals)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        kernel.set_subreaper(False)

    def _read_signals(self) -> None:
        with suppress(BlockingIOError):
            record = os.read(self._signals, _SIGNAL_RECORD)
            number, sender = (int.from_bytes(record[i : i + 4], sys.byteorder) for i in (0, 12))
            if number != signal.SIGCHLD:
                self.owner.signalled(number, sender)
            elif not self._reaping:
                self._reap()

    def _reap(self) -> None:
        """Reap a few children and schedule the rest, so that a thousand exits delay no gate."""
        self._reaping = True
        try:
            for _ in range(_REAPED_A_STEP):
                if not self._reap_one():
                    self._reaping = False
                    return
                self.loop.before_action()
        finally:
            if self._reaping:
                self.loop.soon(self._reap)

    def _reap_one(self) -> bool:
        try:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if execution := self.children.pop(pid, None):
            execution.exited(os.waitstatus_to_exitcode(status), usage)
        elif pid:
            self.stopper.schedule_pass()
            self.cgroups.remove_emptied()
        return pid != 0


def _keep_descriptors_from_jobs() -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with suppress(OSError):  # the listing's own
                os.set_inheritable(descriptor, False)
