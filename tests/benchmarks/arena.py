"""A scratch folder for one measurement, the processes started in it, and the probe's records."""

import ctypes
import math
import os
import py_compile
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks import supplies

SCRATCH = os.environ.get("TMPDIR", "/var/tmp")  # /tmp may be in memory, where a sync is free
_PR_SET_CHILD_SUBREAPER = 36


class Job(NamedTuple):
    name: str
    command: str
    second: str = "*"
    minute: str = "*"
    hour: str = "*"


class Arena(ExitStack):
    """One at a time: every descendant of this process is counted as its own, and ends with it."""

    def __init__(self):
        super().__init__()
        self._probe = supplies.compiled("probe", "-static")
        # Orphans, such as schedd's runner, stay our descendants.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.path = Path(tempfile.mkdtemp(prefix="schedd-bench-", dir=SCRATCH))
        self.callback(shutil.rmtree, self.path)
        for program in (self._probe, supplies.PROGRAMS / "tasks.py"):
            shutil.copy(program, self.path / program.name.partition("-")[0])
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.path)}
        self.env |= {"LANG": "C.UTF-8", "TZ": "UTC"}
        self.ready = self.probe("ready", file="ready")
        self._started = []

    def __exit__(self, *error):
        self.kill_all()
        return super().__exit__(*error)

    def folder_in_memory(self):
        """For job files. Flushing and deleting thousands would keep a disk busy for minutes."""
        path = Path(tempfile.mkdtemp(prefix="schedd-bench-", dir="/dev/shm"))
        self.callback(shutil.rmtree, path)
        return path

    def spawn(self, *command, env=None, **options):
        with open(self.path / "output", "ab") as output:
            options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **options}
            env = self.env | (env or {})
            process = subprocess.Popen(list(map(str, command)), cwd=self.path, env=env, **options)
        self._started.append(process)
        return process

    def run(self, *command, timeout=300, **options):
        """Run a command to its end, and return its stdout."""
        process = self.spawn(*command, stdout=subprocess.PIPE, **options)
        stdout = process.communicate(timeout=timeout)[0]
        self._check_processes(stdout)
        self._started.remove(process)
        return stdout

    def time_to_ready(self, what, *command, **options):
        """Start a program, and return the seconds until it has run the command `self.ready`."""
        began = time.time()
        self.spawn(*command, **options)
        return self.until(lambda: self.starts("ready")["ready"], what)[0] - began

    def admit_other_users(self):
        """Let them run the probe and the Python jobs."""
        self.path.chmod(0o755)
        (self.path / "starts").touch()
        (self.path / "starts").chmod(0o666)
        py_compile.compile(self.path / "tasks.py")

    def keep_cores_busy(self):
        for _ in os.sched_getaffinity(0):
            self.spawn("sh", "-c", "while :; do :; done", start_new_session=True)

    def until(self, condition, what, timeout=120, pause=0.02):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            self._check_processes()
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {timeout} s for {what}")
            time.sleep(pause)
        return value

    def _check_processes(self, stdout=b""):
        for process in self._started:
            if process.poll():
                said = (stdout + (self.path / "output").read_bytes())[-400:].decode(
                    errors="replace"
                )
                raise RuntimeError(f"{process.args[0]} exited with {process.returncode}: {said}")

    def kill_all(self):
        while pids := descendants():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for pid in pids:
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)
        self._started.clear()

    def probe(self, name, seconds=0, file="starts"):
        return f"{self.path}/probe {self.path}/{file} {name} {seconds}"

    def starts(self, file="starts"):
        """The times at which each probe has started."""
        times = defaultdict(list)
        with suppress(FileNotFoundError):
            for line in (self.path / file).read_text().split("\n")[:-1]:
                name, started = line.split()
                times[name].append(float(started))
        return times

    def idle_jobs(self, count):
        """Daily jobs at 1,200 different times, none within the next hour."""
        first_hour = time.gmtime().tm_hour + 2
        return [
            Job(f"idle{n}", self.probe(n), "0", str(n % 60), str((first_hour + n // 60 % 20) % 24))
            for n in range(count)
        ]

    def redis(self, synced=False, env=None):
        """Start a server, and return its port. Its default is to keep snapshots only."""
        server = supplies.program("redis-server", "redis-server")
        supplies.versions.add("Redis " + supplies.output(server, "--version").split()[2][2:])
        with socket.create_server(("127.0.0.1", 0)) as vacancy:
            port = vacancy.getsockname()[1]
        folder = self.path / f"redis{port}"
        folder.mkdir()
        options = ["--bind", "127.0.0.1", "--port", port, "--dir", folder, "--logfile", "log"]
        options += ["--appendonly", "yes", "--appendfsync", "always"] if synced else []
        self.spawn(server, *options, env=env)
        log = folder / "log"
        self.until(lambda: log.exists() and "Ready to accept" in log.read_text(), "Redis")
        return port


def descendants():
    children = defaultdict(list)
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()[1]
            children[int(parent)].append(int(pid))
    found = children[os.getpid()]
    for pid in found:
        found += children[pid]
    return found


def memory(field="VmRSS"):
    """The resident megabytes of all descendants. Pages that they share count for each."""
    kibibytes = 0
    for pid in descendants():
        with suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text()
            kibibytes += sum(map(int, re.findall(rf"{field}:\s*(\d+)", status)))
    return kibibytes * 1024 / 1e6


def sleep_until(moment):
    time.sleep(max(0, moment - time.time()))


def next_multiple(period, ahead=0.0):
    return math.ceil((time.time() + ahead) / period) * period


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began
