"""Job files as last read: for a quick restart, for last good versions, and for `why`."""

from collections.abc import Iterator
from operator import attrgetter

from schedd.model import Definition
from schedd.store.database import Database, columns, placeholders

DEFINITION = columns(Definition)
_row = attrgetter(*DEFINITION.split(", "))


def every(database: Database) -> Iterator[Definition]:
    for row in database.connection.execute(f"SELECT {DEFINITION} FROM definitions"):
        yield Definition(*row)


def get(database: Database, name: str) -> Definition | None:
    rows = database.rows(f"SELECT {DEFINITION} FROM definitions WHERE name = ?", name)
    return Definition(*rows[0]) if rows else None


def put(database: Database, definition: Definition) -> None:
    database.write(
        f"REPLACE INTO definitions VALUES ({placeholders(Definition)})", *_row(definition)
    )


def archive(database: Database, name: str, now: float) -> None:
    """Note that the version in force ends now."""
    database.write(
        "INSERT INTO past_definitions SELECT name, since, ?, keys FROM definitions"
        " WHERE name = ? AND keys IS NOT NULL",
        *(now, name),
    )


def remove(database: Database, name: str, now: float) -> None:
    archive(database, name, now)
    database.write("DELETE FROM definitions WHERE name = ?", name)
