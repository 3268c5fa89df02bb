"""Pruning the history, a little at a time."""

from collections.abc import Generator, Iterator

from schedd.store.ledger import HISTORY, Ledger

# Whoever waits for a run gets this long to read its result, however busy the job is.
FRESH_SECONDS = 60
_ROWS_A_STEP = 1000

_PRUNABLE = f"""
    job = ?1 AND {HISTORY} AND state != 'running'
    AND id NOT IN (SELECT last_success FROM job_states WHERE name = ?1
                   UNION ALL SELECT last_failure FROM job_states WHERE name = ?1)"""
_GOES_BY_AGE_ALONE = (
    "key IS NOT NULL OR (trigger = 'enqueue' AND state IN ('failed', 'timed_out', 'lost'))"
)


def by_count(ledger: Ledger, job: str, keep: int, now: float) -> Generator[None, None, bool]:
    """Returns False if some runs were spared only because they are fresh."""
    if ledger.total(job, "kept") <= keep:
        return True
    oldest_kept = ledger.database.value(
        f"SELECT id FROM runs WHERE job = ? AND {HISTORY} ORDER BY id DESC LIMIT 1 OFFSET ?",
        *(job, keep - 1),
    )
    is_fresh = f"trigger IN ('enqueue', 'manual') AND abs(finished - ?4) <= {FRESH_SECONDS}"
    condition = f"NOT ({_GOES_BY_AGE_ALONE}) AND NOT ({is_fresh})"
    yield from _delete(ledger, job, oldest_kept or 0, condition, now)
    newest_excess = ledger.database.value(
        f"SELECT finished FROM runs WHERE job = ? AND {HISTORY} AND id < ?"
        " ORDER BY id DESC LIMIT 1",
        *(job, oldest_kept),
    )
    return newest_excess is None or abs(newest_excess - now) > FRESH_SECONDS


def by_age(ledger: Ledger, cutoff: float) -> Iterator[None]:
    database = ledger.database
    for (job,) in database.rows("SELECT job FROM totals WHERE kind = 'kept' AND count > 0"):
        yield from _delete(ledger, job, ledger.next_run, "finished < ?4", cutoff)
        yield
    database.write("DELETE FROM past_definitions WHERE until < ?", cutoff)
    database.write("DELETE FROM receipts WHERE created < ?", cutoff)
    database.write(
        "DELETE FROM uptimes WHERE until < ? AND id < (SELECT max(id) FROM uptimes)", cutoff
    )


def _delete(ledger: Ledger, job: str, before: int, condition: str, time: float) -> Iterator[None]:
    """Walk the job's history in windows, so that rows which stay cost no step much."""
    database = ledger.database
    start: int | None = 0
    while start is not None and start < before:
        end = database.value(
            f"SELECT id FROM runs WHERE job = ? AND {HISTORY} AND id >= ?"
            " ORDER BY id LIMIT 1 OFFSET ?",
            *(job, start, _ROWS_A_STEP),
        )
        where = f"{_PRUNABLE} AND id >= ?2 AND id < ?3 AND {condition}"
        values = job, start, min(end or before, before), time
        if database.value(f"SELECT 1 FROM runs WHERE {where} LIMIT 1", *values):
            deleted = database.write(f"DELETE FROM runs WHERE {where}", *values).rowcount
            ledger.totals[job, "kept"] -= deleted
            ledger.remember_ids()
        start = end
        yield
