"""Drawing a case: hosts, job files, how their attempts go, and the steps that are then taken.

A case is plain data, and any part of it can be left out, which is how a failure is shrunk.
"""

import random
from datetime import UTC, datetime
from typing import NamedTuple

from tests.simulation.drawn_files import made_valid
from tests.simulation.host import NOON, instant
from tests.simulation.model import schedules

JOBS = ("j1", "j2", "j3", "j4")
STEP_NAMES = "abcde"
_TOGETHER = {"schedule", "spread", "except"}  # valid only in some combinations

# Each is ten minutes before the zone's clocks change.
CLOCK_CHANGES = [
    ("Europe/Berlin", "2030-03-31T00:50:00Z"),
    ("Europe/Berlin", "2030-10-27T00:50:00Z"),
    ("America/Los_Angeles", "2030-03-10T09:50:00Z"),
    ("America/Los_Angeles", "2030-11-03T08:50:00Z"),
    ("Australia/Lord_Howe", "2030-04-06T14:50:00Z"),
]


class Case(NamedTuple):
    start: int
    hosts: int
    settings: dict
    # A job, a step's short name or "only_if" -> how its attempts go, in rotation: the seconds, an
    # outcome or an exit status, and the length of the list that is the result or "object" or None
    behaviours: dict
    steps: list  # (host's number, a method of Player, its arguments...)

    def __str__(self):
        fields = (f"    {name}={value!r}," for name, value in self._asdict().items())
        steps = (f"        {step!r}," for step in self.steps)
        return "\n".join(["Case(", *list(fields)[:-1], "    steps=[", *steps, "    ],", ")"])


# Each key that can affect a decision: how often a job has it, and its values. Times are in the
# case's unit, so that one table serves jobs that run every few seconds and every few minutes.
DRAWN_KEYS = {
    "schedule": (0.7, lambda draw: draw.schedule()),
    "timezone": (1, lambda draw: draw.zone),
    "except": (0.1, lambda draw: schedules.EXCEPTION),
    "start_at": (0.05, lambda draw: draw.moment(0, 40)),
    "end_at": (0.05, lambda draw: draw.moment(150, 250)),
    "catch_up": (0.6, lambda draw: draw.pick("latest", "all", "none")),
    "catch_up_within": (1, lambda draw: draw.time(5, 30, 60)),
    "jitter": (0.1, lambda draw: draw.time(1, 4)),
    "spread": (0.1, lambda draw: "pool"),
    "depends_on": (0.2, lambda draw: draw.parents()),
    "enabled": (0.07, lambda draw: False),
    "worker": (0.05, lambda draw: "warm"),
    "timeout": (0.1, lambda draw: draw.time(2, 8)),
    "kill_after": (0.3, lambda draw: draw.pick(1, 3)),
    "concurrency": (0.3, lambda draw: draw.pick(2, 3)),
    "overlap": (0.7, lambda draw: draw.pick("skip", "wait", "replace", "allow")),
    "lock": (0.15, lambda draw: draw.pick("single", "pair")),
    "rate_limit": (0.1, lambda draw: f"{draw.pick(1, 2, 3, 3)}/{draw.time(5, 30, 90)}s"),
    "run_on": (0.15, lambda draw: draw.pick("one", "all")),
    "retries": (0.5, lambda draw: draw.pick(1, 2, 5)),
    "retry_delay": (0.9, lambda draw: draw.time(0, 1, 1, 3, 20)),
    "retry_backoff": (0.3, lambda draw: draw.pick(1, 3)),
    "retry_max_delay": (1, lambda draw: draw.time(20, 40)),
    "pause_after_failures": (0.05, lambda draw: draw.pick(1, 3)),
    "notify": (0.5, lambda draw: "ops"),
    "notify_on": (0.2, lambda draw: draw.pick(["success"], ["failure", "recovery", "success"])),
    "expect_success_within": (0.1, lambda draw: draw.time(10, 45)),
    "ping": (0.1, lambda draw: "http://localhost/ping"),
    "description": (0.1, lambda draw: draw.pick("one thing", "another")),
    "only_if": (0.08, lambda draw: "true"),
    "wait_up_to": (0.5, lambda draw: draw.time(2, 9)),
    "success_codes": (0.1, lambda draw: draw.pick([0, 3], [3])),
    "no_retry_codes": (0.1, lambda draw: draw.pick([1], [64])),
    "steps": (0.03, lambda draw: draw.steps()),
    "when": (0.25, lambda draw: draw.pick("success", "failure", "always", "always")),
    "for_each": (0.15, lambda draw: draw.pick(*draw.parents() or [[]])),
    "approve": (0.1, lambda draw: True),
}
# The same for a step, where they differ. The others that a step may have are drawn as for a job.
STEP_KEYS = {
    "after": (0.5, lambda draw: draw.earlier_steps(0, 1, 1, 2, 2)),
    "for_each": (0.25, lambda draw: draw.pick(*draw.earlier_steps(1) or [[]])),
    "when": DRAWN_KEYS["when"],
    "approve": DRAWN_KEYS["approve"],
    "enabled": (0.03, lambda draw: False),
    "overlap": (0.08, lambda draw: "wait"),
    **{key: (0.06, DRAWN_KEYS[key][1]) for key in ("worker", "timeout", "lock", "rate_limit")},
    **{key: (0.15, DRAWN_KEYS[key][1]) for key in ("concurrency", "retries")},
    **{
        key: DRAWN_KEYS[key] for key in ("only_if", "wait_up_to", "success_codes", "no_retry_codes")
    },
}

_POLICIES = [
    *("depends_on", "worker", "timeout", "concurrency", "lock", "rate_limit", "rate_limit"),
    *("retries", "retries", "pause_after_failures", "notify", "expect_success_within"),
    "only_if",
]

_FLOW_POLICIES = ["for_each", "approve", "when", "notify"]

# The runner alone acts on these. All that the scheduler sees of them is how an attempt ends.
KEYS_OF_THE_PROCESS = {
    "tasks",
    *("command", "entrypoint", "python", "args", "data", "stdin", "user", "group", "workdir"),
    "systemd_env_file",
    *("shell", "umask", "nice", "env", "env_file", "secrets", "memory_max", "cpu_max"),
    *("worker_max_runs", "worker_idle", "tasks_max", "log_max_size", "log_keep"),
    *("log_to", "pass_env"),
    *("sandbox", "writable", "network", "io_priority", "open_files_max"),
    *("django", "outbox_every"),  # the second only sets the interval of one more plain job
}
# drawn_files.py gives these to some files, by their other keys.
DERIVED_KEYS = {"per_worker", "on_calendar", "holidays"}
# drawn_upkeep.py adds these to drawn cases: the values of the keys, and the operations.
KEYS_OF_ALERTS = {"alert_after": [None, None, 2, 3], "warn_after": [None, 1, 5]}
OPERATIONS_OF_DRAINS = {"drain", "undrain"}
# job_folder.py writes this for the jobs that drawn_upkeep.py gives the name of an instance.
KEYS_OF_LOADING = {"instances"}
# test_events.py draws these, with their operations, and has a model of its own for them.
KEYS_OF_EVENTS = {"watch", "watch_settle", "webhook"}
OPERATIONS_OF_EVENTS = {"deliver", "run_at"}
# These decide whose request is heard, and nothing about a run once it is.
KEYS_OF_ACCESS = {"enqueue_users", "operators"}


def draw_case(seed, hosts=1):
    return _Draw(seed, hosts).case()


def draw_flows(seed, hosts=1):
    """A case in which most jobs are linked or have steps."""
    return _FlowDraw(seed, hosts).case()


class _Draw:
    share_repeated = 0.2  # admins do things twice, and not always on one host

    def __init__(self, seed, hosts):
        self.random, self.hosts = random.Random(seed), hosts
        # Hosts exchange a heartbeat each second, so hours of a cluster would take too long.
        self.unit = 1 if hosts > 1 else self.pick(1, 1, 1, 20)
        self.zone, self.start = "UTC", NOON
        if self.unit > 1:
            self.zone, start = self.pick(*CLOCK_CHANGES)
            self.start = int(instant(start))
        self.jobs = JOBS[: self.pick(1, 2, 2, 3, 4)]
        # Faults lie where a few keys meet, and a job with many hides them behind its limits.
        self.favourites = self.random.sample(_POLICIES, 2)
        self.failure_rate = self.pick(0.1, 0.4, 0.8)
        self.share_of_options = self.pick(0, 0.3, 0.8)  # of `enqueue`
        self.job = self.jobs[0]  # the one that is being drawn
        self.step, self.files = None, {}  # likewise, and each job's latest keys

    def pick(self, *choices):
        return self.random.choice(choices)

    def time(self, *choices):
        return self.unit * self.pick(*choices)

    def moment(self, earliest, latest):
        at = self.start + self.unit * self.random.randint(earliest, latest)
        return datetime.fromtimestamp(at, UTC).isoformat()

    def schedule(self):
        if self.unit > 1:
            return self.pick(*schedules.CRON, "every 47s")
        return self.pick(
            *schedules.INTERVALS, *["every 5s" if self.hosts == 1 else "every 47s"] * 2, "@reboot"
        )

    def parents(self):
        earlier = self.jobs[: self.jobs.index(self.job)]
        chosen = self.random.sample(earlier, min(len(earlier), self.pick(1, 1, 2, 2, 3)))
        return [self.target(job, 0.25) for job in chosen]

    def target(self, job, share=0.4):
        """The job, or now and then one of its steps."""
        steps = self.files.get(job, {}).get("steps")
        return f"{job}:{self.pick(*steps)}" if steps and self.random.random() < share else job

    def earlier_steps(self, *counts):
        earlier = STEP_NAMES[: STEP_NAMES.index(self.step)]
        return self.random.sample(earlier, min(len(earlier), self.pick(*counts)))

    def step_keys(self):
        keys = {
            key: value(self)
            for key, (share, value) in STEP_KEYS.items()
            if self.random.random() < share
        }
        return {key: value for key, value in keys.items() if value != [] or key == "after"}

    def steps(self):
        names = STEP_NAMES[: self.pick(1, 2, 3, 4, 5)]
        return dict(zip(names, [self.step_keys() for self.step in names], strict=True))

    def share(self, key):
        return 0.9 if key in self.favourites else DRAWN_KEYS[key][0]

    def file(self):
        self.files[self.job] = made_valid(self.keys())
        return self.files[self.job]

    def keys(self):
        keys = {
            key: value(self)
            for key, (_, value) in DRAWN_KEYS.items()
            if self.random.random() < self.share(key)
        }
        if "spread" in keys:  # the jobs of a pool have one interval
            keys["schedule"] = "every 10s" if self.unit == 1 else "every 47s"
        if "start_at" in keys and self.unit > 1:  # or there may be no slot between the two
            keys.pop("end_at", None)
        if schedules.is_fixed_time(keys):
            keys.pop("except", None)
        return {key: value for key, value in keys.items() if value != []}

    def settings(self):
        return {"max_running": self.pick(1, 2, 3, 8, 8), "locks": {"pair": self.pick(2, 2, 3)}}

    def behaviour(self):
        seconds = self.time(0.003, 0.003, 0.4, 0.4, 1.3, 3.1, 6.7, 23.3)
        outcome = "failed" if self.random.random() < self.failure_rate else "succeeded"
        outcome = self.pick(
            *[outcome] * 30, *["ignores TERM"] * 4, "bad_result", 3, 64, "snoozed", "cannot run"
        )
        return round(seconds, 3), outcome, self.pick(0, 1, 2, 2, 2, 3, 4, 7, "object", None)

    def answer(self):
        outcome = self.pick(*["succeeded", "failed"] * 5, 127)
        return round(self.time(0.003, 0.4, 3.1), 3), outcome

    def table(self):
        return STEPS | (CLUSTER_STEPS if self.hosts > 1 else SINGLE_HOST_STEPS)

    def kinds(self, table):
        """Leaving out most kinds of step makes long sequences of the others likely."""
        return self.random.sample(list(table), self.pick(3, 5, 8, 16))

    def case(self):
        behaviours = {
            name: [self.behaviour() for _ in range(self.pick(1, 2, 3, 5))]
            for name in (*self.jobs, *STEP_NAMES)
        }
        behaviours["only_if"] = [self.answer() for _ in range(self.pick(1, 2, 5))]
        steps = [(0, "write", self.job, self.file()) for self.job in self.jobs]
        kinds = self.kinds(table := self.table())
        for _ in range(self.pick(10, 20, 30) // min(2, self.hosts)):
            [kind] = self.random.choices(kinds, [table[kind][0] for kind in kinds])
            host, self.job = self.random.randrange(self.hosts), self.pick(*self.jobs)
            step = kind, *table[kind][1](self)
            steps += (host, *step), *self.aftermath(host)
            if self.random.random() < self.share_repeated:
                steps += (host := (host + 1) % self.hosts, *step), *self.aftermath(host)
        return Case(self.start, self.hosts, self.settings(), behaviours, steps)

    def aftermath(self, host):
        if self.random.random() < 0.7:
            yield 0, *self.pause_between_steps()
        if self.random.random() < 0.4:
            yield host, "start"
        if self.hosts > 1 and self.random.random() < 0.4:
            yield self.pick((host, "reconnect"), (0, "pass_time", 14.1), (0, "recover", 17))

    def pause_between_steps(self):
        """Accidents matter most in the moments between arming a slot and storing its result."""
        if self.random.random() < 0.3:
            return "approach", 10 if self.unit == 1 else 60, self.pick(-0.7, -0.25, -0.1, 0, 0.01)
        return "pass_time", round(self.time(0.05, 0.6, 2.2, 2.2, 4.9, 11.7, 31.3), 3)

    def edit(self):
        keys = self.keys()
        key = self.pick("enabled", "enabled", "description", *sorted(keys.keys() - _TOGETHER))
        if key == "enabled":
            return self.job, {key: self.pick(False, True, True)}
        return self.job, {key: keys.get(key, "edited")}

    def edit_step(self):
        self.step = self.pick(*STEP_NAMES)
        return self.job, self.step, self.pick(None, self.step_keys(), self.step_keys())

    def trigger(self):
        options = {"data": True, "back": self.time(1, 12, 60)}
        options = {name: value for name, value in options.items() if self.random.random() < 0.2}
        return self.pick(*[self.target(self.job, 0.05)] * 9, "@notify"), options

    def backfill(self):
        options = {"all": True, "parallel": self.pick(2, 3)}
        options = {name: value for name, value in options.items() if self.random.random() < 0.4}
        scheduled = (job for job in (self.job, *self.jobs) if "schedule" in self.files[job])
        return next(scheduled, self.job), self.time(1, 1, 20, 100), self.time(15, 60), options

    def enqueue(self):
        options = {"count": 4, "delay": self.time(2, 15), "priority": self.pick(-1, 5)}
        options = {name: value for name, value in options.items() if self.random.random() < 0.3}
        if "count" not in options and self.random.random() < 0.3:
            options["id"] = self.pick("k1", "k2")
        elif "count" not in options and self.random.random() < self.share_of_options:
            options |= self.pick({"unique": True}, {"debounce": self.time(1, 6)})
            options.pop("delay" if "debounce" in options else "", None)
        if self.random.random() < self.share_of_options:
            options |= self.pick({"key": "x"}, {"key": "x"}, {"key": "y", "per_key": 2})
        if self.random.random() < self.share_of_options / 2:
            options[self.pick("retries", "retry_delay", "timeout")] = self.pick(1, 2)
        return self.job, options

    def job_or_all(self):
        return (self.pick(self.job, self.target(self.job), None),)

    def run(self):
        """A job, and how far back in its history."""
        return self.target(self.job), self.pick(0, 0, 1, 2, 4)

    def crash_point(self):
        return self.pick("before commit", "after commit")


class _FlowDraw(_Draw):
    def __init__(self, seed, hosts):
        super().__init__(seed + 10**6, hosts)
        self.shape = self.pick("steps", "steps", "links", "links", "join", "join", "mixed")
        self.jobs = JOBS[: self.pick(1, 1, 2) if self.shape == "steps" else self.pick(3, 3, 4)]
        self.favourites = self.random.sample([*_POLICIES, *_FLOW_POLICIES], self.pick(0, 1, 2))
        self.failure_rate = self.pick(0.05, 0.2, 0.4)
        self.timetables = [super(_FlowDraw, self).schedule() for _ in range(self.pick(1, 2, 2))]
        self.scheduled_share = self.pick(0, 0.7, 1, 1)

    def is_source(self):
        return self.job in self.jobs[: 2 if self.shape == "join" else 1]

    def schedule(self):
        return self.pick(*self.timetables)

    def parents(self):
        if self.shape == "join" and self.job == JOBS[2]:
            return [self.target(job, 0.25) for job in self.random.sample(JOBS[:2], 2)]
        return super().parents()

    def share(self, key):
        shares = {
            "schedule": self.scheduled_share if self.is_source() else 0.05,
            "depends_on": 0 if self.is_source() else 0.95,
            "steps": {"steps": 0.9, "mixed": 0.5}.get(self.shape, 0.1),
            "concurrency": 0.4,
        }
        is_rare = (
            key not in self.favourites and super().share(key) <= 0.15 and key not in _FLOW_POLICIES
        )
        return shares.get(key, super().share(key) / (1 + 2 * is_rare))

    def behaviour(self):
        seconds, *rest = super().behaviour()
        return min(seconds, self.time(1.3, 6.7, 30)), *rest

    def kinds(self, table):
        favoured = ["approve", "retry", "retry_run", "retry_from", "cancel_run", "backfill"]
        kinds = self.random.sample(list(table), self.pick(1, 3, 6, 12))
        return [
            self.pick("trigger", "trigger", "enqueue"),
            *kinds,
            *self.random.sample(favoured, 3),
        ]


def _nothing(draw):
    return ()


# A method of Player: its weight, and its arguments.
STEPS = {
    "write": (2, lambda draw: (draw.job, draw.file())),
    "edit": (4, _Draw.edit),
    "edit_step": (2, _Draw.edit_step),
    "remove": (2, lambda draw: (draw.job,)),
    "put_back": (3, lambda draw: (draw.job,)),
    "reload": (1, _nothing),
    "enqueue": (6, _Draw.enqueue),
    "trigger": (6, _Draw.trigger),
    "backfill": (2, _Draw.backfill),
    "approve": (3, lambda draw: (draw.pick(0, 0, 1), draw.pick(False, True))),
    "wait": (1, _Draw.run),
    "pause": (2, _Draw.job_or_all),
    "resume": (3, _Draw.job_or_all),
    "cancel": (2, _Draw.job_or_all),
    "cancel_run": (2, _Draw.run),
    "retry": (3, _Draw.job_or_all),
    "retry_run": (4, _Draw.run),
    "retry_from": (2, lambda draw: (*draw.run(), draw.target(draw.pick(*draw.jobs), 0.8))),
    "stop": (2, _nothing),
    "kill": (2, _nothing),
    "crash": (4, lambda draw: (draw.crash_point(), draw.pick(1, 1, 2, 3, 5))),
    "cut_power": (2, _nothing),
    "kill_runners": (1, _nothing),
    "freeze": (1, lambda draw: (draw.pick(0.5, 4, 25),)),
}
SINGLE_HOST_STEPS = {
    "configure": (1, lambda draw: (draw.settings(),)),
    "crash_in_enqueue": (1, lambda draw: (draw.job, draw.crash_point())),
    "run_once": (2, lambda draw: (draw.job, draw.time(0.7, 8))),
    "fill_disk": (1, lambda draw: (draw.time(1, 12),)),
    "step_clock": (2, lambda draw: (draw.pick(2, 45, 4000, -0.4, -130, -3500, -11000),)),
}
CLUSTER_STEPS = {
    "remove_here": (2, lambda draw: (draw.job,)),
    "cut_off": (3, _nothing),
    "lose_replies": (2, lambda draw: (draw.pick(1, 1, 3),)),
    "stop_redis": (2, _nothing),
    "restart_redis_empty": (2, _nothing),
    "have_wrong_clock": (1, lambda draw: (draw.pick(2, -2, 45), draw.pick(3, 12))),
}

# Each operation of the control socket, and the steps that ask for it.
OPERATIONS = {
    "enqueue": ["enqueue", "crash_in_enqueue"],
    "trigger": ["trigger"],
    "pause": ["pause"],
    "resume": ["resume"],
    "cancel": ["cancel", "cancel_run"],
    "retry_runs": ["retry", "retry_run", "retry_from"],
    "retry": ["retry"],  # the same, with the reply of 0.1.0
    "backfill": ["backfill"],
    "approve": ["approve"],
    "reload": ["reload"],
    "hold": ["run_once"],
    "wait_for_reports": ["wait"],
}
OPERATIONS_THAT_ONLY_READ = {"status", "wait", "wait_for_flows", "get_runs", "wait_for_any"}
OPERATIONS_THAT_ONLY_READ |= {"has_followers", "read"}
