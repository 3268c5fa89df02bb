"""A copy in memory of a database's open runs and flows, on which a forecast runs the engine."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from schedd.model import Drain, JobState, parse_plan
from schedd.store.database import Database
from schedd.store.definitions import rows_named
from schedd.store.runs import JOB_STATE, RunStore, next_run_id
from schedd.store.schema import HISTORY, NOTABLE, WAITING

MOST_ENQUEUED = 2000  # of one job's waiting runs
_HERE = f"job = ? AND {WAITING} AND in_cluster = 0"
_IN = "IN (SELECT value FROM json_each(?))"
_FLOW_TABLES = {"flows": "id", "steps": "flow", "items": "flow", "step_versions": "flow"}


@dataclass
class Excerpt:
    states: dict[str, JobState] = field(default_factory=dict)
    facts: list[Any] = field(default_factory=list)
    next_run: int = 1
    drain: Drain = field(default_factory=Drain)
    # By job and then by table. A flow's rows are with its first job.
    rows: dict[str, dict[str, list[Any]]] = field(default_factory=lambda: defaultdict(dict))
    flows: list[Collection[str]] = field(default_factory=list)  # the jobs of each open one
    running_since: dict[str, float] = field(default_factory=dict)  # each job's oldest process
    left_out: dict[str, int] = field(default_factory=dict)  # how many of each job's waiting runs

    def add(self, job: str, table: str, rows: list[Any]) -> None:
        if rows:
            self.rows[job].setdefault(table, []).extend(rows)


def take(
    database: Database, recent: Mapping[str, int], only: Collection[str] | None = None
) -> Excerpt:
    """Copy what is open, as it is stored and without any `overlay`.

    `recent` names the jobs whose latest ended runs are copied too, and how many of each.
    """
    states = rows_named(database, f"SELECT {JOB_STATE} FROM main.job_states", only)
    excerpt = Excerpt(
        {row[0]: JobState(*row) for row in states},
        database.rows("SELECT * FROM facts"),
        next_run_id(database),
        Drain(*database.fact("drain", ())),
    )
    # A forecast has no use for a run's data, which may be large.
    names = [row[1] for row in database.rows("PRAGMA table_info(runs)")]
    runs = f"SELECT {', '.join('NULL' if it == 'data' else it for it in names)} FROM runs WHERE"
    for run in database.rows(f"{runs} state IN ('claimed', 'running') AND {NOTABLE}"):
        excerpt.add(run[1], "runs", [run])
    excerpt.running_since = dict(
        database.rows(
            f"SELECT job, min(started) FROM runs WHERE state = 'running' AND {NOTABLE}"
            " AND runner NOTNULL AND started NOTNULL GROUP BY job"
        )
    )
    open_runs = "SELECT job, count FROM main.totals WHERE kind = 'open' AND count > 0"
    for job, count in database.rows(open_runs):
        if only is not None and job not in only:
            continue
        enqueued = f"{_HERE} AND lane = 0 ORDER BY due, lane DESC, priority DESC LIMIT ?"
        excerpt.add(job, "runs", database.rows(f"{runs} {enqueued}", job, MOST_ENQUEUED))
        if count > MOST_ENQUEUED:
            waiting = database.value(f"SELECT count(*) FROM runs WHERE {_HERE} AND lane = 0", job)
            if waiting > MOST_ENQUEUED:
                excerpt.left_out[job] = waiting - MOST_ENQUEUED
        excerpt.add(job, "runs", database.rows(f"{runs} {_HERE} AND lane > 0", job))
    going = "SELECT id, job, plan FROM flows WHERE state = 'running' AND token != ''"
    for flow, job, plan in database.rows(going):
        excerpt.flows.append(parse_plan(plan).keys())
        for table, key in _FLOW_TABLES.items():
            excerpt.add(job, table, database.rows(f"SELECT * FROM {table} WHERE {key} = ?", flow))
        excerpt.add(job, "runs", database.rows(f"{runs} flow = ? AND item ISNULL", flow))
    for join in database.rows("SELECT * FROM joins"):
        excerpt.add(join[0], "joins", [join])
    for job, count in recent.items():
        latest = f"SELECT id FROM runs WHERE job = ? AND {HISTORY} ORDER BY id DESC LIMIT ?"
        ids = json.dumps([run for (run,) in database.rows(latest, job, min(count, MOST_ENQUEUED))])
        excerpt.add(job, "runs", database.rows(f"{runs} id {_IN}", ids))
        excerpt.add(job, "attempts", database.rows(f"SELECT * FROM attempts WHERE run {_IN}", ids))
    return excerpt


class CopiedStore(RunStore):
    """Some jobs of an excerpt, in an empty database that is never committed."""

    def __init__(self, database: Database, excerpt: Excerpt, names: Collection[str]) -> None:
        database.write_many("INSERT INTO facts VALUES (?, ?)", excerpt.facts)
        database.set_fact("next_run", excerpt.next_run)
        for name in filter(excerpt.rows.__contains__, names):
            for table, rows in excerpt.rows[name].items():
                values = ", ".join("?" * len(rows[0]))
                database.write_many(f"REPLACE INTO {table} VALUES ({values})", rows)
        super().__init__(database)
        self.drain = excerpt.drain
        self._states = {it: copy(excerpt.states[it]) for it in names if it in excerpt.states}

    def job_states(self) -> list[JobState]:
        return list(self._states.values())

    def add_state(self, state: JobState) -> JobState:
        self._states[state.name] = state
        return state

    def jobs_with_open_runs(self) -> list[str]:
        """The jobs with waiting runs, in the order in which a daemon would serve them."""
        rows = self.database.rows(
            f"SELECT job, min(created), min(id) FROM runs WHERE {WAITING} GROUP BY job"
        )
        last_turn = {name: state.succeeded_at for name, state in self._states.items()}
        rows.sort(key=lambda row: (max(row[1], last_turn.get(row[0], 0)), row[2]))
        return [row[0] for row in rows]

    def all_waiting(self, limit: int) -> list[Any]:
        """The job, trigger, state, time of creation and first obstacle of each waiting run."""
        return self.database.rows(
            "SELECT job, trigger, state, created, waited_for FROM runs INDEXED BY queue"
            f" WHERE {WAITING} ORDER BY +id LIMIT ?",
            limit,
        )

    def postpone(self, seconds: float) -> None:
        """Move the start of each waiting run, and of each "after each run" wait, later."""
        for state in self._states.values():
            if state.counted_from:
                state.counted_from += seconds
                state.run_slot += int(seconds) if state.run_slot else 0
        self.database.write(
            f"UPDATE runs INDEXED BY queue SET created = created + ? WHERE {WAITING}", seconds
        )
