"""Hours of a busy host with everything going wrong, and the promises checked throughout."""

import random
from collections import Counter

from schedd.engine import backlog, steering
from schedd.engine.clock import CORRECTION
from schedd.model import FINAL
from tests.engine.world import World, instant

# Each begins some hours before the zone's clocks change.
PLACES = [
    ("Europe/Berlin", "2030-03-30T22:00:00Z"),
    ("Europe/Berlin", "2030-10-26T22:00:00Z"),
    ("America/Los_Angeles", "2030-03-10T07:00:00Z"),
    ("America/Los_Angeles", "2030-11-03T06:00:00Z"),
    ("Australia/Lord_Howe", "2030-04-06T12:00:00Z"),
]
FIXED_TIMES = ["30 1,2,3 * * *", "0,10,20,30,40,50 0-5 * * *", "0-59 0-23 * * *"]
SCHEDULES = [*FIXED_TIMES, "* * * * *", "every 20s", "every 47s", "*/5 * * * *", "*/30 * 1-3 * * *"]
HOURS = 6


class Episode:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.zone, start = self.random.choice(PLACES)
        self.may_step_back = seed % 2
        self.world = World(folder, instant(start) + 0.25, max_running=8, locks={"pair": 2})
        self.world.behave = self.behave
        self.world.on_start = self.check_start
        self.first_attempts = {}
        self.enqueued = []
        self.first_run_of_schedule = {}
        # For each job, the schedules it had: [job, since, until].
        self.spans = {f"job{number}": [] for number in range(10)}
        for name in self.spans:
            self.write(name, self.random.choice(SCHEDULES))

    def play(self):
        """Returns the number of slots that it checked."""
        world = self.world
        while world.monotonic < HOURS * 3600:
            self.approach_a_slot()
            self.random.choice(self.mishaps())()
            if world.engine is None:
                world.run_for(self.random.choice([0, 0.1, 3, 90, 700]))
                world.boot_daemon()
        for entry in world.engine.jobs.values():
            steering.resume(world.engine, entry)
        world.behave = lambda process: (0.1, "succeeded")
        world.run_for(1800)
        self.check_progress()
        for name in self.spans:
            self.write(name, None)
        world.run_for(600)
        for _ in range(20):  # a long catch-up under a rate limit takes its time
            world.run_for(600 * bool(world.ledger.jobs_with_open_runs()))
        return self.check_accounts()

    def approach_a_slot(self):
        """Mishaps matter most in the moments between arming and storing a result."""
        self.world.run_for(self.random.uniform(0, 300))
        offset = self.random.choice([-0.3, -0.1, 0, 0.01, 0.5])
        self.world.run_for(max(0, 60 - self.world.now % 60 + offset))

    def mishaps(self):
        world, pick = self.world, self.random.choice
        name = pick(list(self.spans))
        engine, entry = world.engine, world.engine.jobs[name]

        def crash_in_a_turn():
            for _ in range(self.random.randrange(6)):
                world.go_to_next_event(world.now + 1)
                world.turn()
            world.go_to_next_event(world.now + 1)
            world.turn(crash=pick(["before commit", "after commit"]))

        def cancel():
            for run in steering.active_runs(engine, name):
                steering.cancel(engine, run, "cancelled on request")

        steps = [2, 45, 4000] + [-0.4, -130, -3500, -CORRECTION - 60] * self.may_step_back
        return [
            *[crash_in_a_turn] * 4,
            world.kill_daemon,
            world.cut_power,
            lambda: world.step_clock(pick(steps)),
            lambda: self.write(name, entry.job.schedule[0]),
            lambda: self.write(name, pick(SCHEDULES)),
            lambda: steering.pause(engine, entry, "paused"),
            *[lambda: [steering.resume(engine, it) for it in engine.jobs.values()]] * 2,
            lambda: backlog.add(engine, entry, "manual"),
            lambda: self.enqueued.append(world.enqueue(name)),
            cancel,
        ]

    def write(self, name, schedule):
        pick, world = self.random.choice, self.world
        keys = {
            "timezone": self.zone,
            "overlap": pick(["skip", "skip", "wait", "replace", "allow"]),
            "concurrency": 1 + int(name[-1]) % 3,
            "catch_up": pick(["latest", "all", "none"]),
            "retries": pick([0, 0, 2]),
            **pick([{}, {}, {"jitter": "15s"}, {"rate_limit": "10/1m"}]),
            **pick([{}, {}, {"lock": "single"}, {"lock": "pair"}]),
            **({"schedule": schedule} if schedule else {}),
        }
        if name not in world.files or world.files[name].schedule != [schedule]:
            self.first_run_of_schedule[name] = world.ledger.next_run
        world.write(name, **keys)
        spans, job = self.spans[name], world.files[name]
        if not spans or spans[-1][0].schedule != job.schedule:
            if spans:
                spans[-1][2] = world.now
            spans.append([job, world.now, None])

    def behave(self, process):
        takes = self.random.choice([0.01, 0.5, 0.5, 3, 3, 19.9, 70])
        return takes, "failed" if self.random.random() < 0.1 else "succeeded"

    def check_start(self, process):
        world, job = self.world, process.job
        running = [other.job for other in world.running.values()]
        assert len(running) <= 8
        if job.lock:
            assert sum(other.lock == job.lock for other in running) <= 1 + (job.lock == "pair")
        if job.overlap != "allow":
            assert sum(other.name == job.name for other in running) <= job.concurrency
        self.check_once(process)

    def check_once(self, process):
        world, job = self.world, process.job
        if process.slot is None or process.attempt > 1:
            return
        assert process.started >= process.slot or world.steps_back_since(process.run), "early"
        earlier = self.first_attempts.get((job.name, process.slot))
        self.first_attempts[job.name, process.slot] = process
        if earlier:
            steps = world.steps_back_since(min(earlier.run, process.run))
            assert steps, f"slot {process.slot} of {job.name} started twice"
            # A run that waited may start under a later schedule than the one that made it.
            both_fixed = min(earlier.run, process.run) >= self.first_run_of_schedule[job.name]
            if both_fixed and job.schedule and job.schedule[0] in FIXED_TIMES:
                assert max(steps) >= CORRECTION, "a fixed time was repeated"

    def check_progress(self):
        for entry in self.world.engine.jobs.values():
            if entry.job.schedule[0] not in FIXED_TIMES:
                assert entry.state.next_slot <= entry.job.timetable.next_after(self.world.now)

    def check_accounts(self):
        world, checked = self.world, 0
        assert not world.engine.places and not world.engine.holders
        ran = {process.run for process in world.starts}
        for run in map(world.ledger.get, self.enqueued):
            assert run.id in ran or run.state == "cancelled"
        for name, spans in self.spans.items():
            runs = world.runs(name)
            assert all(run.state in FINAL for run in runs)
            assert world.ledger.total(name, "open") == 0
            for run in runs:
                assert run.id in ran or run.state in ("skipped", "missed", "cancelled", "lost")
                assert run.state == "succeeded" or run.reason
                assert run.id not in ran or run.state not in ("skipped", "missed")
            slots = [slot for span in spans for slot in slots_of(*span)]
            checked += len(slots)
            if not world.steps_back:
                assert Counter(self.covered(runs, slots)) == Counter(slots), name
        return checked

    def covered(self, runs, slots):
        index = {slot: position for position, slot in enumerate(slots)}
        for run in runs:
            if run.slot is not None:
                stretch = slots[index[run.slot] : index[run.last_slot or run.slot] + 1]
                assert len(stretch) == run.count
                yield from stretch


def slots_of(job, since, until):
    slot = job.timetable and job.timetable.next_after(since)
    while slot and slot <= until:
        yield slot
        slot = job.timetable.next_after(slot)
