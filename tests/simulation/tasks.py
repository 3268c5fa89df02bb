"""Simulated time, and the tasks that stand in for processes and threads.

Only one task runs at a time, in a fixed order, and no time passes while it does. Time jumps to the
next deadline once all are waiting. The test itself is the task that drives the others.
"""

import math
from contextlib import suppress

from greenlet import getcurrent, greenlet

_MOST_STEPS_AN_INSTANT = 20_000


class Killed(BaseException):
    """Unwinds a task, as `kill -9` ends a process."""


class Task(greenlet):
    def __init__(self, work, host, owner):
        super().__init__()
        self._work, self.host, self.owner = work, host, owner
        self.is_ready, self.deadline = lambda: True, math.inf
        self.is_frozen = False

    def run(self):
        with suppress(Killed):
            self._work()


class Tasks:
    def __init__(self, now):
        self.now = float(now)  # the true time, from which a host's clock may differ
        self.all = []
        self.acting_host = None  # where the test's own commands run
        self._driver = getcurrent()

    @property
    def host(self):
        """The host on which the calling code runs."""
        current = getcurrent()
        return self.acting_host if current is self._driver else current.host

    def spawn(self, work, host, owner=None):
        """A task with an owner is a thread, and ends with that process."""
        task = Task(work, host, owner)
        task.parent = self._driver
        self.all.append(task)
        return task

    def kill(self, process):
        for task in [it for it in self.all if process in (it, it.owner)]:
            self.all.remove(task)
            if task:
                task.throw(Killed)
            task.is_frozen = True  # in case it had yet to begin

    def after(self, seconds):
        """A deadline that rounding never brings back to the present."""
        if seconds is None:
            return math.inf
        return max(self.now + seconds, math.nextafter(self.now, math.inf))

    def wait(self, is_ready=lambda: False, deadline=math.inf):
        """Let the others run until a condition holds or a time comes. Returns which it was."""
        current = getcurrent()
        if current is self._driver:
            self._drive(is_ready, deadline)
        else:
            current.is_ready, current.deadline = is_ready, deadline
            self._driver.switch()
        return is_ready()

    def settle(self):
        """Let all happen that takes no time."""
        self.wait(deadline=self.now)

    def _drive(self, is_ready, deadline):
        steps = 0
        while not is_ready():
            if self._step():
                steps += 1
                assert steps < _MOST_STEPS_AN_INSTANT, "the daemon spins"
            elif self.now >= deadline:
                return
            else:
                soonest = min([deadline, *(it.deadline for it in self.all if not it.is_frozen)])
                assert soonest < math.inf, "everything waits for ever"
                self.now, steps = soonest, 0

    def _step(self):
        has_run = False
        for task in self.all[:]:
            if task.dead or task.is_frozen or not (task.deadline <= self.now or task.is_ready()):
                continue
            has_run = True
            try:
                task.switch()
            finally:
                if task.dead and task in self.all:
                    self.kill(task)
        return has_run
