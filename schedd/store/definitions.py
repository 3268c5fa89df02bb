"""Job files as last read: for a quick restart, for last good versions, and for `why`."""

import json
from collections.abc import Collection, Iterator
from operator import attrgetter
from typing import Any

from schedd.model import Definition
from schedd.store.database import Database, columns, placeholders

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
    keys = "lock", "spread", "depends_on", "steps", "step_of"
    condition = " OR ".join(f"keys GLOB '*{key}\"*'" for key in keys)
    rows = database.rows(
        f"SELECT name, json_extract(keys, '$.depends_on') FROM definitions WHERE {condition}"
    )
    return {each for name, parents in rows for each in (name, *json.loads(parents or "[]"))}


def summary(database: Database) -> tuple[int, float, float]:
    """How many there are, and sums that change with any edit and with any pause or its end."""
    [(count, since)] = database.rows("SELECT count(*), total(since) FROM definitions")
    return count, since, database.value("SELECT total(paused_at) FROM job_states")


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
