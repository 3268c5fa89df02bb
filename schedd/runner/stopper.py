"""Signals for jobs' trees, gathered so that many timeouts share one pass over /proc."""

import time
from signal import SIGKILL

from schedd.runner.cgroups import Cgroup
from schedd.runner.loop import Action, Loop
from schedd.system.processes import Identity, signal_trees, trees

_PAUSE = 3  # between passes, as a multiple of the CPU time that the last one took


class Stopper:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._signals: dict[int, dict[Identity, Cgroup | None]] = {}
        self._waiting: dict[Identity, tuple[Cgroup | None, Action]] = {}
        self._queued = False
        self._not_before = 0.0

    def signal(self, root: Identity, cgroup: Cgroup | None, number: int) -> None:
        self._signals.setdefault(number, {})[root] = cgroup
        self.schedule_pass()

    def when_gone(self, root: Identity, cgroup: Cgroup | None, action: Action) -> None:
        self._waiting[root] = (cgroup, action)
        self.schedule_pass()

    def give_up(self, root: Identity) -> None:
        if waiting := self._waiting.pop(root, None):
            waiting[1]()

    def schedule_pass(self) -> None:
        """Have the trees looked at soon, if there is anything to do.

        No polling is needed: the last process of a tree is an orphan, which the runner reaps.
        """
        if not self._queued and (self._signals or self._waiting):
            self._queued = True
            self._loop.later(self._not_before - time.monotonic(), self._run_pass)

    def _run_pass(self) -> None:
        self._queued = False
        began = time.process_time()
        self._send_signals()
        self._report_empty_trees()
        self._not_before = time.monotonic() + _PAUSE * (time.process_time() - began)

    def _send_signals(self) -> None:
        signals, self._signals = self._signals, {}
        for number, targets in signals.items():
            cgroups = [cgroup for cgroup in targets.values() if cgroup]
            members = [pid for cgroup in cgroups for pid in cgroup.members()]
            signal_trees(targets, number, members, self._loop.before_action)
            if number == SIGKILL:
                for cgroup in cgroups:
                    cgroup.kill()

    def _report_empty_trees(self) -> None:
        if self._waiting:
            for root, members in trees(self._waiting, self._loop.before_action).items():
                cgroup, action = self._waiting[root]
                if not members and not (cgroup and cgroup.members()):
                    del self._waiting[root]
                    action()
