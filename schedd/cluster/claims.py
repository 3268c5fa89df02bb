"""Winning slots. All hosts ask for each one, and the first to ask has it."""

import json
import math
from typing import Any

from schedd.cluster.coordinator import LOOK_DELAY, RedisCoordinator, timetable_keys
from schedd.cluster.messages import (
    JOBS_AN_EXCHANGE,
    ClaimSlot,
    CloseSchedule,
    DisownSlot,
    Message,
    RestoreCursors,
)
from schedd.config.job import Job
from schedd.engine.actions import Reported
from schedd.engine.api import Engine
from schedd.engine.events import Origin
from schedd.model import SCHEDULE_CHANGED, RunRecord
from schedd.store import sharing
from schedd.store.database import RESTORED_REASON
from schedd.store.runs import RunStore

_RECOVERY_SECONDS = 0.25
_LOOK_AGAIN_SECONDS = 10.0
_UNTAKEN = "it is drained, and no other host has taken the slot yet"
_DOUBTFUL = "Redis lost its record of which slots had run, and another host may have run them"


class Claims:
    def __init__(self, engine: Engine, coordinator: RedisCoordinator, store: RunStore) -> None:
        self._engine, self._coordinator, self._store = engine, coordinator, store
        self._in_outage = sharing.jobs_in_outage(store.database)
        self._noted_until: dict[str, float] = {}
        self._restored: float = store.database.fact("cluster_restored", 0.0)
        self.asked: set[str] = set()

    def due(self) -> list[Message]:
        engine = self._engine
        claims: list[Message] = []
        for name in self._coordinator.claiming.pop(engine.now, JOBS_AN_EXCHANGE):
            state, schedule = engine.job_state(name), engine.timetable(name)
            if state and schedule and (slot := state.next_slot):
                if slot < engine.now:  # after downtime, all that passed at once
                    slot = max(slot, schedule.previous(engine.now) or 0)
                cursor = int(state.cursor)
                claim = ClaimSlot(name, slot, cursor, state.next_slot, engine.is_drained)
                if slot > claim.first and (job := engine.job(name)):
                    claim = claim._replace(keys=timetable_keys(job))
                claims.append(claim)
                self.asked.add(name)
        return claims

    def apply(self, claim: ClaimSlot, result: dict[str, Any]) -> None:
        name, slot = claim.job, claim.slot
        self.asked.discard(name)
        if not (claim.only_looks and result["cursor"] < claim.first):
            self._drop_outage_record(name)
        job, state = self._engine.job(name), self._engine.job_state(name)
        if result.get("won") and (slot <= state.cursor if job and state else claim.keys):
            self._record_overtaken(claim, result.get("after", claim.own_cursor))
            return self._engine.replan(name) if job else None
        if not (job and state and self._coordinator.shares(job)) or state.owned_until:
            if result.get("won"):
                self._coordinator.outgoing.append(DisownSlot(name, slot))
            return
        # A cursor beyond our slot may be from a host with another version of the schedule.
        known_until = min(result["cursor"], slot)
        if result.get("host") and result["cursor"] == known_until > state.cursor:
            sharing.note_claimant(self._store, name, known_until, result["host"])
        if result.get("won"):
            state.owned_until = slot
        self._engine.replan(name, known_until)
        if claim.only_looks:
            if self._engine.is_drained and (state.next_slot or math.inf) <= slot:
                self._note_untaken(name)
        elif result.get("must_wait"):  # for the other hosts to restore their cursors
            self._coordinator.claiming.set(name, self._engine.now + _RECOVERY_SECONDS)
        elif state.paused_at is None:
            if result.get("won") and state.cursor < self._restored:  # Redis may be as old a copy
                self._engine.miss_slots(name, self._restored, RESTORED_REASON)
            if "doubtful_until" in result:
                self._engine.miss_slots(name, result["doubtful_until"], _DOUBTFUL)

    def close(self, closed: CloseSchedule, result: dict[str, Any]) -> None:
        """Record the slots of a dropped schedule that no host has taken."""
        self._drop_outage_record(closed.job)
        span = result and _slots(
            closed.job, closed.keys, result["after"], result["last"], closed.run_slot
        )
        if span:
            span.reason_code = closed.code
            span.reason = _DOUBTFUL if result["is_doubtful"] else closed.reason
            # Each host that removes the job records them for itself, as the cursor has not moved.
            self._record(span, "cluster" if closed.is_removed else "host")

    def restore(self, peers: list[str], *, was_in_touch: bool) -> None:
        """Tell a Redis that has lost writes which slots this host knows to be taken."""
        engine, cursors = self._engine, {}
        for name in engine.job_names():
            job, state = engine.job(name), engine.job_state(name)
            if job and state and job.schedule and self._coordinator.shares(job):
                cursors[name] = int(max(state.cursor, state.owned_until))
        self._coordinator.outgoing.append(RestoreCursors(cursors, peers, was_in_touch))

    def owns_any(self) -> bool:
        return bool(self.asked or self._with_slots())

    def note_outage(self, reason: str) -> None:
        """Say in the history which slots are passing, until it is known what became of them."""
        engine, claiming = self._engine, self._coordinator.claiming
        for name in filter(engine.job, self.asked):
            claiming.set(name, engine.now)
        self.asked.clear()
        for name in claiming.pop(engine.now, JOBS_AN_EXCHANGE):
            self._note(name, reason)

    def ask_again(self) -> None:
        for name in filter(self._engine.job, {*self._noted_until, *self._with_slots()}):
            self._engine.replan(name)

    def _record_overtaken(self, claim: ClaimSlot, after: int) -> None:
        """Account for slots that this host learns it has won only after the schedule changed."""
        span = _slots(claim.job, claim.keys, after, claim.slot) if claim.keys else None
        run = span or RunRecord(0, claim.job, "schedule", slot=claim.slot)
        run.reason_code, run.reason = "removed", SCHEDULE_CHANGED
        self._record(run, "host")

    def _record(self, run: RunRecord, origin: Origin) -> None:
        """Store slots that did not run, of a job that this host may no longer have."""
        report = Reported(run, "skipped" if run.reason_code == "paused" else "missed")
        if self._engine.job(run.job):
            return self._engine.import_skipped(report, origin)
        run.id = self._store.reserve(1)
        run.created = run.finished = self._engine.now
        self._engine.import_runs([report], origin)

    def _with_slots(self) -> list[str]:
        states = map(self._engine.job_state, self._engine.job_names())
        return [state.name for state in states if state and state.owned_until]

    def _drop_outage_record(self, name: str) -> None:
        """Drop the stand-in for the job's slots, once a true record of them is sure to come."""
        if name in self._in_outage:
            sharing.forget_outage(self._store, f"o/{name}")
            self._in_outage.remove(name)
            self._noted_until.pop(name, None)

    def _note_untaken(self, name: str) -> None:
        now = self._engine.now
        if name not in self._in_outage:  # the cursor may have moved since a look that noted nothing
            self._noted_until.pop(name, None)
        self._note(name, _UNTAKEN, LOOK_DELAY)
        self._coordinator.claiming.bring_forward(name, now + _LOOK_AGAIN_SECONDS)

    def _note(self, name: str, reason: str, delay: float = 0.0) -> None:
        now, schedule = self._engine.now - delay, self._engine.timetable(name)
        if schedule is None or (state := self._engine.job_state(name)) is None:
            return
        if name in self._in_outage and name not in self._noted_until:  # by an earlier daemon
            known = sharing.with_refs(self._store, [f"o/{name}"]).values()
            self._noted_until[name] = max([state.cursor, *(run.last_slot or 0 for run in known)])
        after = self._noted_until.setdefault(name, state.cursor)
        if (first := schedule.next_after(after)) and first <= now:
            run = RunRecord(0, name, "schedule", slot=first, state="missed", created=now)
            run.ref, run.finished = f"o/{name}", now
            run.reason_code, run.reason = "outage", f"not started on this host: {reason}"
            run.count, run.last_slot = schedule.count(after, now)[0], schedule.previous(now)
            sharing.note_outage(self._store, run)
            self._in_outage.add(name)
            self._noted_until[name] = now
        if following := schedule.next_after(max(now, after)):
            self._coordinator.claiming.set(name, following + delay)


def _slots(name: str, keys: str, after: int, last: int, run_slot: int = 0) -> RunRecord | None:
    """A record for the slots in this span of a schedule that the job had, if there are any."""
    schedule = Job(name, "", json.loads(keys)).timetable
    schedule = schedule and schedule.with_counted(run_slot)
    if schedule is None or not (first := schedule.next_after(after)) or first > last:
        return None
    run = RunRecord(0, name, "schedule", slot=first)
    run.last_slot, run.count = schedule.previous(last), schedule.count(after, last)[0]
    return run
