"""Temporary tables that hide stored ones, so that a report can show what a daemon would store."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple

from schedd.model import Definition, JobState
from schedd.store.database import Database, placeholders
from schedd.store.definitions import DEFINITION


def assume_definitions(
    database: Database, changed: Iterable[Definition], removed: Iterable[str]
) -> None:
    """Let this connection alone see other definitions: a temporary table hides the stored one."""
    connection = database.connection
    if not database.value("SELECT 1 FROM temp.sqlite_master WHERE name = 'definitions'"):
        connection.execute(f"CREATE TEMP TABLE definitions ({DEFINITION}, UNIQUE (name))")
        connection.execute("INSERT INTO temp.definitions SELECT * FROM main.definitions")
    connection.executemany(
        f"REPLACE INTO temp.definitions VALUES ({placeholders(Definition)})", map(astuple, changed)
    )
    connection.executemany("DELETE FROM temp.definitions WHERE name = ?", zip(removed))


def assume_states(
    database: Database, states: Iterable[JobState], changes: Mapping[tuple[str, str], int]
) -> None:
    """Let this connection alone see other job states, and totals changed by so much."""
    connection = database.connection
    for table, key in (("job_states", "name"), ("totals", "job, kind")):
        connection.execute(f"CREATE TEMP TABLE {table} AS SELECT * FROM main.{table}")
        connection.execute(f"CREATE UNIQUE INDEX temp.{table}_key ON {table} ({key})")
    connection.executemany(
        f"REPLACE INTO temp.job_states VALUES ({placeholders(JobState)})", map(astuple, states)
    )
    connection.executemany(
        "INSERT INTO temp.totals VALUES (?, ?, ?)"
        " ON CONFLICT (job, kind) DO UPDATE SET count = count + excluded.count",
        [(*key, change) for key, change in changes.items()],
    )
