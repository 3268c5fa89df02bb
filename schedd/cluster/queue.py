"""The shared queue. An enqueued run is stored here first, and then published to the cluster.

It stays in the history of the host that accepted it, its origin, until word of its end comes back.
Any other host has a row for it only while it has leased it.
"""

import hashlib
import json
import re
from collections.abc import Container, Sequence
from functools import partial
from typing import Any, Literal

from schedd.cluster import names, records
from schedd.cluster.messages import (
    Admit,
    FindEnded,
    Finish,
    KeyedEntry,
    OpenRecord,
    Put,
    QueueEntry,
    Report,
    Result,
    time_of,
)
from schedd.cluster.replication import Replication
from schedd.config import kinds
from schedd.config.enqueue import MERGED, check_enqueue, check_options, check_unique
from schedd.engine.actions import Reported
from schedd.engine.api import Engine
from schedd.errors import ScheddError
from schedd.lifecycle import FINAL, WAITING
from schedd.model import AttemptRecord, Flow, RunRecord, runs_elsewhere
from schedd.store import sharing
from schedd.store.runs import RunStore
from schedd.units import parse_duration

_TAKEOVERS = 2  # besides `retries`: the run may be what brings its hosts down
_ATTEMPT = 3  # its place in a body
_INBOX_FIELDS = ("job", "data", "priority", "delay", "id", "unique", "debounce", "key", "per_key")


class Queue:
    def __init__(self, engine: Engine, replication: Replication, store: RunStore) -> None:
        self._engine, self._replication, self._store = engine, replication, store
        self._coordinator = replication.coordinator
        self.is_closed = False  # to this host's runs, since it is leaving
        self.is_full = False  # whether Redis was, at the last exchange
        # For each `unique` run whose caller waits: the row that stands for an equal one, if any.
        self.equals: dict[int, int | None] = {}
        # Jobs with runs that a full Redis has left on this host. They are `in_cluster` with no ref.
        self._refused = set[str](store.database.fact("cluster_refused", []))

    def publish(self) -> None:
        """Move the enqueued runs that wait here to the shared queue: new, unstarted or retrying."""
        unpublished = self._replication.unpublished
        if self.is_closed:
            unpublished.clear()
        for job in sorted(unpublished - self._coordinator.permits.keys()):
            is_shared = self._replication.is_shared(job)
            runs, has_more = sharing.publishable(self._store, job) if is_shared else ([], False)
            if not has_more:
                unpublished.remove(job)
            if self.is_full or job in self._refused:
                self._hold_back([run for run in runs if not run.ref])
                runs = [run for run in runs if run.ref]
            if runs:
                self._put(job, runs)

    def publish_refused(self) -> None:
        """Offer Redis a batch of the runs that it had no memory for. Call after each exchange."""
        if self._refused and not (self.is_full or self.is_closed):
            job = min(self._refused)
            runs, has_more = sharing.refused(self._store, job)
            if runs:
                self._put(job, runs)
            if not has_more:
                self._refused.remove(job)
                self._store.database.set_fact("cluster_refused", sorted(self._refused))

    def apply_put(self, notes: list[Any]) -> None:
        """Take in what Redis says of the runs that were put."""
        given = {note[0]: note[1:] for note in notes if not isinstance(note, str)}
        refs = {ref: "p" + ref[1:] if ref.startswith("u/") else ref for ref in given}
        known = sharing.with_refs(self._store, list(refs.values()))
        for asked, (ref, is_own) in given.items():
            if (run := known.get(refs[asked])) is None:
                continue
            if not ref:
                self._hold_back([run] if run.state in WAITING else [])
            elif run.own.unique and not is_own:
                self._merge(run, ref)
            elif run.own.alias and not is_own and ref != names.key_ref(run):
                sharing.drop_key(self._store.database, run)  # which another run may yet have
                self._merge(run, ref)
            elif is_own or run.owner is None:
                run.ref = ref
                sharing.set_ref(self._store.database, run)
                if run.state == "cancelled":  # while it had no ref that Redis knew
                    self._replication.publish([run])
            elif run.state in WAITING:  # a user must not get what may be another's result
                sharing.drop_key(self._store.database, run)
                reason = "its id is that of a run that another host accepted"
                self._engine.give_up(run, "skip", reason, "cluster")
        self.close_ended([note for note in notes if isinstance(note, str)])

    def lease(self, job: str, taken: list[list[str]]) -> None:
        """Make runs that Redis has handed to this host ready here."""
        engine, definition = self._engine, self._engine.job(job)
        bodies = _read_bodies(taken)
        if len(taken) > 1 and self._lease_untried(taken, bodies):  # one then tells the engine
            taken, bodies = taken[:1], bodies[:1]
        runs = [_run_from(job, item, fields) for item, fields in zip(taken, bodies, strict=True)]
        known = self.rows_for(runs)
        leased, lost_too_often = [], []
        most_losses = _TAKEOVERS + (definition.retries if definition else 0)
        for given, item in zip(runs, taken, strict=True):
            run = known.get(given.ref)
            if run and runs_elsewhere(run):  # that host's flow is void, and this row has no data
                self._store.discard(run)
                run = None
            if run and run.reopened > given.reopened:  # it was cancelled and retried meanwhile
                result = Result(item[0], "cancelled", "", "", False)
                self._coordinator.outgoing.append(Finish(job, [result]))
                continue
            if run and engine.going(run.id):
                continue
            is_same = run is not None and run.reopened == given.reopened
            is_cancelled = run is not None and is_same and run.state == "cancelled"
            if run and is_cancelled and (run.finished or 0) >= given.created:
                self._replication.publish([run])  # it was cancelled on its way here
                continue
            if run and run.state in WAITING:
                run.attempt, run.retried, run.losses = given.attempt, given.retried, given.losses
                run.due, run.in_cluster, run.reopened = 0.0, False, given.reopened
                if run.key or run.options:
                    sharing.take_request(self._store.database, run, given)
            else:
                if run and not is_same:
                    records.take_row(given, run)
                run = given
                sharing.adopt(self._store, run)
            attempts: Sequence[AttemptRecord] = ()
            if len(item) > 2:
                tried, _, earlier = records.decode(json.loads(item[2]))
                attempts = [attempt._replace(run=run.id) for attempt in earlier]
                run.wait_until = records.by_other_clock(tried, self._coordinator.skew).wait_until
                run.finished = tried.finished if run.wait_until else run.finished
            if run.flow:
                self._forget_flows([run])
            leased.append(Reported(run, "ready", attempts))
            if run.losses > most_losses and item[1].startswith("!"):
                lost_too_often.append(run)
        engine.import_runs(leased, "cluster")
        for run in lost_too_often:
            reason = f"{run.losses} attempts were cut short, the last by the loss of its host"
            engine.give_up(run, "lose", reason, "host")

    def rows_for(
        self, runs: list[RunRecord], *, is_thorough: bool = False
    ) -> dict[str | None, RunRecord]:
        """This host's rows, by ref, for runs that the cluster speaks of.

        `is_thorough` also looks among its own for those that were never retried.
        """
        known = sharing.with_refs(self._store, [run.ref or "" for run in runs])
        for run in runs:
            is_unusual = is_thorough or run.reopened or run.key or run.trigger != "enqueue"
            if is_unusual and run.ref not in known and (row := self._row_for(run, is_thorough)):
                known[run.ref], row.ref = row, run.ref
                sharing.set_ref(self._store.database, row)
        return known

    def row_named(self, job: str, name: str) -> RunRecord | None:
        run = RunRecord(0, job, "dependency", ref=names.split(name)[0])
        return self.rows_for([run], is_thorough=True).get(run.ref)

    def give_up_flow(self, flow: Flow) -> None:
        """Leave a flow to the host that has taken it, whose records then replace this one's."""
        runs = self._store.select("id = ? AND +ref ISNULL", flow.id)
        going = (run for it in self._engine.allocations() for run in it.runs.values())
        for run in (*runs, *(run for run in going if run.flow == flow.id)):
            run.ref = names.ref_of(run, self._coordinator.me, flow)
            sharing.set_ref(self._store.database, run)
        self._engine.give_up_flow(flow, "stopped: another host has taken its flow over")

    def in_cluster(self, asked: list[str]) -> dict[str, RunRecord]:
        """Those of the runs with these names whose rows wait for the cluster."""
        rows = sharing.with_refs(self._store, [names.split(name)[0] for name in asked]).values()
        waiting = {names.name_of(run): run for run in rows if run.state in WAITING}
        return {name: run for name in asked if (run := waiting.get(name)) and run.in_cluster}

    def close_ended(self, ended: list[str]) -> None:
        """End runs that are over elsewhere. If word of how they ended comes, it replaces this."""
        for run in self.in_cluster(ended).values() if ended else ():
            reason = "it has already ended on another host, and the result is not known here"
            self._engine.give_up(run, "skip", reason, "cluster")

    def take_back_results(self, job: str, refused: list[list[Any]]) -> None:
        """Undo runs that ended here after the lease. Each has its body, if it has still to end."""
        event = "results refused: the runs were given to another host"
        self._engine.log("warning", event, job=job, runs=len(refused))
        items = [item for item in refused if item[1]]
        open_runs = list(map(partial(_run_from, job), items, _read_bodies(items)))
        known = self.rows_for(open_runs)
        for again in open_runs:
            run = known.get(again.ref)
            if not (run and run.state in FINAL and run.reopened == again.reopened):
                continue
            if self._is_awaited(run):
                records.take_row(again, run)
                again.in_cluster = True
                sharing.adopt(self._store, again)
                self._engine.import_runs([Reported(again, "ready")], "cluster")
            else:
                sharing.forget(self._store, run)

    def check_published(self) -> None:
        """Ask which runs have ended, since this host has missed some results."""
        for job, runs in sharing.published(self._store):
            self._coordinator.outgoing.append(FindEnded(job, [names.join(*run) for run in runs]))
            self._replication.store_outgoing()

    def recall(self) -> None:
        """Publish all runs again, after lost writes. Those of an earlier id get new refs."""
        me = self._coordinator.me
        for _, runs in sharing.published(self._store):
            former = [ref for ref, _ in runs if names.origin_of(ref) not in ("", me)]
            rows = sharing.with_refs(self._store, former).values()
            if unretried := [run for run in rows if not run.reopened]:
                self._replication.withdraw(unretried)
        self._replication.unpublished.update(sharing.recall(self._store))

    def admit(self, entries: list[Any], jobs: Container[str]) -> None:
        """Turn what other programs have added to the inbox into runs, or set it aside."""
        lifetime = self._engine.settings.history_max_age
        for entry_id, pairs in entries:
            fields = dict(zip(pairs[::2], pairs[1::2], strict=True)) if pairs else {}
            try:
                run = self._from_inbox(entry_id, fields, jobs)
                entry = _new_entry(run, run.due, f"x/{entry_id}")
                message = Admit(entry_id, run.job, entry, lifetime, "")
            except (ScheddError, ValueError) as error:
                problem = str(error).encode(errors="backslashreplace").decode()[:300]
                self._engine.log("error", "inbox entry rejected", entry=entry_id, problem=problem)
                message = Admit(entry_id, "", (), lifetime, problem)
            self._coordinator.outgoing.append(message)

    def _from_inbox(self, entry_id: str, fields: dict[str, str], jobs: Container[str]) -> RunRecord:
        name, data, key = fields.get("job", ""), fields.get("data"), fields.get("id") or None
        if unknown := fields.keys() - _INBOX_FIELDS:
            known = ", ".join(_INBOX_FIELDS)
            raise ValueError(f"unknown field {min(unknown)[:50]!r}: the fields are {known}")
        if name not in jobs:
            raise ValueError(f"no host has a job {name[:250]!r}")
        priority, per_key = (_whole_number(fields, field) for field in ("priority", "per_key"))
        delay, debounce = (
            parse_duration(fields[field]) if field in fields else None
            for field in ("delay", "debounce")
        )
        unique = kinds.boolean.read(fields.get("unique", "no"), "")
        own = check_options(
            unique=unique, debounce=debounce, limit_key=fields.get("key"), per_key=per_key
        )
        check_unique(own, 1, key)
        request = check_enqueue(
            name,
            [data],
            time_of(entry_id),
            priority=priority or 0,
            delay=delay,
            key=key,
            debounce=debounce,
        )
        run = RunRecord(
            0, name, "enqueue", request.priority, data=data, key=key, options=own.text()
        )
        run.created, run.due = self._engine.now, request.due or 0.0
        run.ref = f"x/{entry_id}"
        return run

    def _merge(self, run: RunRecord, ref: str) -> None:
        """Let an equal run that waits in the shared queue stand for a new one."""
        if run.state not in WAITING:
            return
        if (equal := sharing.with_refs(self._store, [ref]).get(ref)) is None:
            equal, run.ref = run, ref
            sharing.set_ref(self._store.database, run)
        else:
            if equal.owner != run.owner:  # the same user enqueued it on another host
                sharing.set_owner(self._store.database, equal, run.owner)
            if run.own.debounces and equal.in_cluster and equal.due < run.due:
                equal.due = run.due
                later = Reported(equal, "retrying" if equal.attempt else "delayed")
                self._engine.import_runs([later], "cluster")
            self._engine.give_up(run, "skip", MERGED.format(equal.id), "cluster")
        if run.id in self.equals:
            self.equals[run.id] = equal.id

    def _lease_untried(self, taken: list[list[str]], bodies: list[list[Any]]) -> bool:
        """Take back runs that are all as this host published them, without reading their rows."""
        own = f"{self._coordinator.me}/"
        ids = [
            int(item[0].removeprefix(own))
            for item, fields in zip(taken, bodies, strict=True)
            if item[0].startswith(own) and item[1][0] != "!" and not fields[_ATTEMPT]
        ]
        return len(ids) == len(taken) and sharing.take_back(self._store.database, ids)

    def _forget_flows(self, runs: list[RunRecord]) -> None:
        """A run from the queue begins a new flow with each attempt, wherever that is."""
        for run in runs:
            self._store.flows.remove(run.id)
        sharing.unlink_runs(self._store.database, runs)

    def _row_for(self, run: RunRecord, is_thorough: bool) -> RunRecord | None:
        """The row of a run that is not stored under its ref."""
        head, _, rest = (run.ref or "").partition("/")
        if head == "f":
            host, _, number = rest.partition("/")[2].partition("/")
            return self._store.get(int(number)) if host == self._coordinator.me else None
        if (run.reopened or is_thorough) and head == "s":
            return sharing.own_slot(self._store, run.job, int(rest.rpartition("/")[2]))
        if (run.reopened or is_thorough) and head == self._coordinator.me:
            return self._store.get(int(rest))
        # One that has just been given the same key would be told to stand for this run anyway.
        equal = self._store.with_key(run.job, run.key) if run.key else None
        is_equal = equal and equal.owner is None and (equal.ref or "").startswith("p/")
        return equal if is_equal and run.reason_code != "cancel" else None

    def _hold_back(self, runs: list[RunRecord]) -> None:
        for run in runs:
            run.ref = None
        sharing.publish(self._store.database, runs)
        if runs and runs[0].job not in self._refused:
            self._refused.add(runs[0].job)
            self._store.database.set_fact("cluster_refused", sorted(self._refused))

    def _put(self, job: str, runs: list[RunRecord]) -> None:
        me, skew = self._coordinator.me, self._coordinator.skew
        if begun := [run for run in runs if run.flow]:
            self._forget_flows(begun)
        if tried := [it for it in runs if it.ref and it.finished and _was_tried(it)]:
            self._report(job, tried)
        entries: list[QueueEntry | KeyedEntry] = []
        awaited = []
        for run in runs:
            due = run.due and run.due - skew
            if run.ref:
                entries.append(queue_entry(run, due, "back"))
            else:
                head = "p/" if run.key or run.own.unique else ""
                run.ref, run.reopened = f"{head}{me}/{run.id}", 0
                entries.append(_new_entry(run, due, "u" + run.ref[1:]))
            if self._is_awaited(run):
                awaited.append(run)
            else:
                self._store.discard(run)
        sharing.publish(self._store.database, awaited)
        lifetime = self._engine.settings.history_max_age
        self._coordinator.outgoing.append(Put(job, entries, lifetime))

    def _report(self, job: str, runs: list[RunRecord]) -> None:
        reports = []
        for run, record in zip(runs, self._replication.waiting_records(runs), strict=True):
            origin = names.origin_of(name := names.name_of(run))
            recipient = "" if origin == self._coordinator.me else origin
            reports.append(OpenRecord(name, record, recipient, _is_anyones(run)))
        self._coordinator.outgoing.append(Report(job, reports))

    def _is_awaited(self, run: RunRecord) -> bool:
        """Whether this host keeps a row for the run while it is in the shared queue."""
        origin, coordinator = names.origin_of(run.ref or ""), self._coordinator
        return origin == coordinator.me or origin in coordinator.former_ids or _is_anyones(run)


def _whole_number(fields: dict[str, str], name: str) -> int | None:
    if name in fields and not re.fullmatch(r"[-+]?[0-9]{1,20}", fields[name]):
        raise ValueError(f"A {name} is a whole number.")
    return int(fields[name]) if name in fields else None


def _was_tried(run: RunRecord) -> bool:
    return bool(run.attempt or run.wait_until or run.reason_code == "snoozed")


def _is_anyones(run: RunRecord) -> bool:
    """Whether any host may be waiting for the run, and not only the one that accepted it."""
    return bool(run.key or run.reopened or (run.options and run.own.unique))


def queue_entry(run: RunRecord, due: float, how: Literal["new", "back"]) -> QueueEntry:
    return QueueEntry(names.name_of(run), run.priority, due, _body(run), how)


def _new_entry(run: RunRecord, due: float, own_ref: str) -> QueueEntry | KeyedEntry:
    if run.key:
        entry_ref, alias = names.key_ref(run), run.own.alias or ""
        return KeyedEntry(entry_ref, run.priority, due, _body(run), "keyed", own_ref, alias)
    entry = queue_entry(run, due, "new")
    return entry._replace(name=own_ref) if run.own.unique else entry


def _body(run: RunRecord) -> str:
    """A host with 0.1.0 reads exactly the fields of a run with no options."""
    fields = run.priority, run.data, run.key, run.attempt, run.retried, run.losses
    if not run.options:
        return json.dumps((*fields, run.created))
    own, rules = run.own, ""
    if own.unique or own.limit_key:  # as options.lua reads them
        key = hashlib.sha256(own.limit_key.encode()).hexdigest()[:32] if own.limit_key else ""
        rules = f"#{own.digest(run.data) or ''},{own.debounces:d},{key},{own.per_key}"
    return json.dumps((*fields, run.options, rules, run.created))


def _read_bodies(items: list[list[str]]) -> list[list[Any]]:
    """The fields of each [name, body, ...]. One call of the parser is much quicker than many."""
    bodies: list[list[Any]] = json.loads(f"[{','.join([item[1].lstrip('!') for item in items])}]")
    return bodies


def _run_from(job: str, item: list[str], fields: list[Any]) -> RunRecord:
    priority, data, key, attempt, retried, losses, *more, created = fields
    cut_short = item[1].index("[")  # a "!" for each
    run = RunRecord(0, job, "enqueue", priority, None, data, attempt + cut_short, retried)
    run.key, run.created, run.losses = key, created, losses + cut_short
    run.ref, run.reopened = names.split(item[0])
    run.options = more[0] if more else None
    return run
