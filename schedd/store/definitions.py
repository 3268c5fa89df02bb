"""Job files as last read: for a quick restart, for last good versions, and for `why`."""

import json
from collections.abc import Collection, Iterator
from operator import attrgetter
from typing import Any

from schedd.model import Definition
from schedd.store.database import Database, columns, placeholders
from schedd.store.schema import LINKED

DEFINITION = columns(Definition)
_row = attrgetter(*DEFINITION.split(", "))
_PUT = f"REPLACE INTO definitions VALUES ({placeholders(Definition)})"


def every(database: Database) -> Iterator[Definition]:
    for row in database.connection.execute(f"SELECT {DEFINITION} FROM definitions"):
        yield Definition(*row)


def among(
    database: Database, names: Collection[str] | None, *, as_stored: bool
) -> Iterator[Definition]:
    """The named definitions, or all. `as_stored` ignores any `overlay` on the connection."""
    query = f"SELECT {DEFINITION} FROM {'main.' if as_stored else ''}definitions"
    for row in rows_named(database, query, names):
        yield Definition(*row)


def rows_named(database: Database, query: str, names: Collection[str] | None) -> list[Any]:
    if names is None:
        return database.rows(query)
    listed = json.dumps(list(names))
    return database.rows(f"{query} WHERE name IN (SELECT value FROM json_each(?))", listed)


def linked(database: Database) -> set[str]:
    """The jobs that have a lock, a pool or a place in a flow; and perhaps a few more."""
    rows = database.rows(
        f"SELECT name, json_extract(keys, '$.depends_on') FROM definitions WHERE {LINKED}"
    )
    return {each for name, parents in rows for each in (name, *json.loads(parents or "[]"))}


def stamps(database: Database, folder: str) -> tuple[list[str], list[str | None]]:
    """Each job's path in the folder, and its signature unless its file is broken."""
    [(paths, signatures)] = database.rows(  # which takes half as long as a row for each
        "SELECT json_group_array(substr(path, ?)), json_group_array(iif(error ISNULL, signature,"
        " NULL)) FROM definitions",
        len(folder) + 2,
    )
    return json.loads(paths), json.loads(signatures)


def names_in(database: Database, paths: Collection[str]) -> set[str]:
    query = "SELECT name FROM definitions WHERE path IN (SELECT value FROM json_each(?))"
    return {name for (name,) in database.rows(query, json.dumps(list(paths)))}


def count(database: Database) -> int:
    return int(database.value("SELECT count(*) FROM definitions"))


def summary(database: Database, now: float) -> tuple[object, ...]:
    """Values that change with any edit, and with any pause or its end.

    An edit that no daemon has read is dated anew by each reader, so it counts by its text.
    """
    [edits] = database.rows(
        "SELECT count(*), total(since) FILTER (WHERE since < ?1),"
        " group_concat(name || keys) FILTER (WHERE since >= ?1) FROM definitions",
        now,
    )
    return *edits, database.value("SELECT total(paused_at) FROM job_states")


def get(database: Database, name: str) -> Definition | None:
    rows = database.rows(f"SELECT {DEFINITION} FROM definitions WHERE name = ?", name)
    return Definition(*rows[0]) if rows else None


def put(database: Database, definition: Definition) -> None:
    database.write(_PUT, *_row(definition))


def archive(database: Database, name: str, now: float) -> None:
    """Copy the version in force to `past_definitions`, as one that ends now."""
    database.write(
        "INSERT INTO past_definitions SELECT name, since, ?, keys FROM definitions"
        " WHERE name = ? AND keys IS NOT NULL",
        *(now, name),
    )


def remove(database: Database, name: str, now: float) -> None:
    archive(database, name, now)
    database.write("DELETE FROM definitions WHERE name = ?", name)
