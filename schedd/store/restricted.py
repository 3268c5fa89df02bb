"""The database as an operator sees it: each table is hidden by a view of their jobs' rows."""

import json
import re
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from schedd.model import parse_plan
from schedd.store import concealing
from schedd.store.database import Database

# The rows that are shown. A table that is not here goes by its column `job`, or else is empty.
_ROWS = {
    **dict.fromkeys(("definitions", "past_definitions", "job_states"), "is_own(name)"),
    # No report shows a fact or a block as it is.
    **dict.fromkeys(("facts", "uptimes", "run_blocks"), "1"),
    "attempts": "EXISTS (SELECT 1 FROM runs WHERE runs.id = attempts.run)",
    "flows": "has_own(plan)",
    "intake": "is_own(batch)",
    "audit": "own_of(jobs) != '[]' OR jobs = '[]' AND json_extract(details, '$.all')",
}
_BROKEN = "its file has a mistake, which only readers and admins are shown"
_COLUMNS = {
    ("flows", "data"): "NULL",
    ("audit", "jobs"): "own_of(jobs)",
    ("audit", "details"): "iif(own_of(jobs) = jobs, details, json_replace(details, '$.runs', json(("
    " SELECT json_group_array(value) FROM json_each(details, '$.runs')"
    " WHERE EXISTS (SELECT 1 FROM runs WHERE runs.id = value)))))",
    # A file of instances has those of others too, and its error may quote them.
    ("definitions", "error"): f"iif(error NOTNULL AND instr(name, '@'), '{_BROKEN}', error)",
    ("definitions", "conflict"): "own_conflict(conflict)",
    ("job_states", "blocked_by"): "iif(blocked_by = '', '', own_obstacle(blocked_by))",
    ("runs", "waited_for"): "iif(waited_for ISNULL, NULL, own_obstacle(waited_for))",
    ("runs", "reason"): f"iif(reason_code IN {concealing.FROM_PARENTS}, own_cause(reason), reason)",
    ("steps", "cause"): "own_cause(cause)",
    ("steps", "reason"): "own_step_reason(reason, cause, state)",
}
_ASSUMED = "assumed_"
# Removed from each query: a view has no index to name, and `main.` would bypass the view.
_DIRECT = re.compile(r"\bINDEXED BY \w+|\bNOT INDEXED\b|\bmain\.")


class RestrictedDatabase(Database):
    hides_jobs = True

    def __init__(self, path: Path, jobs: Container[str]) -> None:
        super().__init__(path, writer=False)
        connection, is_own = self.connection, jobs.__contains__
        self._views: list[str] = []
        functions: dict[str, Callable[..., Any]] = {
            "is_own": is_own,
            "has_own": lambda plan: any(map(is_own, parse_plan(plan))),
            "own_of": lambda names: json.dumps([*filter(is_own, json.loads(names))]),
            "own_conflict": partial(concealing.conflict, is_own=is_own),
            "own_obstacle": partial(concealing.obstacle, is_own=is_own),
            "own_cause": partial(concealing.cause, is_own=is_own),
            "own_step_reason": partial(concealing.step_reason, is_own=is_own),
        }
        for name, function in functions.items():
            connection.create_function(name, -1, function, deterministic=True)
        connection.execute("PRAGMA temp_store = MEMORY")  # to set it later would drop the views
        self._restrict()

    @contextmanager
    def unrestricted(self) -> Iterator[None]:
        """Show every job within the block. Any `overlay` that it adds is restricted afterwards."""
        while self._views:
            self.connection.execute(f"DROP VIEW temp.{self._views.pop()}")
        for table in self._tables("temp"):
            if table.startswith(_ASSUMED):
                self._rename(table, table.removeprefix(_ASSUMED))
        try:
            yield
        finally:
            self._restrict()

    def _tables(self, schema: str) -> list[str]:
        query = f"SELECT name FROM {schema}.sqlite_master WHERE type = 'table'"
        return [name for (name,) in super().rows(f"{query} AND name NOT GLOB 'sqlite_*'")]

    def _rename(self, table: str, name: str) -> None:
        self.connection.execute(f"ALTER TABLE temp.{table} RENAME TO {name}")

    def _restrict(self) -> None:
        sources = {table: f"main.{table}" for table in self._tables("main")}
        for table in sources.keys() & self._tables("temp"):
            sources[table] = _ASSUMED + table
            self._rename(table, sources[table])
        for table, source in sources.items():
            names = [row[1] for row in self.rows(f"PRAGMA table_info({table})")]
            shown = (f"{_COLUMNS.get((table, it), f'[{it}]')} AS [{it}]" for it in names)
            condition = _ROWS.get(table, "is_own(job)" if "job" in names else "0")
            self.connection.execute(
                f"CREATE TEMP VIEW {table} AS"
                f" SELECT {', '.join(shown)} FROM {source} WHERE {condition}"
            )
            self._views.append(table)

    def rows(self, query: str, *values: object) -> list[Any]:
        return super().rows(_DIRECT.sub("", query) if self._views else query, *values)
