"""schedd with its default settings, driven through job files, commands and `Client`."""

import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import tomli_w

import schedd
from tests.benchmarks import supplies
from tests.benchmarks.container import Container

PROGRAM = Path(sys.executable).with_name("schedd")


class Schedd:
    name = "schedd"

    def __init__(self, arena, folder="home", **settings):
        self.arena, self.home = arena, arena.path / folder
        self.jobs = self.home / "jobs.d"
        self.home.mkdir()
        self.jobs.symlink_to(arena.folder_in_memory())
        (self.home / "schedd.toml").write_text(tomli_w.dumps(settings))

    def write_job(self, name, **keys):
        (self.jobs / f"{name}.toml").write_text(tomli_w.dumps(keys))

    def write_task(self, name, function, **keys):
        self.write_job(name, entrypoint=f"tasks:{function}", workdir=str(self.arena.path), **keys)

    def load(self, jobs, **keys):
        for name, command, second, minute, hour in jobs:
            schedule = f"{second} {minute} {hour} * * *".removeprefix("0 ")
            self.write_job(name, schedule=schedule, command=command, **keys)

    def start(self, env=None):
        """Stand in for systemd, and return the seconds until READY=1."""
        address = f"{self.home}/{time.monotonic_ns()}"
        listener = self.arena.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        listener.bind(f"\0{address}")
        listener.settimeout(1)
        self.fed = [time.monotonic()]  # the start, each watchdog ping, and READY=1

        def is_ready():
            with suppress(TimeoutError):
                while True:
                    words = listener.recv(4096).split()
                    if {b"WATCHDOG=1", b"READY=1"} & set(words):
                        self.fed.append(time.monotonic())
                    if b"READY=1" in words:
                        return True

        env = {"NOTIFY_SOCKET": f"@{address}", **(env or {})}
        self.daemon = self.arena.spawn(PROGRAM, "--home", self.home, "daemon", env=env)
        self.arena.until(is_ready, "READY=1", timeout=300)
        listener.close()
        return self.fed[-1] - self.fed[0]

    def stop(self):
        self.daemon.terminate()
        self.daemon.wait(60)

    def run(self, *arguments):
        return self.arena.run(PROGRAM, "--home", self.home, *arguments)

    def client(self):
        return schedd.Client(home=self.home)


class Packaged(Schedd):
    """The Debian package's own service, under systemd in a container. It has no `stop` or `run`."""

    def start(self):
        container = Container(self.arena, supplies.debian_with_schedd())
        # The socket is put where a client of `self.home` looks for it.
        folders = {"state": "/run", "lib": "/var/lib", "logs": "/var/log", "spool": "/var/spool"}
        binds = {self.home / own: f"{parent}/schedd" for own, parent in folders.items()}
        for folder in binds:
            folder.mkdir()
        binds[self.jobs.resolve()] = "/etc/schedd/jobs.d"
        seconds = container.boot(["schedd.service"], binds)
        self.arena.until(
            lambda: container.has_cgroup("schedd-runner-*/runner"), "the runner's scope"
        )
        return seconds
