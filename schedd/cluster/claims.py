"""Winning slots. All hosts ask for each one, and the first to ask has it."""

from typing import Any

from schedd.engine import timing
from schedd.engine.state import Engine, Entry, Fleet
from schedd.model import Run
from schedd.store import sharing
from schedd.store.ledger import Ledger

_JOBS_AN_EXCHANGE = 2000


class Claims:
    def __init__(self, engine: Engine, fleet: Fleet, ledger: Ledger) -> None:
        self._engine, self._fleet, self._ledger = engine, fleet, ledger
        self._in_outage = sharing.jobs_in_outage(ledger.database)
        self._noted_until: dict[str, float] = {}
        self.asked: set[str] = set()

    def due(self) -> list[list[object]]:
        engine, operations = self._engine, []
        for name in self._fleet.claiming.pop(engine.now, _JOBS_AN_EXCHANGE):
            state, schedule = engine.jobs[name].state, timing.timetable(engine.jobs[name])
            if schedule and (slot := state.next_slot):
                if slot < engine.now:  # after downtime, all that passed at once
                    slot = max(slot, schedule.previous(engine.now) or 0)
                operations.append(["claim", name, slot, int(state.cursor)])
                self.asked.add(name)
        return operations

    def apply(self, name: str, slot: int, result: dict[str, Any]) -> None:
        engine = self._engine
        self.asked.discard(name)
        if name in self._in_outage:
            self._in_outage.remove(name)
            self._noted_until.pop(name, None)
            sharing.forget_outage(self._ledger, f"o/{name}")
        entry = engine.jobs.get(name)
        if entry is None or not engine.fleet_of(entry.job) or entry.state.owned_until:
            if result.get("won"):
                self._fleet.operations.append(["disown", name, slot])
            return
        known_until = min(result["cursor"], slot)
        if result.get("host") and result["cursor"] == known_until > entry.state.cursor:
            sharing.note_claimant(self._ledger, name, known_until, result["host"])
        # A cursor beyond our slot may be from a host with another version of the schedule.
        entry.state.cursor = max(entry.state.cursor, known_until)
        if result.get("won"):
            entry.state.owned_until = slot
        timing.plan(engine, entry)

    def note_outage(self, reason: str) -> None:
        """Say in the history which slots are passing, until it is known what became of them."""
        engine, claiming = self._engine, self._fleet.claiming
        for name in self.asked & engine.jobs.keys():
            claiming.set(name, engine.now)
        self.asked.clear()
        for name in claiming.pop(engine.now, _JOBS_AN_EXCHANGE):
            self._note(engine.jobs[name], reason)

    def ask_again(self) -> None:
        for name, entry in self._engine.jobs.items():
            if name in self._noted_until or entry.state.owned_until:
                timing.plan(self._engine, entry)

    def _note(self, entry: Entry, reason: str) -> None:
        name, now, schedule = entry.job.name, self._engine.now, timing.timetable(entry)
        if schedule is None:
            return
        after = self._noted_until.setdefault(name, entry.state.cursor)
        if (first := schedule.next_after(after)) and first <= now:
            run = Run(0, name, "schedule", slot=first, state="missed", created=now, finished=now)
            run.ref, run.reason = f"o/{name}", f"not started on this host: {reason}"
            run.count, run.last_slot = schedule.count(after, now)[0], schedule.previous(now)
            sharing.note_outage(self._ledger, run)
            self._in_outage.add(name)
            self._noted_until[name] = now
        if following := schedule.next_after(max(now, after)):
            self._fleet.claiming.set(name, following)
