"""Instances that have the same jobs, and a folder in which those jobs leave their traces."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from typing import NamedTuple

from schedd.lifecycle import FINAL
from schedd.store.schema import WAITING
from tests.cluster.servers import Proxy, Server
from tests.support import lines_of, new_home, scratch_folder, until

TASKS = """
import os

def echo(run):
    with open(os.environ["TRACE"], "a") as trace:
        trace.write(f"{run.data}\\n")
    return run.data

def large(run):
    echo(run)
    return "x" * 500_000
"""


class Trace(NamedTuple):
    kind: str  # "start" or "end"
    host: str
    at: float
    slot: int | None
    data: str


class Group:
    def __init__(self, path, cleanup, is_shared=False):
        self.path, self._cleanup, self.hosts = path, cleanup, []
        self._is_shared = is_shared
        (path / "tasks.py").write_text(TASKS)

    def __iter__(self):
        return iter(self.hosts)

    def __getitem__(self, index):
        return self.hosts[index]

    def server(self, *lines, name="redis", **options):
        return self._cleanup.enter_context(closing(Server(self.path / name, *lines, **options)))

    def proxy(self, server):
        return self._cleanup.enter_context(closing(Proxy(server.port)))

    def add(self, url=None, settings=None, **cluster):
        """A host, named a, b, c and so on. With no way to Redis it is on its own."""
        letter = "abcdefgh"[len(self.hosts)]
        host = self._cleanup.enter_context(new_home(self.path / letter, is_shared=self._is_shared))
        host.name, host.other_settings = letter, settings or {}
        self.configure(host, url, **cluster)
        self.hosts.append(host)
        return host

    def configure(self, host, url=None, **cluster):
        cluster |= {"url": url} if url else {}
        table = {"cluster": {"host": host.name, **cluster}} if cluster else {}
        host.write_settings(defaults={"env": {"HOST": host.name}}, **host.other_settings, **table)

    def each(self, act, hosts=None):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(act, hosts or self.hosts))

    def start(self, hosts=None):
        self.each(lambda host: host.start(), hosts)
        for host in hosts or self:
            until(lambda host=host: cluster_of(host).get("connected", True), "a connection")

    def job(self, name, then="true", on=None, **keys):
        """A job that notes its start, does `then`, and notes its end."""
        note = f'$HOST $(date +%s.%N) ${{SCHEDD_SLOT:--}} $data" >> {self.path}/{name}.trace'
        command = f'read -r data; echo "start {note}; {then}; echo "end {note}'
        self.define(name, on, command=command, **keys)

    def echo_job(self, name, on=None, function="echo", **keys):
        """A Python job that notes its data for `echoed`, and returns it or, if "large", 500 kB."""
        keys |= {"workdir": str(self.path), "env": {"TRACE": f"{self.path}/{name}.echoed"}}
        self.define(name, on, entrypoint=f"tasks:{function}", **keys)

    def define(self, name, on=None, **keys):
        for host in on or self:
            host.write_job(name, **keys)
        self.reload(on)

    def reload(self, hosts=None):
        for host in hosts or self:
            if host.daemon:
                assert not host.ask("reload")["broken"]

    def remove_jobs(self):
        for host in self:
            for path in host.instance.jobs.iterdir():
                path.unlink()
        self.reload()

    def gate(self, name="go"):
        """A command that ends with `open`, or with the test."""
        return f"until [ -e {self.path}/{name} ] || [ ! -d {self.path} ]; do sleep 0.05; done"

    def open(self, name="go"):
        (self.path / name).touch()

    def traces(self, job):
        traces = []
        for line in lines_of(self.path / f"{job}.trace"):
            kind, host, at, slot, data = line.split(" ", 4)
            slot = None if slot == "-" else int(datetime.fromisoformat(slot).timestamp())
            traces.append(Trace(kind, host, float(at), slot, data))
        return traces

    def starts(self, job, at_least=0):
        def found():
            return [trace for trace in self.traces(job) if trace.kind == "start"]

        until(lambda: len(found()) >= at_least, f"{at_least} starts of {job}", timeout=60)
        return found()

    def echoed(self, job):
        return lines_of(self.path / f"{job}.echoed")

    def most_at_once(self, *jobs):
        running = most = 0
        for trace in sorted((it for job in jobs for it in self.traces(job)), key=lambda it: it.at):
            running += 1 if trace.kind == "start" else -1
            most = max(most, running)
        return most


@contextmanager
def new_group(*, is_shared=False):
    with scratch_folder() as path, ExitStack() as cleanup:
        yield Group(path, cleanup, is_shared)


def cluster_of(host):
    return host.ask("status").get("cluster", {})


def await_sent(*hosts):
    """Wait until Redis has all that the hosts had to tell it."""
    gathered = "trigger = 'enqueue' AND ref ISNULL AND NOT in_cluster AND job NOT GLOB '@*'"
    unsent = (
        "SELECT 1 FROM outbox UNION ALL SELECT 1 FROM facts, runs"
        f" WHERE name = 'cluster_position' AND {WAITING} AND {gathered}"
    )
    for host in hosts:
        until(lambda host=host: not host.rows(unsent), f"{host.name}'s outbox")


@contextmanager
def cut_off(proxy):
    proxy.mode = "cut"
    time.sleep(0.1)  # for the proxy to notice
    yield
    proxy.mode = "open"


def fault_of(host, words):
    return until(lambda: [it for it in host.ask("status")["faults"] if words in it], words)[0]


def accounted(host, job, first, last):
    """How many of the slots from `first` to `last` of an every-second job have a final record."""
    runs = [run for run in host.runs(job, *FINAL) if run.slot and run.ref != f"o/{job}"]
    spans = [(run.slot, run.last_slot or run.slot) for run in runs]
    return len({slot for a, b in spans for slot in range(max(a, first), min(b, last) + 1)})


def await_accounts(hosts, job, first, last):
    for host in hosts:
        until(
            lambda host=host: accounted(host, job, first, last) == last - first + 1,
            f"{host.name} to account for the slots of {job}",
            timeout=60,
        )
