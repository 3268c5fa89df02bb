"""The engine's reads and writes of flows, their steps and items, joins and backfills."""

import json
import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from operator import attrgetter
from typing import TYPE_CHECKING

from schedd.lifecycle import BACKFILL_PRIORITY, FAILED, FINAL, TRIGGERS, State, Trigger
from schedd.model import Flow, Item, RunRecord, Step
from schedd.store.budget import Budget
from schedd.store.database import Database, columns, placeholders
from schedd.store.schema import HISTORY, JOINING, NOTABLE, OPEN_FAN_OUT, WAITING
from schedd.system.space import FOR_EXTRAS, SHORT_TEXT

if TYPE_CHECKING:
    from schedd.config.job import Job

FLOW, STEP = columns(Flow), columns(Step)
_flow_row, _step_row = attrgetter(*FLOW.split(", ")), attrgetter(*STEP.split(", "))
_SAVE_STEP = f"REPLACE INTO steps ({STEP}, result) VALUES ({placeholders(Step)}, ?)"
_OF_STEP = "flow = ? AND job = ?"
# A "+" before a column stops SQLite from using an index on it. Here that keeps it on the index of
# the job's waiting runs, however many have ended.
_UNTRIED = f"job = ? AND {WAITING} AND NOT attempt AND NOT in_cluster AND +item ISNULL"
_OWN_BACKFILLS = (
    f"job = ? AND {WAITING} AND in_cluster = 0 AND trigger = 'backfill' AND +flow ISNULL"
)
_BACKFILL_LANE = TRIGGERS["backfill"].lane

IS_COPY = "(host NOTNULL AND token = '')"
_RUNNING_HERE = f"state = 'running' AND NOT {IS_COPY}"

_ITEMS_A_PART, _BYTES_A_PART = 2000, 2**20
_FLOWS_A_BATCH = 200


def slot_succeeded(table: str, slot: str) -> str:
    """The SQL condition that the slot of a row of `table` has succeeded, in any run."""
    return (
        f"ifnull((SELECT s.last >= {slot} AND ({slot} - s.first) % s.step = 0"
        f" FROM succeeded_slots AS s WHERE s.job = {table}.job AND s.first <= {slot}"
        " ORDER BY s.first DESC LIMIT 1), 0)"
    )


def has_succeeded(database: Database, job: str, slot: int | None) -> bool:
    """Whether a run or a whole flow has succeeded for the slot, even if it has been pruned."""
    return slot is not None and slot in _range_at(database, job, slot)


def _range_at(database: Database, job: str, slot: int) -> range:
    """The last range of successes that begins by the slot."""
    query = "SELECT first, last + 1, step FROM succeeded_slots WHERE job = ? AND first <= ?"
    rows = database.rows(f"{query} ORDER BY first DESC LIMIT 1", job, slot)
    return range(*rows[0]) if rows else range(0)


def plan_key(job: str) -> str:
    """How the job's entry in a plan begins."""
    return f"{json.dumps(job)}:["


class FlowStore:
    def __init__(
        self, database: Database, budget: Budget, select: Callable[..., list[RunRecord]]
    ) -> None:
        self._database, self._budget, self._runs = database, budget, select
        self.ended: set[str] = set()  # jobs with flows that ended since retention last looked
        self.has_dropped = False  # whether a flow may have lost its folder

    # Flows

    def select(self, condition: str, *values: object) -> list[Flow]:
        rows = self._database.rows(f"SELECT {FLOW} FROM flows WHERE {condition}", *values)
        return [Flow(*row) for row in rows]

    def get(self, flow: int) -> Flow | None:
        return next(iter(self.select("id = ?", flow)), None)

    def add(self, flow: Flow) -> None:
        """Store a new flow, whose first run is stored already."""
        insert = f"REPLACE INTO flows ({FLOW}) VALUES ({placeholders(Flow)})"
        self._database.write(insert, *_flow_row(flow))
        self._database.write("UPDATE runs SET flow = id WHERE id = ?", flow.id)

    def save(self, flow: Flow) -> None:
        update = f"UPDATE flows SET ({FLOW}) = ({placeholders(Flow)}) WHERE id = ?1"
        self._database.write(update, *_flow_row(flow))
        if flow.state != "running":
            self.ended.add(flow.job)
        if flow.is_erased:
            self._database.holds_deleted_data = self.has_dropped = True

    def remove(self, flow: int) -> None:
        """Delete a flow with its steps and items. Its runs stay."""
        self._database.write("DELETE FROM flows WHERE id = ?", flow)
        self._database.holds_deleted_data = self.has_dropped = True

    def open_ids(self) -> list[int]:
        rows = self._database.rows(f"SELECT id FROM flows WHERE {_RUNNING_HERE} ORDER BY +id")
        return [flow for (flow,) in rows]

    def with_folder(self, folder: str) -> Flow | None:
        """The flow with this `Flow.folder`, if it can still go on or be retried."""
        number = folder.partition("-")[0]
        flow = self.get(int(number)) if number.isdecimal() and len(number) < 19 else None
        return flow if flow and flow.folder == folder and not flow.is_cleared else None

    def newest_with(self, job: str) -> Flow | None:
        """The flow of the job's newest run, not counting backfills and slots that did not run."""
        query = (
            f"SELECT flow FROM runs WHERE job = ? AND {HISTORY} AND trigger != 'backfill'"
            " AND (attempt OR +flow NOTNULL) ORDER BY id DESC LIMIT 1"
        )
        return self.get(self._database.value(query, job) or 0)

    def failed_independent(self, job: str, after: int) -> list[Flow]:
        """Some failed flows that were enqueued or backfilled, and began or failed with the job."""
        return self.select(
            "state = 'failed' AND NOT is_cleared AND id > ?2 AND trigger IN ('enqueue', 'backfill')"
            " AND (job = ?1 OR EXISTS (SELECT 1 FROM steps WHERE flow = id AND steps.job = ?1"
            f" AND steps.state IN {(*FAILED, 'held_back')}))"
            f" AND NOT {slot_succeeded('flows', 'slot')} ORDER BY id LIMIT ?3",
            *(job, after, _FLOWS_A_BATCH),
        )

    # Steps

    def steps(self, flow: int) -> list[Step]:
        return self._steps("flow = ?", flow)

    def step(self, flow: int, job: str) -> Step | None:
        return next(iter(self._steps(_OF_STEP, flow, job)), None)

    def with_items_to_come(self, job: str) -> list[Step]:
        """The job's open `for_each` steps that have items with no run yet."""
        return self._steps(f"{OPEN_FAN_OUT} AND job = ? AND next_item < items", job)

    def begun_with(self, job: str) -> list[int]:
        """The flows in which the job is running, or has begun a `for_each`."""
        rows = self._database.rows(
            f"SELECT flow FROM steps WHERE {OPEN_FAN_OUT} AND job = ?1"
            " UNION SELECT flow FROM runs INDEXED BY notable"
            f" WHERE state = 'running' AND {NOTABLE} AND job = ?1 AND +flow NOTNULL",
            job,
        )
        return [flow for (flow,) in rows]

    def joining(self, job: str) -> list[Step]:
        return self._steps(f"{JOINING} AND job = ?", job)

    def _steps(self, condition: str, *values: object) -> list[Step]:
        rows = self._database.rows(f"SELECT {STEP} FROM steps WHERE {condition}", *values)
        return [Step(*row) for row in rows]

    def save_step(self, step: Step, result: str | None) -> None:
        self._database.write(_SAVE_STEP, *_step_row(step), result)

    def result(self, flow: int, job: str) -> str | None:
        text: str | None = self._database.value(
            f"SELECT result FROM steps WHERE {_OF_STEP}", flow, job
        )
        return text

    def successes(self, flow: int) -> dict[str, str | None]:
        """The steps that have succeeded, and where each has its result: "items", "own" or None."""
        place = "CASE WHEN items THEN 'items' WHEN result NOTNULL THEN 'own' END"
        query = f"SELECT job, {place} FROM steps WHERE flow = ? AND state = 'succeeded'"
        return dict(self._database.rows(query, flow))

    def outside_results(self, flow: int) -> dict[str, str]:
        """`Step.outside`, for the steps that have it."""
        query = "SELECT job, outside FROM steps WHERE flow = ? AND outside NOTNULL"
        return dict(self._database.rows(query, flow))

    def has_space_for(self, size: int) -> bool:
        return size <= SHORT_TEXT or self._budget.grant(size, FOR_EXTRAS)

    def waiting_runs(self, step: Step) -> list[RunRecord]:
        if not step.items:
            return self._runs(f"id = ? AND {WAITING}", step.run)
        return self._runs(f"job = ? AND {WAITING} AND +flow = ?", step.job, step.flow)

    def awaiting_approval(self, flow: int) -> list[RunRecord]:
        runs = "SELECT run FROM steps WHERE flow = ? AND state = 'open'"
        return self._runs(
            f"id IN ({runs}) AND +state = 'pending' AND NOT reopened AND flow != id", flow
        )

    def all_awaiting_approval(self) -> list[RunRecord]:
        flows = "SELECT id FROM flows WHERE state = 'running'"
        runs = f"SELECT run FROM steps WHERE flow IN ({flows}) AND state = 'open'"
        return self._runs(f"id IN ({runs}) AND +state = 'pending' AND NOT reopened ORDER BY id")

    def supersedable(self, job: str, before: int) -> list[RunRecord]:
        """The job's runs that have yet to start, in older flows that are not independent."""
        return self._runs(
            f"{_UNTRIED} AND +flow < ? AND flow != id AND (SELECT NOT is_independent"
            " AND NOT generation AND trigger != 'catch_up' FROM flows WHERE flows.id = flow)",
            *(job, before),
        )

    def mergeable(self, step: Step, trigger: Trigger) -> list[RunRecord]:
        """The runs of the step's job that other flows asked for, and that have yet to start."""
        condition = f"{_UNTRIED} AND +flow != ? AND flow != id AND trigger = ?"
        return self._runs(condition, step.job, step.flow, trigger)

    # Items

    def save_items(self, step: Step, items: Sequence[Item]) -> None:
        rows = [(step.flow, step.job, *item) for item in items]
        self._database.write_many("REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?)", rows)

    def drop_items(self, step: Step) -> None:
        self._database.write(f"DELETE FROM items WHERE {_OF_STEP}", step.flow, step.job)

    def items(self, step: Step, numbers: range) -> list[Item]:
        """Those that have ended, without their results."""
        rows = self._database.rows(
            f"SELECT number, state, run, NULL FROM items WHERE {_OF_STEP}"
            " AND number >= ? AND number < ?",
            *(step.flow, step.job, numbers.start, numbers.stop),
        )
        return [Item(*row) for row in rows]

    def item_counts(self, step: Step) -> dict[State, tuple[int, int]]:
        """For each final state, how many items have it, and the first of their runs."""
        query = f"SELECT state, count(*), min(run) FROM items WHERE {_OF_STEP} GROUP BY state"
        rows = self._database.rows(query, step.flow, step.job)
        return {state: (count, run) for state, count, run in rows}

    def last_good_item(self, step: Step) -> int | None:
        """The run of the last item that succeeded, of those that the history still holds."""
        query = (
            f"SELECT id FROM runs INDEXED BY flow_runs WHERE {_OF_STEP} AND item NOTNULL"
            " AND state = 'succeeded' ORDER BY item DESC, id DESC LIMIT 1"
        )
        run: int | None = self._database.value(query, step.flow, step.job)
        return run

    def item_results(self, flow: int, job: str, start: int = 0) -> Iterator[list[str]]:
        """The JSON text of each item's result from `start` on, in parts of a bounded size."""
        query = (
            f"SELECT ifnull(result, 'null') FROM items WHERE {_OF_STEP} AND number >= ?"
            f" ORDER BY number LIMIT {_ITEMS_A_PART}"
        )
        while True:
            part, size = [], 0
            with closing(self._database.connection.execute(query, (flow, job, start))) as rows:
                for (text,) in rows:
                    part.append(text)
                    if (size := size + len(text)) >= _BYTES_A_PART:
                        break
            if not part:
                return
            start += len(part)
            yield part

    # The versions of steps that flows began with

    def keep_version(self, step: "Job") -> bool:
        """Store this version of a step for each open flow that has none stored yet.

        Returns whether any open flow has the step.
        """
        cursor = self._database.write(
            "INSERT INTO step_versions SELECT id, ?1, ?2, ?3 FROM flows"
            f" WHERE {_RUNNING_HERE} AND instr(plan, ?4)"
            " ON CONFLICT (flow, job) DO UPDATE SET path = path",
            *(step.name, step.path, json.dumps(step.values), plan_key(step.name)),
        )
        return cursor.rowcount > 0

    def version(self, flow: int, job: str) -> "Job | None":
        return next(iter(self._versions(_OF_STEP, flow, job)), None)

    def versions(self) -> list["Job"]:
        """The newest that is kept of each step."""
        newest = "(flow, job) IN (SELECT max(flow), job FROM step_versions GROUP BY job)"
        return self._versions(newest)

    def _versions(self, condition: str, *values: object) -> list["Job"]:
        from schedd.config.job import Job  # most reports need not load it

        query = f"SELECT job, path, keys FROM step_versions WHERE {condition}"
        rows = self._database.rows(query, *values)
        return [Job(name, path, json.loads(keys)) for name, path, keys in rows]

    def drop_versions(self, flow: int, but_of: Collection[str] = ()) -> None:
        self._database.write(
            "DELETE FROM step_versions WHERE flow = ?"
            " AND job NOT IN (SELECT value FROM json_each(?))",
            *(flow, json.dumps(list(but_of))),
        )

    # Parents in different flows

    def join(self, child: str) -> str | None:
        state: str | None = self._database.value("SELECT state FROM joins WHERE job = ?", child)
        return state

    def set_join(self, child: str, state: str) -> None:
        self._database.write("REPLACE INTO joins VALUES (?, ?)", child, state)

    def last_start(self, job: str) -> float:
        runs = self._runs(f"job = ? AND {HISTORY} AND started ORDER BY id DESC LIMIT 1", job)
        return (runs[0].started or 0.0) if runs else 0.0

    def latest_result(self, job: str, slot: int | None) -> RunRecord | None:
        """The job's latest run that ran or was held back. For a slot, a success comes first."""
        condition = (
            f"job = ?1 AND {HISTORY} AND +state IN {FINAL}"
            " AND (attempt OR +state IN ('lost', 'succeeded') OR reason_code = 'held_back')"
        )
        if slot is None:
            runs = self._runs(
                f"{condition} AND trigger != 'backfill' ORDER BY id DESC LIMIT 1", job
            )
        else:
            order = "ORDER BY state = 'succeeded' DESC, id DESC LIMIT 1"
            runs = self._runs(f"{condition} AND coalesce(slot, as_of) = ?2 {order}", job, slot)
        return runs[0] if runs else None

    # Backfills

    def note_success(self, job: str, slot: int) -> None:
        before = _range_at(self._database, job, slot)
        if slot in before:
            return
        count = bisect_left(before, slot)
        before, after = before[:count], before[count:]
        if len(before) == 1 or (before and before[-1] + before.step == slot):
            changed = [range(before[0], slot + 1, slot - before[-1]), after]
        else:
            changed = [before if after else range(0), range(slot, slot + 1), after]
        for it in filter(None, changed):
            query = "REPLACE INTO succeeded_slots VALUES (?, ?, ?, ?)"
            self._database.write(query, job, it[0], it[-1], it.step)

    def has_succeeded(self, job: str, slot: int) -> bool:
        return has_succeeded(self._database, job, slot)

    def held_slots(self, job: str, after: int) -> dict[int, int]:
        """The next few slots that wait their turn in a backfill, in order, each with its run."""
        rows = self._database.rows(
            f"SELECT as_of, id FROM runs INDEXED BY queue WHERE {_OWN_BACKFILLS} AND due = ?"
            f" AND lane = {_BACKFILL_LANE} AND priority = ? AND id > ? ORDER BY id LIMIT ?",
            *(job, math.inf, BACKFILL_PRIORITY, after, _ITEMS_A_PART),
        )
        return dict(rows)

    def open_slots(self, job: str) -> dict[int, int]:
        """The slots of the job's open runs and flows, each with the id; but no `held_slots`."""
        waiting = (
            "SELECT coalesce(slot, as_of) AS at, id FROM runs INDEXED BY queue"
            f" WHERE job = ?1 AND {WAITING} AND at"
        )
        # Each part is a range of the index that has none of the held slots.
        rows = self._database.rows(
            f"{waiting} AND in_cluster > 0 UNION ALL {waiting} AND in_cluster = 0 AND due < ?2"
            f" UNION ALL {waiting} AND in_cluster = 0 AND due = ?2 AND lane > {_BACKFILL_LANE}"
            f" UNION ALL {waiting} AND in_cluster = 0 AND due = ?2 AND lane = {_BACKFILL_LANE}"
            " AND priority > ?3"
            " UNION ALL SELECT coalesce(slot, as_of) AS at, id FROM runs INDEXED BY notable"
            f" WHERE state IN ('claimed', 'running') AND {NOTABLE} AND job = ?1 AND at"
            f" UNION ALL SELECT slot, id FROM flows WHERE {_RUNNING_HERE} AND job = ?1 AND slot",
            *(job, math.inf, BACKFILL_PRIORITY),
        )
        return dict(rows)

    def left_to_other_hosts(self, ids: range) -> dict[int, int | None]:
        """The backfill's runs that left their slots to another host, each with that host's run.

        That is None until this host has heard of its end.
        """
        left = self._database.rows(
            "SELECT id, job, as_of FROM runs NOT INDEXED WHERE id >= ? AND id < ?"
            " AND trigger = 'backfill' AND state = 'skipped' AND reason_code = 'elsewhere'",
            *(ids.start, ids.stop),
        )
        query = (
            f"SELECT as_of, max(id) FROM runs WHERE job = ? AND {HISTORY} AND id > ?"
            " AND trigger = 'backfill' AND (attempt OR +state != 'skipped') GROUP BY as_of"
        )
        jobs = {job for _, job, _ in left}
        ran = {job: dict(self._database.rows(query, job, left[0][0])) for job in jobs}
        return {run: ran[job].get(slot) for run, job, slot in left}

    def backfills_going(self, job: str) -> int:
        """How many flows of the job's backfill are open, plus its released runs that wait."""
        count: int = self._database.value(
            f"SELECT (SELECT count(*) FROM runs WHERE {_OWN_BACKFILLS} AND due < ?) + count(*)"
            f" FROM flows WHERE {_RUNNING_HERE} AND job = ? AND trigger = 'backfill'",
            *(job, math.inf, job),
        )
        return count

    def next_backfills(self, job: str, limit: int) -> list[RunRecord]:
        condition = f"{_OWN_BACKFILLS} AND due = ? AND NOT reopened"
        order = "ORDER BY lane DESC, priority DESC, id LIMIT ?"
        return self._runs(f"{condition} {order}", job, math.inf, limit)
