"""Helpers for every part of the suite."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

import pytest
import tomli_w

from schedd.control.connection import ask
from schedd.instance import at_home
from schedd.lifecycle import FINAL, WAITING
from schedd.runner.journal import runner_ids
from schedd.runner.link import RunnerLink
from schedd.store import definitions
from schedd.store.database import Database
from schedd.store.runs import RunStore
from schedd.system.processes import start_time, stop_tree

SCHEDD = [sys.executable, "-m", "schedd"]

is_quick = False  # set by --quick


def until(condition, what="the condition", timeout=30):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value


def need(available, how):
    """Skip, saying how to enable the test. In CI everything is there, so this fails."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"to enable this test: {how}")


def need_root():
    need(os.geteuid() == 0, "sudo make test-all")


def need_program(program, package):
    """Skip without the program. `make test` always skips, so that it is the same everywhere."""
    if is_quick:
        pytest.skip(f"needs {program}, so it is left to `make test-all`")
    need(shutil.which(program), f"sudo apt install {package}")


def free_port():
    """A port that stays this process's, even while the server that uses it is down.

    It is below those that the kernel hands out, and other test processes see it as reserved.
    """
    for port in range(20_000, 32_768):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0schedd-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            reservation.close()
        else:
            reservation.detach()
            return port
    pytest.fail("no port is free")


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return False


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def write_tree(folder, files):
    """Write each text, or bytes, to its path below the folder."""
    for name, content in files.items():
        path = folder / name
        for above in reversed(path.parents):
            above.mkdir(0o755, exist_ok=True)
        with open(path, "wb", opener=lambda *given: os.open(*given, 0o644)) as file:
            file.write(content if isinstance(content, bytes) else content.encode())


def usage(pid, name):
    """A figure from the process's status, such as VmRSS (in kB)."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"\n{name}:")[2].split()[0])


def only_at(instant):
    """A schedule with one slot. The job needs timezone = "UTC"."""
    return time.strftime("%S %M %H %d %m * %Y", time.gmtime(instant))


@contextmanager
def scratch_folder():
    """A folder that other users can enter, unlike `tmp_path`."""
    path = Path(tempfile.mkdtemp(prefix="schedd-test-"))
    path.chmod(0o755)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def new_home(path, *, is_shared=False):
    """If several tests share it, one that fails leaves the others a daemon that runs."""
    with closing(Home(path)) as home:
        home.is_shared = is_shared
        yield home
    assert "Traceback" not in home.stderr(), home.stderr()


def _last_errors(log):
    """The last three errors, and the last traceback's exception with its innermost frames."""
    errors = re.findall(r"(?:\[error *\]|^Error:) *(.*)", log, re.MULTILINE)[-3:]
    _, has_traceback, traceback = log.rpartition("Traceback (most recent call last):\n")
    if has_traceback:
        frames = re.findall(r'File ".*?([^/"]+)", line (\d+)', traceback)[-4:]
        exception = "".join(re.findall(r"^\S.*", traceback, re.MULTILINE)[:1])
        errors.append(f"{exception[:200]} at {' > '.join(map(':'.join, frames))}")
    return [" ".join(error.split())[:300] for error in errors]


def _shown(run):
    return "waiting" if run.state in WAITING else run.state


class Home:
    """A schedd instance in a scratch folder, used as an admin would."""

    recent: ClassVar = []  # those that are open, or that the present test has closed

    def __init__(self, path):
        self.path = path
        self.instance = at_home(path)
        self.instance.jobs.mkdir(parents=True, mode=0o755)
        self.daemon = self.systemd = None
        self.env = {**os.environ, "SCHEDD_HOME": str(path)}
        self.is_shared = self.is_closed = False
        self._last_complaint = ""
        self.recent.append(self)

    def write_job(self, name, **keys):
        return self._write(self.instance.jobs / f"{name}.toml", keys)

    def write_settings(self, **keys):
        return self._write(self.instance.settings_file, keys)

    def _write(self, path, keys):
        draft = path.with_name(".draft")
        draft.write_text(tomli_w.dumps(keys), encoding="utf-8")
        draft.chmod(0o644)
        return draft.rename(path)

    def run(self, *arguments, status=0, **options):
        """Run a command, and check its exit status unless `status` is None."""
        options = {"env": self.env, "text": True, "timeout": 120, **options}
        done = subprocess.run([*SCHEDD, *map(str, arguments)], capture_output=True, **options)
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def start(self, command=SCHEDD, **options):
        """Start the daemon, and return once it has told `self.systemd` that it is ready."""
        self.launch(command, **options)
        self.told("READY=1")
        return self.daemon

    def launch(self, command=SCHEDD, **options):
        address = f"schedd-test-{os.urandom(8).hex()}"
        if self.systemd:
            self.systemd.close()
        self.systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.systemd.bind(f"\0{address}")
        self.systemd.settimeout(0.1)
        env = {**self.env, "NOTIFY_SOCKET": f"@{address}", **options.pop("env", {})}
        with (self.path / "daemon.err").open("ab") as stderr:
            self.daemon = subprocess.Popen([*command, "daemon"], env=env, stderr=stderr, **options)

    def told(self, text):
        """Wait for the daemon to send systemd a message that holds `text`."""

        def heard():
            with suppress(TimeoutError):
                while text not in (message := self.systemd.recv(4096).decode()):
                    pass
                return message
            assert self.daemon.poll() is None, self.stderr()

        return until(heard, text, timeout=60)

    def stop(self, how=signal.SIGTERM):
        self.daemon.send_signal(how)
        status = self.daemon.wait(60)
        assert status == (-how if how == signal.SIGKILL else 0), self.stderr()
        self.daemon = None

    def stderr(self):
        path = self.path / "daemon.err"
        return path.read_text() if path.exists() else ""

    def complaint(self):
        """In one line: whether the daemon has exited, and its and its runners' last errors."""
        if self.is_closed:
            return self._last_complaint
        parts = []
        if self.daemon and self.daemon.poll() is not None:
            parts.append(f"the daemon exited with status {self.daemon.returncode}")
        for path in (self.path / "daemon.err", self.instance.runners / "errors.log"):
            with suppress(OSError):
                parts += _last_errors(path.read_text(errors="replace"))
        return "; ".join(parts)

    def revive(self):
        """Start the daemon if it is down, and forget the errors that a failure has shown."""
        with suppress(Exception, pytest.fail.Exception):  # the next test says why it is down
            (self.path / "daemon.err").write_bytes(b"")
            if not self.daemon or self.daemon.poll() is not None:
                self.start()

    def ask(self, op, **arguments):
        return ask(self.instance, op, **arguments)

    def enqueue(self, job, data=None, **arguments):
        items = [None if data is None else json.dumps(data)]
        return self.ask("enqueue", job=job, items=items, **arguments)["first"]

    def result(self, run):
        """The run's fields, once it has ended."""
        return until(lambda: self.ask("wait", first=run, timeout=5)["runs"], f"run {run}", 60)[0]

    def held_until(self, name):
        """A shell command that ends when this file appears in the home, or the test is over."""
        return f"until [ -e {self.path}/{name} ] || [ ! -d {self.path} ]; do sleep 0.05; done"

    def events(self, event=None):
        records = map(json.loads, lines_of(self.instance.daemon_log))
        return [record for record in records if event in (None, record["event"])]

    def reader(self):
        return closing(Database(self.instance.database, writer=False))

    def rows(self, query, *values):
        with self.reader() as database:
            return database.rows(query, *values)

    def definitions(self):
        with self.reader() as database:
            return {definition.name: definition for definition in definitions.every(database)}

    def runs(self, job, *states):
        """The job's records in the database, oldest first."""
        with self.reader() as database:
            runs = RunStore(database).select("job = ? ORDER BY id", job)
        return [run for run in runs if not states or {run.state, _shown(run)} & set(states)]

    def wait_for(self, job, *states, count=1):
        """Wait until `count` of the job's runs are in one of the states (default: final)."""

        def enough():
            runs = self.runs(job, *(states or FINAL))
            return runs if len(runs) >= count else None

        return until(enough, f"{count} of {job} in {states or 'a final state'}", timeout=60)

    def runner_pids(self):
        """The runners that this instance's daemons started: their arguments name its folder."""
        folder, pids = os.fsencode(self.instance.runners), []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if folder in (process / "cmdline").read_bytes().split(b"\0"):
                    pids.append(int(process.name))
        return pids

    def await_runners(self):
        """Wait for the exit of a stopped daemon's runners, even one that is still starting."""
        for runner in runner_ids(self.instance.runners):
            if link := RunnerLink.adopt(self.instance.runners, runner):
                with closing(link):
                    until(lambda link=link: link.receive() is None, "the runner to exit")

    def close(self):
        self._last_complaint, self.is_closed = self.complaint(), True
        if self.daemon:
            self.daemon.kill()
            self.daemon.wait()
        if self.systemd:
            self.systemd.close()
        for pid in self.runner_pids():
            stop_tree(pid, start_time(pid) or 0, signal.SIGKILL)
