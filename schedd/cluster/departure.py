"""Leaving a cluster that the settings no longer name, so that each run stays with one side.

The host starts nothing shared meanwhile. It first takes its runs out of the shared queue, a batch
in each exchange. One last exchange then takes all that it holds, and ends its lease.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from schedd.cluster import names, records
from schedd.cluster.messages import Finish, Leave, Message, Reclaim, Result, as_pairs, flow_gone
from schedd.cluster.queue import Queue
from schedd.cluster.replication import Replication
from schedd.engine.api import Engine
from schedd.lifecycle import WAITING
from schedd.model import RunRecord
from schedd.store import sharing
from schedd.store.runs import RunStore


class Departure:
    def __init__(
        self, engine: Engine, replication: Replication, queue: Queue, store: RunStore
    ) -> None:
        self._engine, self._replication, self._store = engine, replication, store
        self._queue, self._coordinator = queue, replication.coordinator
        wanted = engine.settings.cluster
        self.is_on = wanted is None or wanted.name != self._coordinator.settings.name
        self.is_ready = False  # for the last exchange
        self.is_over = False
        self._elsewhere: set[str] = set()  # the runs that other hosts have
        self._batches = self._reclaim_published()

    def go_on(self) -> None:
        """Call after an exchange that has left nothing to read or send."""
        if batch := next(self._batches, None):
            self._coordinator.outgoing.append(batch)
        self.is_ready = batch is None

    def last_messages(self) -> list[Message]:
        engine, store, is_shared = self._engine, self._store, self._replication.is_shared
        queued, others = defaultdict(list), defaultdict(list)
        going = (run for allocation in engine.allocations() for run in allocation.runs.values())
        for run in (*going, *sharing.held_waiting(store)):
            flow = store.flows.get(run.flow) if run.flow else None
            if sharing.is_queued(run, flow):
                queued[run.job].append(self._result(run))
            elif is_shared(run.job) and (run.id == run.flow or run.slot or run.ref):
                result = self._result(run)._replace(how="", is_news=True, freed_key="")
                others[run.job].append(result._replace(flow=(flow and flow.ref) or ""))
        flows = filter(None, map(store.flows.get, store.flows.open_ids()))
        return [
            *(Reclaim(job, results) for job, results in queued.items()),
            *(Finish(job, results) for job, results in others.items()),
            *(flow_gone(flow.ref) for flow in flows if flow.ref and flow.host),
            Leave([job for job in engine.job_names() if is_shared(job) and engine.timetable(job)]),
        ]

    def apply_reclaim(self, asked: Reclaim, result: dict[str, list[str]]) -> None:
        elsewhere = set(result["elsewhere"])
        self._elsewhere |= elsewhere
        taken = (name for name, *_ in asked.results if name not in elsewhere)
        sharing.reclaim(self._store.database, [names.split(name)[0] for name in taken])
        self._replication.unpublished.add(asked.job)  # the settings may name the cluster again
        rows = sharing.with_refs(self._store, [names.split(name)[0] for name in elsewhere])
        lapsed = [run for run in rows.values() if run.state in WAITING and not run.in_cluster]
        sharing.publish(self._store.database, lapsed)

    def apply_leave(self, cursors: list[str]) -> None:
        engine, cluster = self._engine, self._coordinator.settings.name
        for job, cursor in as_pairs(cursors).items():
            if engine.job(job):  # or it would catch up on slots that other hosts have run
                engine.replan(job, int(cursor))
        reason = f'another host had it when this one left the cluster "{cluster}": see there'
        for _, runs in sharing.published(self._store):
            for run in self._queue.in_cluster([names.join(*it) for it in runs]).values():
                engine.give_up(run, "skip", reason, "cluster")
        engine.log("info", "left the cluster", cluster=cluster)
        self._end(is_settled=True)

    def give_up(self) -> None:
        event = "left the cluster with Redis out of reach: jobs that had work in it are paused"
        self._engine.log("error", event, cluster=self._coordinator.settings.name)
        self._end(is_settled=False)

    def _end(self, *, is_settled: bool) -> None:
        sharing.end_membership(self._store.database, is_settled=is_settled)
        self.is_over = True

    def _reclaim_published(self) -> Iterator[Reclaim]:
        me, has_more = self._coordinator.me, True
        while has_more:  # a retry may have entered the queue meanwhile
            has_more = False
            for job, runs in sharing.published(self._store):
                asked = [name for it in runs if (name := names.join(*it)) not in self._elsewhere]
                own = [name for name in asked if names.origin_of(name) == me]
                results = [Result(name, "cancelled", "", "", False) for name in own]
                awaited = self._queue.in_cluster([it for it in asked if names.origin_of(it) != me])
                if results := [*results, *map(self._result, awaited.values())]:
                    has_more = True
                    yield Reclaim(job, results)

    def _result(self, run: RunRecord) -> Result:
        """What the cluster is to record of a run that this host takes along."""
        me, host = self._coordinator.me, self._coordinator.name
        name = names.join(names.ref_of(run, me), run.reopened)
        told = replace(run, state="skipped", attempt=0, started=None, data=None)
        told.reason_code, told.finished = "elsewhere", self._engine.now
        told.reason = f"{host} has left the cluster, and has taken this run along"
        record, origin = records.encode(told, name, host, ()), names.origin_of(name)
        is_news, key = bool(run.flow) or not origin, names.key_ref(run) if run.key else ""
        return Result(name, "cancelled", record, "" if origin == me else origin, is_news, key)
