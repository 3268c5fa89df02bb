"""Telling other hosts how runs ended, and copying their results into this host's history.

Commands then read a cluster's history as they do one host's. Of enqueued runs that succeeded,
all hosts hear of only the last in each batch, or every host would store every run.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from typing import Any

from schedd.cluster.queue import origin_of
from schedd.cluster.roll import Roll
from schedd.engine import health, launches, outcomes, records, steering, timing
from schedd.engine.actions import Log, Start
from schedd.engine.state import Engine, Entry, Fleet
from schedd.model import Run
from schedd.store import sharing
from schedd.store.ledger import Ledger

_SHARED = (
    *("ref", "host", "job", "trigger", "priority", "slot", "last_slot", "count", "state", "key"),
    *("attempt", "created", "started", "finished", "exit_code", "cpu", "memory", "result"),
    *("reason", "data"),
)
_outcome = attrgetter(*_SHARED[2:-1])
_UNRUN = ("skipped", "missed")
_RUNS_A_TURN = 1000


class Mirror:
    def __init__(self, engine: Engine, fleet: Fleet, ledger: Ledger, roll: Roll) -> None:
        self._engine, self._fleet, self._ledger, self._roll = engine, fleet, ledger, roll
        self.cancelling: dict[str, float] = ledger.database.fact("cluster_cancelling", {})

    def publish(self) -> None:
        engine, fleet = self._engine, self._fleet
        if own := [run.id for it in engine.actions if isinstance(it, Start) for run in it.runs]:
            sharing.mark_own(self._ledger.database, own, fleet.name)
        closed, fleet.closed = fleet.closed, []
        for name, group in groupby(closed, attrgetter("job")):
            entry = engine.jobs.get(name)
            is_shared = engine.fleet_of(entry.job) if entry else not name.startswith("@")
            if told := [run for run in group if run.ref or is_shared]:
                batch = [self._record(run, run is told[-1]) for run in told]
                for start in range(0, len(batch), _RUNS_A_TURN):
                    fleet.operations.append(["finish", name, batch[start : start + _RUNS_A_TURN]])

    def hear(self, entries: list[Any]) -> None:
        """Apply entries of the event stream or the mailbox."""
        for _, (kind, text, _, sender) in entries:
            if sender == self._fleet.me and kind != "lost":
                continue
            body = json.loads(text)
            if kind == "ended":
                with self.quietly():
                    self._copy([Run(0, **dict(zip(_SHARED, row, strict=False))) for row in body])
            elif kind in ("lost", "disowned"):
                self._copy_unreported(kind, body)
            elif kind == "passed":
                self._note_passed(body)
            elif kind == "cancel":
                self._cancel(body["job"], float(body["at"]) + self._fleet.skew)
            elif kind == "replace":
                reason = "replaced by a later slot, on another host"
                launches.stop_oldest(self._engine, body["job"], reason)

    def go_on_cancelling(self) -> None:
        for name, until in list(self.cancelling.items()):
            old = "job = ? AND state = 'waiting' AND created <= ? LIMIT ?"
            waiting = self._ledger.select(old, name, until, _RUNS_A_TURN)
            records.close_waiting(self._engine, waiting, "cancelled", steering.CANCELLED)
            if len(waiting) < _RUNS_A_TURN:
                del self.cancelling[name]
            self._ledger.database.set_fact("cluster_cancelling", self.cancelling)

    @contextmanager
    def quietly(self, *, alerting: bool = False) -> Iterator[None]:
        """The host where it happened has logged it, sent word of it, and told the cluster."""
        engine, fleet = self._engine, self._fleet
        lists: list[list[Any]] = [fleet.closed, fleet.operations]
        lists += [] if alerting else [engine.notices]
        lengths, first_action = [len(it) for it in lists], len(engine.actions)
        yield
        for it, length in zip(lists, lengths, strict=True):
            del it[length:]
        if not alerting:
            added = engine.actions[first_action:]
            engine.actions[first_action:] = [it for it in added if not isinstance(it, Log)]

    def _record(self, run: Run, is_last: bool) -> list[object]:
        fleet = self._fleet
        how = "" if not run.ref else "cancelled" if run.state == "cancelled" else "queued"
        slot = run.last_slot or run.slot
        ref = run.ref or (f"s/{run.job}/{slot}" if slot else f"{fleet.me}/{run.id}")
        origin, succeeded = origin_of(ref), run.state == "succeeded"
        is_news = is_last or not (origin and succeeded and how)
        recipient = "" if origin == fleet.me else origin
        if is_news and not run.created and (stored := self._ledger.get(run.id)):
            run.created = stored.created  # starting a run does not load it
        text = ""
        if is_news or recipient:
            # Without its data, a failed run could not be retried from another host.
            text = json.dumps([ref, fleet.name, *_outcome(run), None if succeeded else run.data])
        return [ref, how, text, recipient, is_news]

    def _cancel(self, name: str, until: float) -> None:
        """Word may come late, and is not about runs that were added since."""
        for run in steering.active_runs(self._engine, name):
            if run.reason is None and (self._ledger.get(run.id) or run).created <= until:
                steering.cancel(self._engine, run, steering.CANCELLED)
        self.cancelling[name] = until

    def _copy(self, runs: list[Run]) -> None:
        """The runs are all of one job."""
        engine, ledger, name = self._engine, self._ledger, runs[0].job
        entry = engine.jobs.get(name)
        known = sharing.with_refs(ledger, [run.ref or "" for run in runs])
        if slots := {run.last_slot or run.slot for run in runs if run.slot}:
            sharing.forget_claimants(ledger.database, name, slots)
        copies = []
        for run in runs:
            own = known.get(run.ref)
            if own is None:
                if entry and run.state in _UNRUN and run.slot:
                    self._copy_unrun(entry, run)
                elif entry:
                    sharing.add_copy(ledger, run)
                    copies.append(run)
            elif own.id in engine.places:
                if run.state == "cancelled":
                    steering.cancel(engine, own, run.reason or steering.CANCELLED)
            elif own.state == "waiting":
                run.id = own.id
                copies.append(run)
            elif _corrects(run, own):
                sharing.forget(ledger, own)
                run.id, run.key, run.owner = own.id, own.key, own.owner
                ledger.add(run)
                copies.append(run)
        if copies:
            sharing.set_hosts(ledger.database, copies)
            records.close(engine, copies)
        if entry and (ran := [run for run in copies if run.state not in _UNRUN]):
            outcomes.follow_up(engine, entry, [(run, None) for run in ran], is_own=False)
            if slots:
                entry.state.stretch = entry.state.overlaps = 0

    def _copy_unrun(self, entry: Entry, run: Run) -> None:
        engine, reason, span = self._engine, run.reason or "", (run.last_slot, run.count)
        stretch = records.unrun(engine, entry, run.state, reason, run.slot or 0, *span)
        if reason.startswith("overlap") and entry.job.timetable:
            health.note_overlap(engine, entry, stretch)
            self._ledger.save_state(entry.state)

    def _note_passed(self, span: dict[str, Any]) -> None:
        """Slots that no host claimed, and that a newcomer has moved the cursor over."""
        entry = self._engine.jobs.get(span["job"])
        if entry is None or (schedule := timing.timetable(entry)) is None:
            return
        after, last = max(span["after"], entry.state.cursor), span["last"]
        if (first := schedule.next_after(after)) and first <= last:
            reason = f"no host was there to run it, and {span['name']} got the job only later"
            slots = first, schedule.previous(last), schedule.count(after, last)[0]
            with self.quietly(alerting=True):
                records.unrun(self._engine, entry, "missed", reason, *slots)

    def _copy_unreported(self, kind: str, claim: dict[str, Any]) -> None:
        """Slots that a host claimed, and of which it will send no record."""
        name, slot, now = claim["job"], claim["slot"], self._engine.now
        run = Run(0, name, "schedule", slot=slot, state="lost", created=now, finished=now)
        run.ref, run.host = f"s/{name}/{slot}", claim["name"]
        schedule = entry.job.timetable if (entry := self._engine.jobs.get(name)) else None
        is_known = claim.get("host") == self._fleet.me or sharing.with_refs(self._ledger, [run.ref])
        if schedule is None or is_known or schedule.next_after(slot - 1) != slot:
            return
        if kind == "disowned":
            run.state = "skipped"
            run.reason = f"claimed by {run.host}, where the job was then changed or removed"
        else:
            after = claim["after"]
            run.reason = f"claimed by {run.host}, which went silent"
            if (first := schedule.next_after(after)) and first < slot:
                run.slot, run.last_slot, run.count = first, slot, schedule.count(after, slot)[0]
        with self.quietly(alerting=self._roll.speaks_for(name)):
            self._copy([run])


def _corrects(told: Run, own: Run) -> bool:
    """A silent host has come back with the truth, or a run was tried again. Not a mere repeat."""
    is_same = (told.state, told.finished) == (own.state, own.finished)
    return not is_same and (told.state != "cancelled" or own.state == "lost")
