import gc
import shutil
import sqlite3
from contextlib import closing
from dataclasses import fields

import pytest

from schedd.errors import ScheddError
from schedd.model import Definition, JobState
from schedd.store import schema
from schedd.store.database import Database

LATER_STEP = """
    ALTER TABLE definitions ADD COLUMN colour TEXT;
    UPDATE facts SET value = value + 1 WHERE name = 'migrated'
"""


@pytest.fixture
def path(tmp_path):
    with closing(Database(tmp_path / "schedd.db", writer=True)) as database:
        database.set_fact("migrated", 0)
        database.connection.commit()
    return database.path


def release(monkeypatch, steps):
    monkeypatch.setattr(schema, "MIGRATIONS", steps)
    monkeypatch.setattr(schema, "VERSION", len(steps))


def layout(path):
    with closing(Database(path, writer=True)) as database:
        tables = database.rows("SELECT type, name, sql FROM sqlite_master ORDER BY name")
        return tables, database.value("PRAGMA user_version")


def test_every_version_migrates_to_the_fresh_schema(tmp_path, monkeypatch):
    steps = [*schema.MIGRATIONS, LATER_STEP]
    for version in range(1, len(steps)):
        release(monkeypatch, steps[:version])
        old = layout(tmp_path / f"{version}.db")
        release(monkeypatch, steps)
        assert old != layout(tmp_path / f"{version}.db") == layout(tmp_path / "fresh.db")


def test_a_step_runs_once_and_only_for_a_writer(path, monkeypatch):
    release(monkeypatch, [*schema.MIGRATIONS, LATER_STEP])
    before = path.read_bytes()
    with closing(Database(path, writer=False)) as reader:
        assert reader.fact("migrated") == 1  # in a copy of its own
    assert path.read_bytes() == before
    for writer in (True, True, False):
        with closing(Database(path, writer=writer)) as database:
            assert database.fact("migrated") == 1


def test_a_step_that_fails_changes_nothing(path, monkeypatch):
    steps, before = schema.MIGRATIONS, layout(path)
    release(monkeypatch, [*steps, LATER_STEP, "INSERT INTO facts VALUES (NULL, NULL)"])
    with pytest.raises(ScheddError):
        Database(path, writer=True)
    release(monkeypatch, steps)
    assert layout(path) == before


@pytest.mark.parametrize("writer", [True, False])
def test_a_newer_database_is_untouched_even_after_a_crash(path, writer):
    copy = path.with_name("copy.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
        files = [
            shutil.copy(f"{path}{end}", copy.with_name(f"copy.db{end}")) for end in ("", "-wal")
        ]
    before = [file.read_bytes() for file in files]
    with pytest.raises(ScheddError, match="newer schedd"):
        Database(copy, writer=writer)
    gc.collect()  # closes the connection, as the process's exit would
    assert [file.read_bytes() for file in files] == before


def test_a_reader_creates_nothing_and_sees_only_commits(path):
    missing = path.with_name("missing.db")
    with closing(Database(missing, writer=False)) as reader:
        assert reader.rows("SELECT * FROM runs") == []
    assert not missing.exists()
    with closing(Database(path, writer=True)) as writer:
        assert writer.value("PRAGMA synchronous") == 2  # FULL: a commit survives a power cut
        writer.set_fact("migrated", 5)
        with closing(Database(path, writer=False)) as reader:
            assert reader.fact("migrated") == 0


@pytest.mark.parametrize(
    ("table", "record"),
    [("job_states", JobState), ("definitions", Definition)],
)
def test_columns_are_in_the_order_of_their_records_fields(store, table, record):
    names = store.database.rows("SELECT name FROM pragma_table_info(?)", table)
    assert [name for (name,) in names] == [field.name for field in fields(record)]
