"""The shared queue. An enqueued run is stored here first, and then lent to the cluster.

It stays in the history of the host that took it in, its origin, until word of its end comes back.
Any other host has a row for it only while it runs it.
"""

import json
import re
from collections.abc import Container
from typing import Any

from schedd.config.data import check_data
from schedd.config.units import parse_duration
from schedd.engine import outcomes, records
from schedd.engine.state import Engine, Fleet
from schedd.errors import ScheddError
from schedd.model import FINAL, URGENT, Run
from schedd.store import sharing
from schedd.store.ledger import Ledger

_RUNS_A_TURN = 2000
_TAKEOVERS = 2  # besides `retries`: the run may be what brings its hosts down
_INBOX_FIELDS = ("job", "data", "priority", "delay", "id")

# A ref is "HOST/ID", or starts with one of these and a "/": "k" for a run with a key, "x" for one
# from the inbox, "s" for a slot, and "o" for the note of an outage.


def origin_of(ref: str) -> str:
    """Empty if no one host is known to be waiting for it."""
    head = ref.partition("/")[0]
    return head if len(head) > 1 else ""


class Queue:
    def __init__(self, engine: Engine, fleet: Fleet, ledger: Ledger) -> None:
        self._engine, self._fleet, self._ledger = engine, fleet, ledger

    def lend(self) -> None:
        """Also gives back what was borrowed and not started, and runs that are to be retried."""
        engine = self._engine
        for name in self._fleet.stirred - self._fleet.verdicts.keys():
            entry = engine.jobs.get(name)
            is_local = not engine.fleet_of(entry.job) if entry else name.startswith("@")
            runs = [] if is_local else sharing.lendable(self._ledger, name, _RUNS_A_TURN)
            if len(runs) < _RUNS_A_TURN:
                self._fleet.stirred.remove(name)
            if runs:
                self._put(name, runs)

    def borrow(self, name: str, taken: list[list[str]]) -> None:
        engine, ledger = self._engine, self._ledger
        known = sharing.with_refs(ledger, [ref for ref, _ in taken])
        retries = engine.jobs[name].job.retries if name in engine.jobs else 0
        kept = []
        for ref, body in taken:
            given, run = _run_from(name, ref, body), known.get(ref)
            if run and run.id in engine.places:
                continue
            if run and run.state == "cancelled" and (run.finished or 0) >= given.created:
                self._fleet.closed.append(run)  # while it was on its way here
                continue
            if run and run.state == "waiting":
                run.attempt, run.retried, run.losses = given.attempt, given.retried, given.losses
                run.due = 0.0
                kept.append(run)
            else:
                run = given
                sharing.add_copy(ledger, run)
            if body.startswith("!") and run.losses > _TAKEOVERS + retries:
                self._give_up(run)
        ledger.save(kept)
        engine.stir(name)

    def close_ended(self, refs: list[str]) -> None:
        """If word of how they ended comes after all, it replaces this."""
        for run in sharing.with_refs(self._ledger, refs).values():
            if run.state == "waiting":
                reason = "it has already ended on another host, and the result is not known here"
                records.close_unrun(self._engine, run, "skipped", reason)

    def take_back_results(self, name: str, refused: list[list[Any]]) -> None:
        """Runs that ended here after the lease. Each has its body, if it has still to end."""
        event = "results refused: the runs were given to another host"
        self._engine.log("warning", event, job=name, runs=len(refused))
        known = sharing.with_refs(self._ledger, [ref for ref, _ in refused])
        for ref, body in refused:
            if body and (run := known.get(ref)) and run.state in FINAL:
                sharing.forget(self._ledger, run)
                if self._is_ours(run):
                    again = _run_from(name, ref, body)
                    again.id, again.key, again.owner, again.due = run.id, run.key, run.owner, -1.0
                    self._ledger.add(again)

    def check_keyed(self) -> None:
        """Their results come as events, some of which this host has missed."""
        for name, refs in sharing.lent_with_keys(self._ledger.database):
            self._fleet.operations.append(["over", name, refs])

    def admit(self, entries: list[Any], jobs: Container[str]) -> None:
        """Turn what other programs have added to the inbox into runs, or set it aside."""
        lifetime = self._engine.settings.history_max_age
        for entry_id, pairs in entries:
            fields = dict(zip(pairs[::2], pairs[1::2], strict=True)) if pairs else {}
            try:
                run = self._from_inbox(entry_id, fields, jobs)
                outcome = run.job, _entry(run, "keyed" if run.key else "new"), lifetime, ""
            except (ScheddError, ValueError) as error:
                problem = str(error).encode(errors="backslashreplace").decode()[:300]
                self._engine.log("error", "inbox entry rejected", entry=entry_id, problem=problem)
                outcome = "", [], lifetime, problem
            self._fleet.operations.append(["admit", entry_id, *outcome])

    def _from_inbox(self, entry_id: str, fields: dict[str, str], jobs: Container[str]) -> Run:
        name, data, key = fields.get("job", ""), fields.get("data"), fields.get("id") or None
        if unknown := fields.keys() - _INBOX_FIELDS:
            known = ", ".join(_INBOX_FIELDS)
            raise ValueError(f"unknown field {min(unknown)[:50]!r}: the fields are {known}")
        if name not in jobs:
            raise ValueError(f"no host has a job {name[:250]!r}")
        if data is not None:
            check_data(data)
        if key is not None and (len(key) > 1000 or not key.isprintable()):
            raise ValueError("an id is printable text of at most 1,000 characters")
        priority = fields.get("priority", "0")
        if not re.fullmatch(r"[-+]?[0-9]{1,10}", priority) or abs(int(priority)) >= URGENT:
            raise ValueError(f"a priority is a whole number from {1 - URGENT} to {URGENT - 1}")
        added = int(entry_id.partition("-")[0]) / 1000
        run = Run(0, name, "enqueue", int(priority), data=data, key=key, created=self._engine.now)
        if "delay" in fields:
            run.due = added + parse_duration(fields["delay"])
        run.ref = f"k/{name}/{key}" if key else f"x/{entry_id}"
        return run

    def _put(self, name: str, runs: list[Run]) -> None:
        entries, ours = [], []
        for run in runs:
            how = "back" if run.ref else "keyed" if run.key and not run.attempt else "new"
            if how != "back":
                run.ref = f"k/{name}/{run.key}" if how == "keyed" else f"{self._fleet.me}/{run.id}"
            run.due = run.due and run.due - self._fleet.skew
            entries.append(_entry(run, how))
            if self._is_ours(run):
                ours.append(run)
            else:
                self._ledger.discard(run)
        sharing.lend(self._ledger.database, ours)
        lifetime = self._engine.settings.history_max_age
        self._fleet.operations.append(["put", name, entries, lifetime])

    def _is_ours(self, run: Run) -> bool:
        return bool(run.key) or origin_of(run.ref or "") == self._fleet.me

    def _give_up(self, run: Run) -> None:
        reason = f"{run.losses} attempts were cut short, the last by the loss of its host"
        records.close_waiting(self._engine, [run], "lost", reason)
        if entry := self._engine.jobs.get(run.job):
            outcomes.follow_up(self._engine, entry, [(run, None)])


def _run_from(job: str, ref: str, body: str) -> Run:
    text = body.lstrip("!")
    cut_short = len(body) - len(text)
    priority, data, key, attempt, retried, losses, created = json.loads(text)
    run = Run(0, job, "enqueue", priority, data=data, ref=ref, key=key, created=created)
    run.attempt, run.retried, run.losses = attempt + cut_short, retried, losses + cut_short
    return run


def _entry(run: Run, how: str) -> list[object]:
    body = run.priority, run.data, run.key, run.attempt, run.retried, run.losses, run.created
    return [run.ref, run.priority, run.due, json.dumps(body), how]
