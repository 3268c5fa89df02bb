"""Room under the limits that span hosts: asking for it, and declaring what this host holds."""

from collections import Counter
from typing import Any

from schedd.cluster.queue import Queue
from schedd.engine import backlog, room, timing
from schedd.engine.state import Engine, Entry, Fleet, Verdict

_JOBS_AN_EXCHANGE = 2000


class Permits:
    def __init__(self, engine: Engine, fleet: Fleet, queue: Queue) -> None:
        self._engine, self._fleet, self._queue = engine, fleet, queue
        self._declared: Counter[str] = Counter()
        self._ready: dict[str, float] = {}  # jobs with runs in the shared queue, and from when
        self._not_before: dict[str, float] = {}
        self._refused: set[str] = set()  # not asked for again until something has changed
        self.asked: dict[str, list[str]] = {}  # job -> its resources
        fleet.waiting.update(fleet.stirred)

    def note_ready(self, ready: dict[str, float]) -> None:
        now = self._engine.now
        self._ready = {name: max(due, self._not_before.get(name, 0)) for name, due in ready.items()}
        self._not_before = {name: at for name, at in self._not_before.items() if at > now}

    def next_ready(self) -> float:
        later = (due for due in self._ready.values() if due > self._engine.now)
        return min(later, default=float("inf"))

    def try_again(self) -> None:
        for name in self._refused:
            if (entry := self._engine.jobs.get(name)) and entry.has_waiting:
                self._engine.stir(name)
        self._refused.clear()

    def forget_declarations(self) -> None:
        self._declared = Counter(dict.fromkeys(self._declared, -1))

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
        self._refused -= {key.removeprefix("job/") for key in released}
        self._declared = held
        return [["hold", key, held[key]] for key in changed]

    def requests(self, *, taking: bool) -> list[list[object]]:
        engine, fleet = self._engine, self._fleet
        operations: list[list[object]] = []
        while fleet.asking and len(operations) < _JOBS_AN_EXCHANGE:
            name = next(iter(fleet.asking))
            overlapping = fleet.asking.pop(name)
            if name in engine.jobs and name not in fleet.verdicts:
                operations.append(self._request(engine.jobs[name], overlapping, want=0))
        spare = engine.settings.max_running - len(room.holders(engine, room.HOST))
        for name, due in self._ready.items() if taking else ():
            entry = engine.jobs.get(name)
            if len(operations) < spare and due <= engine.now and entry and self._can_take(entry):
                operations.append(self._request(entry, False, want=backlog.batch_size(entry)))
        return operations

    def apply(self, name: str, result: dict[str, Any], *, is_current: bool) -> None:
        """A grant to the last daemon ended with its session. The runs that came with it did not."""
        engine, resources = self._engine, self.asked.pop(name, [])
        if result.get("granted") and is_current:
            self._declared.update(resources)
        if runs := result.get("runs"):
            self._queue.borrow(name, runs)
        entry = engine.jobs.get(name)
        if entry is None or not is_current or not engine.fleet_of(entry.job):
            return
        if result.get("granted"):
            verdict = Verdict(waiting=result["waiting"])
        elif "delay" in result:
            verdict = Verdict("rate_limit", waiting=result["waiting"])
            self._ready[name] = self._not_before[name] = engine.now + result["delay"]
            engine.delays.bring_forward(name, engine.now + result["delay"])
        elif "full" in result:
            kind, _, lock = result["full"].partition("/")
            rival = f"a run on {result['host']}"
            obstacle = rival if kind == "job" else f'lock "{lock}", held by {rival}'
            verdict = Verdict(obstacle, kind == "job", result["waiting"])
            self._refused.add(name)
        else:  # another host was quicker to the queue
            self._ready.pop(name, None)
            return
        self._fleet.asking.pop(name, None)
        if resources != _resources(entry):  # the file has changed meanwhile
            self._fleet.asking[name] = False
            return
        self._fleet.verdicts[name] = verdict
        if entry.has_waiting:
            engine.stir(name)
        if entry.state.owned_until and entry.claim is None:
            timing.wake_for_next_slot(engine, entry)

    def _can_take(self, entry: Entry) -> bool:
        name = entry.job.name
        return (
            entry.job.enabled
            and entry.state.paused_at is None
            and not (name in self.asked or name in self._refused or name in self._fleet.verdicts)
            and not room.obstacle(self._engine, entry.job)
            and room.next_start_allowed(self._engine, entry) <= self._engine.now
        )

    def _request(self, entry: Entry, overlapping: bool, want: int) -> list[object]:
        job, resources = entry.job, _resources(entry)
        capacities = (
            0 if overlapping else job.concurrency,
            self._engine.settings.locks.get(job.lock or "", 1),
        )
        self.asked[job.name] = resources
        return [
            "acquire",
            job.name,
            list(zip(resources, capacities, strict=False)),
            job.rate_limit or [],
            want,
        ]


def _resources(entry: Entry) -> list[str]:
    return [
        "/".join(it) for it in room.resources(entry.job.name, entry.job.lock) if it != room.HOST
    ]
