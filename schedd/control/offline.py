"""Carrying out an operation while no daemon runs: the same handler, under the daemon's lock."""

import os
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from schedd.config import search
from schedd.config.loader import Loader
from schedd.control import origin
from schedd.control.dispatch import note_origin, perform
from schedd.control.handlers import OPERATIONS
from schedd.control.rights import of_owner
from schedd.control.state.journals import follow_journals
from schedd.control.state.lock import marked_as_command, try_lock
from schedd.control.state.owner import as_owner
from schedd.control.state.settings import next_settings, stored_settings
from schedd.control.state.stored_engine import StoredEngine
from schedd.engine.actions import Order
from schedd.errors import NotFound, PermissionDenied, ScheddError, Unavailable
from schedd.instance import Instance
from schedd.runner.link import RunnerLink
from schedd.store import definitions
from schedd.store.audit import Entry
from schedd.store.database import Database, explain
from schedd.store.runs import RunStore
from schedd.system.identity import local_name

_SEND_SECONDS = 0.3


class LockTaken(Exception):
    """A daemon or another command has the state."""


class _Caller:
    """The present user. Whoever can write the state may do anything, or act for another."""

    def __init__(self) -> None:
        self.uid, self.is_owner, self.is_gone, self.batch = os.geteuid(), True, False, ""
        self.rights = of_owner(local_name(self.uid))
        self.by = self.via = ""
        self.on_leave: Callable[[], None] | None = None
        self.outcome: object = None
        note_origin(self, origin.present_claim() or None)
        if (person := origin.acting_for.get()) and not person.is_owner:
            self.uid, self.is_owner, self.rights = person.uid, False, person.rights


class _Context:
    """The stored state, brought up to date from the runners' journals. It is never ticked."""

    def __init__(self, instance: Instance, store: RunStore) -> None:
        self._instance, self.store = instance, store
        self._found: set[str] = set()
        settings = stored_settings(store.database)
        jobs = Loader(definitions.every(store.database)).jobs.values()
        self._stored = StoredEngine(
            instance, store, settings, jobs, (time.time(), time.monotonic())
        )
        self.engine = self._stored.engine
        follow_journals(
            instance, self.engine, self._is_there, is_restored=store.database.is_restored()
        )

    def record(self, entry: Entry) -> None:
        self._stored.record(entry)

    def all_jobs(self) -> list[str]:
        """The jobs that the files define now, which the next daemon will have."""
        loader = Loader(definitions.every(self.store.database))
        settings, _ = next_settings(self._instance, self.store.database)
        loader.load_folder(str(self._instance.jobs), settings, time.time(), all_=False)
        return list(loader.definitions)

    def require_job(self, name: str) -> None:
        if name not in self._found:
            search.find_job(self._instance, name)
            # So that a file of many instances is read once.
            self._found.update(search.names_near(self._instance, name))

    def commit(self) -> None:
        """Store the changes, and have runs stopped. The next daemon repeats a lost order."""
        self.engine.advance_flows(sys.maxsize)
        self._stored.commit(self._stored.take_ended())
        actions = self.engine.take_actions()
        orders = [it for it in actions if isinstance(it, Order) and it.kind == "stop"]
        for runner in {order.runner for order in orders}:
            with suppress(OSError):
                if link := RunnerLink.adopt(self._instance.runners, runner):
                    with closing(link):
                        for order in orders:
                            if order.runner == runner:
                                link.send(order.kind, order.payload)
                        link.socket.settimeout(_SEND_SECONDS)
                        link.flush()

    def _is_there(self, runner: str) -> bool:
        with suppress(BlockingIOError):  # its listen backlog is full, so it is alive
            if (link := RunnerLink.adopt(self._instance.runners, runner)) is None:
                return False
            link.close()
        return True


def can_carry_out(name: str, *, may_be_done: bool) -> bool:
    """`may_be_done` is true if a daemon was sent the request, and gave no reply."""
    found = OPERATIONS.get(name)
    return found is not None and found.works_offline and (found.is_repeatable or not may_be_done)


def carry_out(instance: Instance, name: str, given: dict[str, Any]) -> Any:
    """Run an operation, and return its reply once its changes are on disk. Raises LockTaken."""
    operation = OPERATIONS[name]
    operation.parameters.check(given)
    caller = _Caller()
    if not instance.config.exists() and not instance.state.exists():  # a mistyped --home
        raise NotFound(f"There is no {instance.config}, and so no job and no run.")
    with as_owner(instance):
        try:
            lock = try_lock(instance)
        except PermissionError:
            raise PermissionDenied(
                f"The daemon is not running, and you may not write to {instance.state}. Use sudo."
            ) from None
        if lock is None:
            raise LockTaken
        try:
            with lock, marked_as_command(instance), closing(_open(instance)) as database:
                context = _Context(instance, RunStore(database))
                steps = perform(context, caller, operation, given, is_offline=True)
                while True:
                    try:
                        next(steps)
                    except StopIteration as end:
                        context.commit()
                        return end.value
                    except PermissionDenied:
                        context.commit()  # the record of the refusal
                        raise
                    context.commit()
        except sqlite3.Error as error:
            raise Unavailable(str(explain(error, instance.database))) from None


def _open(instance: Instance) -> Database:
    try:
        return Database(instance.database, writer=True)
    except ScheddError as error:
        raise Unavailable(str(error)) from None
