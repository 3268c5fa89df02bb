"""Finding flows, their steps and their items for the reports."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from schedd.lifecycle import FAILED, FINAL, TRIGGERS, State
from schedd.model import Flow, Item, Period, Step
from schedd.store import times
from schedd.store.database import Database
from schedd.store.flows import FLOW, STEP, plan_key, slot_succeeded
from schedd.store.schema import NOTABLE, WAITING

_MANY_RUNS = 100
_OF_STEP = "flow = ?1 AND job = ?2"
# After a retry, an item keeps its old result until it has a new one.
_ITEM_IS_CURRENT = (
    "(state = 'succeeded' OR number < ?3 AND NOT EXISTS (SELECT 1 FROM runs AS r INDEXED BY"
    f" flow_runs WHERE r.flow = ?1 AND r.job = ?2 AND item = number AND r.state NOT IN {FINAL}))"
)


class Approvals(NamedTuple):
    """The runs of one job that await approval, with the facts of the oldest."""

    job: str
    runs: int
    run: int
    flow: int
    slot: int | None
    since: float


def _flows(database: Database, rest: str, *values: object) -> list[Flow]:
    without_data = FLOW.replace(" data,", " NULL,")
    return [
        Flow(*row) for row in database.rows(f"SELECT {without_data} FROM flows {rest}", *values)
    ]


def by_id(database: Database, flow: int) -> Flow | None:
    return next(iter(_flows(database, "WHERE id = ?", flow)), None)


def by_name(database: Database, ref: str) -> Flow | None:
    """The flow that has this name throughout a cluster."""
    return next(iter(_flows(database, "WHERE ref = ?", ref)), None)


def any_open(database: Database) -> bool:
    return bool(database.value("SELECT 1 FROM flows WHERE state = 'running' LIMIT 1"))


def count_carried_here(database: Database) -> tuple[int, int]:
    """How many flows are open and no copies of other hosts', and how many of those are shared."""
    [(flows, shared)] = database.rows(
        "SELECT count(*), count(ref) FROM flows"
        " WHERE state = 'running' AND (host ISNULL OR token != '')"
    )
    return flows, shared


def open_with(database: Database, job: str, limit: int) -> list[Flow]:
    """Some open flows that the job is part of, newest first."""
    order = "ORDER BY is_cleared DESC, job DESC, id DESC LIMIT ?"  # that of the index
    found = _flows(
        database, f"WHERE state = 'running' AND instr(plan, ?) {order}", plan_key(job), limit
    )
    return sorted(found, key=lambda flow: flow.id, reverse=True)


def of_slots(database: Database, job: str, first: float, last: float) -> Flow | None:
    """The newest flow that the job is part of, for the latest slot in the range that has one."""
    rest = "WHERE slot BETWEEN ? AND ? AND instr(plan, ?) ORDER BY slot DESC, id DESC LIMIT 1"
    return next(iter(_flows(database, rest, first, last, plan_key(job))), None)


def steps(database: Database, flow: int) -> list[Step]:
    """The steps that have been decided, without the results that they took from other flows."""
    light = STEP.replace(" outside,", " NULL,").replace(" verdict", " NULL")
    return [Step(*row) for row in database.rows(f"SELECT {light} FROM steps WHERE flow = ?", flow)]


def item_counts(database: Database, step: Step) -> dict[State, int]:
    """How many items have ended in each state."""
    [(total, others)] = database.rows(  # GROUP BY would sort them all
        "SELECT count(*), json_group_array(state) FILTER (WHERE state != 'succeeded')"
        f" FROM items WHERE {_OF_STEP} AND {_ITEM_IS_CURRENT}",
        *(step.flow, step.job, step.next_item),
    )
    counts = Counter[State](json.loads(others))
    counts["succeeded"] = total - counts.total()
    return dict(sorted((+counts).items()))


def count_failed_items(database: Database, step: Step) -> int:
    query = (
        f"SELECT count(*) FROM items WHERE {_OF_STEP} AND state IN {FAILED} AND {_ITEM_IS_CURRENT}"
    )
    return int(database.value(query, step.flow, step.job, step.next_item))


def failed_items(database: Database, step: Step, limit: int) -> list[Item]:
    rows = database.rows(
        f"SELECT number, state, run, NULL FROM items WHERE {_OF_STEP} AND state IN {FAILED}"
        f" AND {_ITEM_IS_CURRENT} ORDER BY number LIMIT ?4",
        *(step.flow, step.job, step.next_item, limit),
    )
    return list(map(Item._make, rows))


def item_span(database: Database, flow: Flow, step: Step) -> tuple[float | None, float | None]:
    """The first start and the last end among the items' runs that are still in the history."""
    items, values = f"{_OF_STEP} AND item NOTNULL", (step.flow, step.job)
    span = "SELECT min(started), max(finished) FROM runs"
    first = database.value(f"SELECT started FROM runs WHERE {items} ORDER BY item LIMIT 1", *values)
    last = database.value(
        f"SELECT finished FROM runs WHERE {items} ORDER BY item DESC LIMIT 1", *values
    )
    if step.has_ended and step.items > times.BLOCK and first and last and not database.hides_jobs:
        # Only runs from around those two times can widen the span, and they may be far fewer.
        ids = range(flow.id, database.value("SELECT max(id) FROM runs") + 1)
        edges = Period(-math.inf, first), Period(last, max(last, flow.finished or math.inf))
        parts = [part for edge in edges for part in times.narrowed(database, ids, edge)]
        if sum(map(len, parts)) < step.items:
            query = f"{span} NOT INDEXED WHERE {items} AND id >= ?3 AND id < ?4"
            found = [database.rows(query, *values, it.start, it.stop)[0] for it in parts]
            starts, ends = zip((first, last), *found, strict=True)
            return min(filter(None, starts)), max(filter(None, ends))
    [(started, finished)] = database.rows(f"{span} WHERE {items}", *values)
    return started, finished


def runs_of_step(database: Database, flow: int, job: str, among: range | None = None) -> set[int]:
    query = f"SELECT json_group_array(id) FROM runs WHERE {_OF_STEP}"
    if among is not None:  # by id, and not through all of the step's runs
        query = "SELECT json_group_array(id) FROM runs WHERE +flow = ?1 AND +job = ?2"
        query += f" AND id >= {among.start} AND id < {among.stop}"
    return set(json.loads(database.value(query, flow, job)))


def ended_by(database: Database, flow: int, job: str) -> float | None:
    """A time, maybe infinite, by which the step's runs had ended. None if none was tried."""
    time: float | None = database.value(
        "SELECT iif(count(*) = ?4, ?3, max(coalesce(finished, ?3)))"
        f" FROM (SELECT finished FROM runs WHERE {_OF_STEP}"
        " AND (attempt OR reason_code IN ('condition', 'snoozed')) LIMIT ?4)",
        *(flow, job, math.inf, _MANY_RUNS),
    )
    return time


def approvals(database: Database, jobs: Iterable[str]) -> list[Approvals]:
    """For those of the jobs that have any, oldest first."""
    # A backfill's slots are held as well, and there can be very many, so pass over such jobs.
    is_backfill_only = (
        "SELECT 1 FROM job_states JOIN definitions USING (name)"
        " WHERE name = value AND backfill_parallel AND NOT instr(keys, '\"approve\"')"
    )
    rows = database.rows(
        "SELECT job, count(*), min(id), flow, as_of, created FROM runs INDEXED BY queue"
        f" WHERE job IN (SELECT value FROM json_each(?) WHERE NOT EXISTS ({is_backfill_only}))"
        f" AND {WAITING} AND in_cluster IN (0, 1) AND due = ? AND +flow NOTNULL AND NOT reopened"
        " GROUP BY job ORDER BY 3",
        *(json.dumps(list(jobs)), math.inf),
    )
    return list(map(Approvals._make, rows))


def backfill_queue(database: Database, job: str) -> tuple[int, int | None]:
    """How many slots of the job's backfill have yet to have their turn, and the first of them."""
    held = f"job = ? AND {WAITING} AND in_cluster = 0 AND due = ? AND lane = ? AND priority < 0"
    [(count, first)] = database.rows(
        f"SELECT count(*), min(id) FROM runs INDEXED BY queue WHERE {held}",
        *(job, math.inf, TRIGGERS["backfill"].lane),
    )
    return count, database.value("SELECT as_of FROM runs WHERE id = ?", first)


def failed_backfills(database: Database, job: str) -> list[tuple[int, int]]:
    """Each slot whose backfill failed and that has not succeeded since, with its latest run."""
    return database.rows(
        "SELECT slot, max(id) FROM (SELECT job, as_of AS slot, id FROM runs INDEXED BY notable"
        f" WHERE state IN {FAILED} AND {NOTABLE} AND job = ?1 AND trigger = 'backfill'"
        " AND +flow ISNULL UNION ALL SELECT job, slot, id FROM flows"
        " WHERE state = 'failed' AND job = ?1 AND trigger = 'backfill') AS failed"
        f" WHERE NOT {slot_succeeded('failed', 'slot')} GROUP BY slot ORDER BY slot",
        job,
    )


def copy(source: Database, target: Database, flow: int, *, is_whole: bool) -> None:
    """Copy a flow's steps. With `is_whole`, also its record and items, so an engine can run it."""
    tables = {"flows": "id", "steps": "flow", "items": "flow"} if is_whole else {"steps": "flow"}
    for table, key in tables.items():
        if rows := source.rows(f"SELECT * FROM {table} WHERE {key} = ?", flow):
            target.write_many(f"INSERT INTO {table} VALUES (?{', ?' * (len(rows[0]) - 1)})", rows)
