"""Adding runs exactly once, and a large batch all or nothing without one long transaction.

A batch's parts are put aside as they come. Accepting it is one small write, after which the
parts become runs one by one, across a restart if need be.
"""

import json
from dataclasses import asdict, replace

from schedd.model import Run
from schedd.store.database import Database
from schedd.store.ledger import Ledger


def receipt(database: Database, client: str, serial: int) -> int | None:
    """The first run that this request added, if it was carried out before."""
    first: int | None = database.value(
        "SELECT first_run FROM receipts WHERE client = ? AND serial = ?", client, serial
    )
    return first


def give_receipt(database: Database, client: str, serial: int, first: Run) -> None:
    database.write(
        "REPLACE INTO receipts VALUES (?, ?, ?, ?)", client, serial, first.id, first.created
    )


def put_aside(database: Database, batch: str, items: list[str | None]) -> None:
    part = database.write("INSERT INTO intake (batch, size) VALUES (?, ?)", batch, len(items))
    database.write("INSERT INTO intake_data VALUES (?, ?)", part.lastrowid, json.dumps(items))


def accept(ledger: Ledger, batch: str, first: Run) -> None:
    database = ledger.database
    run, request = first.id, json.dumps(asdict(first))
    for part, size in database.rows(
        "SELECT id, size FROM intake WHERE batch = ? ORDER BY id", batch
    ):
        database.write(
            "UPDATE intake SET first_run = ?, request = ?, batch = ? WHERE id = ?",
            *(run, request, first.job, part),
        )
        run += size
    ledger.remember_ids()


def size_of(database: Database, batch: str) -> int:
    """How many runs are put aside under this name. Accepted parts go by their job's name."""
    return int(database.value("SELECT sum(size) FROM intake WHERE batch = ?", batch) or 0)


def holds_from(database: Database, job: str, first_run: int) -> bool:
    """Whether parts of the batch that starts with this run are still to be unpacked."""
    query = "SELECT 1 FROM intake WHERE batch = ? AND json_extract(request, '$.id') = ? LIMIT 1"
    return bool(database.value(query, job, first_run))


def unpack_one(ledger: Ledger) -> Run | None:
    """Turn one accepted part into runs, and return the first of them."""
    rows = ledger.database.rows(
        "SELECT id, first_run, request, items FROM intake JOIN intake_data USING (id)"
        " WHERE request NOTNULL ORDER BY id LIMIT 1"
    )
    if not rows:
        return None
    part, run, request, items = rows[0]
    first = replace(Run(**json.loads(request)), id=run)
    ledger.add_like(first, json.loads(items))
    ledger.database.write("DELETE FROM intake WHERE id = ?", part)
    return first


def abandon(database: Database, batch: str | None) -> None:
    """Drop the parts of one batch that was never accepted, or of all."""
    if database.value("SELECT 1 FROM intake WHERE request ISNULL"):
        database.write(
            "DELETE FROM intake WHERE request ISNULL AND batch = coalesce(?, batch)", batch
        )
