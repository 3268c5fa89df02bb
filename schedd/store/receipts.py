"""Each client's latest request that added runs, so that a repeated request adds none."""

import json
from typing import Any

from schedd.store.database import Database


def first_run(database: Database, client: str, serial: int) -> int | None:
    """The first run that this request added, if it was carried out before."""
    first: int | None = database.value(
        "SELECT first_run FROM receipts WHERE client = ? AND serial = ?", client, serial
    )
    return first


def stored_reply(database: Database, client: str, serial: int) -> Any:
    """The reply that was kept with this request's receipt, if there is one."""
    query = "SELECT reply FROM receipts WHERE client = ? AND serial = ?"
    return json.loads(database.value(query, client, serial) or "null")


def add(
    database: Database, client: str, serial: int, first: int, now: float, reply: object = None
) -> None:
    """Store a receipt. Give `reply` if it cannot be worked out from the first run's id."""
    text = json.dumps(reply) if reply else ""
    database.write("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", client, serial, first, now, text)
