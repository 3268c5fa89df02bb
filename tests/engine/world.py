"""The engine and real SQLite, with a made-up clock and a made-up runner."""

import math
from dataclasses import dataclass
from datetime import datetime

from schedd.config.load import build_job
from schedd.config.relations import relation_problems
from schedd.config.settings import Settings
from schedd.engine import clock, cycle, outcomes, recovery, roster
from schedd.engine.actions import Order, Start
from schedd.model import Run
from schedd.runner import protocol
from schedd.store.database import Database
from schedd.store.ledger import Ledger


def instant(text):
    return int(datetime.fromisoformat(text).timestamp())


NOON = instant("2030-01-07T12:00:00Z")


@dataclass
class Process:
    job: object
    run: int
    slot: int | None
    attempt: int
    runner: str
    at: float | None
    started: float | None = None  # wall time
    ends: float = math.inf  # monotonic time
    outcome: str = "succeeded"


class World:
    """`behave(process)` says how long an attempt takes and how it ends."""

    def __init__(self, folder, now=NOON + 0.5, **settings):
        self.database = Database(folder / "state.db", writer=True)
        self.database.connection.execute("PRAGMA synchronous = OFF")
        self.settings = Settings(settings)
        self.now, self.monotonic = float(now), 0.0
        self.behave = lambda process: (0.5, "succeeded")
        self.on_start = lambda process: None
        self.files, self.stored = {}, {}
        self.armed, self.running, self.unstored = {}, {}, {}
        self.reports = []
        self.starts, self.notices, self.logs = [], [], []
        self.steps_back = []
        self.daemons = self.last_before_power_cut = 0
        self.engine = None
        self.boot_daemon()

    # What an admin does

    def write(self, name, **keys):
        table = {"command": "true", "timezone": "UTC", **keys}
        self.files[name] = build_job(name, f"/jobs/{name}.toml", table, self.settings)
        self._load()

    def remove(self, name):
        del self.files[name]
        self._load()

    def enqueue(self, name, count=1, priority=0, due=0.0):
        first = Run(
            self.ledger.reserve(count), name, "enqueue", priority, created=self.now, due=due
        )
        self.ledger.add_like(first, [None] * count)
        self.engine.stir(name)
        self.turn()
        return first.id

    def runs(self, name, *states):
        runs = self.ledger.select("job = ? AND state != 'claimed' ORDER BY id", name)
        return [run for run in runs if not states or run.state in states]

    def steps_back_since(self, run):
        """How far the clock was set back, each time since the run was made."""
        return [size for next_run, size in self.steps_back if next_run > run]

    def started(self, name):
        """When each of the job's attempts began, in seconds after noon."""
        return [round(it.started - NOON, 3) for it in self.starts if it.job.name == name]

    # What happens to the machine

    def boot_daemon(self):
        self.daemons += 1
        self.reports.clear()
        self.ledger = Ledger(self.database)
        self.engine = recovery.rebuild(
            self.ledger, self.settings, self.stored.values(), self.now, self.monotonic
        )
        runners = {run.runner for run in self.ledger.active()}
        for runner in sorted(runners):
            live = [
                protocol.Live(self._start_report(it), it.job.name, it.job.lock)
                for it in self.running.values()
                if it.runner == runner
            ]
            ended = list(self.unstored.values())
            is_complete = int(runner) > self.last_before_power_cut
            recovery.reconcile(self.engine, runner, protocol.Snapshot(1, live, ended, is_complete))
        self.engine.runner = str(self.daemons)
        self._load()

    def kill_daemon(self):
        self.database.connection.rollback()
        self.engine = None
        for process in list(self.armed.values()):
            self._end(process, "unstarted")
        self.reports.clear()

    def cut_power(self):
        self.kill_daemon()
        self.running.clear()
        self.unstored.clear()
        self.last_before_power_cut = self.daemons

    def step_clock(self, seconds):
        self.now += seconds
        if seconds < 0:
            self.steps_back.append((self.ledger.next_run, -seconds))
        for process in list(self.armed.values()):
            self._end(process, "unstarted")
        self.turn()

    def down_for(self, seconds):
        self.kill_daemon()
        self.run_for(seconds)
        self.boot_daemon()

    def run_to(self, seconds_after_noon):
        self.run_for(NOON + seconds_after_noon - self.now)

    def run_for(self, seconds):
        end = self.now + seconds
        for _ in range(500_000):
            self.turn()
            if self.now >= end and not self.reports:
                return
            self.go_to_next_event(end)
        raise AssertionError("the engine spins")

    def go_to_next_event(self, limit):
        times = [limit, *(it.at for it in self.armed.values())]
        times += [it.ends - self.monotonic + self.now for it in self.running.values()]
        if self.engine:
            times.append(self.now if self.reports else cycle.deadline(self.engine))
        step = max(0.0, min(times) - self.now)
        self.now, self.monotonic = max(self.now, min(times)), self.monotonic + step
        for process in list(self.running.values()):
            if process.ends <= self.monotonic + 1e-6:
                self._end(process, process.outcome)
        for process in list(self.armed.values()):
            if process.at <= self.now:
                self._begin(process)

    def turn(self, crash=None):
        """One turn of the daemon's loop. `crash` is "before commit" or "after commit"."""
        engine = self.engine
        if engine is None:
            return self.reports.clear()
        clock.advance(engine, self.now, self.monotonic)
        reports, self.reports = self.reports, []
        for report in reports:
            is_start = isinstance(report, protocol.Start)
            (outcomes.started if is_start else outcomes.ended)(engine, [report])
        cycle.tick(engine)
        if crash == "before commit":
            return self.kill_daemon()
        self.ledger.commit()
        self.stored = {name: entry.job for name, entry in engine.jobs.items()}
        self.notices += engine.notices
        engine.notices.clear()
        engine.closed.clear()
        if crash == "after commit":
            return self.kill_daemon()
        for report in reports:
            if self.unstored.get(report.run) is report:
                del self.unstored[report.run]
        actions, engine.actions = engine.actions, []
        for action in actions:
            self._carry_out(action)

    def _load(self):
        if (engine := self.engine) is None:
            return
        clock.advance(engine, self.now, self.monotonic)
        for name in engine.jobs.keys() - self.files.keys():
            roster.undefine(engine, name)
        for name, job in self.files.items():
            if name not in engine.jobs or engine.jobs[name].job != job:
                roster.define(engine, job)
        roster.relate(engine, self.files, relation_problems(self.files))
        self.turn()

    # The runner

    def _carry_out(self, action):
        if isinstance(action, Start):
            for run in action.runs:
                process = Process(action.job, run.id, run.slot, run.attempt, run.runner, action.at)
                self.armed[run.id] = process
                if action.at is None:
                    self._begin(process)
        elif not isinstance(action, Order):
            self.logs.append(action)
        elif action.kind == "disarm":
            for run in self.armed.keys() & action.payload:
                self._end(self.armed[run], "unstarted")
        elif action.kind == "stop":
            for run in action.payload[0]:
                if process := self.armed.get(run) or self.running.get(run):
                    self._end(process, "stopped")

    def _begin(self, process):
        self.running[process.run] = self.armed.pop(process.run)
        self.unstored.pop(process.run, None)
        process.started = self.now
        takes, process.outcome = self.behave(process)
        process.ends = self.monotonic + takes
        self.starts.append(process)
        self.reports.append(self._start_report(process))
        self.on_start(process)

    def _start_report(self, process):
        return protocol.Start(process.run, process.started, process.run, 0)

    def _end(self, process, outcome):
        self.armed.pop(process.run, None)
        self.running.pop(process.run, None)
        status = {"succeeded": 0, "failed": 1}.get(outcome)
        reason = "exit status 1" if status else None
        ending = protocol.Ending(
            process.run, outcome, process.started, self.now, status, reason=reason
        )
        self.unstored[process.run] = ending
        self.reports.append(ending)
