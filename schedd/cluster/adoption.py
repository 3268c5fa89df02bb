"""Going on with the flows of hosts that have lost their lease, and giving up those taken here."""

import json
from dataclasses import replace
from typing import Any

from schedd.cluster import names, records
from schedd.cluster.flows import Flows
from schedd.cluster.messages import (
    Adopt,
    ForgetTaken,
    KeepFlows,
    Message,
    ReadFlow,
    as_pairs,
    flow_gone,
)
from schedd.cluster.queue import Queue
from schedd.cluster.replication import Replication
from schedd.engine.actions import FlowCopy, OpenRun, Reported
from schedd.engine.api import Engine
from schedd.lifecycle import FINAL
from schedd.model import Flow, Item
from schedd.store import sharing
from schedd.store.runs import RunStore

_FLOWS_AT_ONCE = 20


class Adoption:
    def __init__(
        self, engine: Engine, replication: Replication, queue: Queue, flows: Flows, store: RunStore
    ) -> None:
        self._engine, self._queue, self._flows, self._store = engine, queue, flows, store
        self._coordinator, self._checkpoints = replication.coordinator, replication.checkpoints
        # The flows that Redis has given this host and that are not stored yet, with their groups.
        self.arriving: dict[str, list[str]] = store.database.fact("cluster_arriving", {})
        self._inputs: dict[str, list[str]] = {}  # as far as they have been read
        self._has_orphans = False

    def apply_news(self, reply: dict[str, Any]) -> None:
        """Call before anything else of a reply is used, so that nothing starts of a lost flow."""
        self._has_orphans = reply["has_orphans"]
        for ref in reply["taken"]:
            self._settle(ref)
            if (flow := self._flows.named(ref)) and not flow.is_copy:
                self._engine.log("warning", "flow taken over", job=flow.job, flow=flow.id)
                self._queue.give_up_flow(flow)
        if reply["taken"]:
            self._coordinator.outgoing.append(ForgetTaken(reply["taken"]))

    def groups(self) -> list[str]:
        return [job for jobs in self.arriving.values() for job in jobs]

    def questions(self) -> list[Message]:
        if not self.arriving:
            has_orphans, self._has_orphans = self._has_orphans, False
            return [Adopt()] if has_orphans and not self._engine.is_drained else []
        refs = [ref for ref in self.arriving if not self._is_still_stopping(ref)]
        return [ReadFlow(ref, len(self._inputs.get(ref, ()))) for ref in refs[:_FLOWS_AT_ONCE]]

    def restore_copies(self) -> None:
        """Bring the copies of this host's flows up to date, after Redis has lost writes."""
        flows = list(filter(None, map(self._store.flows.get, self._store.flows.open_ids())))
        refs = [flow.ref for flow in flows if flow.ref]
        self._coordinator.outgoing.append(KeepFlows([*refs, *self.arriving]))
        for flow in flows:
            self._checkpoints.renew(flow)

    def note_adopted(self, adopted: list[list[Any]]) -> None:
        self.arriving |= {ref: list(groups) for ref, groups in adopted}
        self._store.database.set_fact("cluster_arriving", self.arriving)

    def read(self, asked: ReadFlow, result: dict[str, Any]) -> None:
        inputs = self._inputs.setdefault(asked.flow, [])
        if asked.flow not in self.arriving or asked.start != len(inputs):
            return  # it was taken again, or the last daemon asked
        inputs += result["inputs"]
        if result["parts"] is False:
            return
        parts = as_pairs(result["parts"])
        self._settle(asked.flow)
        if "head" in parts:
            self._take_over(parts, inputs)
        else:
            self._engine.log("error", "a flow is gone from Redis", flow=asked.flow)
            self._coordinator.outgoing.append(flow_gone(asked.flow))

    def _settle(self, ref: str) -> None:
        self._inputs.pop(ref, None)
        if self.arriving.pop(ref, None) is not None:
            self._store.database.set_fact("cluster_arriving", self.arriving)

    def _is_still_stopping(self, ref: str) -> bool:
        """Whether an attempt is left from when this host had the flow before."""
        runs = (run for it in self._engine.active.values() for run in it.runs.values())
        return any(run.flow and names.flow_of(run.ref) == ref for run in runs)

    def _take_over(self, parts: dict[str, str], inputs: list[str]) -> None:
        engine, store = self._engine, self._store
        head, record = json.loads(parts["head"])
        if (known := self._flows.named(head["ref"])) and known.is_copy:
            self._flows.end_waiting(known)
        former_host, first = head["host"], self._store_first(records.decode(record))
        flow = replace(Flow(**head), id=first, host=self._coordinator.name)
        flow.created += self._coordinator.skew
        steps = self._flows.steps_from(
            flow, [json.loads(it) for it in _under(parts, "step/").values()]
        )
        is_whole = "is_cut" not in parts and len(inputs) >= int(parts["expected"])
        runs = list(map(self._open_run, _under(parts, "run/").values()))
        copy = FlowCopy(flow, steps, {}, {}, runs, former_host, is_whole)
        _unpack(copy, inputs if is_whole else [])
        engine.log("warning", "flow adopted", job=flow.job, flow=flow.id, host=former_host)
        sharing.link_runs(store.database, flow)
        engine.take_over_flow(copy, f"{former_host} went silent while it had this attempt")
        sharing.mark_own(
            store.database, [it.run for it in runs if engine.going(it.run.id)], flow.host or ""
        )
        self._checkpoints.renew(flow, is_whole=False)
        for name in parts:
            if name.startswith(("stop/", "ask/")):
                self._checkpoints.clear_part(flow, name)
        for job in _under(parts, "stop/"):
            engine.stop_in_flow(flow, job)
        for verb, request in _under(parts, "ask/").items():
            self._flows.serve(flow.ref or "", verb, request)

    def _store_first(self, report: Reported) -> int:
        """The id of this host's row for a flow's first run, which is added if there is none."""
        run, state = report.run, report.state
        own = self._queue.rows_for([run], is_thorough=True).get(run.ref)
        other = self._store.flows.get(own.id) if own else None
        if own and (other is None or other.is_copy):  # one run cannot begin two flows here
            if own.state in FINAL or state not in FINAL:
                return own.id
            records.take_row(run, own)  # word of its end has not been read yet
        sharing.adopt(self._store, run)
        run.in_cluster = state not in FINAL
        self._engine.import_runs([Reported(run, state if state in FINAL else "ready")], "cluster")
        return run.id

    def _open_run(self, text: str) -> OpenRun:
        (has_begun, item, cancel_request), record = json.loads(text)
        run, state, attempts = records.decode(record)
        run = records.by_other_clock(run, self._coordinator.skew)
        run.item, run.cancel_request = item, cancel_request
        if own := self._queue.rows_for([run], is_thorough=True).get(run.ref):
            records.take_row(run, own)
        return OpenRun(run, state, attempts, has_begun)


def _under(parts: dict[str, str], prefix: str) -> dict[str, str]:
    return {it.removeprefix(prefix): parts[it] for it in sorted(parts) if it.startswith(prefix)}


def _unpack(copy: FlowCopy, inputs: list[str]) -> None:
    """Give a flow its data, results and items. A later entry replaces an earlier one."""
    items: dict[str, dict[int, Item]] = {}
    for kind, *values in map(json.loads, inputs):
        if kind == "data":
            copy.flow.data = values[0]
        elif kind == "result":
            copy.results[values[0]] = values[1]
        else:
            ended = {it: Item(it, state, None, result) for it, state, result in values[1]}
            items.setdefault(values[0], {}).update(ended)
    copy.items.update({job: list(ended.values()) for job, ended in items.items()})
