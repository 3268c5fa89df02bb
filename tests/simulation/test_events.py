"""Files, deliveries and one-off commands, drawn together with accidents and edits."""

import itertools
import math
import os
import random
import shutil
from collections import Counter
from dataclasses import dataclass

import pytest

from schedd import ScheddError
from schedd.control.client import actions
from schedd.store import arrivals
from schedd.watch import process
from tests.cluster.servers import Server
from tests.simulation.host import instant
from tests.simulation.network import Network
from tests.simulation.world import World, taking
from tests.soak.sizes import amount
from tests.support import scratch_folder, until

_SETTLES = (0.2, 1, 3)
_RATE, _PERIOD = 3, 10
_ROUNDING = 0.002
_PROMPT = 0.05


@dataclass
class Version:
    """What a path held from one write to the next."""

    path: str
    since: float
    until: float = math.inf
    is_owed: bool = False


class Player:
    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.folder, self.away = world.folder / "in", world.folder / "away"
        self.folder.mkdir()
        self.versions, self.writers, self.serial = [], {}, 0
        self.deliveries, self.unanswered, self.commands, self.cancelled = {}, set(), {}, set()
        self.host = world.add_host()
        self.calm_since, self.settles = world.now, []
        world.behave = lambda process: taking(self.random.choice((0.01, 0.4, 3)))(process)
        self.edit(enabled=True)
        self.host.write("hook", webhook={"secret_file": "/none", "rate": f"{_RATE}/{_PERIOD}s"})

    def play(self):
        steps = [self.write] * 4 + [self.deliver] * 3 + [self.start] * 3 + [self.at, self.cancel]
        steps += self.begin_writing, self.end_writing, self.delete, self.chmod, self.move_folder
        steps += self.edit, self.pause, self.crash, self.accident, self.accident
        for _ in range(40):
            self.random.choice(steps)()
            self.pass_time(self.random.choice((0.007, 0.13, 0.7, 1.3, 4.3)))
        self.host.crash_point = None
        self.start()
        self.edit(enabled=True)
        self.host.command("resume", "--all")
        while self.writers:
            self.end_writing()
        if self.away.exists():
            self.move_folder()
        self.pass_time(300)
        runs = self.host.runs()
        return self.judge_files(runs) + self.judge_deliveries(runs) + self.judge_commands(runs)

    def pass_time(self, seconds):
        self.world.run_for(seconds)
        if not (self.host.is_up and self.is_enabled and self.folder.exists()):
            self.calm_since = self.world.now
        for version in self.versions:
            since = max(version.since, self.calm_since)
            if version.until == math.inf and self.world.now > since + self.settle + _PROMPT:
                version.is_owed = True
        labels = Counter(run["label"] for run in self.host.runs("files")) if self.versions else {}
        for path, count in Counter(it.path for it in self.versions if it.is_owed).items():
            assert labels[path] >= count, f"{path} has been still, and has no run"

    # Files

    def _pick(self):
        path = self.folder / self.random.choice(("a.csv", "b.csv", "c d.csv", ".e.csv", "f.txt"))
        return path if self.folder.exists() and path not in self.writers else None

    def _end_version(self, path):
        for version in self.versions:
            if version.path == str(path):
                version.until = min(version.until, self.world.now)

    def _begin_version(self, path):
        self.serial += 1
        os.utime(path, (0, self.serial))  # writes come faster than the real clock ticks
        if path.suffix == ".csv" and path.name[0] != ".":
            self.versions.append(Version(str(path), self.world.now))

    def write(self):
        if path := self._pick():
            self._end_version(path)
            draft = self.random.choice((path, self.world.folder / "draft.csv"))
            draft.write_text("rows")
            draft.rename(path)
            self._begin_version(path)

    def begin_writing(self):
        if path := self._pick():
            self._end_version(path)
            self.writers[path] = self.world.cleanup.enter_context(path.open("wb", buffering=0))
            self.writers[path].write(b"half")

    def end_writing(self):
        if self.writers:
            if self.away.exists():
                self.move_folder()
            path, file = self.writers.popitem()
            file.close()
            self._begin_version(path)

    def delete(self):
        if path := self._pick():
            self._end_version(path)
            path.unlink(missing_ok=True)

    def chmod(self):
        if (path := self._pick()) and path.exists():
            path.chmod(0o640)
            self.calm_since = self.world.now

    def move_folder(self):
        self.folder.rename(self.away) if self.folder.exists() else self.away.rename(self.folder)
        self.calm_since = self.world.now

    def edit(self, enabled=None):
        self.settle, self.calm_since = self.random.choice(_SETTLES), self.world.now
        self.is_enabled = enabled or self.random.random() < 0.7
        self.settles.append((self.world.now, self.settle))
        pattern = self.random.choice(("*.csv", "**/*.csv"))
        keys = {"watch": f"{self.folder}/{pattern}", "watch_settle": self.settle}
        self.host.write("files", enabled=self.is_enabled, concurrency=2, **keys)

    def judge_files(self, runs):
        counted = []
        for run in (run for run in runs if run["job"] == "files"):
            at = instant(run["created"])
            had = [it for it in self.versions if it.since < at < it.until + _ROUNDING]
            version = next((it for it in had if it.path == run["label"]), None)
            assert version, f"run {run['id']} is for no finished file"
            assert version not in counted, f"{version} counts twice"
            settle = [settle for since, settle in self.settles if since < at - _ROUNDING][-1]
            assert at >= version.since + settle - _ROUNDING, f"{version} had not settled"
            self._require_started(run, {"path": version.path})
            counted.append(version)
        assert all(it in counted for it in self.versions if it.is_owed), "a file has no run"
        return Counter(files=len(counted))

    def _require_started(self, run, data):
        starts = [it for it in self.world.starts if it.run == run["id"]]
        assert starts and all(it.data == data for it in starts), run
        assert run["state"] in ("succeeded", "lost"), run

    # Requests

    def _ask(self, operation, **arguments):
        try:
            return self.host.report(actions.call_by_name, operation, arguments)
        except ScheddError:
            return None

    def deliver(self):
        """It is signed, so a replay has an earlier body under any name."""
        if not self.host.is_up:
            return
        self.serial += 1
        number = self.random.choice((self.serial, self.serial, *list(self.deliveries)[-2:]))
        name = str(self.random.choice((number, -self.serial)))
        recent = [at for _, at in self.deliveries.values() if at > self.world.now - _PERIOD]
        reply = self._ask("deliver", job="hook", name=name, body=str(number), data=str(number))
        if reply is None:
            self.unanswered.add(number)
        elif number in self.deliveries:
            assert (reply["outcome"], reply["run"]) == ("repeated", self.deliveries[number][0])
        elif reply["outcome"] == "too_many":
            assert len(recent) + len(self.unanswered) >= _RATE
        else:
            assert reply["outcome"] == "added" and len(recent) < _RATE
            self.deliveries[number] = reply["run"], self.world.now

    def judge_deliveries(self, runs):
        unknown = {run["id"]: run for run in runs if run["job"] == "hook"}
        for number, (run, _) in self.deliveries.items():
            self._require_started(unknown.pop(run), number)
        others = [next(it.data for it in self.world.starts if it.run == run) for run in unknown]
        assert len({*others}) == len(others) and {*others} <= self.unanswered - {*self.deliveries}
        return Counter(deliveries=len(self.deliveries))

    def at(self):
        self.serial += 1
        due = self.world.now + self.random.choice((0, 2, 9, 40))
        keys = {"command": f"echo {self.serial}"}
        run = self._ask("run_at", at=due, keys=keys, client=str(self.serial))
        assert run, "it works with no daemon too, and with one that dies over it"
        self.commands[run] = due, keys["command"]

    def cancel(self):
        ahead = [run for run, (due, _) in self.commands.items() if due > self.world.now + 1]
        if ahead := sorted({*ahead} - self.cancelled):
            self._ask("cancel", run=ahead[0])
            self.cancelled.add(ahead[0])

    def judge_commands(self, runs):
        states = {run["id"]: run["state"] for run in runs if run["job"] == "@at"}
        assert states.keys() == self.commands.keys()
        for run, (due, command) in self.commands.items():
            starts = [it for it in self.world.starts if it.run == run]
            assert all(it.began >= due and it.spec["script"] == command for it in starts)
            assert all(it.data is None for it in starts)
            outcomes = [(0, "cancelled")] if run in self.cancelled else [(1, "succeeded")]
            assert (len(starts), states[run]) in (*outcomes, (0, "lost"), (1, "lost"))
            assert states[run] != "lost" or "cut_power" in self.accidents
        return Counter(commands=len(self.commands))

    def pause(self):
        self.host.command(self.random.choice(("pause", "resume")), "--all")

    # Accidents

    accidents = ()

    def start(self):
        if not self.host.is_up:
            self.calm_since = self.world.now
            self.host.start()

    def crash(self):
        if self.host.is_up:
            self.host.crash(self.random.choice(("before commit", "after commit")))

    def accident(self):
        if self.host.is_up:
            kind = self.random.choice(("kill", "stop", "cut_power", "fill_disk_for"))
            self.accidents += (kind,)
            if kind == "fill_disk_for":
                self.host.fill_disk_for(2.3)
                self.world.run_for(2.1)
            else:
                getattr(self.host, kind)()
            self.calm_since = self.world.now


def play(seed):
    with scratch_folder() as folder, World(folder) as world:
        return Player(world, seed).play()


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_each_file_delivery_and_command_has_one_run():
    counts = Counter()
    for seed in range(amount(20, 100)):
        try:
            counts += play(seed)
        except BaseException as error:  # a time limit too
            error.add_note(f"To play this seed again: play({seed}), with PYTHONHASHSEED=0")
            raise
    assert min(counts[kind] for kind in ("files", "deliveries", "commands")) >= 20


@pytest.mark.slow
def test_the_model_notices_a_daemon_that_forgets_its_files(monkeypatch):
    monkeypatch.setattr(arrivals, "set_mark", lambda *arguments: None)
    with pytest.raises(AssertionError, match="counts twice"):
        for seed in range(20):
            play(seed)


@pytest.mark.slow
@pytest.mark.parametrize("run_on", ["one", "all"])
def test_hosts_that_see_one_file_or_delivery_share_its_run_unless_it_runs_on_all(scratch, run_on):
    server, draw = Server(scratch / "redis", "appendonly no"), random.Random(1)
    with World(scratch) as world:
        world.cleanup.callback(server.close)
        world.behave, network = taking(0.01), Network(world, server)
        hosts = [world.add_host(it, cluster={"url": network.url, "host": it}) for it in "ab"]
        (folder := scratch / "in").mkdir()
        for host in hosts:
            host.write("job", watch=f"{folder}/*", webhook={"secret_file": "/none"}, run_on=run_on)
        expected = []
        for number in range(8):
            if late := draw.choice((None, *hosts)):
                late.stop()
            (folder / str(number)).touch()
            for host in sorted(hosts, key=lambda it: it is late):
                if host is late:
                    world.run_for(draw.choice((0.3, 4)))
                    host.start()
                delivery = {"job": "job", "body": str(number)}
                delivery |= {"name": f"{host.name}{number}", "data": str(number)}
                host.report(actions.call_by_name, "deliver", delivery)
            expected += str({"path": f"{folder}/{number}"}), str(number)
            world.run_for(5)
        world.run_for(20)
        copies = 1 if run_on == "one" else 2
        assert sorted(str(it.data) for it in world.starts) == sorted(expected * copies)
        assert not [run for host in hosts for run in host.runs(None, "waiting")]


def _change(file, change):
    """Repeat the change until the file system's coarse clock shows it."""
    before = file.stat().st_ctime_ns
    until(lambda: change() or file.stat().st_ctime_ns != before)


@pytest.mark.slow
@pytest.mark.parametrize("mounts", ["alike", "with their own inodes"])
def test_a_late_host_runs_no_file_again_and_one_that_comes_back_is_run(
    scratch, mounts, monkeypatch
):
    server = Server(scratch / "redis", "appendonly no")
    if mounts != "alike":
        births = itertools.count()
        monkeypatch.setattr(process, "birth_time", lambda path: next(births))
    with World(scratch) as world:
        world.cleanup.callback(server.close)
        world.behave, network = taking(0.01), Network(world, server)
        hosts = [world.add_host(it, cluster={"url": network.url, "host": it}) for it in "abc"]
        (folder := scratch / "in").mkdir()
        file, aside = folder / "file", scratch / "aside"
        for host in hosts:
            host.write("job", watch=f"{folder}/*")

        def runs():
            world.run_for(8)
            return len(world.starts)

        def come_back():
            file.rename(aside)
            runs()
            _change(aside, lambda: aside.chmod(0o600))
            aside.rename(file)

        def deliver_again():
            os.link(file, scratch / f"kept{len(world.starts)}")  # so that its inode is not reused
            shutil.copy2(file, aside)
            _change(aside, lambda: aside.chmod(0o600))
            aside.rename(file)

        first, second, third = hosts
        second.stop()
        third.stop()
        file.write_text("rows")
        assert runs() == 1
        if mounts == "alike":
            _change(file, lambda: file.chmod(0o640))
        second.start()
        assert runs() == 1
        come_back()
        assert runs() == 2
        deliver_again()
        assert runs() == 3
        first.stop()
        second.stop()
        deliver_again()  # which only a host that never saw the file is there to see
        third.start()
        assert runs() == 4
        first.start()
        second.start()
        assert runs() == 4
        assert not [run for host in hosts for run in host.runs(None, "waiting")]
