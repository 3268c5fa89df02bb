"""The database's file: opening, migrating, committing, and erasing deleted data from it."""

import atexit
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from schedd.errors import ScheddError
from schedd.store import schema
from schedd.store.remnants import Remnants
from schedd.system import space

BACKUP_FACT = "backup"  # in a copy: when it was made, and the id of its latest uptime
RESTORED_FACT = "restored"  # the same, from when it is first written to until a daemon starts
RESTORED_REASON = "the state was restored from a backup, so it may have run"

_BUSY_MILLISECONDS = 5000
_MOST_WAL_PAGES = 1000
_EARLY_MERGE = 0.9  # of the pages at which a commit merges the WAL
_INSTRUCTIONS_A_REPORT = 1_000_000  # some tens of milliseconds
_PAGES_CLEARED_A_STEP = 1000
_PAGES_RELEASED_A_STEP = 256
_INCREMENTAL = 2  # a value of `auto_vacuum`
_WAL_MODE_OFFSET, _WAL_MODE = 18, 2  # in the file's header. No backup is written in that mode
_MOST_BYTES_REBUILT = 2 * 10**9


def columns(record: type) -> str:
    return ", ".join(field.name for field in fields(record))


def placeholders(record: type) -> str:
    return ", ".join("?" * len(fields(record)))


class Unreadable(ScheddError):
    """The file is damaged, or is no database that this release can use."""


class Unwritable(ScheddError):
    """A fault that may pass, such as a full disk."""


def explain(error: sqlite3.Error, path: Path) -> ScheddError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or str(error).startswith("no such "):
        return Unreadable(
            f"{path} is damaged ({error}) and was left as it is. Use `schedd restore`, or "
            f"move {path.name}* aside to start again without history, pauses and waiting runs."
        )
    if code == sqlite3.SQLITE_CONSTRAINT:  # trying again would only break the same rule
        return ScheddError(f"{path} refused a change ({error}). Please report this as a bug.")
    return Unwritable(f"cannot use {path}: {error}. Check the disk's free space and permissions.")


class Database:
    """A connection whose writes gather in one transaction until `commit`."""

    # Set by whoever deletes a run's data, which the files hold until `erase_deleted` is done.
    holds_deleted_data = False
    hides_jobs = False
    _remnants: Remnants | None = None  # only a writer has one

    def __init__(
        self, path: Path, *, writer: bool, on_progress: Callable[[], None] | None = None
    ) -> None:
        """A writer calls `on_progress` during a long migration or rebuild, until `end_progress`."""
        self.path = path
        try:
            self.connection = self._open_to_write(on_progress) if writer else self._open_to_read()
        except sqlite3.Error as error:
            raise explain(error, path) from None
        except OSError as error:
            if not writer:
                raise
            raise explain(sqlite3.OperationalError(error.strerror), path) from None

    @classmethod
    def in_memory(cls) -> "Database":
        """An empty database that lasts until it is closed."""
        database = cls.__new__(cls)
        database.path = Path(":memory:")
        database.connection = sqlite3.connect(":memory:", isolation_level=None)
        _empty_database().backup(database.connection)
        return database

    def _connect(self, mode: str) -> tuple[sqlite3.Connection, int]:
        connection = connect(self.path, f"mode={mode}")
        return connection, check_format(connection, self.path)

    def _open_to_write(self, on_progress: Callable[[], None] | None) -> sqlite3.Connection:
        # SQLite gives its side files the mode of this one. It must not be opened a second time
        # once it exists: closing any descriptor of it would drop this process's locks.
        if not self.path.exists():
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        if is_backup(self.path):
            self._adopt_backup()
        if os.path.exists(f"{self.path}-wal"):  # a writer would merge it, even into a refused file
            self._connect("ro")[0].close()
        connection, version = self._connect("rw")
        [(self.page_size,)] = connection.execute("PRAGMA page_size")
        wal_bytes = min(_MOST_WAL_PAGES * self.page_size, space.disk_of(self.path).reserve / 4)
        self._wal_pages = max(1, int(wal_bytes / self.page_size))
        if not version:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            f"PRAGMA foreign_keys = ON; PRAGMA wal_autocheckpoint = {self._wal_pages};"
            f"PRAGMA journal_size_limit = {int(2 * wal_bytes)};"
        )
        connection.set_progress_handler(on_progress, _INSTRUCTIONS_A_REPORT)
        _migrate(connection, version)
        connection.execute("PRAGMA user_version").fetchall()  # a read creates the WAL
        self._remnants = Remnants(self.path, self.page_size)
        return connection

    def _adopt_backup(self) -> None:
        """Turn a backup that was copied to the database's path into a live database."""
        with self.path.open("rb") as file:
            is_in_use = file.read(_WAL_MODE_OFFSET + 1)[_WAL_MODE_OFFSET] == _WAL_MODE
        if is_in_use:  # 0.1.0 has run on it without removing the mark, so the WAL is valid
            with closing(self._connect("rw")[0]) as connection:
                connection.execute("DELETE FROM facts WHERE name = ?", (BACKUP_FACT,))
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return
        for suffix in ("-wal", "-shm"):  # those of the database that it replaced
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        with closing(self._connect("rw")[0]) as connection:
            # Not through a WAL: the file itself must cease to be a backup before it has one.
            connection.executescript(
                "PRAGMA journal_mode = DELETE; PRAGMA secure_delete = ON;"
                f"UPDATE OR REPLACE facts SET name = '{RESTORED_FACT}' WHERE name = '{BACKUP_FACT}'"
            )

    def _open_to_read(self) -> sqlite3.Connection:
        try:
            os.stat(self.path)
            connection, version = self._connect("ro")
        except FileNotFoundError:  # no daemon has run yet, which reads as an empty database
            return _copy_in_memory(None, 0)
        # Only a writer migrates the file: a daemon of the older release may still be using it.
        return connection if version == schema.VERSION else _copy_in_memory(connection, version)

    def end_progress(self) -> None:
        self.connection.set_progress_handler(None, 0)

    def rows(self, query: str, *values: object) -> list[Any]:
        return self.connection.execute(query, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(query, *values)
        return rows[0][0] if rows else None

    def write(self, statement: str, *values: object) -> sqlite3.Cursor:
        self._begin()
        return self.connection.execute(statement, values)

    def write_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._begin()
        self.connection.executemany(statement, rows)

    def _begin(self) -> None:
        if not self.connection.in_transaction:
            self.connection.execute("BEGIN IMMEDIATE")

    def fact(self, name: str, default: Any = None) -> Any:
        """A value from the table `facts`, which holds single named values as JSON."""
        text = self.value("SELECT value FROM facts WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def is_restored(self) -> bool:
        """Whether it comes from a backup, and no daemon has started on it since."""
        return bool(self.fact(RESTORED_FACT) or self.fact(BACKUP_FACT))

    def set_fact(self, name: str, value: object) -> None:
        self.write("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def commit(self) -> None:
        if self.connection.in_transaction:
            self.connection.commit()
            if self._remnants:
                self._remnants.note_written(self._wal_pages)

    def merge_early(self, is_busy: Callable[[], bool]) -> None:
        """Merge a WAL that is nearly full, so that no commit has to while a caller waits for it."""
        assert self._remnants
        self._remnants.note_written()
        if self._remnants.frames_seen >= _EARLY_MERGE * self._wal_pages and not is_busy():
            with suppress(sqlite3.OperationalError):  # as a commit does: it all stays in the WAL
                self.rows("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        """Whatever is not committed is rolled back."""
        remnants = self._remnants
        try:
            if remnants:
                with suppress(sqlite3.Error, OSError):  # left to the next daemon
                    self.connection.rollback()
                    while self.erase_deleted(patience=1.0) and self.holds_deleted_data:
                        pass
        finally:
            self._remnants = None
            self.connection.close()
            if remnants:
                remnants.close()

    def abandon(self) -> None:
        """Close without merging the WAL into the file, which now holds another database."""
        remnants, self._remnants = self._remnants, None
        with closing(connect(self.path, "mode=ro")) as reader:  # only the last to close merges
            with suppress(sqlite3.Error):
                reader.execute("PRAGMA user_version").fetchall()
            self.connection.close()
        if remnants:
            remnants.close()

    # Erasing. These are for a writer, outside any transaction.

    def mark_all_for_erasing(self) -> None:
        """Have `erase_deleted` go over the whole file, since a crash may have interrupted it."""
        assert self._remnants
        self._remnants.note_all()
        self.holds_deleted_data = True

    def erase_deleted(self, patience: float = 0.0) -> bool:
        """Erase some of the deleted data. False if a reader blocks that for `patience` seconds."""
        assert self._remnants
        self._remnants.note_written()
        self.rows(f"PRAGMA busy_timeout = {int(patience * 1000)}")
        try:
            if self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                return False
        finally:
            self.rows(f"PRAGMA busy_timeout = {_BUSY_MILLISECONDS}")
        self._begin()
        try:
            self.holds_deleted_data = self._remnants.clear(_PAGES_CLEARED_A_STEP)
        finally:
            self.connection.rollback()
        self.rows("PRAGMA shrink_memory")  # or cached pages would bring the remnants back
        return True

    # Space

    def used_bytes(self) -> int:
        return self._bytes("page_count") - self.unused_bytes()

    def unused_bytes(self) -> int:
        return self._bytes("freelist_count")

    def _bytes(self, pages: str) -> int:
        return int(self.value(f"PRAGMA {pages}") * self.value("PRAGMA page_size"))

    def can_shrink(self) -> bool:
        return bool(self.value("PRAGMA auto_vacuum") == _INCREMENTAL)

    def shrink(self) -> None:
        """Drop some unused pages. The file is cut short when the WAL is next merged."""
        for _ in range(_PAGES_RELEASED_A_STEP):  # Python 3.11 takes only a pragma's first step
            self.write("PRAGMA incremental_vacuum(1)").close()

    def make_shrinkable(self) -> None:
        """Rebuild a file that 0.1.0 made, unless it is too large for that or for its disk."""
        used = self.used_bytes()
        spare = space.disk_of(self.path).spare(space.FOR_ENQUEUES)
        if not self.can_shrink() and used < min(_MOST_BYTES_REBUILT, spare / 2):
            with suppress(sqlite3.OperationalError):  # the next start tries again
                self.connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
            self.erase_deleted()


def connect(path: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?{options}", uri=True, isolation_level=None)


def check_format(connection: sqlite3.Connection, path: Path) -> int:
    """Refuse a database that this schedd cannot read. Returns its version, or 0 if it is empty."""
    version, application, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if (tables or version) and application != schema.APPLICATION_ID:
        raise Unreadable(f"{path} belongs to another program. Move it aside.")
    if version > schema.VERSION:
        raise Unreadable(
            f"{path} was written by a newer schedd (format {version}; this one reads up "
            f"to {schema.VERSION}) and was left as it is. Install the newer schedd again."
        )
    return int(version)


def is_backup(path: Path) -> bool:
    """Whether the file itself, whatever WAL lies beside it, is a backup that was never used."""
    with suppress(sqlite3.Error), closing(connect(path, "immutable=1")) as connection:
        return backup_time(connection) is not None
    return False


def backup_time(connection: sqlite3.Connection) -> float | None:
    """When the backup was made. None if it is no backup, or 0.1.0 has run on it since."""
    rows = connection.execute(
        "SELECT json_extract(value, '$[0]') FROM facts WHERE name = ?"
        " AND json_extract(value, '$[1]') IS (SELECT max(id) FROM uptimes)",
        (BACKUP_FACT,),
    ).fetchall()
    return rows[0][0] if rows else None


@cache
def _empty_database() -> sqlite3.Connection:
    """Each forecast needs one, and to copy it is much quicker than to migrate."""
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _migrate(connection, 0)
    atexit.register(connection.close)
    return connection


def _copy_in_memory(source: sqlite3.Connection | None, version: int) -> sqlite3.Connection:
    """A copy in today's format, of a database in an older one or of none."""
    connection = sqlite3.connect(":memory:", isolation_level=None)
    if source is not None:
        with closing(source):
            source.backup(connection)
    _migrate(connection, version)
    return connection


def _migrate(connection: sqlite3.Connection, version: int) -> None:
    if version < schema.VERSION:
        connection.executescript(
            f"BEGIN IMMEDIATE; {';'.join(schema.MIGRATIONS[version:])};"
            f"PRAGMA application_id = {schema.APPLICATION_ID};"
            f"PRAGMA user_version = {schema.VERSION}; COMMIT;"
        )
