"""Temporary tables that hide stored ones, so that a report can show what a daemon would store."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import astuple

from schedd.model import Definition, JobState
from schedd.store.database import Database, placeholders


def assume_definitions(
    database: Database, changed: Iterable[Definition], removed: Iterable[str]
) -> None:
    """Let this connection alone see other definitions: a temporary table hides the stored one."""
    connection = database.connection
    _hide(database, "definitions")
    connection.executemany(
        f"REPLACE INTO temp.definitions VALUES ({placeholders(Definition)})", map(astuple, changed)
    )
    connection.executemany("DELETE FROM temp.definitions WHERE name = ?", zip(removed))


def assume_states(
    database: Database, states: Iterable[JobState], changes: Mapping[tuple[str, str], int]
) -> None:
    """Let this connection alone see other job states, and totals changed by so much."""
    connection = database.connection
    _hide(database, "job_states")
    _hide(database, "totals")
    connection.executemany(
        f"REPLACE INTO temp.job_states VALUES ({placeholders(JobState)})", map(astuple, states)
    )
    connection.executemany(
        "INSERT INTO temp.totals VALUES (?, ?, ?)"
        " ON CONFLICT (job, kind) DO UPDATE SET count = count + excluded.count",
        [(*key, change) for key, change in changes.items()],
    )


def _hide(database: Database, table: str) -> None:
    """Put a temporary copy before a table. With the same indexes, SQLite copies it undecoded."""
    if database.value("SELECT 1 FROM temp.sqlite_master WHERE name = ?", table):
        return
    query = "SELECT sql FROM main.sqlite_master WHERE tbl_name = ? AND sql NOTNULL"
    for (statement,) in database.rows(f"{query} ORDER BY type = 'index'", table):
        database.connection.execute(re.sub("TABLE |INDEX ", r"\g<0>temp.", statement, count=1))
    database.connection.execute(f"INSERT INTO temp.{table} SELECT * FROM main.{table}")
