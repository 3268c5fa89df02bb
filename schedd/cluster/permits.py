"""Room under the limits that span hosts: asking for it, and declaring what this host holds."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from schedd.cluster.queue import Queue
from schedd.engine import backlog, cycle, room, timing
from schedd.engine.state import Engine, Entry, Fleet, Verdict

_JOBS_AN_EXCHANGE = 2000
_VERDICT_SECONDS = 1.0


class Permits:
    def __init__(self, engine: Engine, fleet: Fleet, queue: Queue) -> None:
        self._engine, self._fleet, self._queue = engine, fleet, queue
        self._declared: Counter[str] = Counter()
        self._is_in_step = False  # whether Redis has just that
        self._verdicts_since = 0.0
        self._ready: dict[str, float] = {}  # jobs with runs in the shared queue, and from when
        self._not_before: dict[str, float] = {}
        self._refused: set[str] = set()  # not asked for again until something has changed
        self._asked: dict[str, list[str]] = {}  # job -> its resources
        self._holds: list[tuple[int, Entry]] = []
        self.in_the_way: dict[int, str] = {}  # of each `run-once`, by process; empty for nothing
        fleet.waiting.update(fleet.stirred)

    def note_ready(self, ready: dict[str, float]) -> None:
        now = self._engine.now
        self._ready = {name: max(due, self._not_before.get(name, 0)) for name, due in ready.items()}
        self._not_before = {name: at for name, at in self._not_before.items() if at > now}

    def next_ready(self) -> float:
        later = (due for due in self._ready.values() if due > self._engine.now)
        return min(later, default=float("inf"))

    def try_again(self, names: Iterable[str] | None = None) -> None:
        for name in self._refused & set(self._refused if names is None else names):
            self._refused.remove(name)
            # A refusal that has just come in would answer the job again, and nobody would ask.
            if (verdict := self._fleet.verdicts.get(name)) and verdict.obstacle:
                del self._fleet.verdicts[name]
            if (entry := self._engine.jobs.get(name)) and entry.has_waiting:
                self._engine.stir(name)

    def forget_declarations(self) -> None:
        self._is_in_step = False

    def drop_unused(self) -> None:
        """Call after the tick. Room that this host cannot use at once goes back to the others."""
        engine = self._engine
        is_idle = cycle.deadline(engine) > engine.now
        if is_idle or engine.monotonic > self._verdicts_since + _VERDICT_SECONDS:
            self._fleet.verdicts.clear()

    def declarations(self) -> list[list[object]]:
        """How what this host holds differs from what Redis has been told."""
        engine, fleet = self._engine, self._fleet
        held: Counter[str] = Counter()
        for resource, places in engine.holders.items():
            for place in places if resource != room.HOST else ():
                entry = engine.jobs.get(place.name)
                if (job := place.job or (entry and entry.job)) and engine.fleet_of(job):
                    held["/".join(resource)] += 1
        for name, verdict in fleet.verdicts.items():
            if not verdict.obstacle and name in engine.jobs:
                held.update(_resources(engine.jobs[name]))
        for name in list(fleet.waiting):
            entry = engine.jobs.get(name)
            if count := len(backlog.waiting_slots(engine, entry)) if entry else 0:
                held[f"waiting/{name}"] = count
            else:
                fleet.waiting.remove(name)
        changed = [key for key in held.keys() | self._declared if held[key] != self._declared[key]]
        released = {key for key in changed if held[key] < self._declared[key]}
        if any(key.startswith("lock/") for key in released):
            self.try_again()
        else:
            self.try_again(key.removeprefix("job/") for key in released)
        self._declared = held
        if self._is_in_step:
            return [["hold", key, held[key]] for key in changed]
        self._is_in_step = True
        return [["vacate"], *(["hold", key, count] for key, count in held.items())]

    def requests(self, *, taking: bool) -> list[list[object]]:
        engine, fleet = self._engine, self._fleet
        operations: list[list[object]] = []
        unanswered = (name for name in fleet.asking if name not in fleet.verdicts)
        for name in list(islice(unanswered, _JOBS_AN_EXCHANGE)):
            overlapping = fleet.asking.pop(name)
            if name in engine.jobs:
                operations.append(self._request(engine.jobs[name], overlapping, want=0))
        operations += (["excess", pid, self._limits(entry, False)] for pid, entry in self._holds)
        self._holds.clear()
        spare = engine.settings.max_running - len(room.holders(engine, room.HOST))
        for name, due in self._ready.items() if taking else ():
            entry = engine.jobs.get(name)
            if len(operations) < spare and due <= engine.now and entry and self._can_take(entry):
                operations.append(self._request(entry, False, want=backlog.batch_size(entry)))
        return operations

    def apply(self, name: str, limits: list[Any], result: dict[str, Any]) -> None:
        """A grant to the last daemon is void. The runs that came with it go back to the queue."""
        engine, resources = self._engine, self._asked.pop(name, [])
        if result.get("granted"):
            self._declared.update(resources)
        if runs := result.get("runs"):
            self._queue.borrow(name, runs)
        entry = engine.jobs.get(name)
        if entry is None or not resources or not engine.fleet_of(entry.job):
            return
        if result.get("granted"):
            verdict = Verdict(waiting=result["waiting"])
        elif "delay" in result:
            verdict = Verdict("rate_limit", waiting=result["waiting"])
            self._ready[name] = self._not_before[name] = engine.now + result["delay"]
            engine.delays.bring_forward(name, engine.now + result["delay"])
            if entry.has_waiting:  # that timer is also set for retries, which may be later
                self._refused.add(name)
        elif "full" in result:
            verdict = Verdict(
                _obstacle(result), result["full"].startswith("job/"), result["waiting"]
            )
            self._refused.add(name)
        else:  # another host was quicker to the queue
            self._ready.pop(name, None)
            return
        self._fleet.asking.pop(name, None)  # whatever this does not answer is asked again
        overlapping = not limits[0][1]
        if limits == self._limits(entry, overlapping):  # or else a file has changed meanwhile
            if not self._fleet.verdicts:
                self._verdicts_since = engine.monotonic
            self._fleet.verdicts[name] = verdict._replace(overlapping=overlapping)
        if entry.has_waiting:
            engine.stir(name)
        if entry.state.owned_until and entry.claim is None:
            timing.wake_for_next_slot(engine, entry)

    def check_hold(self, pid: int, entry: Entry) -> None:
        self.in_the_way.pop(pid, None)
        self._holds.append((pid, entry))

    def apply_to_hold(self, pid: int, result: dict[str, Any]) -> None:
        self.in_the_way[pid] = _obstacle(result) if result["full"] else ""

    def _can_take(self, entry: Entry) -> bool:
        name, fleet = entry.job.name, self._fleet
        busy = self._asked, self._refused, fleet.verdicts, fleet.stirred
        return (
            entry.job.enabled
            and entry.state.paused_at is None
            and not any(name in it for it in busy)
            and not room.obstacle(self._engine, entry.job)
            and room.next_start_allowed(self._engine, entry) <= self._engine.now
        )

    def _request(self, entry: Entry, overlapping: bool, want: int) -> list[object]:
        job = entry.job
        self._asked[job.name] = _resources(entry)
        return ["acquire", job.name, self._limits(entry, overlapping), job.rate_limit or [], want]

    def _limits(self, entry: Entry, overlapping: bool) -> list[list[object]]:
        locks, job = self._engine.settings.locks, entry.job
        capacities = 0 if overlapping else job.concurrency, locks.get(job.lock or "", 1)
        return [list(limit) for limit in zip(_resources(entry), capacities, strict=False)]


def _obstacle(result: dict[str, Any]) -> str:
    kind, _, lock = result["full"].partition("/")
    rival = f"a run on {result['host']}"
    return rival if kind == "job" else f'lock "{lock}", held by {rival}'


def _resources(entry: Entry) -> list[str]:
    return [
        "/".join(it) for it in room.resources(entry.job.name, entry.job.lock) if it != room.HOST
    ]
