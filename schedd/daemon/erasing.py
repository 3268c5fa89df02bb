"""When to erase deleted data from the database's files: soon, and not while a slot is near."""

import sqlite3
import time

from schedd.daemon.loop import NEVER
from schedd.engine.api import Engine
from schedd.store.database import Database

_DELAY = 5.0  # so that one pass serves many runs
_MOST_POSTPONED = 5.0
_QUIET = 0.1  # the least time to the engine's next work
_RETRY_SECONDS = 0.5
_FAULT_AFTER = 60.0


class Eraser:
    def __init__(self, database: Database, engine: Engine, *, is_shared: bool) -> None:
        """With `is_shared`, any write counts: a cluster's messages and copies hold data too."""
        self._database, self._engine, self._is_shared = database, engine, is_shared
        self.fault: str | None = None
        self._changes = 0
        self._due = self._next_try = time.monotonic()
        database.mark_all_for_erasing()

    def tend(self) -> float:
        """Take a step if one is due. Returns the monotonic time at which to call again."""
        database = self._database
        if self._is_shared and self._changes != database.connection.total_changes:
            self._changes = database.connection.total_changes
            database.holds_deleted_data = True
        if not database.holds_deleted_data:
            return NEVER
        now = time.monotonic()
        if self._due == NEVER:
            self._due = self._next_try = now + _DELAY
        if now >= self._next_try:
            self._next_try = now + self._step(now - self._due)
        return self._next_try

    def merge_early(self) -> None:
        if not self._database.connection.in_transaction:
            self._database.merge_early(self._is_busy)

    def _step(self, overdue: float) -> float:
        """Returns how long to wait for the next."""
        database = self._database
        if database.connection.in_transaction or (overdue < _MOST_POSTPONED and self._is_busy()):
            return _QUIET
        try:
            obstacle = None if database.erase_deleted() else "a reader keeps a transaction open"
        except (OSError, sqlite3.OperationalError) as error:  # claims may still fit in the WAL
            obstacle = str(error)
        if obstacle is None:
            self.fault = None
            if database.holds_deleted_data:
                return 0.0
            self._due = NEVER
            return NEVER
        if overdue > _FAULT_AFTER and not self.fault:
            self.fault = f"deleted data stays in {database.path}: {obstacle}"
            self._engine.log("warning", self.fault)
        return _RETRY_SECONDS

    def _is_busy(self) -> bool:
        engine = self._engine
        is_armed = any(allocation.at is not None for allocation in engine.active.values())
        return is_armed or engine.deadline() < time.time() + _QUIET
