"""Copying what other hosts report into this host's history.

Commands then read a cluster's history as they do one host's.
"""

import json
from collections.abc import Iterator
from typing import Any

from schedd.cluster import names, records
from schedd.cluster.flows import Flows
from schedd.cluster.membership import Membership
from schedd.cluster.queue import Queue
from schedd.cluster.replication import Replication
from schedd.engine.actions import Reported
from schedd.engine.api import Engine
from schedd.engine.events import Origin
from schedd.lifecycle import SKIPPED, WAITING, State
from schedd.model import RunRecord, runs_elsewhere
from schedd.store import audit, lookup, sharing
from schedd.store.runs import RunStore

_ALSO_FOR_SENDER = "lost", "abandoned", "disowned", "request", "silent"


class Mirror:
    def __init__(
        self,
        engine: Engine,
        replication: Replication,
        queue: Queue,
        flows: Flows,
        membership: Membership,
        store: RunStore,
    ) -> None:
        self._engine, self._replication, self._store = engine, replication, store
        self._queue, self._coordinator = queue, replication.coordinator
        self._flows, self._membership = flows, membership
        # Job -> the time up to which its runs are being cancelled.
        self.cancelling: dict[str, float] = store.database.fact("cluster_cancelling", {})
        self._cancel_steps: dict[str, Iterator[None]] = {}

    def apply_news(self, entries: list[Any], *, is_mail: bool) -> None:
        """Apply entries of the mailbox, or else of the event stream."""
        for entry_id, (kind, text, _, sender) in entries:
            if sender == self._coordinator.me and kind not in _ALSO_FOR_SENDER:
                continue
            body = json.loads(text)
            if kind in ("ended", "open"):
                reports = [records.decode(row) for row in body]
                self._copy(reports, "cluster")
                if kind == "ended" and not is_mail and self._engine.children(reports[0].run.job):
                    rows = self._queue.rows_for([report.run for report in reports])
                    self._flows.offer(entry_id, [*rows.values()], records.children_told(body[-1]))
            elif kind == "abandoned":
                self._lose_retry(body)
            elif kind == "resend":
                since = body["since"] + self._coordinator.skew
                runs = sharing.own_slots_since(self._store, since)
                self._replication.resend(runs, sender)
            elif kind in ("lost", "disowned"):
                self._copy_unreported(entry_id, kind, body)
            elif kind == "silent":
                self._membership.report_silence(body)
            elif kind == "passed":
                self._note_passed(body)
            elif kind == "cancel":  # word may come late, and is not about runs added since
                self.cancelling[body["job"]] = float(body["at"]) + self._coordinator.skew
                self._cancel_steps.pop(body["job"], None)
            elif kind == "audited":
                entry = audit.Entry(*body[: len(audit.Entry._fields)])
                if "flows" in entry.details:
                    entry.details["flows"] = self._flows.ids_of(entry.details["flows"])
                audit.add(self._store.database, entry)
            elif kind == "replace":
                self._engine.stop_oldest(body["job"], "replaced by a later slot, on another host")
            else:
                self._flows.apply_news(kind, body)

    def continue_cancels(self) -> None:
        for name, until in list(self.cancelling.items()):
            if name not in self._cancel_steps:
                self._cancel_steps[name] = self._engine.cancel_job(name, until, "cluster")
            if next(self._cancel_steps[name], True):
                del self.cancelling[name], self._cancel_steps[name]
            self._store.database.set_fact("cluster_cancelling", self.cancelling)

    def _copy(self, reports: list[Reported], origin: Origin) -> None:
        """Store reports of one job's runs, unless they are known already."""
        engine, store, name = self._engine, self._store, reports[0].run.job
        has_job = engine.job(name) is not None
        known = self._queue.rows_for([run for run, _, _ in reports])
        if slots := {run.last_slot or run.slot for run, _, _ in reports if run.slot}:
            sharing.forget_claimants(store.database, name, slots)
        copies = []
        for report in reports:
            run, state, attempts = report
            if (own := known.get(run.ref)) is None:
                if state in SKIPPED and run.slot and not run.attempt:
                    engine.import_skipped(report, origin)
                    continue
                if not has_job or state in WAITING:
                    continue
            elif state == "cancelled" and run.reopened == own.reopened and self._is_here(own):
                # It then tells the cluster, which frees what this host holds for it.
                engine.cancel_run(own, run.reason or "cancelled on another host")
                continue
            elif not engine.going(own.id) and _supersedes(run, state, own):
                records.take_row(run, own)
                if runs_elsewhere(own):  # which has only a part of the request
                    store.rewrite(run)
                if state in WAITING:
                    run.data, run.in_cluster = own.data, True
                    run.due = run.due and run.due + self._coordinator.skew
            else:
                continue
            if run.key or not run.id:
                sharing.adopt(store, run, needs_key=state != "cancelled")
            if attempts:
                report = Reported(run, state, [it._replace(run=run.id) for it in attempts])
            copies.append(report)
        if copies:
            engine.import_runs(copies, origin)
            sharing.set_hosts(store.database, [report.run for report in copies])

    def _is_here(self, run: RunRecord) -> bool:
        """Whether the run is this host's to start or stop."""
        return bool(self._engine.going(run.id)) or (run.state in WAITING and not run.in_cluster)

    def _lose_retry(self, held: dict[str, Any]) -> None:
        for run in self._queue.in_cluster([held["run"]]).values():
            reason = f"retried by {held['name']}, which went silent"
            self._engine.give_up(run, "lose", reason, self._origin_of_inferred(run.job))

    def _origin_of_inferred(self, name: str) -> Origin:
        job = self._engine.job(name)
        return "inferred" if job and self._coordinator.sends_alerts_for(job) else "cluster"

    def _note_passed(self, span: dict[str, Any]) -> None:
        """Record slots that no host claimed, and that a newcomer has moved the cursor over."""
        name = span["job"]
        schedule, state = self._engine.timetable(name), self._engine.job_state(name)
        if schedule is None or state is None:
            return
        after, last = max(span["after"], state.cursor), span["last"]
        if (first := schedule.next_after(after)) and first <= last:
            run = RunRecord(0, name, "schedule", slot=first, reason_code="downtime")
            run.reason = f"no host was there to run it, and {span['name']} got the job only later"
            run.last_slot, run.count = schedule.previous(last), schedule.count(after, last)[0]
            self._engine.import_skipped(Reported(run, "missed"), "inferred")

    def _copy_unreported(self, event: str, kind: str, claim: dict[str, Any]) -> None:
        """Record slots that a host claimed, and of which it will send no record."""
        name, slot, now = claim["job"], claim["slot"], self._engine.now
        run = RunRecord(0, name, "schedule", slot=slot, created=now, finished=now)
        run.ref, run.host, run.reason_code = names.slot_ref(name, slot), claim["name"], "elsewhere"
        job = self._engine.job(name)
        is_own = claim.get("host") == self._coordinator.me
        if kind == "disowned" and lookup.of_slot(self._store.database, name, slot):
            return
        rows = sharing.with_refs(self._store, [run.ref]).values()
        if job is None or is_own or not all(map(runs_elsewhere, rows)):
            return
        schedule = job.timetable
        if schedule is not None and schedule.next_after(slot - 1) != slot:
            schedule = None  # the slot is of another version of the job
        if schedule is None and kind == "disowned":
            return
        state: State = "skipped" if kind == "disowned" else "lost"
        if kind == "disowned":
            run.reason = f"claimed by {run.host}, where the job or the clock was then changed"
        else:
            after = claim["after"]
            run.reason = f"claimed by {run.host}, which went silent"
            if schedule and (first := schedule.next_after(after)) and first < slot:
                run.slot, run.last_slot, run.count = first, slot, schedule.count(after, slot)[0]
        self._copy([Reported(run, state)], self._origin_of_inferred(name))
        self._flows.offer(event, [run], [])


def _supersedes(told: RunRecord, state: State, own: RunRecord) -> bool:
    """Whether a report is newer than this host's row. Reports can be late, and come twice."""
    if told.reopened != own.reopened:
        # A retry that was not yet asked for is needless if the run succeeded after all.
        return told.reopened > own.reopened or (state, own.state) == ("succeeded", "pending")
    if state in WAITING:
        is_awaited = own.state in WAITING and own.in_cluster
        return own.state == "pending" or (is_awaited and told.attempt > own.attempt)
    if own.state in WAITING:
        return True
    if state == "cancelled":  # which may have come too late, or have stopped an attempt
        return own.state == "lost" or (own.state == state and told.attempt > own.attempt)
    return (state, told.finished) != (own.state, own.finished)  # a silent host is back
