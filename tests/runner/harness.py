"""A stand-in for the daemon, which drives a real runner."""

import itertools
import os
import select
import signal
import sys
import time
from contextlib import suppress

from schedd.runner.journal import read_journal
from schedd.runner.link import RunnerLink
from schedd.runner.logread import read_log
from schedd.runner.protocol import Attempt
from schedd.system import processes


def make_spec(folder, job="job", **keys):
    if "entrypoint" in keys:
        keys.setdefault("python", sys.executable)
    env = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1", "SCHEDD_JOB": job}
    return {
        "job": job,
        "workdir": str(folder),
        "umask": 0o022,
        "kill_after": 10,
        "log": f"{folder}/logs/{job}.log",
        "log_max_size": 10_000_000,
        "log_keep": 5,
        **keys,
        "env": {**env, **keys.get("env", {})},
    }


class Driver:
    def __init__(self, path):
        self.path = path
        self.folder = path / "runners"
        self.link = RunnerLink.start(self.folder)
        self.runs = itertools.count(1)
        self.starts, self.results, self.progress = {}, {}, {}
        self.faults, self.snapshots = [], []
        self.gone = False
        self.pid = None

    def find_pid(self):
        """The runner's, known by the id in its command line."""
        self.wait(lambda: self.snapshots)
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
                if self.link.id.encode() in file.read().split(b"\0") and os.getsid(pid) == pid:
                    self.pid, self.pid_start = pid, processes.start_time(pid)
                    return
        raise AssertionError("no runner")

    def is_alive(self):
        return processes.is_alive(self.pid, self.pid_start)

    def send(self, kind, payload):
        self.link.send(kind, payload)
        while not self.link.flush():
            select.select([], [self.link], [])

    def launch_batch(self, data, *, at=None, flow=None, **keys):
        attempts = [Attempt(next(self.runs), 1, "", item, "", flow) for item in data]
        self.send("launch", {"at": at, "spec": make_spec(self.path, **keys), "attempts": attempts})
        return [attempt.run for attempt in attempts]

    def launch(self, *, data=None, **keys):
        return self.launch_batch([data], **keys)[0]

    def run(self, **keys):
        return self.result(self.launch(**keys))

    def start(self, run):
        return self.wait(lambda: self.starts.get(run))

    def result(self, run):
        return self.wait(lambda: self.results.get(run))

    def wait(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert not self.gone, f"the runner has gone: {self.errors()}"
            assert time.monotonic() < deadline, "waited too long"
            select.select([self.link], [], [], 0.02)
            reports = self.link.receive()
            self.gone = reports is None
            for kind, payload in reports or ():
                self._note(kind, payload)
        return value

    def _note(self, kind, payload):
        if kind == "started":
            self.starts.update((start.run, start) for start in payload)
        elif kind == "ended":
            for result in payload:
                assert self.results.setdefault(result.run, result) is result, "ended twice"
        elif kind == "progress":
            self.progress.update(payload)
        else:
            {"fault": self.faults, "snapshot": self.snapshots}[kind].append(payload)

    def reconnect(self):
        """Returns the snapshot that a new daemon gets."""
        self.old_link, self.link = self.link, RunnerLink.adopt(self.folder, self.link.id)
        self.snapshots.clear()
        return self.wait(lambda: self.snapshots)[0]

    def journal(self):
        return read_journal(self.folder, self.link.id)

    def log(self, run=None, job="job"):
        return list(read_log(self.path / "logs" / f"{job}.log", run=run))

    def output(self, run, stream="out", job="job"):
        lines = self.log(run, job)
        return "".join(line.text + line.end for line in lines if line.stream == stream)

    def children(self):
        with open(f"/proc/{self.pid}/task/{self.pid}/children") as file:
            return [int(pid) for pid in file.read().split()]

    def errors(self):
        return (self.folder / "errors.log").read_text()

    def close(self):
        if self.is_alive():
            processes.stop_tree(self.pid, self.pid_start, signal.SIGKILL)
        self.link.close()
