"""What the store keeps for a cluster: the outbox, and runs lent to it or copied from it."""

import json
from collections.abc import Sequence

from schedd.model import URGENT, Run
from schedd.store.database import Database
from schedd.store.ledger import Ledger

_BYTES_AN_EXCHANGE = 2**20


def post(database: Database, operations: Sequence[object]) -> None:
    database.write("INSERT INTO outbox (operations) VALUES (?)", json.dumps(operations))


def unanswered(database: Database) -> tuple[int, str] | None:
    rows = database.rows("SELECT serial, operations FROM outbox WHERE id = 0")
    return rows[0] if rows else None


def collect(database: Database) -> tuple[list[list[object]], bool]:
    """Take the oldest operations out, and say whether more are left."""
    operations: list[list[object]] = []
    size = 0
    while rows := database.rows("SELECT id, operations FROM outbox WHERE id > 0 LIMIT 1"):
        if size > _BYTES_AN_EXCHANGE:
            return operations, True
        database.write("DELETE FROM outbox WHERE id = ?", rows[0][0])
        operations += json.loads(rows[0][1])
        size += len(rows[0][1])
    return operations, False


def seal(database: Database, serial: int, operations: str) -> None:
    database.write("REPLACE INTO outbox VALUES (0, ?, ?)", serial, operations)


def answered(database: Database) -> None:
    database.write("DELETE FROM outbox WHERE id = 0")


def lendable(ledger: Ledger, job: str, limit: int) -> list[Run]:
    """Enqueued runs that wait here, and not in the cluster's queue."""
    waiting = "job = ? AND state = 'waiting' AND due >= 0 AND priority < ? LIMIT ?"
    return ledger.select(waiting, job, URGENT, limit)


def lend(database: Database, runs: Sequence[Run]) -> None:
    database.write_many(
        "UPDATE runs SET due = -max(1, due), ref = ? WHERE id = ?",
        [(run.ref, run.id) for run in runs],
    )


def recall(ledger: Ledger) -> list[str]:
    """Make every lent run wait here again, as if it had never left. Returns their jobs."""
    jobs = ledger.jobs_with_open_runs()
    lent = "job = ? AND state = 'waiting' AND due < 0"
    for job in jobs:
        if ledger.database.value(f"SELECT 1 FROM runs WHERE {lent}", job):
            ledger.database.write(f"UPDATE runs SET due = -due, ref = NULL WHERE {lent}", job)
    return jobs


def leave(ledger: Ledger) -> None:
    """The cluster is switched off, or is another one."""
    recall(ledger)
    ledger.database.write("DELETE FROM outbox")
    ledger.database.write("DELETE FROM facts WHERE name IN ('host_token', 'cluster_position')")


def with_refs(ledger: Ledger, refs: Sequence[str]) -> dict[str | None, Run]:
    among = "ref IN (SELECT value FROM json_each(?)) AND ref IS NOT NULL ORDER BY id"
    return {run.ref: run for run in ledger.select(among, json.dumps(refs))}


def set_hosts(database: Database, runs: Sequence[Run]) -> None:
    database.write_many(
        "UPDATE runs SET host = ?, attempt = ? WHERE id = ?",
        [(run.host, run.attempt, run.id) for run in runs],
    )


def note_outage(ledger: Ledger, run: Run) -> None:
    """A stand-in, in no total, for slots whose fate is not known until Redis is back."""
    if known := with_refs(ledger, [run.ref or ""]).get(run.ref):
        known.count, known.last_slot = known.count + run.count, run.last_slot
        ledger.save([known])
    else:
        run.id = ledger.reserve(1)
        ledger.add(run)
        ledger.totals[run.job, "open"] -= 1


def forget_outage(ledger: Ledger, ref: str) -> None:
    ledger.database.write("DELETE FROM runs WHERE ref = ? AND ref IS NOT NULL", ref)
    ledger.remember_ids()


def jobs_in_outage(database: Database) -> set[str]:
    rows = database.rows("SELECT job FROM runs WHERE ref > 'o/' AND ref < 'o0' AND ref IS NOT NULL")
    return {job for (job,) in rows}
