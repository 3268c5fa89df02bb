"""One machine: a real daemon on a simulated clock, and what an admin or an accident does to it."""

import math
import os
import signal
import sqlite3
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import count
from unittest import mock

import tomli_w
from click.testing import CliRunner
from greenlet import getcurrent

from schedd import Client, ScheddError, cli
from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control import reports
from schedd.control.run_once.admission import admit
from schedd.daemon import main
from schedd.instance import at_home
from tests.simulation.runner import Process, Runner
from tests.simulation.tasks import Killed

# An admin's edit is followed by this much time at most: the daemon waits in case a file comes back.
REMOVAL_SECONDS = 0.31


def instant(text):
    return datetime.fromisoformat(text).timestamp()


NOON = int(instant("2030-01-07T12:00:00Z"))


def _with_program(keys):
    return keys if "entrypoint" in keys else {"command": "true"} | keys


def job_table(keys):
    """A job, or with `steps` each step, gets a command unless it has a program."""
    if "steps" in keys:
        keys = keys | {"steps": {step: _with_program(own) for step, own in keys["steps"].items()}}
    return {"timezone": "UTC"} | (keys if "steps" in keys else _with_program(keys))


class Log(list):
    """In place of the daemon's log: (level, event, fields)."""

    fault = None

    def __call__(self, level, event, /, **fields):
        self.append((level, event, fields))

    def close(self):
        pass

    def events(self, level):
        return [event for its_level, event, _ in self if its_level == level]


class Host:
    def __init__(self, world, name, settings):
        self.world, self.name, self._tasks = world, name, world.tasks
        self.nodename = name
        self.home = world.folder / name
        self.instance = at_home(self.home)
        self.offset = 0.0  # of its clock from the true time
        self.booted, self._boots = self._tasks.now - 1000, 0
        self.log, self.turns = Log(), 0
        self.crash_point, self._is_disk_full = None, False
        self._daemon, self._runners = None, []
        self._commands = {}  # pid -> the task of a `run-once`
        self._serial = count(1)
        self.home.mkdir(mode=0o700)
        self.instance.jobs.mkdir(mode=0o700)
        self.configure(**settings)

    @property
    def now(self):
        return self._tasks.now + self.offset

    @property
    def is_up(self):
        return self._daemon is not None and not self._daemon.dead

    # Files. Each is in force when the call returns, if a daemon runs.

    def configure(self, **settings):
        self._save(
            self.instance.settings_file, {"channels": {"ops": {"command": "true"}}} | settings
        )

    def write(self, name, **keys):
        self.save(name, job_table(keys))

    def save(self, name, table):
        self._save(self.instance.jobs / f"{name}.toml", table)

    def remove(self, *names):
        for name in names:
            (self.instance.jobs / f"{name}.toml").unlink()
        self.run_for(REMOVAL_SECONDS)

    def _save(self, path, table):
        draft = self.world.folder / "draft"
        draft.write_text(tomli_w.dumps(table))
        draft.chmod(0o600)
        os.utime(draft, (0, next(self._serial)))  # edits come faster than the real clock ticks
        draft.rename(path)
        self._tasks.settle()

    # Commands and reports, by the code that users run

    @contextmanager
    def acting(self):
        """Run the code of a command on this host, and then all that follows from it at once."""
        self._tasks.acting_host = self
        try:
            yield
        finally:
            self._tasks.settle()

    def call(self, method, *arguments, **options):
        """A method of `schedd.Client`."""
        with self.acting(), Client(self.home, patience=0) as client:
            return getattr(client, method)(*arguments, **options)

    def command(self, *arguments):
        """A command line. Returns click's result."""
        with self.acting():
            words = ["--home", *map(str, (self.home, *arguments))]
            return CliRunner().invoke(cli.schedd, words, catch_exceptions=False)

    def report(self, function, *arguments, **options):
        with self.acting():
            return function(self.instance, *arguments, **options)

    def enqueue(self, name, count=1, **options):
        """Returns the id of the first run."""
        if count == 1:
            return self.call("enqueue", name, **options)
        return self.call("enqueue_many", name, [None] * count, **options)[0]

    def run_once(self, name, seconds, spec, concurrency=1, locks=()):
        """Take capacity as `schedd run-once` does, and keep it for a time if there is some."""
        job = Job(name, "", {"concurrency": concurrency, "lock": spec.get("lock")})
        process = Process(self, {"job": name, **spec}, 0, 1, None, None, self.new_pid(), 0, 0)

        def work():
            with suppress(ScheddError), ExitStack() as stack:
                with mock.patch("os.getpid", return_value=process.pid):
                    settings = Settings({"locks": dict(locks)})
                    stack.enter_context(admit(self.instance, job, settings, force=False))
                process.began, process.started = self._tasks.now, self.now
                process.ends = self._tasks.after(seconds)
                self.world.note_start(process)
                self._tasks.wait(deadline=process.ends)

        self._commands[process.pid] = task = self._tasks.spawn(work, self)
        self._tasks.wait(lambda: task.dead or process.began)
        self._tasks.settle()

    def runs(self, name=None, *states):
        """Oldest first."""
        return self.report(reports.list_runs, name, states=states, limit=10**6)[::-1]

    def run(self, run_id):
        return self.report(reports.show_run, run_id)

    def job(self, name):
        return self.report(reports.show_job, name)

    def health(self):
        return self.report(reports.health)

    def failing(self):
        return {entry["job"] for entry in self.health()["failing"]}

    # What the runners saw

    @property
    def starts(self):
        """Every attempt of a job that began here, in order."""
        return [process for process in self.world.starts if process.host is self]

    def started(self, name):
        """When each of the job's attempts began, in seconds after noon."""
        return [round(it.started - NOON, 3) for it in self.starts if it.job == name]

    def armed(self):
        """The job of each launch that waits at its gate, and its time in seconds after noon."""
        launches = (launch for runner in self._runners for launch in runner.armed)
        return [(launch["spec"]["job"], launch["at"] - NOON) for launch in launches]

    # Time

    def run_for(self, seconds):
        self.world.run_for(seconds)

    def run_to(self, seconds_after_noon):
        self.run_for(NOON + seconds_after_noon - self.now)

    def step_clock(self, seconds):
        self.offset += seconds
        for runner in self._runners:
            runner.notice_clock_step()
        if self.is_up:
            self._daemon.poller.timer.ring()
        self._tasks.settle()

    def true_time(self, wall):
        """When this host's clock will show a time."""
        if wall <= self.now:
            return self._tasks.now
        return max(wall - self.offset, math.nextafter(self._tasks.now, math.inf))

    # The daemon and the machine

    def start(self):
        assert not self.is_up
        self._daemon = self._tasks.spawn(self._serve, self)
        self._tasks.settle()

    def _serve(self):
        try:
            main.run(self.instance)
        finally:
            if poller := getattr(getcurrent(), "poller", None):
                poller.hang_up()
                poller.timer.close()
                poller.close()

    def stop(self):
        """As `systemctl stop` does."""
        os.write(self._daemon.signal_descriptor, bytes([signal.SIGTERM]))
        assert self._tasks.wait(lambda: not self.is_up, self._tasks.after(10)), "it does not stop"
        self._tasks.settle()

    def kill(self):
        self._kill_daemon()
        self._tasks.settle()

    def _kill_daemon(self):
        self.crash_point = None
        if self.is_up:
            self._daemon.poller.hang_up()
            self._tasks.kill(self._daemon)

    def crash(self, point, commits=1):
        """Have the daemon die "before commit" or "after commit", at a commit that writes."""
        self.crash_point, self._commits_left = point, commits

    def fill_disk_for(self, seconds):
        self._is_disk_full = True
        self.run_for(seconds)
        self._is_disk_full = False

    def reach(self, point):
        if self._is_disk_full:
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorcode = sqlite3.SQLITE_FULL
            raise error
        if point == self.crash_point and getcurrent() is self._daemon:
            self._commits_left -= 1
            if not self._commits_left:
                self.crash_point = None
                self._daemon.poller.hang_up()
                raise Killed

    def down_for(self, seconds):
        self.kill()
        self.run_for(seconds)
        self.start()

    def freeze_for(self, seconds):
        """As SIGSTOP and then SIGCONT do."""
        frozen = [task for task in self._tasks.all if self._daemon in (task, task.owner)]
        for task in frozen:
            task.is_frozen = True
        self.run_for(seconds)
        for task in frozen:
            task.is_frozen = False
        self._tasks.settle()

    def kill_runners(self):
        """Their processes go on."""
        for runner in self._runners:
            self._tasks.kill(runner.task)
        self._runners.clear()
        self._tasks.settle()

    def cut_power(self):
        """The machine is back at once, and its daemon is yet to be started."""
        self._kill_daemon()
        for runner in self._runners:
            self._tasks.kill(runner.task)
        self._runners.clear()
        for task in self._commands.values():
            self._tasks.kill(task)
        for process in self._alive():
            process.ends = self._tasks.now
        self.booted, self._boots = self._tasks.now, self._boots + 1

    # What the daemon asks of the machine

    def start_runner(self, folder, runner_id, listener):
        self._runners = [runner for runner in self._runners if not runner.task.dead]
        self._runners.append(Runner(self, folder, runner_id, listener))

    def boot_id(self):
        return f"{self.name}-{self._boots}"

    def new_pid(self):
        return 10**7 + next(self._serial)  # above any real one

    def is_alive(self, pid, pid_start):
        if pid in self._commands:
            return not self._commands[pid].dead
        return any(process.pid == pid for process in self._alive())

    def signal_process(self, pid, pid_start, number):
        for process in self._alive():
            if process.pid == pid:
                process.signal(self._tasks.now, number)

    def _alive(self):
        return [process for process in self.world.alive() if process.host is self]
