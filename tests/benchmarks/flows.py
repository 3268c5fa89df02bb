"""Flows: the time from one step to the next, and fan-outs."""

import http.client
import json
import math
import time
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

from tests.benchmarks import supplies
from tests.benchmarks.arena import Arena, Job, memory, next_multiple
from tests.benchmarks.instance import Schedd
from tests.benchmarks.peers import Peer
from tests.benchmarks.report import Ratio, Table, percentile
from tests.benchmarks.starts import P50, P99, delays
from tests.support import free_port

_AT_ONCE = 8
_PATIENCE = 900


class ScheddFlows(Schedd):
    def load_chain(self, commands):
        self.write_job("flow", steps={f"s{n}": {"command": it} for n, it in enumerate(commands)})

    def load_fan_out(self, first, each, last, at_once):
        """`each` is a command, or a step's keys."""
        keys = {"command": each} if isinstance(each, str) else each
        steps = {
            "list": {"command": f"cat {self.arena.path}/items >$SCHEDD_RESULT && {first}"},
            "each": {"for_each": "list", "concurrency": at_once or 1000, **keys},
            "join": {"command": last},
        }
        self.write_job("flow", steps=steps)

    def trigger(self):
        self.client().trigger("flow")


class CronstableFlows(Peer):
    """With its durable state, which its DAGs need, and otherwise its defaults."""

    name = "cronstable"

    def __init__(self, arena):
        super().__init__(arena)
        self.program, self.port = supplies.python().with_name("cronstable"), free_port()

    def load_chain(self, commands):
        tasks = [{"id": f"s{n}", "command": command} for n, command in enumerate(commands)]
        for parent, task in pairwise(tasks):
            task["dependsOn"] = [parent["id"]]
        self._write(tasks)

    def load_fan_out(self, first, each, last, at_once):
        """Only a pool limits how many of its items run at once."""
        expand = {"fromTask": "list", "key": "items"}
        push = f"{self.program} xcom push --key items {self.arena.path}/items"
        tasks = [
            {"id": "list", "command": f"{push} && {first}"},
            {"id": "each", "command": each, "dependsOn": ["list"], "expand": expand},
            {"id": "join", "command": last, "dependsOn": ["each"]},
        ]
        if at_once:
            tasks[1]["pool"] = "items"
            self._write(tasks, pools={"items": {"slots": at_once, "maxQueued": 2000}})
        else:
            self._write(tasks)

    def _write(self, tasks, **more):
        settings = {
            "state": {"path": str(self.arena.path / "state")},
            "web": {"listen": [f"http://127.0.0.1:{self.port}"]},
            "jobs": [{"name": "ready", "command": self.ready, "schedule": "@reboot"}],
            "dags": [{"name": "flow", "tasks": tasks}],
        }
        (self.arena.path / "flows.yaml").write_text(_yaml(settings | more))

    def start(self):
        self.launch(self.program, "--config", "flows.yaml", "--log-level", "WARNING")

    def trigger(self):
        def is_accepted():
            server = http.client.HTTPConnection("127.0.0.1", self.port)
            with closing(server), suppress(ConnectionRefusedError):
                server.request("POST", "/dags/flow/trigger")
                if (reply := server.getresponse()).status != 200:
                    raise RuntimeError(reply.read())
                return True

        self.arena.until(is_accepted, "cronstable's API")


def _yaml(value, indent=""):
    """In block style, since cronstable takes no other."""
    if not isinstance(value, dict | list):
        return f" {json.dumps(value)}"
    is_list = isinstance(value, list)
    parts = [("-", it) for it in value] if is_list else [(f"{k}:", v) for k, v in value.items()]
    return "".join(f"\n{indent}{lead}{_yaml(part, indent + '  ')}" for lead, part in parts)


def _run_to_its_end(scheduler):
    """Returns when the flow's last probe started. The wait reads only that probe's own file."""
    arena = scheduler.arena
    scheduler.trigger()
    return arena.until(lambda: arena.starts("last")["last"], "the last step", _PATIENCE, 0.05)[0]


def _cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def _chain(kind, length):
    with Arena() as arena:
        scheduler = kind(arena)
        commands = [arena.probe("step")] * (length - 1)
        scheduler.load_chain([*commands, arena.probe("last", file="last")])
        scheduler.start()
        ended = _run_to_its_end(scheduler)
        gaps = [(b - a) * 1000 for a, b in pairwise([*arena.starts()["step"], ended])]
        if len(gaps) != length - 1:
            raise RuntimeError(f"{len(gaps) + 1} of {length} steps ran")
        return {P50: median(gaps), P99: percentile(gaps, 99)}


def steps(plan):
    for length in (20, plan.size(1000)):
        table = Table(
            f"From one step to the next, in a chain of {length:,}",
            "From the first line of one step to that of the next, so it includes a whole process.",
            {P50: [Ratio(0.5)]},
        )
        rounds = plan.rounds if length == 20 else 1
        for kind in (ScheddFlows, *plan.peers(CronstableFlows)):
            table.fill(kind.name, _chain, kind, length, rounds=rounds)
        yield table


def _load_fan_out(scheduler, count, each, at_once):
    arena = scheduler.arena
    (arena.path / "items").write_text(json.dumps(list(range(count))))
    first, last = (arena.probe(name, file=name) for name in ("first", "last"))
    scheduler.load_fan_out(first, each or arena.probe("item", file="each"), last, at_once)


def _time_to_join(scheduler, count):
    arena, joined = scheduler.arena, _run_to_its_end(scheduler)
    starts = arena.starts("each")["item"]
    if len(starts) != count or max(starts) > joined:
        raise RuntimeError(f"{sum(at < joined for at in starts)} of {count} items ran in time")
    return joined - arena.starts("first")["first"][0]


def _fan_out(kind, count, at_once):
    with Arena() as arena:
        scheduler = kind(arena)
        _load_fan_out(scheduler, count, None, at_once)
        scheduler.start()
        return {"time, s": _time_to_join(scheduler, count)}


def fanout(plan):
    count = plan.size(1000)
    for at_once in (_AT_ONCE, None):
        table = Table(
            f"A fan-out of {count:,}, {f'{at_once} at a time' if at_once else 'with no limit'}",
            "From the last line of the step that makes the list to the first line of the join.",
            {"time, s": [Ratio(0.5)]},
        )
        rounds = 1 if at_once else plan.rounds  # cronstable's pool takes a minute or more
        for kind in (ScheddFlows, *plan.peers(CronstableFlows)):
            table.fill(kind.name, _fan_out, kind, count, at_once, rounds=rounds)
        yield table


def _wide(count, is_warm):
    with Arena() as arena:
        schedd = ScheddFlows(arena)
        warm = {"entrypoint": "tasks:item", "workdir": str(arena.path), "worker": "warm"}
        _load_fan_out(schedd, count, is_warm and warm, 1 if is_warm else _AT_ONCE)
        schedd.load([Job("tick", arena.probe("tick"))])
        schedd.start()
        arena.until(arena.starts, "the first start")
        began, cpu = time.time(), _cpu_seconds(schedd.daemon.pid)
        seconds = _time_to_join(schedd, count)
        cpu, peak = _cpu_seconds(schedd.daemon.pid) - cpu, memory("VmHWM")
        first = math.ceil(began)
        late = delays(arena, range(first, max(first + 1, next_multiple(1))))
        return {
            "time, s": seconds,
            "time an item, ms": seconds / count * 1000,
            "the daemon's CPU time an item, ms": cpu / count * 1000,
            "peak memory, MB": peak,
            "another job's lateness p50, ms": median(late),
            "another job's worst lateness, ms": max(late),
        }


def wide(plan):
    for is_warm, title in ((False, f"commands, {_AT_ONCE} at a time"), (True, "one warm worker")):
        table = Table(
            f"Wide fan-outs: {title}",
            "Timed as in `fanout`, in one round. Another job is due every second.",
        )
        for count in map(plan.size, (1000, 10_000, 100_000)):
            table.fill(f"{count:,} items", _wide, count, is_warm)
        yield table
