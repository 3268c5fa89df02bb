"""Pruning the history, a little at a time."""

import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing

from schedd.lifecycle import FAILED, FINAL
from schedd.model import JobState
from schedd.store import audit
from schedd.store.budget import RUN_BYTES
from schedd.store.runs import STARTS_FACT, RunStore
from schedd.store.schema import HISTORY

# Whoever waits for a run gets this long to read its result, however busy the job is.
FRESH_SECONDS = 60
PING_FACT = "pings of "
_ROWS_A_STEP = 1000
_BYTES_A_STEP = 2**20
_FLOWS_A_STEP = 100
_DONE_FLOWS_KEPT, _UNFINISHED_FLOWS_KEPT = 3, 100  # of each job; a scratch folder can be large
_MOST_SLOT_RANGES = 100_000  # of each job
_RECEIPT_SECONDS = 86400  # far longer than any client goes on asking again

_IS_FAILED_ENQUEUE = f"trigger = 'enqueue' AND state IN {FAILED}"
_IS_FRESH = f"trigger IN ('enqueue', 'manual') AND abs(finished - ?4) <= {FRESH_SECONDS}"
_BEGINS_KEPT_FLOW = "EXISTS (SELECT 1 FROM flows WHERE flows.id = runs.id AND NOT is_cleared)"
_IS_FAILED_ITEM_OF_OPEN_STEP = (
    f"item NOTNULL AND +state IN {FAILED} AND EXISTS (SELECT 1 FROM steps"
    " WHERE steps.flow = runs.flow AND steps.job = runs.job AND steps.state = 'open')"
)
_RESULT_PRUNED = "its result was pruned, to keep within history_max_size"


def _bytes_of(*columns: str) -> str:
    return " + ".join(f"ifnull(length(CAST({column} AS BLOB)), 0)" for column in columns)


_SIZE = f"{RUN_BYTES} * max(1, attempt) + " + _bytes_of(
    "data", "result", "progress", "reason", "last_line"
)


def jobs_with_more_than(store: RunStore, runs: int) -> list[str]:
    rows = store.database.rows("SELECT job FROM totals WHERE kind = 'kept' AND count > ?", runs)
    return [job for (job,) in rows]


def by_count(
    store: RunStore, state: JobState, keep: int, now: float, spared_since: float = math.inf
) -> Generator[None, None, bool]:
    """Prune all but the newest runs, and those that were tried and ended since `spared_since`.

    Returns False if some runs were spared only because they are fresh.
    """
    job = state.name
    oldest_kept = store.database.value(
        f"SELECT id FROM runs WHERE job = ? AND {HISTORY} ORDER BY id DESC LIMIT 1 OFFSET ?",
        *(job, keep - 1),
    )
    condition = (
        f"NOT {_must_stay(spared_since)} AND NOT ({_IS_FAILED_ENQUEUE}) AND NOT ({_IS_FRESH})"
    )
    for sizes in _candidates(store, state, oldest_kept or 0, condition, now):
        _delete(store, job, sizes)
        yield
    return not _has_fresh(store, job, oldest_kept or 0, now)


def by_age(store: RunStore, state: JobState, cutoff: float) -> Iterator[None]:
    for sizes in _candidates(store, state, store.next_run, "finished < ?4", cutoff):
        _delete(store, state.name, sizes)
        yield


def measure(store: RunStore, job: str) -> Generator[None, None, int]:
    """About how many bytes the job's finished runs take."""
    total = 0
    for sizes in _candidates(store, JobState(job, 0), store.next_run, "?4", True):
        total += sum(sizes.values())
        yield
    return total


def share_of(sizes: Mapping[str, int], total: float) -> float:
    """The most that each job may keep for all to fit in `total`. The largest are cut first."""
    for smaller, size in enumerate(sorted(sizes.values())):
        if size > (share := total / (len(sizes) - smaller)):
            return share
        total -= size
    return math.inf


def by_size(
    store: RunStore, state: JobState, excess: float, now: float, spared_since: float
) -> Generator[None, None, bool]:
    """Free this many bytes, oldest first. Returns False if fresh runs may have prevented it."""
    database, job = store.database, state.name
    must_stay = _must_stay(spared_since)
    may_shrink = f"NOT {must_stay} OR coalesce(result, progress) NOTNULL"
    condition = f"NOT ({_IS_FAILED_ENQUEUE}) AND NOT ({_IS_FRESH}) AND ({may_shrink})"
    for sizes in _candidates(store, state, store.next_run, condition, now):
        to_delete = {}
        for run, size in sizes.items():
            if excess <= 0:
                break
            stays = database.write(
                "UPDATE runs SET result = NULL, progress = NULL, reason = coalesce(reason, ?),"
                f" reason_code = coalesce(reason_code, 'attempt') WHERE id = ? AND {must_stay}",
                *(_RESULT_PRUNED, run),
            ).rowcount
            excess -= size - RUN_BYTES * stays
            if not stays:
                to_delete[run] = size
        _delete(store, job, to_delete)
        yield
        if excess <= 0:
            return True
    return not _has_fresh(store, job, store.next_run, now)


def surplus_flows(store: RunStore, job: str, most_runs: int) -> list[int]:
    """The job's ended flows, other than the latest few, whose inputs are to be pruned."""
    query = (
        "SELECT id FROM flows WHERE state IN {} AND is_cleared = 0 AND job = ? {}"
        " ORDER BY finished DESC, id DESC LIMIT -1 OFFSET ?"
    )
    done = query.format(("succeeded", "skipped"), "")
    unfinished = query.format(("failed", "cancelled"), "AND trigger != 'enqueue'")
    rows = store.database.rows(done, job, min(most_runs, _DONE_FLOWS_KEPT))
    rows += store.database.rows(unfinished, job, min(most_runs, _UNFINISHED_FLOWS_KEPT))
    return [flow for (flow,) in rows]


def old_flows(store: RunStore, cutoff: float) -> list[int]:
    query = f"SELECT id FROM flows WHERE state IN {FINAL} AND is_cleared = 0 AND finished < ?"
    return [flow for (flow,) in store.database.rows(query, cutoff)]


def clear_flows(store: RunStore, flows: list[int]) -> Iterator[None]:
    """Prune the flows' inputs. How each step ended stays, until the first run is pruned."""
    database = store.database
    for count, number in enumerate(flows, 1):
        if (flow := store.flows.get(number)) is None or flow.state == "running":  # it was retried
            continue
        database.holds_deleted_data |= flow.data is not None
        database.write("UPDATE flows SET is_cleared = 1, data = NULL WHERE id = ?", number)
        unset = "result = NULL, output = NULL, outside = NULL"
        database.write(f"UPDATE steps SET {unset} WHERE flow = ?", number)
        store.flows.has_dropped = True
        store.grown.add(flow.job)
        some = f"SELECT job, number FROM items WHERE flow = ?1 LIMIT {_ROWS_A_STEP}"
        delete = f"DELETE FROM items WHERE flow = ?1 AND (job, number) IN ({some})"
        while database.write(delete, number).rowcount == _ROWS_A_STEP:
            yield
        if count % _FLOWS_A_STEP == 0:
            yield


def tidy(store: RunStore, now: float, max_age: float) -> None:
    """Prune old rows from the tables other than those of runs and flows."""
    database, cutoff = store.database, now - max_age
    for table, condition, time in (
        ("past_definitions", "until < ?", cutoff),
        # These must outlast their copies in Redis, which an outage may have held up.
        ("watched_aliases", "seen < ?", cutoff - max_age),
        ("receipts", "created < ?", now - _RECEIPT_SECONDS),
        ("uptimes", "until < ? AND id < (SELECT max(id) FROM uptimes)", cutoff),
    ):
        database.write(f"DELETE FROM {table} WHERE {condition}", time)
    too_many = "SELECT job FROM succeeded_slots GROUP BY job HAVING count(*) > ?"
    for (job,) in database.rows(too_many, _MOST_SLOT_RANGES):
        database.write(
            "DELETE FROM succeeded_slots WHERE job = ?1 AND first <= (SELECT first"
            " FROM succeeded_slots WHERE job = ?1 ORDER BY first DESC LIMIT 1 OFFSET ?2)",
            *(job, _MOST_SLOT_RANGES),
        )


def removed_jobs(store: RunStore) -> list[str]:
    """The names that have a state or totals and no file, whether good or broken."""
    rows = store.database.rows(
        "SELECT name FROM job_states UNION SELECT job FROM totals"
        " EXCEPT SELECT name FROM definitions"
    )
    return [name for (name,) in rows if not name.startswith("@")]


def is_gone(store: RunStore, job: str) -> bool:
    """Whether the job has neither a file nor an unfinished run."""
    query = "SELECT 1 FROM definitions WHERE name = ?1 UNION SELECT 1 FROM intake WHERE batch = ?1"
    return not store.database.value(query, job) and store.total(job, "open") <= 0


def forget(store: RunStore, job: str, *, keep_state: bool) -> None:
    """Delete what is known of a removed job that has no runs left."""
    database = store.database
    audit.move_counts(store, job)
    for table in ("totals", "succeeded_slots", "joins", "watched_files", "deliveries"):
        database.write(f"DELETE FROM {table} WHERE job = ?", job)
    for key in [key for key in store.totals if key[0] == job]:
        del store.totals[key]
    for fact in (PING_FACT, STARTS_FACT, "cluster/"):
        database.write("DELETE FROM facts WHERE name = ?", fact + job)
    if not keep_state:
        database.write("DELETE FROM job_states WHERE name = ?", job)


def _must_stay(spared_since: float) -> str:
    """The condition for a run that holds a key, or that a `rate_limit` still counts."""
    is_counted = f"attempt AND finished >= {spared_since}" if spared_since < math.inf else "0"
    return f"(key NOTNULL OR {is_counted})"


def _candidates(
    store: RunStore, state: JobState, before: int, condition: str, value: float
) -> Iterator[dict[int, int]]:
    """The id and size of each finished run that meets the condition, a batch at a time.

    The condition has `value` as ?4. The job's last success and last failure are left out,
    and so is the first run of a flow that can go on or be retried. So are the failed items of
    a step that is still going, since its reason and its alert will come from one of them.
    """
    database, job = store.database, state.name
    query = (
        f"SELECT id, {_SIZE} FROM runs WHERE job = ?1 AND {HISTORY} AND state != 'running'"
        f" AND id >= ?2 AND id < ?3 AND {condition} AND id NOT IN (?5, ?6)"
        f" AND (flow IS NOT id OR NOT {_BEGINS_KEPT_FLOW}) AND NOT ({_IS_FAILED_ITEM_OF_OPEN_STEP})"
        " ORDER BY id"
    )
    start: int | None = 0
    while start is not None and start < before:
        # In windows of ids, so that many rows which stay cannot make one step slow.
        end = database.value(
            f"SELECT id FROM runs WHERE job = ? AND {HISTORY} AND id >= ?"
            " ORDER BY id LIMIT 1 OFFSET ?",
            *(job, start, _ROWS_A_STEP),
        )
        # From memory, since the stored state lacks what has ended in this turn.
        spared = state.last_success, state.last_failure
        values = job, start, min(end or before, before), value, *spared
        sizes, total = {}, 0
        with closing(database.connection.execute(query, values)) as rows:
            for run, size in rows:
                sizes[run] = size
                if (total := total + size) > _BYTES_A_STEP:
                    end = run + 1
                    break
        start = end
        yield sizes


def _has_fresh(store: RunStore, job: str, before: int, now: float) -> bool:
    query = (
        f"SELECT 1 FROM (SELECT trigger, finished FROM runs WHERE job = ?1 AND {HISTORY}"
        f" AND id < ?2 ORDER BY id DESC LIMIT ?3) WHERE {_IS_FRESH} LIMIT 1"
    )
    return bool(store.database.value(query, job, before, _ROWS_A_STEP, now))


def _delete(store: RunStore, job: str, sizes: dict[int, int]) -> None:
    if not sizes:
        return
    database, among = store.database, "id IN (SELECT value FROM json_each(?))"
    with_text = [run for run, size in sizes.items() if size > RUN_BYTES]
    if database.value(f"SELECT 1 FROM runs WHERE {among} AND data NOTNULL LIMIT 1", str(with_text)):
        database.holds_deleted_data = True
    database.write(f"DELETE FROM runs WHERE {among}", str(list(sizes)))
    store.totals[job, "kept"] -= len(sizes)
    store.remember_ids()
