"""`pause` and `cancel` while no daemon runs: the engine's own steps, under the daemon's lock."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from schedd.config import folder
from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control.lock import try_lock
from schedd.control.owner import as_owner
from schedd.engine import records, room, steering
from schedd.engine.actions import Order
from schedd.engine.state import Engine, Entry, Place
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.model import JobState
from schedd.runner.journal import read_journal
from schedd.runner.link import Link
from schedd.store.database import Database, explain
from schedd.store.ledger import Ledger

_RUNS_A_STEP = 1000
_TURN_SECONDS = 0.3  # a daemon that is starting waits only so long for the lock


@contextmanager
def engine_of(instance: Instance) -> Iterator[Engine | None]:
    """An engine that knows no job files and is never ticked. None if the lock is taken."""
    if not instance.config.exists() and not instance.state.exists():  # a mistyped --home
        raise ScheddError(f"There is no {instance.config}, and so no job and no run.")
    with as_owner(instance):
        try:
            lock = try_lock(instance)
        except PermissionError:
            raise ScheddError(
                f"The daemon is not running, and you may not write to {instance.state}. Use sudo."
            ) from None
        if lock is None:
            yield None
            return
        try:
            with lock, closing(Database(instance.database, writer=True)) as database:
                engine = _load(ledger := Ledger(database))
                yield engine
                ledger.commit()
                _send_orders(instance, engine)
        except sqlite3.Error as error:
            raise explain(error, instance.database) from None


def _load(ledger: Ledger) -> Engine:
    # Not `recovery.rebuild`: that advances the clock, by which the next daemon knows its downtime.
    now = time.time()
    engine = Engine(ledger, Settings({}), now, time.monotonic(), awake_since=now)
    for state in ledger.job_states():
        engine.jobs[state.name] = Entry(Job(state.name, "", {}), state)
    for run in ledger.active():
        armed_for = run.created if run.state == "claimed" and run.created > now else None
        needs = room.resources(run.job, None)
        room.take(engine, Place(run.job, None, needs, {run.id: run}, armed_for))
    return engine


def _send_orders(instance: Instance, engine: Engine) -> None:
    """A `stop` that does not arrive is sent again by the next daemon."""
    orders = [it for it in engine.actions if isinstance(it, Order) and it.kind == "stop"]
    for runner in {order.runner for order in orders}:
        with suppress(OSError):
            if link := Link.adopt(instance.runners, runner):
                with closing(link):
                    for order in orders:
                        if order.runner == runner:
                            link.send(order.kind, order.payload)
                    link.socket.settimeout(_TURN_SECONDS)
                    link.flush()


def pause(instance: Instance, engine: Engine, job: str | None, note: str | None) -> list[str]:
    if job is not None:
        folder.find_job(instance, job)
    names = list(folder.scan(instance.jobs).files) if job is None else [job]
    for name in set(names) - engine.jobs.keys():
        state = JobState(name, engine.now, era=engine.ledger.clock.era)
        engine.jobs[name] = Entry(Job(name, "", {}), state)
    reason = f"paused: {note}" if note else "paused"
    return [name for name in names if steering.pause(engine, engine.jobs[name], reason)]


def cancel(
    instance: Instance, engine: Engine, target: int | str | None
) -> tuple[int, list[int], bool]:
    """How many runs will not start, which are being stopped, and whether that was all."""
    ledger = engine.ledger
    assert isinstance(ledger, Ledger)
    names: list[str] = []
    if isinstance(target, int):
        run = ledger.get(target) if 0 < target < ledger.next_run else None
        if run is None:
            raise ScheddError(f"There is no run {target}. `schedd history` lists the runs.")
        if not steering.cancel(engine, run, steering.CANCELLED):
            raise ScheddError(f"Run {run.id} has already ended: {run.state}.")
        runs = [run]
    else:
        names = [name for name in ledger.jobs_with_open_runs() if target in (name, None)]
        if target is not None and not names:
            folder.find_job(instance, target)
        active = (run for name in names for run in steering.active_runs(engine, name))
        runs = [
            run
            for run in active
            if not run.reason and steering.cancel(engine, run, steering.CANCELLED)
        ]

    # What the database has as running may have ended since the daemon stopped.
    runners = {run.runner for run in runs if run.runner}
    journals = [read_journal(instance.runners, runner) for runner in runners]
    live = {it.start.run for journal in journals if journal.complete for it in journal.live}
    stopped = [run.id for run in runs if run.id in live]
    closed = sum(run.state != "running" and run.id not in live for run in runs)
    until = time.monotonic() + _TURN_SECONDS
    for name in names:
        while waiting := ledger.waiting(name, _RUNS_A_STEP):
            records.close_waiting(engine, waiting, "cancelled", steering.CANCELLED)
            closed += len(waiting)
            if time.monotonic() > until:
                return closed, stopped, False
    return closed, stopped, True
