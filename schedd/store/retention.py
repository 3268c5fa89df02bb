"""Pruning the history, a little at a time."""

from collections.abc import Generator, Iterator

from schedd.model import JobState
from schedd.store.ledger import HISTORY, Ledger

# Whoever waits for a run gets this long to read its result, however busy the job is.
FRESH_SECONDS = 60
_ROWS_A_STEP = 1000
_RECEIPT_SECONDS = 86400  # far longer than any client goes on asking again

_GOES_BY_AGE_ALONE = (
    "key IS NOT NULL OR (trigger = 'enqueue' AND state IN ('failed', 'timed_out', 'lost'))"
)


def jobs_with_more_than(ledger: Ledger, runs: int) -> list[str]:
    rows = ledger.database.rows("SELECT job FROM totals WHERE kind = 'kept' AND count > ?", runs)
    return [job for (job,) in rows]


def by_count(ledger: Ledger, state: JobState, keep: int, now: float) -> Generator[None, None, bool]:
    """Returns False if some runs were spared only because they are fresh."""
    job = state.name
    oldest_kept = ledger.database.value(
        f"SELECT id FROM runs WHERE job = ? AND {HISTORY} ORDER BY id DESC LIMIT 1 OFFSET ?",
        *(job, keep - 1),
    )
    is_fresh = f"trigger IN ('enqueue', 'manual') AND abs(finished - ?4) <= {FRESH_SECONDS}"
    condition = f"NOT ({_GOES_BY_AGE_ALONE}) AND NOT ({is_fresh})"
    yield from _delete(ledger, state, oldest_kept or 0, condition, now)
    return not ledger.database.value(
        f"SELECT 1 FROM (SELECT * FROM runs WHERE job = ?1 AND {HISTORY} AND id < ?2"
        f" ORDER BY id DESC LIMIT ?3) WHERE {is_fresh} LIMIT 1",
        *(job, oldest_kept, _ROWS_A_STEP, now),
    )


def by_age(ledger: Ledger, state: JobState, cutoff: float) -> Iterator[None]:
    return _delete(ledger, state, ledger.next_run, "finished < ?4", cutoff)


def tidy(ledger: Ledger, now: float, max_age: float) -> None:
    """Prune all that is not a run."""
    database, cutoff = ledger.database, now - max_age
    database.write("DELETE FROM past_definitions WHERE until < ?", cutoff)
    database.write("DELETE FROM receipts WHERE created < ?", now - _RECEIPT_SECONDS)
    database.write(
        "DELETE FROM uptimes WHERE until < ? AND id < (SELECT max(id) FROM uptimes)", cutoff
    )


def _delete(
    ledger: Ledger, state: JobState, before: int, condition: str, time: float
) -> Iterator[None]:
    """Walk the job's history in windows, so that rows which stay cost no step much."""
    database, job = ledger.database, state.name
    where = (
        f"job = ?1 AND {HISTORY} AND state != 'running' AND id >= ?2 AND id < ?3"
        f" AND {condition} AND id NOT IN (?5, ?6)"
    )
    start: int | None = 0
    while start is not None and start < before:
        end = database.value(
            f"SELECT id FROM runs WHERE job = ? AND {HISTORY} AND id >= ?"
            " ORDER BY id LIMIT 1 OFFSET ?",
            *(job, start, _ROWS_A_STEP),
        )
        # From memory, since the stored state lacks what has ended in this turn.
        spared = state.last_success, state.last_failure
        values = job, start, min(end or before, before), time, *spared
        if database.value(f"SELECT 1 FROM runs WHERE {where} LIMIT 1", *values):
            deleted = database.write(f"DELETE FROM runs WHERE {where}", *values).rowcount
            ledger.totals[job, "kept"] -= deleted
            ledger.remember_ids()
        start = end
        yield
