"""Adding a large batch of runs all or nothing, without one long transaction.

A batch's parts are stored as they come. Accepting it is one small write, after which the parts are
*unpacked* into runs one by one, across a restart if need be.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from schedd.store.database import Database
from schedd.store.runs import RunStore


class Part(NamedTuple):
    first_run: int
    request: dict[str, Any]
    items: list[Any]  # each run's data or, in a backfill, its slot


def add_part(database: Database, batch: str, items: Sequence[object], needs: int = 0) -> None:
    """Store one part of a batch. `needs` is the space on disk to keep for its runs."""
    part = database.write(
        "INSERT INTO intake (batch, size, needs) VALUES (?, ?, ?)", batch, len(items), needs
    )
    database.write("INSERT INTO intake_data VALUES (?, ?)", part.lastrowid, json.dumps(items))


def accept(store: RunStore, batch: str, first: int, request: dict[str, Any]) -> None:
    """Give a batch's parts their run ids, from `first` on, and the fields of their request."""
    database, run, text = store.database, first, json.dumps({**request, "id": first})
    for part, size in database.rows(
        "SELECT id, size FROM intake WHERE batch = ? ORDER BY id", batch
    ):
        database.write(
            "UPDATE intake SET first_run = ?, request = ?, batch = ? WHERE id = ?",
            *(run, text, request["job"], part),
        )
        run += size
    store.remember_ids()


def size_of(database: Database, batch: str) -> int:
    """How many runs the parts with this name hold. Accepted parts have their job's name."""
    return int(database.value("SELECT sum(size) FROM intake WHERE batch = ?", batch) or 0)


def has_parts_from(database: Database, job: str, first_run: int) -> bool:
    """Whether parts of the batch that starts with this run are still to be unpacked."""
    query = "SELECT 1 FROM intake WHERE batch = ? AND json_extract(request, '$.id') = ? LIMIT 1"
    return bool(database.value(query, job, first_run))


def owners_of_packed(database: Database, ids: range) -> list[tuple[str, int | None]]:
    """The job and the owner of each accepted part with some of these runs, not unpacked yet."""
    return database.rows(
        "SELECT batch, json_extract(request, '$.owner') FROM intake"
        " WHERE first_run < ? AND first_run + size > ?",
        *(ids.stop, ids.start),
    )


def take_part(database: Database, job: str | None = None) -> Part | None:
    """Remove the oldest accepted part, for the caller to turn into runs before it commits."""
    rows = database.rows(
        "SELECT id, first_run, request, items FROM intake JOIN intake_data USING (id)"
        " WHERE request NOTNULL AND batch = coalesce(?, batch) ORDER BY id LIMIT 1",
        job,
    )
    if not rows:
        return None
    part, run, request, items = rows[0]
    database.write("DELETE FROM intake WHERE id = ?", part)
    return Part(run, json.loads(request), json.loads(items))


def abandon(database: Database, batch: str | None) -> None:
    """Drop the parts of one batch that was never accepted, or of all."""
    if database.value("SELECT 1 FROM intake WHERE request ISNULL"):
        database.holds_deleted_data = True
        database.write(
            "DELETE FROM intake WHERE request ISNULL AND batch = coalesce(?, batch)", batch
        )
