"""What the store keeps for a cluster: the outbox, and runs lent to it or copied from it."""

import json
from collections.abc import Container, Sequence

from schedd.model import URGENT, Run
from schedd.store.database import Database
from schedd.store.ledger import NOTABLE, Ledger

_BYTES_AN_EXCHANGE = 2**20
_CLAIMANTS = 50  # a job


def post(database: Database, operations: Sequence[object]) -> None:
    database.write("INSERT INTO outbox (operations) VALUES (?)", json.dumps(operations))


def unanswered(database: Database) -> str | None:
    operations: str | None = database.value("SELECT operations FROM outbox WHERE id = 0")
    return operations


def collect(database: Database) -> list[list[object]]:
    """Take the oldest operations out."""
    operations: list[list[object]] = []
    size = 0
    oldest = "SELECT id, operations FROM outbox WHERE id > 0 ORDER BY id LIMIT 1"
    while size < _BYTES_AN_EXCHANGE and (rows := database.rows(oldest)):
        database.write("DELETE FROM outbox WHERE id = ?", rows[0][0])
        operations += json.loads(rows[0][1])
        size += len(rows[0][1])
    return operations


def has_more(database: Database) -> bool:
    return bool(database.value("SELECT 1 FROM outbox WHERE id > 0"))


def seal(database: Database, operations: str) -> None:
    """Row 0 is the exchange under way."""
    database.write("REPLACE INTO outbox (id, operations) VALUES (0, ?)", operations)


def answered(database: Database) -> None:
    database.write("DELETE FROM outbox WHERE id = 0")


def lendable(ledger: Ledger, job: str, limit: int) -> list[Run]:
    """Enqueued runs that wait here, and not in the cluster's queue."""
    waiting = "job = ? AND state = 'waiting' AND due >= 0 AND priority < ? LIMIT ?"
    return ledger.select(waiting, job, URGENT, limit)


def lend(database: Database, runs: Sequence[Run]) -> None:
    database.write_many(
        "UPDATE runs SET due = -max(1, due), ref = ?, host = NULL WHERE id = ?",
        [(run.ref, run.id) for run in runs],
    )


def lent_with_keys(database: Database) -> list[tuple[str, list[str]]]:
    rows = database.rows(
        "SELECT job, json_group_array(ref) FROM runs"
        " WHERE key IS NOT NULL AND state = 'waiting' AND due < 0 GROUP BY job"
    )
    return [(job, json.loads(refs)) for job, refs in rows]


def recall(ledger: Ledger) -> list[str]:
    """Make every lent run wait here again, as if it had never left. Returns their jobs."""
    jobs = ledger.jobs_with_open_runs()
    ledger.database.write_many(
        "UPDATE runs SET due = -due, ref = NULL WHERE job = ? AND state = 'waiting' AND due < 0",
        [(job,) for job in jobs],
    )
    return jobs


def leave(ledger: Ledger) -> None:
    """The cluster is switched off, or is another one. All that is open here is now this host's."""
    database = ledger.database
    recall(ledger)
    for job in jobs_in_outage(database):
        forget_outage(ledger, f"o/{job}")
    database.write("UPDATE runs SET ref = NULL WHERE ref IS NOT NULL")
    database.write("UPDATE job_states SET owned_until = 0")
    database.write("DELETE FROM outbox")
    database.write("DELETE FROM facts WHERE name GLOB 'cluster[_/]*' OR name = 'host_token'")


def cancelled_since(ledger: Ledger, instant: float, host: str) -> list[Run]:
    cancelled = f"state = 'cancelled' AND {NOTABLE} AND finished > ? AND coalesce(host = ?, 1)"
    return ledger.select(f"{cancelled} ORDER BY job", instant, host)


def with_refs(ledger: Ledger, refs: Sequence[str]) -> dict[str | None, Run]:
    among = "ref IN (SELECT value FROM json_each(?)) AND ref IS NOT NULL ORDER BY id"
    return {run.ref: run for run in ledger.select(among, json.dumps(refs))}


def add_copy(ledger: Ledger, run: Run) -> None:
    run.id = ledger.reserve(1)
    if run.key and ledger.with_key(run.job, run.key):
        run.key = None
    ledger.add(run)


def forget(ledger: Ledger, run: Run) -> None:
    """Take an ending out of the history and the totals: the cluster knows better."""
    ledger.discard(run)
    ledger.totals[run.job, "open"] += 1
    ledger.totals[run.job, "kept"] -= 1
    ledger.totals[run.job, run.state] -= run.count


def note_claimant(ledger: Ledger, job: str, slot: int, host: str) -> None:
    """Remember who has a slot, until its record arrives."""
    if not with_refs(ledger, [f"s/{job}/{slot}"]):
        claims = ledger.database.fact(f"cluster/{job}", [])
        ledger.database.set_fact(f"cluster/{job}", [*claims[-_CLAIMANTS:], [slot, host]])


def forget_claimants(database: Database, job: str, slots: Container[int | None]) -> None:
    if rest := [it for it in database.fact(f"cluster/{job}", []) if it[0] not in slots]:
        database.set_fact(f"cluster/{job}", rest)
    else:
        database.write("DELETE FROM facts WHERE name = ?", f"cluster/{job}")


def claimant(database: Database, job: str, slot: int) -> str | None:
    return dict(database.fact(f"cluster/{job}", [])).get(slot)


def mark_own(database: Database, runs: Sequence[int], host: str) -> None:
    among = "id IN (SELECT value FROM json_each(?))"
    database.write(f"UPDATE runs SET host = ? WHERE {among}", host, json.dumps(runs))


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
