"""Hosts that share a simulated clock, and a record of all that their runners started."""

from contextlib import ExitStack

import pytest

from schedd.model import is_delivery
from tests.simulation import seams
from tests.simulation.host import NOON, Host
from tests.simulation.runner import Behaviour
from tests.simulation.tasks import Tasks


def taking(seconds, outcome="succeeded", output=None, **rest):
    """A value for `World.behave`."""
    return lambda process: Behaviour(seconds, outcome, output, **rest)


class World:
    def __init__(self, folder, now=NOON + 0.5):
        self.folder, self.tasks, self.hosts = folder, Tasks(now), []
        self.behave = taking(0.5)  # says how an attempt of a job goes
        self.deliver = taking(0.001)  # and one of @notify or @ping
        self.answer = taking(0.01)  # and an `only_if`, which says no with "failed"
        self.is_stalled = lambda spec: False  # whether a warm worker misses its batch's deadline
        self.starts, self.deliveries, self.conditions = [], [], []
        self._alive = []
        self.cleanup = ExitStack()
        self.patch = self.cleanup.enter_context(pytest.MonkeyPatch.context())
        seams.install(self.patch, self.tasks)

    @property
    def now(self):
        return self.tasks.now

    def add_host(self, name="a", **settings):
        """Its daemon is started."""
        self.hosts.append(host := Host(self, name, settings))
        host.start()
        return host

    def run_for(self, seconds):
        self.tasks.wait(deadline=self.now + seconds)

    def begin(self, process):
        """Returns how the attempt is to go."""
        self.note_start(process)
        if process.is_condition:
            return self.answer(process)
        return (self.deliver if is_delivery(process.job) else self.behave)(process)

    def note_start(self, process):
        kind = self.conditions if process.is_condition else self.starts
        (self.deliveries if is_delivery(process.job) else kind).append(process)
        self._alive = [*self.alive(), process]

    def alive(self):
        return [process for process in self._alive if process.ends > self.now]

    def messages(self):
        """(time, message) for each notification, as it was first handed over for delivery."""
        first_attempts = (it for it in self.deliveries if it.job == "@notify" and it.attempt == 1)
        return [(process.started, process.data["message"]) for process in first_attempts]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.cleanup:
            for host in self.hosts:
                host.cut_power()
