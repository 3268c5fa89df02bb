"""The other schedulers. Each has `load(jobs)`, and `start()`, which returns the time to ready."""

import json
import time
from pathlib import Path

from tests.benchmarks import supplies
from tests.benchmarks.arena import next_multiple, sleep_until
from tests.benchmarks.container import Container


class Peer:
    def __init__(self, arena):
        self.arena, self.ready = arena, arena.ready

    def load(self, jobs):
        (self.arena.path / "jobs.json").write_text(json.dumps(jobs))

    def launch(self, *command, **options):
        return self.arena.time_to_ready(self.name, *command, **options)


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
        self.container = Container(self.arena, supplies.debian())
        for name, command, second, minute, hour in jobs:
            calendar = f"OnCalendar={hour}:{minute}:{second.replace('*/', '0/')}"
            self.container.write_unit(
                f"{name}.timer", "Before=ready.service", "[Timer]", calendar, "AccuracySec=1us"
            )
            self.container.write_service(name, command)
        self.timers = [f"{job.name}.timer" for job in jobs]

    def start(self):
        return self.container.boot(self.timers)


PEERS = [APScheduler, Cronstable, NodeSchedule, Busybox, Systemd]
