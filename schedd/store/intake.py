"""Adding runs exactly once, and a large batch all or nothing without one long transaction.

A batch's parts are put aside as they come. Accepting it is one small write, after which the
parts become runs one by one, across a restart if need be.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from schedd.lifecycle import FINAL
from schedd.model import RunRecord
from schedd.store.database import Database
from schedd.store.runs import RUN, RunStore

_WITHOUT_DATA = RUN.replace(" data,", " NULL,")


class Part(NamedTuple):
    first_run: int
    request: dict[str, Any]
    items: list[Any]  # each run's data or, in a backfill, its slot


def receipt(database: Database, client: str, serial: int) -> int | None:
    """The first run that this request added, if it was carried out before."""
    first: int | None = database.value(
        "SELECT first_run FROM receipts WHERE client = ? AND serial = ?", client, serial
    )
    return first


def stored_reply(database: Database, client: str, serial: int) -> Any:
    """The reply that was kept with this request's receipt, if there is one."""
    query = "SELECT reply FROM receipts WHERE client = ? AND serial = ?"
    return json.loads(database.value(query, client, serial) or "null")


def give_receipt(
    database: Database, client: str, serial: int, first: int, now: float, reply: object = None
) -> None:
    """`reply` is for a request whose reply does not follow from its first run."""
    text = json.dumps(reply) if reply else ""
    database.write("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", client, serial, first, now, text)


def put_aside(database: Database, batch: str, items: Sequence[object], needs: int = 0) -> None:
    """`needs` is the space on disk that is to be kept for the part's runs."""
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
    """How many runs are put aside under this name. Accepted parts go by their job's name."""
    return int(database.value("SELECT sum(size) FROM intake WHERE batch = ?", batch) or 0)


def holds_from(database: Database, job: str, first_run: int) -> bool:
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


def states(database: Database, ids: range) -> list[tuple[int, str, str, int | None]]:
    """The id, the state, the job and the owner of each of these runs that the history holds."""
    query = "SELECT id, state, job, owner FROM runs WHERE id >= ? AND id < ?"
    return database.rows(query, ids.start, ids.stop)


def open_among(database: Database, ids: list[int]) -> list[tuple[int, str, int | None]]:
    """The id, the job and the owner of each of these runs that has not ended."""
    return database.rows(
        "SELECT runs.id, job, owner FROM json_each(?) CROSS JOIN runs ON runs.id = value"
        f" WHERE state NOT IN {FINAL}",
        json.dumps(ids),
    )


def open_flows(database: Database, ids: range) -> dict[int, int]:
    """Those of these runs that have not ended, or whose flows have not; each with its flow's id."""
    rows = database.rows(
        "SELECT runs.id, ifnull(flow, runs.id) FROM runs LEFT JOIN flows ON flows.id = flow"
        f" WHERE runs.id >= ? AND runs.id < ? AND (runs.state NOT IN {FINAL}"
        " OR flows.state = 'running')",
        *(ids.start, ids.stop),
    )
    return dict(rows)


def records(database: Database, ids: range, *, with_results: bool = True) -> Iterator[RunRecord]:
    """These runs without their data, read one by one since each result may be large."""
    columns = _WITHOUT_DATA if with_results else _WITHOUT_DATA.replace(" result,", " NULL,")
    query = f"SELECT {columns} FROM runs WHERE id >= ? AND id < ? ORDER BY id"
    return (RunRecord(*row) for row in database.connection.execute(query, (ids.start, ids.stop)))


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
