"""The requests that add runs and wait for them: all that `enqueue_users` may do."""

import time
from functools import partial
from typing import Any

from schedd.config.data import check_data
from schedd.control.connection import MAX_ITEMS
from schedd.daemon.arguments import Arguments
from schedd.daemon.scheduler import Scheduler
from schedd.daemon.server import Answer, Peer
from schedd.engine import backlog
from schedd.errors import ScheddError
from schedd.model import FINAL, MAX_WAITING, URGENT, Run
from schedd.store import intake

_LONGEST_WAIT = 30.0
_BYTES_A_REPLY = 2 * 2**20
_REPLIED = [name for name in Run.__slots__ if name != "data"]


def enqueue(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> Answer:
    """job, items; priority, at or delay, key; client and serial, to make asking again harmless.

    `items` holds each run's data as JSON text, or null. With `more`, they are put aside for the
    next request on this connection, and all are added with the last one or not at all. The reply
    is {"first": id, "added": bool}, and the runs' ids are consecutive.
    """
    engine, ledger, database = scheduler.engine, scheduler.ledger, scheduler.database
    name, items = arguments.required("job", str), arguments.required("items", list)
    if not peer.is_admin and not scheduler.may_enqueue(peer.uid, name):
        raise ScheddError(
            f'Permission denied: no job "{name}" has uid {peer.uid} in its enqueue_users.'
        )
    if not (scheduler.cluster and name in scheduler.cluster.roll):
        scheduler.entry(name)
    if name.startswith("@"):
        raise ScheddError(f'"{name}" is built in, and takes runs only from the daemon.')
    batch = f"/{id(peer)}"
    try:
        _check_items(items)
        first = _first_run(scheduler, peer, name, arguments)
        count = len(items) + (intake.size_of(database, batch) if peer.on_leave else 0)
        if first.key is not None and count != 1:
            raise ScheddError("An id names one run, so it cannot be given to several.")
        receipt = _receipt(peer, arguments)
        known = intake.receipt(database, *receipt) if receipt else None
        if known is None and first.key is not None and (run := ledger.with_key(name, first.key)):
            return {"first": run.id, "added": False}
        if known is None:
            _check_room(scheduler, name, count)
    except ScheddError:
        _abandon(scheduler, peer, batch)
        raise
    is_last = not arguments.optional("more", bool)
    if known is not None:
        if not is_last:
            return None
        first.id = known
    elif is_last and not peer.on_leave:
        first.id = ledger.reserve(count)
        ledger.add_like(first, items)
        engine.stir(name)
    else:
        intake.put_aside(database, batch, items)
        peer.on_leave = partial(intake.abandon, database, batch)
        if not is_last:
            return None
        peer.on_leave = None
        first.id = ledger.reserve(count)
        intake.accept(ledger, batch, first)
        scheduler.is_unpacking = True
    if receipt and known is None:
        intake.give_receipt(database, *receipt, first)
    while scheduler.is_unpacking and intake.holds_from(database, name, first.id):
        yield None
    return {"first": first.id, "added": True}


def trigger(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> int:
    """job; client and serial. The reply is the run's id."""
    entry = scheduler.entry(arguments.required("job", str))
    if not entry.job.enabled:
        raise ScheddError(
            f'Job "{entry.job.name}" has enabled = false. Enable it, or try it with run-once.'
        )
    receipt = _receipt(peer, arguments)
    if receipt and (known := intake.receipt(scheduler.database, *receipt)):
        return known
    _check_room(scheduler, entry.job.name, 1)
    run = backlog.add(scheduler.engine, entry, "manual")
    if receipt:
        intake.give_receipt(scheduler.database, *receipt, run)
    return run.id


def wait(scheduler: Scheduler, peer: Peer, arguments: Arguments) -> Answer:
    """first, count, timeout. Replies when those runs are all final, or at the timeout.

    The reply is {"unfinished": number, "runs": [...], "count": number}. Once none is unfinished,
    it has the fields of the first `count`, which is fewer than asked for if results are large.
    A run that the history no longer holds is left out.
    """
    first, count = arguments.required("first", int), arguments.optional("count", int) or 1
    deadline = time.monotonic() + min(arguments.optional("timeout", float) or 0, _LONGEST_WAIT)
    if not 0 < count <= MAX_ITEMS:
        raise ScheddError(f"One request can wait for 1 to {MAX_ITEMS} runs.")
    span = "id >= ? AND id < ?", first, first + count
    rows = scheduler.database.rows(f"SELECT id, state, owner FROM runs WHERE {span[0]}", *span[1:])
    if not peer.is_admin and any(owner != peer.uid for _, _, owner in rows):
        raise ScheddError("Permission denied: you can wait only for runs that you enqueued.")
    if first < 1 or first + count > scheduler.ledger.next_run:
        raise ScheddError(f"There is no run {first if first < 1 else first + count - 1}.")
    unfinished = {run for run, state, _ in rows if state not in FINAL}
    while unfinished and not peer.is_gone and time.monotonic() < deadline:
        yield deadline
        unfinished -= unfinished & scheduler.just_closed
    runs: list[dict[str, Any]] = []
    size, query = 0, f"SELECT {', '.join(_REPLIED)} FROM runs WHERE {span[0]}"
    for row in () if unfinished else scheduler.database.connection.execute(query, span[1:]):
        if size > _BYTES_A_REPLY:
            count = row[0] - first
            break
        runs.append(dict(zip(_REPLIED, row, strict=True)))
        size += len(runs[-1]["result"] or "") + len(runs[-1]["progress"] or "")
    return {"unfinished": len(unfinished), "runs": runs, "count": count}


def _check_items(items: list[Any]) -> None:
    if not 0 < len(items) <= MAX_ITEMS:
        raise ScheddError(f"One request holds 1 to {MAX_ITEMS} items.")
    for item in items:
        if type(item) is str:
            check_data(item)
        elif item is not None:
            raise ScheddError("An item is a string that holds JSON, or null.")


def _first_run(scheduler: Scheduler, peer: Peer, name: str, arguments: Arguments) -> Run:
    now = scheduler.engine.now
    priority = arguments.optional("priority", int) or 0
    if abs(priority) >= URGENT:
        raise ScheddError(f"A priority is between {1 - URGENT} and {URGENT - 1}.")
    due = arguments.optional("at", float) or now + (arguments.optional("delay", float) or 0)
    if due > now + 100 * 365 * 86400:
        raise ScheddError("A run can be put off by a hundred years at most.")
    run = Run(0, name, "enqueue", priority, created=now, due=due if due > now else 0.0)
    run.key, run.owner = arguments.optional("key", str), None if peer.is_admin else peer.uid
    return run


def _receipt(peer: Peer, arguments: Arguments) -> tuple[str, int] | None:
    client = arguments.optional("client", str)
    return (f"{peer.uid}:{client}", arguments.required("serial", int)) if client else None


def _check_room(scheduler: Scheduler, name: str, count: int) -> None:
    held = scheduler.ledger.total(name, "open")
    if scheduler.is_unpacking:
        held += intake.size_of(scheduler.database, name)
    if held + count > MAX_WAITING:
        raise ScheddError(
            f'The queue of "{name}" is full: it holds {held:,} runs, and the limit is '
            f"{MAX_WAITING:,}. Nothing was added."
        )


def _abandon(scheduler: Scheduler, peer: Peer, batch: str) -> None:
    if peer.on_leave:
        peer.on_leave = None
        intake.abandon(scheduler.database, batch)
