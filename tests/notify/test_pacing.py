"""Pings over hours of a simulated clock, judged by what the monitor receives."""

import json
import random

import pytest

from schedd.lifecycle import WAITING
from schedd.model import RunRecord
from schedd.notify.pacing import Pacer

HELD = 1e12


class World:
    """Stands for the engine: it keeps deliveries, and tries those that are released."""

    def __init__(self, urls):
        self.now, self.urls, self.is_up = 1000.0, urls, True
        self.runs, self.open, self.facts = {}, {}, {}
        self.asked, self.received = [], []
        self.restart()

    def restart(self):
        self.pacer = Pacer(self, self.urls.get)
        for job, memory in self.facts.items():
            if memory:
                self.pacer.remember(job, memory)
        for run in list(self.open.values()):
            self.hold(run)
            has_failed = run.state in WAITING and run.attempt > 0
            self.pacer.adopt(run.id, json.loads(run.data), has_failed)
        self.facts |= self.pacer.advance()

    def add_held(self, data):
        run = RunRecord(len(self.runs) + 1, "@ping", "enqueue", data=json.dumps(data), due=HELD)
        run.state = "pending"
        self.runs[run.id] = self.open[run.id] = run
        return run.id

    def get(self, run):
        return self.runs[run]

    def hold(self, run):
        run.due = HELD

    def release(self, run, due):
        run.due = due

    def cancel(self, run, reason):
        self.open.pop(run.id).state = "cancelled"

    def note(self, job, event, number):
        state = {"start": "running", "success": "succeeded", "failure": "failed"}[event]
        self.pacer.note(job, event, RunRecord(number, job, "manual", state=state))

    def live(self, seconds):
        for _ in range(seconds):
            self.now += 1
            for run in list(self.open.values()):
                if run.state == "running":
                    self._answer(run, json.loads(run.data))
                elif run.due <= self.now:
                    run.state, run.attempt = "running", run.attempt + 1
            self.facts |= self.pacer.advance()

    def _answer(self, run, ping):
        self.asked.append((self.urls[ping["job"]], self.now))
        if self.is_up:
            self.received.append(ping)
            self.open.pop(run.id).state = "succeeded"
        else:
            run.state, run.due = "retrying", self.now + min(600, 5 * 2 ** (run.attempt - 1))


@pytest.mark.parametrize("seed", range(40))
def test_pings_are_within_the_limit_paired_and_end_with_the_last_state(seed):
    choose = random.Random(seed)
    urls = {"a": "http://x/1", "b": "http://x/2", "c": "http://x/2", "d": "http://y/1"}
    world, running, last = World(urls), [], {}

    def end(job, number):
        last[job] = choose.choice(["success", "failure"]), number
        world.note(job, *last[job])

    for number in range(1, 300):
        if choose.random() < 0.5 or not running:
            running.append((choose.choice("abcd"), number))
            world.note(running[-1][0], "start", number)
        else:
            end(*running.pop(choose.randrange(len(running))))
        world.live(seconds := choose.choice([0, 0, 0, 1, 1, 3, 40]))
        if choose.random() < 0.03:
            world.is_up = not world.is_up
        if seconds and choose.random() < 0.05:
            world.restart()
        assert len(world.open) <= 7 * len(urls)
    for run in running:
        end(*run)
    world.is_up = True
    world.live(2000)

    assert not world.open
    for url in urls.values():
        times = [at for to, at in world.asked if to == url]
        assert all(sixth - first > 60 for first, sixth in zip(times, times[5:], strict=False))
    for job in urls:
        pings = [ping for ping in world.received if ping["job"] == job]
        assert (pings[-1]["event"], pings[-1]["run"]) == last[job]
        for index, ping in enumerate(pings):
            if ping["event"] == "start":
                assert [it["rid"] for it in pings[index + 1 :]].count(ping["rid"]) == 1


def test_a_job_that_runs_twice_a_minute_loses_no_ping():
    world = World({"a": "http://x/1"})
    for number in range(1, 21):
        for event in ("start", "success"):
            world.note("a", event, number)
            world.live(16)
    assert [ping["event"] for ping in world.received] == ["start", "success"] * 20


def test_after_an_outage_the_monitor_gets_the_present_state_and_no_replay():
    world = World({"a": "http://x/1"})
    world.is_up = False
    for number, event in enumerate(["failure"] * 5 + ["success"]):
        world.note("a", "start", number)
        world.note("a", event, number)
        world.live(100)
    world.is_up = True
    world.live(700)
    assert [ping["event"] for ping in world.received] == ["success"]
