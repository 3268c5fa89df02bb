"""systemd, booted in a container that has cgroups of its own and sees the arena."""

import os
from pathlib import Path

from tests.benchmarks import supplies

_TOP = Path("/sys/fs/cgroup")


def controllers():
    """Those that a container gets. Any other would take a change to the host's own cgroups."""
    listing = _TOP / "cgroup.subtree_control"
    return listing.read_text().split() if listing.exists() else []


class Container:
    def __init__(self, arena, tree):
        self._arena, self._tree = arena, tree
        self._units = arena.folder_in_memory()
        # One in each hierarchy that systemd manages.
        roots = [_TOP, _TOP / "unified", _TOP / "systemd"]
        self._cgroups = [it / arena.path.name for it in roots if (it / "cgroup.procs").exists()]

    def write_unit(self, unit, *lines):
        (self._units / unit).write_text("\n".join(["[Unit]", "DefaultDependencies=no", *lines, ""]))

    def write_service(self, name, command, *lines):
        service = ["[Service]", f"ExecStart=/bin/sh -c '{command}'", "StandardOutput=null"]
        self.write_unit(f"{name}.service", "StartLimitIntervalSec=0", *lines, *service)

    def boot(self, units, binds=None):
        """Start only these units and what they need, and return the seconds that it took."""
        self.write_service("ready", self._arena.ready, "After=schedd.service")
        self.write_unit("bench.target", *(f"Wants={unit}" for unit in ["ready.service", *units]))
        binds = {self._arena.path: self._arena.path, **(binds or {})}
        binds[self._units] = "/etc/systemd/system"
        # The tree's own nspawn and libraries, so that the host needs none.
        loader = next(self._tree.glob("usr/lib/*-linux-gnu/ld-linux*"))
        nspawn = [loader, "--library-path", f"{loader.parent}:{loader.parent}/systemd"]
        nspawn.append(self._tree / "usr/bin/systemd-nspawn")
        supplies.versions.add("systemd " + supplies.output(*nspawn, "--version").split()[1])
        for cgroup in self._cgroups:
            cgroup.mkdir()
            self._arena.callback(_remove_cgroup, cgroup)
        return self._arena.time_to_ready(
            "systemd",
            *(*nspawn, "--boot", "--register=no", "--keep-unit", "--private-network"),
            *(f"--directory={self._tree}", "--read-only", "--tmpfs=/var", "--machine=schedd-bench"),
            *("--console=pipe", "--link-journal=no", "--resolv-conf=off", "--timezone=off"),
            *(f"--bind={outside}:{inside}" for outside, inside in binds.items()),
            *("--", "systemd.unit=bench.target", "systemd.show_status=no"),
            "systemd.log_level=err",
            # A host's services have no seccomp filter, and nspawn's refuses keyrings and Landlock.
            env={"SYSTEMD_NSPAWN_LOCK": "0", "SYSTEMD_SECCOMP": "0"},
            preexec_fn=self._enter_cgroups,
        )

    def has_cgroup(self, pattern):
        return any(any(cgroup.rglob(pattern)) for cgroup in self._cgroups)

    def _enter_cgroups(self):
        for cgroup in self._cgroups:
            (cgroup / "cgroup.procs").write_text("0")


def _remove_cgroup(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(folder)
