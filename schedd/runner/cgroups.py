"""A cgroup for each job process, inside the scope that systemd delegated to this process."""

import os
from contextlib import suppress

from schedd.runner.protocol import Spec

CONTROLLERS = {"memory_max": "memory", "cpu_max": "cpu", "tasks_max": "pids"}
_CPU_PERIOD = 100_000


class LimitError(Exception):
    """A limit that the job asks for cannot be enforced."""


def limits_of(spec: Spec) -> list[str]:
    return [key for key in CONTROLLERS if key in spec]


class Cgroup:
    def __init__(self, path: str) -> None:
        self.path = path

    def open_procs(self) -> int:
        """Open the file to which a process writes "0" to move in."""
        return os.open(f"{self.path}/cgroup.procs", os.O_WRONLY)

    def members(self) -> list[int]:
        return [int(pid) for pid in self.read("cgroup.procs").split() if pid != "0"]

    def kill(self) -> None:
        with suppress(OSError):  # since Linux 5.14
            self.write("cgroup.kill", 1)

    def cpu(self) -> float | None:
        return self._counter("cpu.stat", "usage_usec") / 1e6 or None

    def peak_memory(self) -> int | None:
        return int(self.read("memory.peak") or 0) or None

    def oom_kills(self) -> int:
        return self._counter("memory.events", "oom_kill")

    def remove(self) -> bool:
        """Remove the cgroup. Returns False while a process is left in it."""
        try:
            os.rmdir(self.path)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return True

    def read(self, name: str) -> str:
        try:
            with open(f"{self.path}/{name}", "rb", buffering=0) as file:
                return file.read().decode()
        except OSError:
            return ""

    def write(self, name: str, value: object) -> None:
        with open(f"{self.path}/{name}", "r+b", buffering=0) as file:
            file.write(str(value).encode())

    def _counter(self, name: str, key: str) -> int:
        words = self.read(name).split()
        return int(words[words.index(key) + 1]) if key in words else 0


class Cgroups:
    """Makes the runs' cgroups, but only if this process is in the scope named `unit`."""

    def __init__(self, unit: str | None) -> None:
        self.in_scope = False
        self._scope: Cgroup | None = None
        self._count = 0
        self._occupied: list[Cgroup] = []
        if unit:
            with suppress(OSError):
                self._take_over_scope(unit)

    def _take_over_scope(self, unit: str) -> None:
        own = Cgroup("/proc/self").read("cgroup").partition("0::")[2].strip()
        self.in_scope = os.path.basename(own) == unit
        if not self.in_scope:
            return
        hybrid = os.path.exists("/sys/fs/cgroup/unified/cgroup.procs")
        scope = Cgroup(("/sys/fs/cgroup/unified" if hybrid else "/sys/fs/cgroup") + own)
        # A cgroup that hands controllers down may hold no process itself.
        os.mkdir(f"{scope.path}/runner")
        for pid in scope.members():
            with suppress(ProcessLookupError):
                scope.write("runner/cgroup.procs", pid)
        self._scope = scope
        scope.write("cgroup.subtree_control", "+memory")

    def make(self, spec: Spec) -> Cgroup | None:
        limits = limits_of(spec)
        if not self._scope:
            if limits:
                raise LimitError(
                    f"{limits[0]} cannot be enforced, since systemd gave schedd no cgroup:"
                    " run schedd as a systemd service with cgroup v2, or remove the limit"
                )
            return None
        self._count += 1
        cgroup = Cgroup(f"{self._scope.path}/run-{self._count}")
        try:
            os.mkdir(cgroup.path, 0o755)
            os.chmod(cgroup.path, 0o755)  # runtimes read their limits to size themselves
        except OSError as error:
            if limits:
                raise LimitError(f"cannot make a cgroup for {limits[0]}: {error}") from None
            return None
        for key in limits:
            try:
                self._scope.write("cgroup.subtree_control", f"+{CONTROLLERS[key]}")
                _set_limit(cgroup, key, spec)
            except OSError as error:
                cgroup.remove()
                cause = error.strerror
                if CONTROLLERS[key] not in self._scope.read("cgroup.controllers").split():
                    cause = f"systemd does not delegate the {CONTROLLERS[key]} controller here"
                raise LimitError(f"{key} cannot be enforced: {cause}") from None
        return cgroup

    def release(self, cgroup: Cgroup | None) -> None:
        if cgroup and not cgroup.remove():
            self._occupied.append(cgroup)

    def remove_emptied(self) -> None:
        """Remove the cgroups that background processes have now left."""
        self._occupied = [cgroup for cgroup in self._occupied if not cgroup.remove()]


def _set_limit(cgroup: Cgroup, key: str, spec: Spec) -> None:
    if key == "memory_max":
        cgroup.write("memory.max", spec["memory_max"])
        cgroup.write("memory.oom.group", 1)
        with suppress(FileNotFoundError):  # a kernel that does not account for swap
            cgroup.write("memory.swap.max", 0)
    elif key == "cpu_max":
        quota = max(1000, round(spec["cpu_max"] * _CPU_PERIOD))
        cgroup.write("cpu.max", f"{quota} {_CPU_PERIOD}")
    else:
        cgroup.write("pids.max", spec["tasks_max"])
