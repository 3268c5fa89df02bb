"""The watched files and webhook deliveries that have had their runs, to prevent repeats."""

import os

from schedd.config.triggers import DELIVERIES_KEPT
from schedd.store.database import Database

_MARKS_A_PAGE = 2000


def marks(database: Database, job: str, after: str) -> list[tuple[str, str]]:
    """A page of the job's files, by path, each with what its watcher remembers of it."""
    rows = database.rows(
        "SELECT path, mark FROM watched_files WHERE job = ? AND path > ? ORDER BY path LIMIT ?",
        *(job, os.fsencode(after), _MARKS_A_PAGE),
    )
    return [(os.fsdecode(path), mark) for path, mark in rows]


def set_mark(database: Database, job: str, path: str, mark: str | None) -> None:
    place = job, os.fsencode(path)
    if mark is None:
        database.write("DELETE FROM watched_files WHERE job = ? AND path = ?", *place)
    else:
        database.write("REPLACE INTO watched_files VALUES (?, ?, ?)", *place, mark)


def has_alias(database: Database, alias: str) -> bool:
    return bool(database.value("SELECT 1 FROM watched_aliases WHERE alias = ?", alias))


def add_alias(database: Database, job: str, alias: str, now: float) -> None:
    database.write("REPLACE INTO watched_aliases VALUES (?, ?, ?)", alias, job, now)


def run_of_delivery(database: Database, job: str, name: str, body: str | None) -> int | None:
    """The run of an earlier delivery with this name or this body. Both are digests."""
    run: int | None = database.value(
        "SELECT run FROM deliveries WHERE job = ?1 AND name = ?2"
        " UNION ALL SELECT run FROM deliveries WHERE job = ?1 AND body = ?3",
        *(job, name, body),
    )
    return run


def time_of_delivery(database: Database, job: str, back: int) -> float | None:
    """When a delivery of the job came: the latest with a `back` of 1, the one before with 2."""
    query = "SELECT at FROM deliveries WHERE job = ? AND number = ?"
    at: float | None = database.value(query, job, _count(database, job) + 1 - back)
    return at


def add_delivery(
    database: Database, job: str, name: str, body: str | None, run: int, now: float
) -> None:
    number = _count(database, job) + 1
    row = job, number, name, body, run, now
    database.write("INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?)", *row)
    oldest = number - DELIVERIES_KEPT
    database.write("DELETE FROM deliveries WHERE job = ? AND number <= ?", job, oldest)


def _count(database: Database, job: str) -> int:
    return database.value("SELECT max(number) FROM deliveries WHERE job = ?", job) or 0
