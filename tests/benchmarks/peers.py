"""The other schedulers. Each has `load(jobs)`, and `start()`, which returns the time to ready."""

import json
import os
import time
from pathlib import Path

from tests.benchmarks import supplies
from tests.benchmarks.arena import next_multiple, sleep_until


class Peer:
    """A peer shows that it is ready by running `self.ready`."""

    def __init__(self, arena):
        self.arena, self.ready = arena, arena.probe("ready", file="ready")

    def load(self, jobs):
        (self.arena.path / "jobs.json").write_text(json.dumps(jobs))

    def launch(self, *command, **options):
        began = time.time()
        self.arena.spawn(*command, **options)
        return self.arena.until(lambda: self.arena.starts("ready")["ready"], self.name)[0] - began


class APScheduler(Peer):
    name = "APScheduler"

    def start(self):
        script = supplies.PROGRAMS / "with_apscheduler.py"
        return self.launch(supplies.python(), script, self.ready)


class NodeSchedule(Peer):
    name = "node-schedule"

    def start(self):
        node, env = supplies.node()
        return self.launch(node, supplies.PROGRAMS / "with_node_schedule.js", self.ready, env=env)


class Cronstable(Peer):
    name = "cronstable"

    def load(self, jobs):
        """It reads a crontab much faster than YAML, but only YAML has seconds."""
        lines, entries = [f"@reboot {self.ready}"], []
        for name, command, second, minute, hour in jobs:
            if second == "0":
                lines.append(f"{minute} {hour} * * * {command}")
            else:
                entries.append(
                    f"  - name: {name}\n    command: {command}\n    captureStderr: false\n"
                    f'    schedule: "{second} {minute} {hour} * * * *"\n'
                )
        folder = self.arena.path / "cronstable"
        folder.mkdir()
        (folder / "jobs.crontab").write_text("\n".join(lines) + "\n")
        (folder / "jobs.yaml").write_text("jobs:\n" + "".join(entries))

    def start(self):
        program = supplies.python().with_name("cronstable")
        return self.launch(program, "--config", "cronstable", "--log-level", "WARNING")


class Busybox(Peer):
    """It knows only minutes, so a job with seconds runs at the start of each."""

    name = "busybox crond"

    def load(self, jobs):
        lines = ["SHELL=/bin/sh", *(f"{j.minute} {j.hour} * * * {j.command}" for j in jobs)]
        (self.arena.path / "crontabs").mkdir()
        (self.arena.path / "crontabs/root").write_text("\n".join(lines) + "\n")

    def start(self):
        crond = [supplies.busybox(), "crond", "-f", "-c", self.arena.path / "crontabs"]
        own_run = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs run /run && exec "$@"', "sh"]
        # It sleeps for whole seconds, so the start of a second is its best time to be started.
        sleep_until(next_multiple(1))
        began = time.time()
        stat = Path(f"/proc/{self.arena.spawn(*own_run, *crond, '-L', '/dev/null').pid}/stat")
        # Debian's build crashes on @reboot. It is ready when it first sleeps.
        self.arena.until(lambda: "(busybox) S" in stat.read_text(), self.name, pause=0.001)
        return time.time() - began


class Systemd(Peer):
    """A container that boots into nothing but the timers."""

    name = "systemd timers"

    def load(self, jobs):
        self.units = self.arena.folder_in_memory()
        for name, command, second, minute, hour in jobs:
            calendar = f"OnCalendar={hour}:{minute}:{second.replace('*/', '0/')}"
            self._write(
                f"{name}.timer", "Before=ready.service", "[Timer]", calendar, "AccuracySec=1us"
            )
            self._write_service(name, command)
        self._write_service("ready", self.ready)
        self._write("bench.target", "Wants=ready.service", *(f"Wants={j.name}.timer" for j in jobs))

    def _write_service(self, name, command):
        service = ["[Service]", f"ExecStart=/bin/sh -c '{command}'", "StandardOutput=null"]
        self._write(f"{name}.service", "StartLimitIntervalSec=0", *service)

    def _write(self, unit, *lines):
        (self.units / unit).write_text("\n".join(["[Unit]", "DefaultDependencies=no", *lines, ""]))

    def start(self):
        tree = supplies.debian()
        # The tree's own nspawn and libraries, so that the host needs none.
        loader = next(tree.glob("usr/lib/*-linux-gnu/ld-linux*"))
        nspawn = [loader, "--library-path", f"{loader.parent}:{loader.parent}/systemd"]
        nspawn.append(tree / "usr/bin/systemd-nspawn")
        supplies.versions.add("systemd " + supplies.output(*nspawn, "--version").split()[1])
        cgroups = self._make_cgroups()

        def enter_cgroups():
            for cgroup in cgroups:
                (cgroup / "cgroup.procs").write_text("0")

        return self.launch(
            *(*nspawn, "--boot", "--register=no", "--keep-unit", "--private-network"),
            *(f"--directory={tree}", "--read-only", "--tmpfs=/var", "--machine=schedd-bench"),
            *("--console=pipe", "--link-journal=no", "--resolv-conf=off", "--timezone=off"),
            *(f"--bind={self.arena.path}", f"--bind={self.units}:/etc/systemd/system"),
            *("--", "systemd.unit=bench.target", "systemd.show_status=no"),
            "systemd.log_level=err",
            env={"SYSTEMD_NSPAWN_LOCK": "0"},
            preexec_fn=enter_cgroups,
        )

    def _make_cgroups(self):
        """One in each hierarchy that systemd manages."""
        top = Path("/sys/fs/cgroup")
        roots = [top, top / "unified", top / "systemd"]
        cgroups = [
            root / self.arena.path.name for root in roots if (root / "cgroup.procs").exists()
        ]
        for cgroup in cgroups:
            cgroup.mkdir()
            self.arena.callback(_remove_cgroup, cgroup)
        return cgroups


def _remove_cgroup(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(folder)


PEERS = [APScheduler, Cronstable, NodeSchedule, Busybox, Systemd]
