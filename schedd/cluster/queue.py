"""The shared queue. An enqueued run is stored here first, and then lent to the cluster.

It stays in the history of the host that took it in, its origin, until word of its end comes back.
Any other host has a row for it only while it runs it.
"""

import json
from collections.abc import Container
from typing import Any

from schedd.config.data import check_data
from schedd.config.units import parse_duration
from schedd.engine import records
from schedd.engine.state import Engine, Fleet
from schedd.errors import ScheddError
from schedd.model import URGENT, Run
from schedd.store import sharing
from schedd.store.ledger import Ledger

_RUNS_A_TURN = 2000
_INBOX_FIELDS = {"job", "data", "priority", "delay", "id"}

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
            is_local = name.startswith("@") or (entry and not engine.fleet_of(entry.job))
            runs = [] if is_local else sharing.lendable(self._ledger, name, _RUNS_A_TURN)
            if len(runs) < _RUNS_A_TURN:
                self._fleet.stirred.remove(name)
            if runs:
                self._put(name, runs)

    def borrow(self, name: str, taken: list[list[str]]) -> None:
        known = sharing.with_refs(self._ledger, [ref for ref, _ in taken])
        kept = []
        for ref, body in taken:
            text = body.lstrip("!")
            priority, data, key, attempt, retried, losses, created = json.loads(text)
            cut_short = len(body) - len(text)
            run = known.get(ref)
            if run is not None and run.id in self._engine.places:
                continue
            is_new = run is None or run.state != "waiting"
            if run is None or is_new:
                key = None if key and self._ledger.with_key(name, key) else key
                run = Run(self._ledger.reserve(1), name, "enqueue", priority, data=data, key=key)
                run.ref, run.created = ref, created
            run.attempt, run.retried, run.losses = attempt + cut_short, retried, losses + cut_short
            run.due = 0.0
            if is_new:
                self._ledger.add(run)
            else:
                kept.append(run)
        self._ledger.save(kept)
        self._engine.stir(name)

    def close_duplicates(self, refs: list[str]) -> None:
        for run in sharing.with_refs(self._ledger, refs).values():
            if run.state == "waiting":
                reason = "a run with this id has already ended, on another host"
                records.close_unrun(self._engine, run, "skipped", reason)

    def admit(self, entries: list[Any], jobs: Container[str]) -> None:
        """Turn what other programs have added to the inbox into runs, or set it aside."""
        lifetime = self._engine.settings.history_max_age
        for entry_id, pairs in entries:
            fields = dict(zip(pairs[::2], pairs[1::2], strict=True)) if pairs else {}
            try:
                run = self._from_inbox(entry_id, fields, jobs)
                outcome = run.job, _entry(run, "keyed" if run.key else "new"), lifetime, ""
            except (ScheddError, ValueError) as error:
                problem = ascii(str(error))[1:-1][:300]
                self._engine.log("error", "inbox entry rejected", entry=entry_id, problem=problem)
                outcome = "", [], lifetime, problem
            self._fleet.operations.append(["admit", entry_id, *outcome])

    def _from_inbox(self, entry_id: str, fields: dict[str, str], jobs: Container[str]) -> Run:
        name, data, key = fields.get("job", ""), fields.get("data"), fields.get("id")
        if unknown := fields.keys() - _INBOX_FIELDS:
            raise ValueError(f"unknown field {min(unknown)[:50]!r}")
        if name not in jobs:
            raise ValueError(f"no host has a job {name[:250]!r}")
        if data is not None:
            check_data(data)
        if key is not None and len(key.encode()) > 1000:
            raise ValueError("an id is at most 1,000 bytes long")
        if abs(priority := int(fields.get("priority", 0))) >= URGENT:
            raise ValueError(f"a priority is between {1 - URGENT} and {URGENT - 1}")
        run = Run(0, name, "enqueue", priority, data=data, key=key, created=self._engine.now)
        if "delay" in fields:
            run.due = int(entry_id.partition("-")[0]) / 1000 + parse_duration(fields["delay"])
        run.ref = f"k/{name}/{key}" if key else f"x/{entry_id}"
        return run

    def _put(self, name: str, runs: list[Run]) -> None:
        entries, ours = [], []
        for run in runs:
            how = "back" if run.ref else "keyed" if run.key and not run.attempt else "new"
            if how != "back":
                run.ref = f"k/{name}/{run.key}" if how == "keyed" else f"{self._fleet.me}/{run.id}"
            entries.append(_entry(run, how))
            if run.key or origin_of(run.ref or "") == self._fleet.me:
                ours.append(run)
            else:
                self._ledger.discard(run)
        sharing.lend(self._ledger.database, ours)
        lifetime = self._engine.settings.history_max_age
        self._fleet.operations.append(["put", name, entries, lifetime])


def _entry(run: Run, how: str) -> list[object]:
    body = run.priority, run.data, run.key, run.attempt, run.retried, run.losses, run.created
    return [run.ref, run.priority, run.due, json.dumps(body), how]
