"""The messages that are still to be sent to the cluster, oldest first.

Row 0 holds the exchange that was sent and is not answered yet.
"""

import json
from collections.abc import Sequence

from schedd.store.database import Database

BYTES_AN_EXCHANGE = 2**20


def add(database: Database, operations: Sequence[object]) -> None:
    database.write("INSERT INTO outbox (operations) VALUES (?)", json.dumps(operations))


def unanswered(database: Database) -> str | None:
    operations: str | None = database.value("SELECT operations FROM outbox WHERE id = 0")
    return operations


def take_oldest(database: Database) -> list[list[object]]:
    """Remove and return the oldest operations, as many as one exchange takes."""
    operations: list[list[object]] = []
    size = 0
    oldest = "SELECT id, operations FROM outbox WHERE id > 0 ORDER BY id LIMIT 1"
    while size < BYTES_AN_EXCHANGE and (rows := database.rows(oldest)):
        database.write("DELETE FROM outbox WHERE id = ?", rows[0][0])
        operations += json.loads(rows[0][1])
        size += len(rows[0][1])
    return operations


def keep_only_queueing(database: Database) -> None:
    """Drop all but what adds runs to the shared queue or cancels them, which any host may send."""
    for number, text in database.rows("SELECT id, operations FROM outbox"):
        kept = []
        for operation in json.loads(text):
            if operation[0] == "finish":
                operation[2] = [result for result in operation[2] if result[1] == "cancelled"]
            if operation[0] in ("put", "cancel", "finish"):
                kept.append(operation)
        database.write("UPDATE outbox SET operations = ? WHERE id = ?", json.dumps(kept), number)
    database.write("DELETE FROM outbox WHERE operations = '[]'")


def has_more(database: Database) -> bool:
    return bool(database.value("SELECT 1 FROM outbox WHERE id > 0"))


def mark_sent(database: Database, operations: str) -> None:
    """Store the exchange that is about to be sent, so that a restart can send it again."""
    database.write("REPLACE INTO outbox (id, operations) VALUES (0, ?)", operations)


def mark_answered(database: Database) -> None:
    database.write("DELETE FROM outbox WHERE id = 0")
