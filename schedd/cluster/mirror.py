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
from schedd.engine import launches, outcomes, records, steering, timing
from schedd.engine.actions import Log
from schedd.engine.state import Engine, Fleet
from schedd.model import Run
from schedd.store import sharing
from schedd.store.ledger import Ledger

_SHARED = (
    *("ref", "host", "job", "trigger", "priority", "slot", "last_slot", "count", "state", "key"),
    *("attempt", "created", "started", "finished", "exit_code", "cpu", "memory", "result"),
    *("reason", "data"),
)
_outcome = attrgetter(*_SHARED)


def publish(engine: Engine, fleet: Fleet, host_name: str) -> None:
    closed, fleet.closed = fleet.closed, []
    for name, group in groupby(closed, attrgetter("job")):
        entry, runs = engine.jobs.get(name), list(group)
        is_shared = engine.fleet_of(entry.job) if entry else not name.startswith("@")
        told = [run for run in runs if run.ref or is_shared]
        if told:
            batch = [_record(fleet, host_name, run, run is told[-1]) for run in told]
            fleet.operations.append(["finish", name, batch])


def _record(fleet: Fleet, host_name: str, run: Run, is_last: bool) -> list[object]:
    how = "" if not run.ref else "cancelled" if run.state == "cancelled" else "queued"
    slot = run.last_slot or run.slot
    ref = run.ref or (f"s/{run.job}/{slot}" if slot else f"{fleet.me}/{run.id}")
    origin = origin_of(ref)
    succeeded = run.state == "succeeded"
    is_news = is_last or not (origin and succeeded and how)
    recipient = "" if origin == fleet.me else origin
    text = ""
    if is_news or recipient:
        # Without its data, a failed run could not be retried from another host.
        text = json.dumps([ref, host_name, *_outcome(run)[2:-1], None if succeeded else run.data])
    return [ref, how, text, recipient, is_news]


def hear(engine: Engine, fleet: Fleet, ledger: Ledger, entries: list[Any]) -> list[str]:
    """Apply entries of the event stream or the mailbox. Returns the jobs to cancel."""
    to_cancel = []
    for _, (kind, text, _, sender) in entries:
        if kind == "lost":
            _copy_loss(engine, fleet, ledger, json.loads(text))
        elif sender == fleet.me:
            continue
        elif kind == "ended":
            runs = [Run(0, **dict(zip(_SHARED, row, strict=False))) for row in json.loads(text)]
            with quietly(engine, fleet):
                _copy(engine, ledger, runs)
        elif kind == "cancel":
            to_cancel.append(json.loads(text)["job"])
        elif kind == "replace" and (order := json.loads(text)).get("host") == fleet.me:
            launches.stop_oldest(engine, order["job"], "replaced by a later slot, on another host")
    return to_cancel


@contextmanager
def quietly(engine: Engine, fleet: Fleet, *, alerting: bool = False) -> Iterator[None]:
    """The host where it happened has logged it, sent word of it, and told the cluster."""
    lists: list[list[Any]] = [fleet.closed, fleet.operations, [] if alerting else engine.notices]
    lengths, first_action = [len(it) for it in lists], len(engine.actions)
    yield
    for it, length in zip(lists, lengths, strict=True):
        del it[length:]
    if not alerting:
        added = engine.actions[first_action:]
        engine.actions[first_action:] = [it for it in added if not isinstance(it, Log)]


def _copy(engine: Engine, ledger: Ledger, runs: list[Run]) -> None:
    """The runs are all of one job."""
    entry = engine.jobs.get(runs[0].job)
    known = sharing.with_refs(ledger, [run.ref or "" for run in runs])
    copies = []
    for run in runs:
        own = known.get(run.ref)
        if own is not None and own.id in engine.places:
            if run.state == "cancelled":
                steering.cancel(engine, own, run.reason or "cancelled")
        elif own is not None and own.state in ("waiting", "lost") and own.state != run.state:
            if own.state == "lost":  # its host has come back with the truth
                ledger.totals[own.job, "open"] += 1
                ledger.totals[own.job, "kept"] -= 1
            run.id = own.id
            copies.append(run)
        elif own is None and entry and run.state in ("skipped", "missed") and run.slot:
            reason = run.reason or ""
            stretch = records.unrun(
                engine, entry, run.state, reason, run.slot, run.last_slot, run.count
            )
            stretch.host = run.host
            sharing.set_hosts(ledger.database, [stretch])
            if reason.startswith("overlap"):
                entry.state.overlaps += 1
        elif own is None and entry:
            run.id = ledger.reserve(1)
            if run.key and ledger.with_key(run.job, run.key):
                run.key = None
            ledger.add(run)
            copies.append(run)
            if run.slot:
                entry.state.stretch = entry.state.overlaps = 0
    if copies:
        sharing.set_hosts(ledger.database, copies)
        records.close(engine, copies)
        if entry:
            pace = entry.pace
            outcomes.follow_up(engine, entry, [(run, None) for run in copies])
            entry.pace = pace


def _copy_loss(engine: Engine, fleet: Fleet, ledger: Ledger, loss: dict[str, Any]) -> None:
    name, slot = loss["job"], loss["slot"]
    entry = engine.jobs.get(name)
    if entry is None or loss["host"] == fleet.me:
        return
    run = Run(0, name, "schedule", slot=slot, state="lost", created=engine.now, finished=engine.now)
    run.ref, run.host = f"s/{name}/{slot}", loss["name"]
    run.reason = f"claimed by {run.host}, which went silent"
    schedule = entry.job.timetable
    if schedule and (first := schedule.next_after(loss["after"])) and first < slot:
        run.slot, run.last_slot, run.count = first, slot, schedule.count(loss["after"], slot)[0]
    with quietly(engine, fleet, alerting=timing.has_turn(fleet, name)):
        _copy(engine, ledger, [run])
