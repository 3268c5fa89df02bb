"""Opening the database: checked, migrated, and never overwritten."""

import json
import os
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from schedd.errors import ScheddError
from schedd.store import schema


def columns(record: type) -> str:
    return ", ".join(field.name for field in fields(record))


def placeholders(record: type) -> str:
    return ", ".join("?" * len(fields(record)))


class Unwritable(ScheddError):
    """A fault that may pass, such as a full disk."""


def explain(error: sqlite3.Error, path: Path) -> ScheddError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or str(error).startswith("no such "):
        return ScheddError(
            f"{path} is damaged ({error}) and was left as it is. Restore it from a backup, or "
            f"move {path.name}* aside to start again without history, pauses and waiting runs."
        )
    return Unwritable(f"cannot use {path}: {error}. Check the disk's free space and permissions.")


class Database:
    """A connection whose writes gather in one transaction until `commit`."""

    def __init__(self, path: Path, *, writer: bool) -> None:
        self.path = path
        try:
            self.connection = self._open_to_write() if writer else self._open_to_read()
        except sqlite3.Error as error:
            raise explain(error, path) from None

    def _connect(self, mode: str) -> tuple[sqlite3.Connection, int]:
        connection = sqlite3.connect(f"{self.path.as_uri()}?mode={mode}", uri=True)
        connection.isolation_level = None
        version, application, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if (tables or version) and application != schema.APPLICATION_ID:
            raise ScheddError(f"{self.path} belongs to another program. Move it aside.")
        if version > schema.VERSION:
            raise ScheddError(
                f"{self.path} was written by a newer schedd (format {version}; this one reads up "
                f"to {schema.VERSION}) and was left as it is. Install the newer schedd again."
            )
        return connection, version

    def _open_to_write(self) -> sqlite3.Connection:
        # SQLite gives its side files the mode of this one. It must not be opened a second time
        # once it exists: closing any descriptor of it would drop this process's locks.
        if not self.path.exists():
            os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
        if os.path.exists(f"{self.path}-wal"):  # which a writer would merge in, even on refusing
            self._connect("ro")[0].close()
        connection, version = self._connect("rw")
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            "PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 8388608;"
        )
        _migrate(connection, version)
        return connection

    def _open_to_read(self) -> sqlite3.Connection:
        try:
            os.stat(self.path)
            connection, version = self._connect("ro")
        except FileNotFoundError:
            version = 0
        if version == 0:  # no daemon has run yet, which reads as an empty database
            connection = sqlite3.connect(":memory:", isolation_level=None)
            _migrate(connection, 0)
        elif version < schema.VERSION:
            raise ScheddError(
                f"{self.path} is in an older format: restart the daemon to update it."
            )
        return connection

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
        text = self.value("SELECT value FROM facts WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def set_fact(self, name: str, value: object) -> None:
        self.write("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    def close(self) -> None:
        """Whatever is not committed is rolled back."""
        self.connection.close()


def _migrate(connection: sqlite3.Connection, version: int) -> None:
    if version < schema.VERSION:
        connection.executescript(
            f"BEGIN IMMEDIATE; {';'.join(schema.MIGRATIONS[version:])};"
            f"PRAGMA application_id = {schema.APPLICATION_ID};"
            f"PRAGMA user_version = {schema.VERSION}; COMMIT;"
        )
