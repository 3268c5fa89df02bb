"""This host's lease: whether it may start shared runs, and for how long.

Whatever a host holds ends with its lease, but for one thing. Nothing could start in the place of a
scheduled run that holds no lock, so its permit is *kept* until the job's next slot. The same goes
for a step of a scheduled flow that has no retry left, and its flow stays with this host meanwhile.
"""

import math
from typing import NamedTuple

from schedd.cluster.link import Answer, RedisLink, uptime
from schedd.cluster.messages import Keep, Message
from schedd.cluster.replication import Replication
from schedd.engine.actions import Order
from schedd.engine.api import Allocation, Engine
from schedd.model import Flow, RunRecord
from schedd.store.runs import RunStore
from schedd.text import duration

MOST_SKEW = 5.0
# The two machines' clocks need not go at quite the same rate.
_SHARE_USED = 0.95
_KEPT_SHARE_USED = 0.999
_LOST = "stopped: this host could not renew its lease in Redis"
_CLAIM_SECONDS = 1  # others ask for a permit up to this long before its slot
_DAY = 86400
_MOST_DAYS_KEPT = 6  # Redis forgets a silent host after 7


class _Kept(NamedTuple):
    runs: frozenset[int] = frozenset()
    ends: float = 0.0  # by Redis's clock
    flows: frozenset[str] = frozenset()


class Lease:
    def __init__(
        self,
        seconds: float,
        engine: Engine,
        replication: Replication,
        link: RedisLink,
        store: RunStore,
    ) -> None:
        self._seconds, self._engine, self._link = seconds, engine, link
        self._replication, self._coordinator = replication, replication.coordinator
        self._store = store
        self.heartbeat = min(1.0, seconds / 8)
        self.is_granted = False
        self._renewed, self._redis_time = uptime(), 0.0
        self._passed_on = 0.0  # the renewal that the runners know of
        self._asked: dict[str, _Kept] = {}  # by job
        self._kept: dict[str, _Kept] = {}  # those of them that Redis has confirmed
        self._ends: dict[Allocation, tuple[float, Flow | None]] = {}

    def renew(self, answer: Answer) -> None:
        """Renew the lease as of the question, since the answer may have lain unread."""
        self._renewed, self.is_granted = answer.asked, True
        self._redis_time = float(answer.reply["now"])
        least, most = answer.skew
        self._coordinator.skew = min(max(self._coordinator.skew, least), most)

    def is_fresh(self) -> bool:
        return uptime() - self._renewed <= self._seconds / 2

    def has_run_out(self) -> bool:
        return uptime() - self._renewed > self._seconds

    def fault(self) -> str | None:
        if error := self._link.error:
            return error
        if not self.is_fresh():
            return "Redis is out of reach: it does not answer"
        if abs(skew := self._coordinator.skew) > MOST_SKEW:
            side = "ahead of" if skew > 0 else "behind"
            return f"this host's clock is {duration(round(abs(skew)))} {side} Redis's: set it right"
        return None

    def keep(self, *, is_respected: bool, anew: bool) -> list[Message]:
        """How the permits to keep differ from those that Redis was told of.

        `is_respected` is whether all hosts know of kept permits. With `anew`, Redis has none.
        """
        if self._replication.redefined:
            self._ends.clear()
        wanted = self._to_keep() if is_respected else {}
        before, self._asked = {} if anew else self._asked, wanted
        changed = [job for job in {*before, *wanted} if before.get(job) != wanted.get(job)]
        for job in self._kept.keys() - wanted.keys():
            del self._kept[job]
        permits = ((job, wanted.get(job, _Kept())) for job in sorted(changed))
        return [
            Keep(job, len(permit.runs), permit.ends, sorted(permit.flows))
            for job, permit in permits
        ]

    def confirm(self, job: str) -> None:
        if job in self._asked:
            self._kept[job], self._passed_on = self._asked[job], 0.0

    def kept_flows(self) -> set[str]:
        now = self._redis_time + uptime() - self._renewed
        lasting = (it for it in self._kept.values() if it.ends > now + self._seconds)
        return {flow for permit in lasting for flow in permit.flows}

    def deadlines(self) -> list[Order]:
        """Orders that end each shared run before its permit does, also if this daemon is gone."""
        engine, claimed = self._engine, self._replication.claimed
        if self.is_granted and self._renewed > self._passed_on + self.heartbeat / 2:
            self._passed_on = self._renewed
            allocations = engine.allocations()
        else:
            allocations = [engine.active[run] for run in claimed if run in engine.active]
        claimed.clear()
        orders: dict[tuple[str, float], list[int]] = {}
        for allocation in filter(self._coordinator.is_leased, allocations):
            seconds, kept = self._seconds * _SHARE_USED, self._kept.get(allocation.name)
            if kept and kept.runs.issuperset(allocation.runs):
                seconds = max(seconds, (kept.ends - self._redis_time) * _KEPT_SHARE_USED)
            for run in allocation.runs.values():
                orders.setdefault((run.runner or "", self._renewed + seconds), []).append(run.id)
        return [
            Order(runner, "deadline", [runs, end, _LOST]) for (runner, end), runs in orders.items()
        ]

    def _to_keep(self) -> dict[str, _Kept]:
        now = self._engine.now - self._coordinator.skew
        known, self._ends, wanted = self._ends, {}, dict[str, _Kept]()
        for allocation in self._engine.allocations():
            ends, flow = known.get(allocation, (0.0, None))
            if ends <= now:
                run = next(iter(allocation.runs.values()), None)
                flow = self._store.flows.get(run.flow) if run and run.flow else None
                ends = self._end_of_permit(allocation, run, flow, now)
            self._ends[allocation] = ends, flow
            if now + self._seconds < ends < math.inf:
                others = wanted.get(allocation.name, _Kept(ends=ends))
                flows = others.flows | {flow.ref} if flow and flow.ref else others.flows
                runs = others.runs.union(allocation.runs)
                wanted[allocation.name] = _Kept(runs, min(ends, others.ends), flows)
        return wanted

    def _end_of_permit(
        self, allocation: Allocation, run: RunRecord | None, flow: Flow | None, now: float
    ) -> float:
        """Until when nothing could replace its run; infinity if the lease alone decides."""
        job, has_lock = allocation.job, any(kind == "lock" for kind, _ in allocation.resources)
        if not (run and job and self._coordinator.shares(job)) or has_lock or job.steps:
            return math.inf
        source, own_slot = job.name, run.slot
        if flow and flow.id != run.id and flow.trigger in ("schedule", "catch_up"):
            source, own_slot = flow.job, flow.slot if run.retried >= job.retries else None
        if own_slot is None:
            return math.inf
        ends = now + _MOST_DAYS_KEPT * _DAY
        schedule = self._engine.timetable(source)
        if schedule and schedule.after_run:  # were the run to end now
            schedule = schedule.with_counted(int(now + _CLAIM_SECONDS) + schedule.after_run)
        if schedule and (slot := schedule.next_after(max(own_slot, now + _CLAIM_SECONDS))):
            ends = min(ends, slot - _CLAIM_SECONDS)
        if job.timeout:  # by then it has ended anyway, and a dead host's run can be called lost
            ends = min(ends, (run.started or now) + job.timeout + job.kill_after + self._seconds)
        return ends
