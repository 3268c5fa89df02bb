"""Turning the engine's events into messages for the cluster, in the same transaction.

Of enqueued runs that succeeded, all hosts hear of only the last in each batch, or every host would
store every run. For the same reason they hear of a `for_each` step as one run.
"""

import json
import math
from dataclasses import replace
from typing import Literal

from schedd.cluster import messages, names, records
from schedd.cluster.checkpoints import Checkpoints
from schedd.cluster.coordinator import RedisCoordinator
from schedd.cluster.messages import BYTES_A_MESSAGE, Cancel, Finish, Hasten, Pause, Result, Resume
from schedd.engine import events
from schedd.engine.actions import Reported
from schedd.engine.api import Engine
from schedd.lifecycle import FAILED, FINAL
from schedd.model import RESULT_ELSEWHERE, Flow, RunRecord
from schedd.store import audit, lookup, outbox, sharing
from schedd.store.database import RESTORED_REASON
from schedd.store.runs import RunStore

_RUNS_A_MESSAGE = 1000


class Replication:
    def __init__(self, engine: Engine, coordinator: RedisCoordinator, store: RunStore) -> None:
        self.coordinator, self._engine, self._store = coordinator, engine, store
        # What has changed since the member last looked.
        self.unpublished = set(store.jobs_with_open_runs())  # may have enqueued runs waiting here
        self.waiting = set(self.unpublished)  # may have slots waiting here
        self.reopened = set(self.unpublished)  # may have retries that Redis was not asked for
        self.redefined = set(engine.job_names())
        self.claimed: list[int] = []  # a run of each new allocation
        self.checkpoints = Checkpoints(engine, coordinator, store)

        engine.subscribe(events.StepChanged, self._on_step)
        engine.subscribe(events.RunsWaiting, self._on_waiting)
        engine.subscribe(events.RunsClaimed, self._on_claimed)
        engine.subscribe(events.RunsEnded, self._on_ended)
        engine.subscribe(events.RunRetried, self._on_retried)
        engine.subscribe(events.RangeExtended, self._on_extended)
        engine.subscribe(events.JobChanged, lambda event: self.redefined.add(event.job))
        engine.subscribe(events.JobPaused, self._on_paused)
        engine.subscribe(events.JobResumed, self._on_resumed)
        engine.subscribe(events.JobCancelled, self._on_cancelled)

    def is_shared(self, name: str) -> bool:
        """Whether the job is the cluster's. One that this host lacks may be."""
        job = self._engine.job(name)
        return self.coordinator.shares(job) if job else not name.startswith("@")

    def share(self, entry: audit.Entry) -> None:
        """Tell the other hosts of an action, unless it was only on jobs that are this host's."""
        jobs = list(filter(self.is_shared, entry.jobs))
        if entry.outcome != "refused" and (jobs or not entry.jobs):
            told = entry._replace(host=self.coordinator.name, jobs=jobs)
            if "flows" in entry.details:  # by name, since each host has its own ids
                flows = filter(None, map(self._store.flows.get, entry.details["flows"]))
                told = told._replace(details=entry.details | {"flows": [it.ref for it in flows]})
            self.coordinator.outgoing.append(messages.Audited(json.dumps(told)))

    def store_outgoing(self) -> None:
        """Put the messages that are not on their way yet in the outbox. Call before a commit."""
        self.note_flows()
        self._post()

    def note_flows(self) -> None:
        """Turn what has changed in flows into messages."""
        while self.coordinator.retried:
            self._show_retried(self.coordinator.retried.pop())
        for message in self.checkpoints.messages():
            self.coordinator.outgoing.append(message)
            if sum(map(len, getattr(message, "inputs", ()))) >= BYTES_A_MESSAGE:
                self._post()

    def _show_retried(self, number: int) -> None:
        """Show another host's flow as going again, so that nobody takes its old result for new."""
        flows = self._store.flows
        if (flow := flows.get(number)) is None:
            return
        flow.state, flow.finished = "running", None
        flows.save(flow)
        for step in flows.steps(number):
            is_group = step.run == number and flow.nodes[step.job].members
            is_reopened = is_group or (step.state in FAILED and not step.items)
            run = self._store.get(step.run or 0) if is_reopened else None
            if run and run.state in FINAL and (run.attempt or run.id == number):
                run.reopened, run.in_cluster = run.reopened + 1, True
                self._engine.import_runs([Reported(run, "ready")], "cluster")

    def _post(self) -> None:
        if outgoing := self.coordinator.outgoing:
            outbox.add(self._store.database, messages.encode(outgoing))
            outgoing.clear()

    def publish(self, runs: list[RunRecord]) -> None:
        """Tell the cluster of runs of one job that have ended here."""
        job, me, host = runs[0].job, self.coordinator.me, self.coordinator.name
        told = runs if self.is_shared(job) else [run for run in runs if run.ref]
        attempts = lookup.attempts(self._store.database, told)
        children = [child.name for child in self._engine.children(job)]
        results = []
        for run in told:
            flow, counted = self._store.flows.get(run.flow) if run.flow else None, children
            if run.flow and (run.item is not None or self._has_lost(run, flow)):
                continue
            if flow:
                counted = [
                    *children,
                    *(it for it, node in flow.nodes.items() if job in node.parents),
                ]
            name = run.ref or names.ref_of(run, me, flow)
            name = names.join(name, run.reopened) if run.reopened else name
            origin = names.origin_of(name)
            is_news = run is told[-1] or not (origin and run.ref and run.state == "succeeded")
            recipient = "" if origin == me else origin
            record = ""
            if is_news or recipient:
                record = records.encode(run, name, host, attempts.get(run.id, ()), counted)
            is_queued, fence = sharing.is_queued(run, flow), (flow and flow.ref) or ""
            is_anyones = is_queued or (run.reopened and (run.key or not (run.runner or flow)))
            if run.state == "cancelled" and is_anyones:
                key = names.key_ref(run) if run.key else ""
                results.append(Result(name, "cancelled", record, recipient, is_news, key, fence))
            else:
                how: Literal["queued", ""] = "queued" if is_queued else ""
                results.append(Result(name, how, record, recipient, is_news, "", fence))
        self._finish(job, results)

    def _has_lost(self, run: RunRecord, flow: Flow | None) -> bool:
        """Whether the run was left over here when another host took its flow."""
        return flow.is_copy and not run.in_cluster if flow else bool(run.ref) and not run.in_cluster

    def resend(self, runs: list[RunRecord], recipient: str) -> None:
        """Tell one host again of runs that ended here."""
        me, host = self.coordinator.me, self.coordinator.name
        attempts = lookup.attempts(self._store.database, runs)
        for run in runs:
            name = names.join(names.ref_of(run, me), run.reopened)
            record = records.encode(run, name, host, attempts.get(run.id, ()))
            self._finish(run.job, [Result(name, "", record, recipient, False)])

    def withdraw(self, runs: list[RunRecord]) -> None:
        """Take runs of one job out of the shared queue, which this state put there by another id.

        That host is told, since it is still waiting for them if this state is a copy of its own.
        """
        host, results = self.coordinator.name, []
        reason = f"taken over by {host}, which has a copy of this host's state"
        for run in runs:
            name = names.name_of(run)
            ended = replace(run, state="cancelled", finished=self._engine.now)
            ended.reason_code, ended.reason = "cancel", reason
            record = records.encode(ended, name, host, ())
            results.append(Result(name, "cancelled", record, names.origin_of(name), False))
        self._finish(runs[0].job, results)
        self.store_outgoing()

    def note_restore(self) -> None:
        """Keep what a restore has just written off from the cluster, which knows how it ended."""
        self.coordinator.outgoing.clear()
        self.checkpoints.forget_changes()
        for run in sharing.lost_slots(self._store, RESTORED_REASON):
            run.ref = names.ref_of(run, self.coordinator.me)  # so that the true record replaces it
            sharing.set_ref(self._store.database, run)
        self._store.database.set_fact("cluster_restored", self._engine.now)

    def waiting_records(self, runs: list[RunRecord]) -> list[str]:
        """The records of runs that have an attempt to come, with its time by Redis's clock."""
        attempts, coordinator = lookup.attempts(self._store.database, runs), self.coordinator
        return [
            records.encode(
                records.by_other_clock(run, -coordinator.skew),
                names.name_of(run),
                run.host or coordinator.name,
                attempts.get(run.id, ()),
            )
            for run in runs
        ]

    def _finish(self, job: str, results: list[Result]) -> None:
        start = size = 0
        for end, result in enumerate(results, 1):
            size += len(result.record)
            if size >= BYTES_A_MESSAGE or end in (start + _RUNS_A_MESSAGE, len(results)):
                self.coordinator.outgoing.append(Finish(job, results[start:end]))
                if size >= BYTES_A_MESSAGE:  # the outbox deals out that much to an exchange
                    self._post()
                start, size = end, 0

    def _on_waiting(self, event: events.RunsWaiting) -> None:
        if (job := self._engine.job(event.job)) and job.step_of:
            return  # it has no slots and no enqueued runs, and may have thousands of items to scan
        self.unpublished.add(event.job)
        self.waiting.add(event.job)

    def _on_claimed(self, event: events.RunsClaimed) -> None:
        self.coordinator.permits.pop(event.job, None)
        is_one_batch = self._engine.active.get(event.runs[0].id) is self._engine.active.get(
            event.runs[-1].id
        )
        self.claimed.extend(run.id for run in event.runs[: 1 if is_one_batch else None])
        sharing.mark_own(self._store.database, event.runs, self.coordinator.name)

    def _on_ended(self, event: events.RunsEnded) -> None:
        if event.origin == "host":
            self.publish(event.runs)

    def _on_step(self, event: events.StepChanged) -> None:
        """Tell of all the items of a step at once, by the run that tells the most."""
        step = event.step
        if not (step.items and step.has_ended and (flow := self._store.flows.get(step.flow))):
            return
        run = self._store.get(step.run or 0) or RunRecord(
            0, step.job, "dependency", as_of=step.slot
        )
        run.id, run.item, run.data, run.reopened = 0, None, None, 0
        run.flow, run.in_cluster = flow.id, False
        run.state = step.state if step.state in FINAL else "skipped"
        run.ref = names.items_ref(flow, step.job)
        run.reason, run.finished, run.result = step.reason or None, self._engine.now, None
        if step.state == "succeeded" and step.result_bytes <= BYTES_A_MESSAGE:
            parts = self._store.flows.item_results(step.flow, step.job)
            run.result = f"[{','.join(text for part in parts for text in part)}]"
        elif step.state == "succeeded":
            run.reason = RESULT_ELSEWHERE
        if flow.ref and self.is_shared(step.job):
            self.publish([run])

    def _on_retried(self, event: events.RunRetried) -> None:
        run, database = event.run, self._store.database
        if not event.had_ended:
            if run.in_cluster and run.ref:
                self.coordinator.outgoing.append(Hasten(run.job, names.name_of(run)))
        elif run.flow:  # the flow's owner has decided
            return
        elif self.is_shared(run.job):
            run.ref = names.ref_of(run, self.coordinator.me)
            sharing.set_ref(database, run)
            self._engine.reschedule(run, math.inf)
            self.reopened.add(run.job)
        else:
            sharing.drop_refs(database, [run])

    def _on_extended(self, event: events.RangeExtended) -> None:
        if event.origin == "host":
            slot, last, count = event.added.slot, event.added.last_slot, event.added.count
            self.publish([replace(event.record, slot=slot, last_slot=last, count=count)])

    def _on_paused(self, event: events.JobPaused) -> None:
        # The pause of a job that no daemon has read yet is sent when one starts.
        if event.origin == "host" and self._engine.job(event.job) and self.is_shared(event.job):
            self.coordinator.outgoing.append(Pause(event.job, event.reason))

    def _on_resumed(self, event: events.JobResumed) -> None:
        if event.origin == "host" and self.is_shared(event.job):
            self.coordinator.outgoing.append(Resume(event.job))

    def _on_cancelled(self, event: events.JobCancelled) -> None:
        if event.origin == "host" and self.is_shared(event.job):
            at = self._engine.now - self.coordinator.skew
            self.coordinator.outgoing.append(Cancel(event.job, at))
