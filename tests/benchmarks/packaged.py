"""The packaged service under systemd, with a cgroup for each run, over the kinds of job."""

import math
import time
from collections import defaultdict
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

from schedd.runner.cgroups import CONTROLLERS
from tests.benchmarks import container, supplies
from tests.benchmarks.arena import Arena, Job, next_multiple, sleep_until
from tests.benchmarks.instance import Packaged
from tests.benchmarks.peers import APScheduler
from tests.benchmarks.report import Ratio, Table, medians
from tests.benchmarks.starts import EARLY, delays

LOADS = ("idle", "busy")
_NOBODY = 65534
_CGROUP_LIMITS = {"memory_max": "200MB", "cpu_max": 1, "tasks_max": 64}
_AT_A_TIME = 4


class Kind(NamedTuple):
    form: str  # "string", "list", or the `worker` of a Python job
    uid: int = _NOBODY
    extra: str = ""

    @property
    def is_python(self):
        return self.form not in ("string", "list")

    def keys(self, arena):
        keys = {"user": "nobody"} if self.uid else {}
        if self.is_python:
            keys |= {"entrypoint": "tasks:probe", "worker": self.form, "workdir": str(arena.path)}
        else:
            command = arena.probe("tick")
            keys["command"] = command.split() if self.form == "list" else command
        if self.extra == "limits":
            keys |= _limits()
        elif self.extra == "secrets":
            (secret := arena.path / "secret").touch(0o600)
            secret.write_text("correct horse battery staple")
            keys["secrets"] = {"TOKEN": str(secret)}
        elif self.extra == "sandbox":
            keys |= {"sandbox": True, "writable": str(arena.path)}
        return keys


KINDS = {
    "string": Kind("string", 0),
    "list": Kind("list", 0),
    "string-user": Kind("string"),
    "list-user": Kind("list"),
    **{extra: Kind("string", extra=extra) for extra in ("limits", "secrets", "sandbox")},
    **{worker: Kind(worker) for worker in ("fresh", "forked", "warm")},
}


def _limits():
    offered = container.controllers()
    enforced = {key: size for key, size in _CGROUP_LIMITS.items() if CONTROLLERS[key] in offered}
    return {"open_files_max": 256, "timeout": "1m"} | enforced


def _note(method):
    lacking = [f"`{key}`" for key in _CGROUP_LIMITS if key not in _limits()]
    return (
        f"{method} Only `string` and `list` run as root. APScheduler runs all as root, with "
        "`os.system` for a command and its process pool for Python."
        + f" `limits` lacks {', '.join(lacking)}: this host offers no controller."
        * bool(lacking)
    )


@contextmanager
def _arena():
    with Arena() as arena:
        arena.admit_other_users()
        yield arena


def _start_apscheduler(arena, jobs):
    """`jobs` are pairs of whether it is Python, and the seconds of each minute when it is due."""
    arena.env["PYTHONPATH"] = str(arena.path)
    peer, programs = APScheduler(arena), {True: "tasks:probe", False: arena.probe("tick")}
    peer.load([Job(f"job{n}", programs[is_python], due) for n, (is_python, due) in enumerate(jobs)])
    peer.start()


def _write_jobs(schedd, jobs):
    """`jobs` are pairs of a kind, and the seconds of each minute when it is due."""
    keys = {kind: kind.keys(schedd.arena) for kind, _ in jobs}
    for n, (kind, due) in enumerate(jobs):
        schedd.write_job(f"job{n}", schedule=f"{due} * * * * *", **keys[kind])


def _seconds(slots):
    return ",".join(map(str, sorted({slot % 60 for slot in slots})))


def _in_turn(members):
    """Each with its seconds, so that one of them is due in every second."""
    return [(it, _seconds(range(n, 60, len(members)))) for n, it in enumerate(members)]


def _delays_in_turn(arena, members, count, load):
    """Each member's delays, but for its first start, which may load code."""
    if load == "busy":
        arena.keep_cores_busy()
    slots, slot = defaultdict(list), next_multiple(1, ahead=0.5)
    while any(len(slots[member]) <= count for member in members):
        slots[members[slot % 60 % len(members)]].append(slot)
        slot += 1
    sleep_until(slot - 1)
    return {member: delays(arena, own[1:]) for member, own in slots.items()}


def _lateness_rows(samples):
    return {
        f"{name}: {figure}, ms": summary(own)
        for name, own in samples.items()
        for figure, summary in (("p50", median), ("worst", max))
    }


def _lateness_of_schedd(kinds, count, load):
    with _arena() as arena:
        schedd = Packaged(arena)
        _write_jobs(schedd, _in_turn([KINDS[name] for name in kinds]))
        schedd.start()
        return _lateness_rows(_delays_in_turn(arena, kinds, count, load))


def _lateness_of_apscheduler(kinds, count, load):
    with _arena() as arena:
        members = sorted({KINDS[name].is_python for name in kinds})
        _start_apscheduler(arena, _in_turn(members))
        samples = _delays_in_turn(arena, members, count, load)
        return _lateness_rows({name: samples[KINDS[name].is_python] for name in kinds})


def packaged_lateness(plan):
    count = 5 * plan.rounds
    for load in plan.loads:
        table = Table(
            f"Start lateness of the packaged service, with the cores {load}",
            _note(f"From the slot to the job's first line, over {count} slots of each kind."),
            {row: [Ratio(0.5)] for row in _lateness_rows(dict.fromkeys(plan.kinds, (0,)))},
        )
        table.fill("schedd", _lateness_of_schedd, plan.kinds, count, load)
        if not plan.only_schedd:
            table.fill(APScheduler.name, _lateness_of_apscheduler, plan.kinds, count, load)
        yield table


def _burst_size(plan, is_python):
    return plan.size(300 if is_python else 1000)


def _slots(ahead, period, count):
    first = math.ceil(time.time() + ahead)
    return range(first, first + period * count, period)


def _bursts(arena, slots, count, load, *, warms_up):
    if load == "busy":
        arena.keep_cores_busy()
    rounds = []
    for slot in slots:
        for seconds in range(1, slots.step):  # looks seldom, to leave the CPUs to the burst
            sleep_until(slot + seconds)
            late = [(at - slot) * 1000 for at in arena.starts()["tick"] if at > slot - EARLY]
            if len(late) >= count:
                break
        if len(late) != count:
            raise RuntimeError(f"{len(late)} of {count} jobs had started after {seconds} s")
        rounds.append({"median": median(late), "last": max(late)})
    return medians(rounds[warms_up:])


def _burst_rows(names, figures):
    return {f"{name}: {figure}, ms": ms for name in names for figure, ms in figures.items()}


def _burst_of_schedd(plan, name, load):
    kind = KINDS[name]
    count, warms_up = _burst_size(plan, kind.is_python), kind.form in ("forked", "warm")
    with _arena() as arena:
        schedd = Packaged(arena)
        schedd.start()
        # Time to read the files and arm the jobs; between rounds, also to record their ends.
        slots = _slots(7, 10, plan.rounds + warms_up)
        _write_jobs(schedd, [(kind, _seconds(slots))] * count)
        return _burst_rows([name], _bursts(arena, slots, count, load, warms_up=warms_up))


def _burst_of_apscheduler(plan, is_python, load):
    """The first burst is left out, since it makes the threads or the processes."""
    count = _burst_size(plan, is_python)
    supplies.python()
    with _arena() as arena:
        slots = _slots(2, 5, plan.rounds + 1)
        _start_apscheduler(arena, [(is_python, _seconds(slots))] * count)
        names = [name for name in plan.kinds if KINDS[name].is_python == is_python]
        return _burst_rows(names, _bursts(arena, slots, count, load, warms_up=True))


def packaged_burst(plan):
    for load in plan.loads:
        table = Table(
            f"{_burst_size(plan, False):,} commands or {_burst_size(plan, True)} Python jobs due "
            f"at once in the packaged service, with the cores {load}",
            _note("From the slot to the first line of the median job, and of the last."),
            {row: [Ratio(0.5)] for row in _burst_rows(plan.kinds, {"median": 0, "last": 0})},
        )
        for name in plan.kinds:
            table.fill("schedd", _burst_of_schedd, plan, name, load)
        for is_python in plan.peers(*{KINDS[name].is_python for name in plan.kinds}):
            table.fill(APScheduler.name, _burst_of_apscheduler, plan, is_python, load)
        yield table


def _drain_with_schedd(arena, kind, count):
    schedd = Packaged(arena)
    schedd.write_job("queue", concurrency=_AT_A_TIME, **kind.keys(arena))
    schedd.start()
    client = schedd.client()
    client.pause("queue")
    runs = client.enqueue_many("queue", [{"n": n} for n in range(count)])
    began = time.time()
    client.resume("queue")
    for run in runs[-_AT_A_TIME:]:
        client.wait(run, timeout=600)
    return began


def _argv(arena, kind):
    command = arena.probe("tick")
    return command.split() if kind.form == "list" else ["/bin/sh", "-c", command]


def _drain_with_xargs(arena, kind, count):
    (items := arena.path / "items").write_text("0\n" * count)
    xargs = ["xargs", f"--arg-file={items}", f"--max-procs={_AT_A_TIME}", "--max-args=1"]
    began = time.time()
    arena.run(*xargs, *_argv(arena, kind), user=kind.uid, group=kind.uid, extra_groups=[])
    return began


def _drain_with_huey(arena, kind, count):
    huey = [supplies.python(), supplies.PROGRAMS / "with_huey_commands.py"]
    return float(arena.run(*huey, count, _AT_A_TIME, kind.uid, *_argv(arena, kind)))


def _rate(drain, name, count):
    with _arena() as arena:
        began = drain(arena, KINDS[name], count)
        arena.until(lambda: len(arena.starts()["tick"]) == count, f"{count} starts", 30)
        return {name: count / (max(arena.starts()["tick"]) - began)}


def packaged_queue(plan):
    supplies.need_root()
    count = plan.size(2000)
    names = [name for name in plan.kinds if not (KINDS[name].is_python or KINDS[name].extra)]
    goals = [Ratio(0.6, "xargs", at_least=True), Ratio(2, "huey", at_least=True)]
    table = Table(
        "A queue of short commands in the packaged service, runs a second",
        f"{count:,} runs, {_AT_A_TIME} at a time, until the last has started. xargs itself runs as "
        "the job's user. huey has SQLite with full sync, and workers that call `subprocess.run`, "
        "with `user=` where the job has one. Neither keeps a history or a log.",
        dict.fromkeys(names, goals),
    )
    peers = {} if plan.only_schedd else {"xargs": _drain_with_xargs, "huey": _drain_with_huey}
    for name in names:
        for column, drain in {"schedd": _drain_with_schedd, **peers}.items():
            table.fill(column, _rate, drain, name, count, rounds=plan.rounds)
    if names:
        yield table
