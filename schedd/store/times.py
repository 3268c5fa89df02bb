"""When runs were under way, and an index by which a search passes over those of other times.

Runs are mostly in order of time already. So the index holds only the earliest and the latest time
of the ended runs in each block of ids. It is made afterwards, and costs a run no write of its own.
A change to a run drops its block's entry, and a block without one is searched in full.
"""

import json
import math
from collections.abc import Collection

from schedd.model import ALWAYS, Period
from schedd.store.database import Database
from schedd.store.schema import HISTORY

BLOCK = 1024  # ids
ENDED = f"{HISTORY} AND state != 'running'"
# A run lasts from its slot or first start to its end. One that never started has only its slots,
# or else the time for which it waited.
_BEGAN = (
    "min(coalesce(slot, started, created), coalesce(started, 1e999), iif(attempt > 1,"
    " coalesce((SELECT min(started) FROM attempts WHERE run = runs.id), 1e999), 1e999))"
)
_OVER = (
    f"iif(NOT ({ENDED}), 1e999,"
    " iif(started ISNULL, coalesce(last_slot, slot, finished, created),"
    " coalesce(finished, started)))"
)


def under_way(period: Period) -> str:
    """The condition that a run was under way at some time in the period."""
    terms = [f"{_BEGAN} <= {period.end!r}"] if math.isfinite(period.end) else []
    terms += [f"{_OVER} >= {period.start!r}"] if math.isfinite(period.start) else []
    return " AND ".join(terms) or "1"


def narrowed(database: Database, ids: range, period: Period) -> list[range]:
    """The parts of the rising `ids` that may hold an ended run of the period."""
    query = "SELECT block FROM run_blocks WHERE began > ?2 OR ended < ?1 ORDER BY block"
    parts, start = [], ids.start
    for (block,) in () if period == ALWAYS else database.rows(query, *period):
        parts.append(range(start, min(block * BLOCK, ids.stop)))
        start = max(start, (block + 1) * BLOCK)
    return [part for part in (*parts, range(start, ids.stop)) if part]


def unindexed(database: Database) -> set[int]:
    """The blocks that have runs and no entry."""
    rows = database.rows(
        f"""
        WITH RECURSIVE used(block) AS (
            SELECT min(id) / {BLOCK} FROM runs UNION ALL
            SELECT (SELECT min(id) / {BLOCK} FROM runs WHERE id >= (block + 1) * {BLOCK})
            FROM used WHERE block NOTNULL)
        SELECT block FROM used WHERE block NOTNULL EXCEPT SELECT block FROM run_blocks"""
    )
    return {block for (block,) in rows}


def index(database: Database, block: int) -> None:
    database.write(
        f"REPLACE INTO run_blocks SELECT ?, ifnull(min({_BEGAN}), 1e999), ifnull(max({_OVER}),"
        f" -1e999) FROM runs NOT INDEXED WHERE id >= ? AND id < ? AND {ENDED}",
        *(block, block * BLOCK, (block + 1) * BLOCK),
    )


def drop(database: Database, blocks: Collection[int]) -> None:
    query = "DELETE FROM run_blocks WHERE block IN (SELECT value FROM json_each(?))"
    database.write(query, json.dumps([*blocks]))


def drop_empty(database: Database) -> None:
    database.write(
        "DELETE FROM run_blocks WHERE NOT EXISTS (SELECT 1 FROM runs"
        f" WHERE id >= block * {BLOCK} AND id < (block + 1) * {BLOCK})"
    )
