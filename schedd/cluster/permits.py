"""The limits that span hosts: asking for permits, and declaring what this host holds."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from schedd.cluster.messages import (
    JOBS_AN_EXCHANGE,
    Acquire,
    CountStart,
    Declare,
    FindExcess,
    Message,
    Vacate,
)
from schedd.cluster.queue import Queue
from schedd.cluster.replication import Replication
from schedd.config.job import Job
from schedd.config.limits import Resource
from schedd.engine.api import Engine
from schedd.engine.coordinator import Permit
from schedd.engine.events import RunsStarted
from schedd.model import taken_by
from schedd.store.runs import RunStore

_PERMIT_SECONDS = 1.0


class Permits:
    def __init__(
        self,
        engine: Engine,
        replication: Replication,
        queue: Queue,
        store: RunStore,
        arriving: Callable[[], Iterable[str]],
    ) -> None:
        """`arriving` gives the files of steps that Redis counts for flows not yet stored here."""
        self._store, self._arriving = store, arriving
        self._engine, self._replication, self._queue = engine, replication, queue
        self._coordinator = replication.coordinator
        self._declared: Counter[str] = Counter()
        self.is_in_step = False  # whether Redis has just that
        self._permits_since = 0.0
        self._ready: dict[str, float] = {}  # jobs with runs in the shared queue, and from when
        self._not_before: dict[str, float] = {}
        self._refused: set[str] = set()  # not asked for again until something has changed
        self._asked: dict[str, list[str]] = {}  # job -> its resources
        self._holds: list[tuple[int, Job]] = []
        self.in_the_way: dict[int, str] = {}  # of each `run-once`, by process; empty for nothing
        self._counted: dict[str, deque[str]] = {}  # job with `only_if` -> its permits' times
        engine.subscribe(RunsStarted, self._on_started)

    def _on_started(self, event: RunsStarted) -> None:
        job = self._engine.job(event.job)
        if job and job.only_if and job.rate_limit and self._coordinator.shares(job):
            for _ in event.runs:
                permitted = times.pop() if (times := self._counted.get(job.name)) else ""
                self._coordinator.outgoing.append(CountStart(job.name, job.rate_limit, permitted))

    def note_ready(self, ready: dict[str, float]) -> None:
        now = self._engine.now
        self._ready = {name: max(due, self._not_before.get(name, 0)) for name, due in ready.items()}
        self._not_before = {name: at for name, at in self._not_before.items() if at > now}

    def reconsider(self, names: Iterable[str]) -> None:
        """Ask again for jobs that have changed, since their limits may have."""
        for name in names:
            if self._not_before.pop(name, None) and name in self._ready:
                self._ready[name] = 0.0

    def next_ready(self) -> float:
        later = (due for due in self._ready.values() if due > self._engine.now)
        return min(later, default=float("inf"))

    def try_again(self, names: Iterable[str] | None = None) -> None:
        permits = self._coordinator.permits
        for name in self._refused & set(self._refused if names is None else names):
            self._refused.remove(name)
            # A refusal that has just come in would answer the job again, and nobody would ask.
            if (permit := permits.get(name)) and permit.obstacle:
                del permits[name]
            self._engine.wake(name)

    def forget_declarations(self) -> None:
        self.is_in_step = False

    def drop_unused(self) -> None:
        """Give back the permits that this host cannot use at once. Call after the tick."""
        engine = self._engine
        is_idle = engine.deadline() > engine.now
        if is_idle or engine.monotonic > self._permits_since + _PERMIT_SECONDS:
            self._coordinator.permits.clear()

    def declarations(self) -> list[Message]:
        """How what this host holds differs from what Redis has been told."""
        held = self._held()
        changed = [key for key in held.keys() | self._declared if held[key] != self._declared[key]]
        released = {key for key in changed if held[key] < self._declared[key]}
        if any(key.startswith("lock/") for key in released):
            self.try_again()
        else:
            self.try_again(key.removeprefix("job/") for key in released)
        self._declared = held
        if self.is_in_step:
            return [Declare(key, held[key]) for key in sorted(changed)]
        self.is_in_step = True
        return [Vacate(), *(Declare(key, count) for key, count in held.items())]

    def requests(self, *, taking: bool, is_behind: bool) -> list[Message]:
        """`is_behind` is whether messages are left in the outbox, which a start must not pass."""
        engine, coordinator = self._engine, self._coordinator
        requests: list[Message] = []
        unanswered = (name for name in coordinator.asking if name not in coordinator.permits)
        for name in list(islice(unanswered, JOBS_AN_EXCHANGE)):
            if is_behind and name in coordinator.next_up:
                continue
            overlapping = coordinator.asking.pop(name)
            run = self._store.get(number) if (number := coordinator.next_up.pop(name, 0)) else None
            if job := engine.job(name):
                request = self._request(job, overlapping, want=0)
                if run and run.state == "ready":
                    request = request._replace(start=self._replication.checkpoints.start_of(run))
                requests.append(request)
        requests += (FindExcess(pid, self._limits(job, False)) for pid, job in self._holds)
        self._holds.clear()
        spare = engine.spare_processes()
        busy = self._asked, self._refused, coordinator.permits, self._replication.unpublished
        for name, due in self._ready.items() if taking else ():
            if len(requests) >= spare or due > engine.now or any(name in it for it in busy):
                continue
            if (job := engine.job(name)) and (want := engine.startable_count(name)):
                requests.append(self._request(job, False, want))
        return requests

    def apply(self, request: Acquire, result: dict[str, Any]) -> None:
        """Take in Redis's answer. A grant to the last daemon is void, and its runs go back."""
        engine, coordinator, name = self._engine, self._coordinator, request.job
        resources = self._asked.pop(name, [])
        start = request.start or {}
        count = len(result.get("runs") or [0]) if request.counts_each else 1
        if result.get("granted"):
            self._declared.update(
                resources * count + [f"backfill/{name}"] * start.get("is_backfill", 0)
            )
            coordinator.covered[name] = start.get("run", 0)
            if "flow" in start:
                self._replication.checkpoints.note_permit(start["run"])
        elif "done_by" in result:
            if (run := self._store.get(start["run"])) and run.state == "ready":
                engine.give_up(run, "skip", taken_by(result["done_by"]), "cluster")
            return engine.wake(name)
        elif "followed_by" in result:
            if (run := self._store.get(start["run"])) and run.state == "ready":
                reason = f"{result['followed_by']} has run it already, after its parent was lost"
                engine.leave_out(run, reason)
            return engine.wake(name)
        if runs := result.get("runs"):
            self._queue.lease(name, runs)
        job, state = engine.job(name), engine.job_state(name)
        if not (job and state and resources and coordinator.shares(job)):
            return
        if result.get("granted"):
            permit = Permit(waiting=result["waiting"], runs=count)
            if job.only_if and "counted" in result:
                times = self._counted.setdefault(name, deque(maxlen=int(request.rate[0])))
                times.append(result["counted"])
        elif "delay" in result:
            permit = Permit("rate_limit", waiting=result["waiting"])
            self._ready[name] = self._not_before[name] = engine.now + result["delay"]
            engine.wake(name, engine.now + result["delay"])
        elif "full" in result:
            # A slot waits for a backfill's run, and is not skipped.
            is_own = (
                result["full"].startswith("job/") and result.get("live", 0) >= request.limits[0][1]
            )
            permit = Permit(_obstacle(result), is_own, result["waiting"])
            self._refused.add(name)
        else:  # another host was quicker to the queue
            self._ready.pop(name, None)
            return
        coordinator.asking.pop(name, None)  # whatever this does not answer is asked again
        overlapping = not request.limits[0][1]
        if request.limits == self._limits(job, overlapping):  # or else a file has changed meanwhile
            if not coordinator.permits:
                self._permits_since = engine.monotonic
            coordinator.permits[name] = permit._replace(overlapping=overlapping)
        engine.wake(name)
        if state.owned_until and not state.claim:
            engine.replan(name)

    def check_hold(self, pid: int, job: Job) -> None:
        self.in_the_way.pop(pid, None)
        self._holds.append((pid, job))

    def apply_to_hold(self, pid: int, result: dict[str, Any]) -> None:
        self.in_the_way[pid] = _obstacle(result) if result["full"] else ""

    def _held(self) -> Counter[str]:
        engine, coordinator, waiting = self._engine, self._coordinator, self._replication.waiting
        held: Counter[str] = Counter()
        for allocation in engine.allocations():
            if (job := allocation.job or engine.job(allocation.name)) and coordinator.shares(job):
                held.update(filter(None, map(_shared_name, allocation.resources)))
                if (
                    run := next(iter(allocation.runs.values()), None)
                ) and run.trigger == "backfill":
                    held[f"backfill/{job.name}"] += 1
        held.update(f"job/{name}" for name in self._arriving())
        for name, permit in coordinator.permits.items():
            if not permit.obstacle and (job := engine.job(name)):
                held.update({each: permit.runs or 1 for each, _ in self._limits(job, False)})
        for name in list(waiting):
            if self._replication.is_shared(name) and (count := engine.waiting_slots(name)):
                held[f"waiting/{name}"] = count
            else:
                waiting.remove(name)
        return held

    def _request(self, job: Job, overlapping: bool, want: int) -> Acquire:
        limits = self._limits(job, overlapping)
        self._asked[job.name] = [resource for resource, _ in limits]
        return Acquire(job.name, limits, job.rate_limit or [], want, None, job.per_worker > 1)

    def _limits(self, job: Job, overlapping: bool) -> list[list[Any]]:
        """The engine's limits for the job, of those that span hosts. Its own is the first."""
        return [
            [name, 0 if overlapping and resource[0] == "job" else capacity]
            for resource, capacity in self._engine.limits(job)
            if (name := _shared_name(resource))
        ]


def _shared_name(resource: Resource) -> str | None:
    return None if resource[0] == "host" else "/".join(resource)


def _obstacle(result: dict[str, Any]) -> str:
    kind, _, lock = result["full"].partition("/")
    rival = f"a run on {result['host']}"
    return rival if kind == "job" else f'lock "{lock}", held by {rival}'
