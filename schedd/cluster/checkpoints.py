"""Keeping a copy of this host's flows in Redis, in the transaction that changes them.

A flow is copied from when its file of steps starts, or its first run has ended. Until then it is
only that run, which the cluster has rules for. The copy has these parts:

    head            the flow, and the record of its first run
    step/JOB        a step, with the name of its run
    run/JOB/ITEM    an open run that has had an attempt, or has a permit for one
    expected        how many inputs came with the last whole copy

Its inputs are a list of ["data", text], ["result", job, text] and ["items", job, items].
"""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from schedd.cluster import names, records
from schedd.cluster.coordinator import RedisCoordinator
from schedd.cluster.messages import BYTES_A_MESSAGE, EndBackfill, SaveFlow, Supersede
from schedd.engine import events
from schedd.engine.api import Engine
from schedd.lifecycle import FINAL
from schedd.model import Flow, Item, RunRecord, Step
from schedd.store import lookup, sharing
from schedd.store.runs import RunStore

_UNWRITTEN = object()


@dataclass(slots=True)
class _Changes:
    is_whole: bool = False
    has_head: bool = False
    steps: set[str] = field(default_factory=set)
    parts: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)


class Checkpoints:
    def __init__(self, engine: Engine, coordinator: RedisCoordinator, store: RunStore) -> None:
        self._engine, self._coordinator, self._store = engine, coordinator, store
        self._changes: dict[int, _Changes] = {}  # by flow
        # Runs that Redis takes to have begun, and the cancel that it knows of for each.
        self._begun: dict[int, object] = {}
        self._superseding: dict[str, float] = {}
        for allocation in engine.allocations():
            self._watch(list(allocation.runs.values()))

        engine.subscribe(events.FlowChanged, self._on_flow)
        engine.subscribe(events.FlowEnded, self._on_flow_ended)
        engine.subscribe(events.StepChanged, self._on_step)
        engine.subscribe(events.ItemsEnded, self._on_items)
        engine.subscribe(events.RunsClaimed, lambda event: self._watch(event.runs))
        engine.subscribe(events.RunsEnded, self._on_runs_ended)
        engine.subscribe(events.StepReached, self._on_reached)

    def renew(self, flow: Flow, *, is_whole: bool = True) -> None:
        """Copy the flow again. Unless `is_whole`, Redis keeps the inputs that it has."""
        changes = self._changes_of(flow.id)
        changes.is_whole, changes.has_head = changes.is_whole or is_whole, True
        self._watch_flow(flow.id)

    def clear_part(self, flow: Flow, name: str) -> None:
        self._changes_of(flow.id).parts.setdefault(name, "")

    def forget_changes(self) -> None:
        self._changes.clear()

    def start_of(self, run: RunRecord) -> dict[str, Any]:
        """What Redis must know before the run starts, as `Acquire` takes it."""
        start: dict[str, Any] = {"run": run.id, "is_backfill": run.trigger == "backfill"}
        flow = self._store.flows.get(run.flow) if run.flow else None
        if flow and self._is_copied(flow):
            text = self._run_text(flow, replace(run, attempt=run.attempt + 1), has_begun=True)
            start |= {"flow": flow.ref, "part": _part_of(run), "text": text}
            if parent := self._lone_parent(flow, run):
                started = (parent.started or 0) - self._coordinator.skew
                start |= {"parent": names.ref_of(parent, ""), "parent_started": started}
        elif start["is_backfill"] and not (run.flow or run.attempt or run.reopened):
            start |= {"slot": str(run.as_of), "asked": run.created - self._coordinator.skew}
        return start

    def note_permit(self, run: int) -> None:
        """Redis has marked the run as begun, which must be put right if it does not."""
        self._begun[run] = _UNWRITTEN

    def messages(self) -> Iterator[tuple[Any, ...]]:
        """All that has changed since the last call."""
        if self._begun:
            self._note_runs()
        changed, self._changes = self._changes, {}
        for number, changes in changed.items():
            if (flow := self._store.flows.get(number)) and self._is_copied(flow):
                yield from self._save(flow, changes)
        superseding, self._superseding = self._superseding, {}
        yield from (Supersede(job, f"{begun:.6f}") for job, begun in superseding.items())

    def _lone_parent(self, flow: Flow, run: RunRecord) -> RunRecord | None:
        """The slot's run that began the flow, if another host may run this child for its loss."""
        if run.attempt or flow.generation or not flow.can_leave_out(run.job):
            return None
        first = self._store.get(flow.id)
        return first if first and first.slot and not first.reopened else None

    def _changes_of(self, flow: int) -> _Changes:
        return self._changes.get(flow) or self._changes.setdefault(flow, _Changes())

    def _is_copied(self, flow: Flow) -> bool:
        if flow.host is None or flow.is_copy:
            return False
        if flow.generation or flow.nodes[flow.job].members:
            return True
        first = self._store.flows.step(flow.id, flow.job)
        return first is not None and first.has_ended

    def _watch(self, runs: list[RunRecord]) -> None:
        if runs and runs[0].flow:
            self._begun.update({run.id: _UNWRITTEN for run in runs})

    def _watch_flow(self, flow: int) -> None:
        for allocation in self._engine.allocations():
            self._watch([run for run in allocation.runs.values() if run.flow == flow])

    def _on_flow(self, event: events.FlowChanged) -> None:
        flow, coordinator = event.flow, self._coordinator
        if flow.ref is None and self._store.flows.step(flow.id, flow.job) is None:  # it is new
            job = self._engine.job(flow.job)
            is_shared = job is not None and coordinator.shares(job)
            flow.ref, flow.host = os.urandom(6).hex(), coordinator.name if is_shared else None
            self._store.flows.save(flow)
        if flow.host:
            changes = self._changes_of(flow.id)
            changes.has_head = True
            changes.is_whole |= flow.state == "running" and not flow.cancels  # begun, or retried

    def _on_flow_ended(self, event: events.FlowEnded) -> None:
        if event.flow.trigger == "backfill" and event.flow.host:
            self._coordinator.outgoing.append(EndBackfill(event.flow.job, [str(event.flow.slot)]))

    def _on_step(self, event: events.StepChanged) -> None:
        step, changes = event.step, self._changes_of(event.step.flow)
        changes.steps.add(step.job)
        if event.result is not None:
            changes.inputs.append(json.dumps(["result", step.job, event.result]))
        if step.run == step.flow and step.has_ended:
            flow = self._store.flows.get(step.flow)
            changes.has_head = True
            changes.is_whole |= bool(flow and not (flow.generation or flow.nodes[flow.job].members))

    def _on_items(self, event: events.ItemsEnded) -> None:
        self._changes_of(event.step.flow).inputs.append(_items_text(event.step, event.items))

    def _on_runs_ended(self, event: events.RunsEnded) -> None:
        if event.origin != "host":
            return
        for run in event.runs:
            if run.flow:
                self._changes_of(run.flow).parts[_part_of(run)] = ""
        if slots := [
            str(it.as_of) for it in event.runs if it.trigger == "backfill" and not it.flow
        ]:
            self._coordinator.outgoing.append(EndBackfill(event.job, slots))

    def _on_reached(self, event: events.StepReached) -> None:
        if event.flow.host and len(self._coordinator.hosts) > 1:
            begun = event.flow.created - self._coordinator.skew
            self._superseding[event.job] = max(begun, self._superseding.get(event.job, 0.0))

    def _note_runs(self) -> None:
        """Note how the runs stand that Redis takes to have begun."""
        engine, coordinator = self._engine, self._coordinator
        permitted = {run for job, run in coordinator.covered.items() if job in coordinator.permits}
        for number, cancel in list(self._begun.items()):
            if going := engine.going(number):
                if cancel == going.cancel_request:
                    continue
                self._begun[number] = going.cancel_request
            elif number in permitted:
                continue
            else:
                del self._begun[number]
            run = going or self._store.get(number)
            flow = self._store.flows.get(run.flow) if run and run.flow else None
            if run and flow and run.state not in FINAL and self._is_copied(flow):
                text = self._run_text(flow, run, has_begun=going is not None)
                self._changes_of(flow.id).parts[_part_of(run)] = text

    def _save(self, flow: Flow, changes: _Changes) -> Iterator[SaveFlow]:
        assert flow.ref is not None
        # A retry leaves the rows of steps that are no longer in the file.
        steps = [step for step in self._store.flows.steps(flow.id) if step.job in flow.nodes]
        parts = changes.parts
        told = {it.job: self._step_fields(flow, it) for it in _chosen(steps, changes)}
        first = self._store.get(flow.id)
        assert first is not None
        summary, head = self._summary(flow, first, steps), asdict(flow) | {"data": None}
        head["created"] = flow.created - self._coordinator.skew
        name = self._name_of(flow, first)
        bare = replace(first, data=None, result=None)
        record = json.loads(records.encode(bare, name, first.host or "", ()))
        shown = [
            fields | dict.fromkeys(("output", "outside", "verdict"))
            for fields in told.values()
            if changes.has_head or fields["state"] != "open" or not fields["items"]
        ]
        # Other hosts have no record to attach it to until its first run has ended once.
        is_new = changes.has_head and not (first.state in FINAL or flow.generation)
        told_head = head if changes.has_head else head | {"plan": ""}  # which can be long
        news = json.dumps([told_head, name, shown, *[record] * is_new]) if shown else ""
        if flow.is_cleared or (
            flow.state != "running" and not any(it.is_unfinished for it in steps)
        ):
            yield SaveFlow(flow.ref, "done", summary, {}, [], news)
            return
        parts |= {f"step/{job}": json.dumps(fields) for job, fields in told.items()}
        if changes.has_head:
            parts["head"] = json.dumps([head, record])
        inputs = changes.inputs
        if changes.is_whole:
            runs = list(self._open_runs(flow, steps))
            parts |= {
                _part_of(run): self._run_text(flow, run, has_begun=has_begun)
                for run, has_begun in runs
                if run.attempt or run.wait_until or run.id == flow.id
            }
            inputs = list(self._inputs(flow, steps, [run for run, _ in runs]))
            parts["expected"] = str(len(inputs))
        how: Literal["whole", "changes"] = "whole" if changes.is_whole else "changes"
        for some in _in_parts(inputs):
            yield SaveFlow(flow.ref, how, summary, parts, some, news)
            how, parts, news = "changes", {}, ""

    def _summary(self, flow: Flow, first: RunRecord, steps: list[Step]) -> dict[str, Any]:
        """What the script needs to know, to tell who can adopt the flow and what goes with it."""
        done = {it.job for it in steps if it.has_ended and not it.is_unfinished}
        going = (self._engine.going(it.run or 0) for it in steps if flow.nodes[it.job].members)
        return {
            "jobs": [flow.job, *(job for job in flow.nodes if job not in done and job != flow.job)],
            "groups": [run.job for run in going if run],
            "first": self._name_of(flow, first),
            "is_queued": first.state not in FINAL and sharing.is_queued(first, flow),
            "has_ended": flow.state != "running",
            "is_awaited": bool(flow.generation) or flow.state != "running",
        }

    def _open_runs(self, flow: Flow, steps: list[Step]) -> Iterator[tuple[RunRecord, bool]]:
        for allocation in self._engine.allocations():
            yield from ((run, True) for run in allocation.runs.values() if run.flow == flow.id)
        for step in steps:
            if step.state == "open":
                yield from ((run, False) for run in self._store.flows.waiting_runs(step))

    def _inputs(self, flow: Flow, steps: list[Step], runs: list[RunRecord]) -> Iterator[str]:
        if flow.data is not None:
            yield json.dumps(["data", flow.data])
        for step in steps:
            if (result := self._store.flows.result(flow.id, step.job)) is not None:
                yield json.dumps(["result", step.job, result])
            again = {run.item for run in runs if run.job == step.job}
            for items in sharing.ended_items(self._store.database, step):
                # After a retry, an item keeps its old failure until it has ended again.
                yield _items_text(
                    step,
                    [
                        it
                        for it in items
                        if it.state == "succeeded"
                        or (it.number < step.next_item and it.number not in again)
                    ],
                )

    def _step_fields(self, flow: Flow, step: Step) -> dict[str, Any]:
        name = None
        if step.items:
            name = names.items_ref(flow, step.job) if step.has_ended else None
        elif step.run and (run := self._store.get(step.run)):
            name = self._name_of(flow, run)
        return asdict(step) | {"run": name}

    def _run_text(self, flow: Flow, run: RunRecord, *, has_begun: bool) -> str:
        """A run that has begun is written as it was before that, with the time of its start."""
        host, skew = self._coordinator.name, self._coordinator.skew
        told = records.by_other_clock(run, -skew)
        if has_begun:
            told.state, told.attempt, told.due = "ready", run.attempt - 1, 0.0
        attempts = lookup.attempts(self._store.database, [run]).get(run.id, ())
        record = records.encode(told, self._name_of(flow, run), host, attempts)
        return f"[{json.dumps([has_begun, run.item, run.cancel_request])},{record}]"

    def _name_of(self, flow: Flow, run: RunRecord) -> str:
        return names.join(names.ref_of(run, self._coordinator.me, flow), run.reopened)


def _chosen(steps: list[Step], changes: _Changes) -> list[Step]:
    return steps if changes.has_head else [it for it in steps if it.job in changes.steps]


def _part_of(run: RunRecord) -> str:
    return f"run/{run.job}/{run.item}"


def _items_text(step: Step, items: list[Item]) -> str:
    return json.dumps(["items", step.job, [(it.number, it.state, it.result) for it in items]])


def _in_parts(inputs: list[str]) -> Iterator[list[str]]:
    """At least one list, and each of a bounded size."""
    part, size = list[str](), 0
    for text in inputs:
        if size >= BYTES_A_MESSAGE:
            yield part
            part, size = [], 0
        part.append(text)
        size += len(text)
    yield part
