"""What this host knows of other hosts' flows, and what it does for them.

It keeps a *copy* of each flow whose first run it has in its history: the flow and how its steps
stand, without inputs. Reports read that as they do any flow, and commands go on to its owner. While
a file of steps is running, a waiting row stands for its first run: see `model.runs_elsewhere`.
"""

import json
import math
from dataclasses import replace
from typing import Any

from schedd.cluster import messages, records
from schedd.cluster.queue import Queue
from schedd.cluster.replication import Replication
from schedd.engine.actions import Reported, Retry
from schedd.engine.api import Engine
from schedd.errors import ScheddError
from schedd.lifecycle import FAILED, FINAL
from schedd.model import Flow, RunRecord, Step, has_run, runs_elsewhere
from schedd.store import lookup, sharing
from schedd.store.runs import RunStore

_BEGUN = "open", "succeeded", "cancelled", *FAILED


class Flows:
    def __init__(
        self, engine: Engine, replication: Replication, queue: Queue, store: RunStore
    ) -> None:
        self._engine, self._queue, self._store = engine, queue, store
        self._coordinator, self._checkpoints = replication.coordinator, replication.checkpoints

    def named(self, ref: str) -> Flow | None:
        return next(iter(self._store.flows.select("ref = ?", ref)), None)

    def apply_news(self, kind: str, body: Any) -> None:
        """Apply an event or an entry of the mailbox, if it is about flows."""
        engine, coordinator = self._engine, self._coordinator
        if kind == "flow" and isinstance(body, str):
            self.note_gone(body)
        elif kind == "flow":
            self._copy(*body)
        elif kind == "request":
            self.serve(body["flow"], body["verb"], body["request"])
        elif kind == "supersede":
            engine.supersede(body["job"], float(body["begun"]) + coordinator.skew)
        elif kind == "join" and (job := engine.job(body["job"])) and coordinator.shares(job):
            coordinator.outgoing.append(messages.ReadJoin(job.name))

    def renew(self, ref: str) -> None:
        """Copy to Redis again a flow that it lacks."""
        if (flow := self.named(ref)) and not flow.is_copy:
            self._checkpoints.renew(flow)

    # Copies

    def steps_from(self, flow: Flow, told: list[dict[str, Any]]) -> list[Step]:
        """Steps as another host wrote them, with this host's ids for their runs."""
        steps = []
        for fields in told:
            run = self._queue.row_named(fields["job"], fields["run"]) if fields["run"] else None
            steps.append(replace(Step(**fields), flow=flow.id, run=run.id if run else None))
        return steps

    def _copy(
        self,
        head: dict[str, Any],
        first_name: str,
        told: list[dict[str, Any]],
        record: list[Any] | None = None,
    ) -> None:
        flows, flow = self._store.flows, Flow(**head)
        job = self._engine.job(flow.job)
        if flow.state == "succeeded" and flow.slot and job and not job.is_counted(flow.slot):
            flows.note_success(flow.job, flow.slot)
        first = self._queue.row_named(flow.job, first_name)
        if first is None and record and job:
            first = self._stand_for(records.decode(record).run)
        if first is None:
            return
        known = flows.get(first.id)
        flow = replace(flow, id=first.id, token="", created=flow.created + self._coordinator.skew)
        if known is None or known.ref != flow.ref:
            is_whole = any(fields["job"] == flow.job for fields in told)
            if is_whole and known and _was_run_again(known, flow, first):
                self._queue.give_up_flow(known)
                known = None
            is_kept = known and not self._is_replaced_by(known, flow, first)
            if is_kept or not (is_whole and flow.plan):
                return
        elif not known.is_copy:
            return
        else:
            flow.plan = flow.plan or known.plan
        (flows.save if known and known.ref == flow.ref else flows.add)(flow)
        for step in self.steps_from(flow, told):
            flows.save_step(step, None)
        sharing.link_runs(self._store.database, flow)
        if flow.state != "running":
            self.end_waiting(flow)

    def _stand_for(self, run: RunRecord) -> RunRecord:
        """Store a row for another host's running file of steps, until its record comes."""
        sharing.adopt(self._store, run)
        run.flow, run.in_cluster, run.reason_code = run.id, True, "elsewhere"
        run.options = None  # with no data, it would pass for the equal of other `unique` runs
        self._engine.import_runs([Reported(run, "ready")], "cluster")
        return run

    def _is_replaced_by(self, known: Flow, other: Flow, first: RunRecord) -> bool:
        """Whether to keep the other flow of a run, whose children are on different hosts."""
        if other.created >= (first.finished or math.inf):  # it did not begin with the run
            return False
        is_spent = known.state == "succeeded" or first.state != "succeeded"
        return known.is_copy or (known.host is None and known.state != "running" and is_spent)

    def end_waiting(self, flow: Flow) -> None:
        """End the runs that were shown as waiting for a retry which has not reported them."""
        database = self._store.database
        for run in sharing.shown_as_retried(self._store, flow):
            attempts = lookup.attempts(database, [run]).get(run.id)
            state = attempts[-1].state if attempts else "failed"
            run.reopened -= 1
            self._engine.import_runs(
                [Reported(run, state if run.reason else "succeeded")], "cluster"
            )
            sharing.set_hosts(database, [run])

    def ids_of(self, refs: list[str]) -> list[int]:
        return [flow.id for flow in map(self.named, map(str, refs)) if flow]

    # Requests

    def serve(self, ref: str, verb: str, request: str) -> None:
        """Do what another host has asked for, unless the flow has changed since it looked."""
        flow, (seen, steps) = self.named(ref), json.loads(request)
        if flow is None and ref not in self._store.database.fact("cluster_arriving", {}):
            self._coordinator.outgoing.append(messages.flow_gone(ref))
        if flow is None or flow.is_copy or (first := self._store.get(flow.id)) is None:
            return
        self._checkpoints.renew(flow, is_whole=False)  # so that the asker hears how it stands
        self._checkpoints.clear_part(flow, f"ask/{verb}")
        step = self._store.flows.step(flow.id, flow.job)
        is_cancelled = verb == "cancel" and step and steps and steps != [str(step.cancels)]
        if seen != [flow.generation, flow.cancels] or is_cancelled:
            return
        try:
            if verb == "retry":
                self._engine.retry_run(first, Retry(from_step=next(iter(steps), None)))
            elif verb == "cancel":
                self._engine.cancel_run(first)
            for run in self._store.flows.awaiting_approval(flow.id) if verb == "approve" else ():
                if run.job in steps:
                    self._engine.approve(run)
        except ScheddError as error:
            event = f"{verb} from another host refused"
            self._engine.log("warning", event, job=flow.job, flow=flow.id, reason=str(error))

    def note_gone(self, ref: str) -> None:
        """Nobody has the flow's inputs any longer."""
        if (flow := self.named(ref)) and flow.is_copy and flow.state == "running":
            reason = f"its inputs are no longer in Redis, and {flow.host} is silent or lacks them"
            first = self._store.get(flow.id)
            if not (first and first.state == "skipped"):  # or else its host has left with it
                event = "flow cannot go on"
                self._engine.log("error", event, job=flow.job, flow=flow.id, reason=reason)
            self.end_waiting(flow)
            if (first := self._store.get(flow.id)) and runs_elsewhere(first):
                self._engine.give_up(first, "lose", reason, "cluster")
            steps = self._store.flows.steps(flow.id)
            flow.state = "failed" if any(it.state in FAILED for it in steps) else "cancelled"
            flow.is_cleared, flow.finished = True, flow.finished or self._engine.now
            self._store.flows.save(flow)

    # Children that a parent's host has left to others

    def offer(self, event: str, runs: list[RunRecord], told: list[str] | None) -> None:
        """See to the children of runs that have ended elsewhere, but for those `told` there."""
        engine, shares = self._engine, self._coordinator.shares
        ran = [run for run in runs if run.state in FINAL and has_run(run.attempt, run.state)]
        if not ran or not (children := engine.children(parent := ran[-1].job)):
            return
        for run in ran if told is None else ():  # 0.1.0 reports no flow's end
            if run.slot and run.state == "succeeded" and engine.job(parent):
                self._store.flows.note_success(parent, run.slot)
        at, own, open_to_all = messages.time_of(event) + self._coordinator.skew, [], []
        for child in children:
            state = engine.job_state(child.name)
            # A host that was away must not run a new child for what came before it.
            if state is not None and not state.last_success and state.succeeded_at > at:
                continue
            if not shares(child):
                own.append(child.name)
            elif told is not None and child.name not in told:
                open_to_all.append(child.name)
        if open_to_all:
            ask = messages.Follow(parent, open_to_all, event, [run.id for run in ran], own)
            self._coordinator.outgoing.append(ask)
        else:
            self.follow([run.id for run in ran], own)

    def follow(self, runs: list[int], children: list[str]) -> None:
        flows = self._store.flows
        for run in filter(None, map(self._store.get, runs if children else ())):
            if run.state not in FINAL:
                continue
            earlier = flows.get(run.id)
            if not (due := self._still_due(earlier, run, children)):
                continue
            if earlier and earlier.host and not earlier.is_copy:
                self._coordinator.outgoing.append(messages.flow_gone(earlier.ref or ""))
            self._engine.follow(run, due)
            is_shared = any(map(self._coordinator.shares, filter(None, map(self._engine.job, due))))
            if not is_shared and (flow := flows.get(run.id)) and not flow.is_copy:
                flow.host = None
                flows.save(flow)

    def _still_due(self, earlier: Flow | None, run: RunRecord, children: list[str]) -> list[str]:
        """The children to decide, given the flow that this host began when the run was lost."""
        if not earlier or earlier.is_copy or run.reopened or (run.started or 0) > earlier.created:
            return children
        states = {step.job: step.state for step in self._store.flows.steps(earlier.id)}
        begun = [it for it in states if earlier.can_leave_out(it) and states[it] in _BEGUN]
        due = [it for it in children if it not in begun]
        # A new flow ends the earlier one, so it must take on what that has not finished.
        return [*due, *begun] if due and earlier.state == "running" else due


def _was_run_again(own: Flow, other: Flow, first: RunRecord) -> bool:
    """Whether another host has taken over an enqueued run whose earlier attempt began `own`."""
    is_queued = first.trigger == "enqueue" and not first.reopened
    is_later = first.host == other.host and own.created < (first.started or 0)
    return is_queued and is_later and own.host is not None and not own.is_copy
