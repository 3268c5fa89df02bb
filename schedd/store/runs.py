"""The engine's reads and writes of runs and job states."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import fields, replace
from operator import attrgetter

from schedd import lifecycle
from schedd.lifecycle import FAILED, TRIGGERS, Trigger
from schedd.model import AttemptRecord, Batch, Clock, Drain, JobState, RunRecord
from schedd.store import times
from schedd.store.budget import RUN_BYTES, Budget
from schedd.store.database import Database, columns, placeholders
from schedd.store.flows import FlowStore, slot_succeeded
from schedd.store.schema import HISTORY, HOLDS_KEY, LIMITED, NOTABLE, WAITING
from schedd.system.space import FOR_EXTRAS, RESULT_NOT_KEPT, SHORT_TEXT

RUN = columns(RunRecord)
RUN_WITHOUT_DATA = RUN.replace(" data,", " NULL,")  # data may be a megabyte a run
JOB_STATE = columns(JobState)
ATTEMPT = ", ".join(AttemptRecord._fields)
IS_FAILED = f"+state IN {FAILED}"  # "+" keeps SQLite on the index of the job's own runs
# The front of a job's queue on this host. `due` is 0 for a ready run, and for no other that waits.
RUNS_ELSEWHERE = "(+state = 'ready' AND reason_code IS 'elsewhere')"  # as `model.runs_elsewhere`
_READY = f"job = ? AND {WAITING} AND in_cluster = 0 AND due = 0"
_LATER = f"job = ? AND {WAITING} AND in_cluster = 0 AND due > 0"

_id, _data = attrgetter("id"), attrgetter("data")
_RUNS_A_BATCH, _BYTES_A_BATCH = 2000, 2**20

_run_row = attrgetter(*RUN.split(", "))
_state_row = attrgetter(*JOB_STATE.split(", "))
_clock_row = attrgetter(*(field.name for field in fields(Clock)))

# A run that has had no attempt has only defaults after these, apart from its owner.
_UNTRIED = RUN[: RUN.index(", due")]
# What changes in a run's life, after it is added.
_CHANGING = (
    *("state", "due", "in_cluster", "attempt", "retried", "losses", "runner", "cancel_request"),
    *("job_removed", "started", "finished", "exit_code", "cpu", "memory", "result", "exception"),
    *("last_line", "reason", "reason_code", "count", "last_slot", "reopened", "wait_until"),
)
_SAVE = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in _CHANGING)} WHERE id = ?"
_saved_row = attrgetter(*_CHANGING, "id")
_ADD = f"INSERT INTO runs (lane, {RUN}) VALUES (?, {placeholders(RunRecord)})"
_SAVE_STATE = f"REPLACE INTO job_states VALUES ({placeholders(JobState)})"
_BARE = [*_UNTRIED.split(", "), "in_cluster", "owner", "reopened", "options", "asked_by"]
_bare_row = attrgetter(*_BARE)
_ADD_BARE = f"INSERT INTO runs (lane, {', '.join(_BARE)}) VALUES (?{', ?' * len(_BARE)})"
_REQUESTED = (
    "job, trigger, priority, slot, state, created, waited_for, due, key, owner, options, asked_by"
)
_requested = attrgetter(*_REQUESTED.split(", "))
_ADD_LIKE = f"INSERT INTO runs (id, data, lane, {_REQUESTED})"
_ADD_ONE = f"{_ADD_LIKE} VALUES (?{', ?' * 14})"
_ADD_MANY = f"{_ADD_LIKE} SELECT ? + item.key, item.value{', ?' * 13} FROM json_each(?) AS item"
_ADD_IN_FLOW = (
    f"INSERT INTO runs (id, data, item, flow, as_of, lane, {_REQUESTED})"
    f" SELECT ? + it.key, it.value, ? + it.key{', ?' * 15} FROM json_each(?) AS it"
)
_CLAIM = "UPDATE runs SET state = ?, runner = ?, attempt = attempt + 1, progress = NULL WHERE"
_BLOCKS_A_STEP = 4
STARTS_FACT = "starts/"  # and the name of a job


def next_run_id(database: Database) -> int:
    """The first id that was never used. Those of deleted runs count, since logs still hold them."""
    highest = database.value("SELECT max(id) FROM runs") or 0
    return int(max(database.fact("next_run", 1), highest + 1))


class RunStore:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.clock = Clock(*database.fact("clock", ()))
        self.drain = Drain(*database.fact("drain", ()))
        self._stored_next_run: int = database.fact("next_run", 1)
        self.next_run = next_run_id(database)
        self.totals: Counter[tuple[str, str]] = Counter()  # changes since the last commit
        # By job, user and way in: when the audit entry for their enqueues began, and its counter.
        self.counting: dict[tuple[str, str, str], tuple[float, str]] = {}
        self.grown: set[str] = set()  # jobs with more history since retention last looked
        self.grown_bytes = 0  # about how much
        self.unindexed: set[int] = set()  # blocks that the index of times is known to lack
        self.budget = Budget(database)
        self.flows = FlowStore(database, self.budget, self.select)
        self._changed: dict[str, JobState] = {}
        self._tracked = _tracking(self._changed)
        self._uptime: int | None = None

    def begin_uptime(self, now: float) -> None:
        cursor = self.database.write("INSERT INTO uptimes (since, until) VALUES (?, ?)", now, now)
        self._uptime = cursor.lastrowid

    def end_uptime(self, now: float) -> None:
        self.database.write(
            "UPDATE uptimes SET until = ?, clean = 1 WHERE id = ?", now, self._uptime
        )

    @property
    def has_changes(self) -> bool:
        """Whether the next commit has anything to store."""
        return bool(self.database.connection.in_transaction or self._changed or self.totals)

    def set_drain(self, drain: Drain) -> None:
        self.drain = drain
        self.database.set_fact("drain", drain)

    def commit(self) -> None:
        """Put all changes on disk, with one sync."""
        database = self.database
        if self._changed:
            database.write_many(_SAVE_STATE, map(_state_row, self._changed.values()))
            database.set_fact("clock", _clock_row(self.clock))
            database.write(
                "UPDATE uptimes SET until = ? WHERE id = ?", self.clock.seen, self._uptime
            )
            self._changed.clear()
        if self.totals:
            database.write_many(
                "INSERT INTO totals VALUES (?, ?, ?)"
                " ON CONFLICT (job, kind) DO UPDATE SET count = count + excluded.count",
                [(*key, change) for key, change in self.totals.items() if change],
            )
            self.totals.clear()
        database.commit()

    # Job states

    def job_states(self) -> list[JobState]:
        """Every job's state. Each change to one is stored with the next commit."""
        rows = self.database.connection.execute(f"SELECT {JOB_STATE} FROM job_states")
        states = [JobState(*row) for row in rows]
        for state in states:
            state.__class__ = self._tracked  # only now, since tracking slows the constructor
        return states

    def add_state(self, state: JobState) -> JobState:
        """Store a state with the next commit, and each later change to it."""
        state.__class__ = self._tracked
        self._changed[state.name] = state
        return state

    def total(self, job: str, kind: str) -> int:
        stored = self.database.value(
            "SELECT count FROM totals WHERE job = ? AND kind = ?", job, kind
        )
        return int(stored or 0) + self.totals[job, kind]

    # Writing runs

    def reserve(self, count: int) -> int:
        """The first of `count` new run ids."""
        self.next_run += count
        return self.next_run - count

    def remember_ids(self) -> None:
        """Store the next id. Needed when the highest in use may be one that no row holds."""
        if self._stored_next_run != self.next_run:
            self._stored_next_run = self.next_run
            self.database.set_fact("next_run", self.next_run)

    def add(self, run: RunRecord) -> None:
        # Binding None is slow, and a run that a cluster has just handed over has little else.
        is_bare = run.state == "ready" and not (
            run.finished or run.flow or run.as_of or run.wait_until
        )
        statement, row = (_ADD_BARE, _bare_row) if is_bare else (_ADD, _run_row)
        self.database.write(statement, TRIGGERS[run.trigger].lane, *row(run))
        if not is_bare:
            self._unindex([run.id])
        self.totals[run.job, "open"] += 1
        if run.options:
            self._store_key_columns(run, 1, run.data)

    def add_like(self, first: RunRecord, items: Sequence[str | None]) -> None:
        """Add a waiting run for each item of data, with consecutive ids."""
        shared = TRIGGERS[first.trigger].lane, *_requested(first)
        if first.flow or first.as_of:
            place = first.id, first.item, first.flow, first.as_of
            self.database.write(_ADD_IN_FLOW, *place, *shared, json.dumps(items))
        elif len(items) == 1:
            self.database.write(_ADD_ONE, first.id, items[0], *shared)
        else:
            self.database.write(_ADD_MANY, first.id, *shared, json.dumps(items))
        self.totals[first.job, "open"] += len(items)
        if first.options:
            self._store_key_columns(first, len(items), items[0])

    def _store_key_columns(self, first: RunRecord, count: int, data: str | None) -> None:
        if (own := first.own).limit_key or own.unique:
            self.database.write(
                "UPDATE runs SET limit_key = ?, digest = ? WHERE id >= ? AND id < ?",
                *(own.limit_key, own.digest(data), first.id, first.id + count),
            )

    def claim(self, runs: Sequence[RunRecord]) -> None:
        """Store runs that one runner is to be given."""
        ids, values = list(map(_id, runs)), (runs[0].state, runs[0].runner)
        first, last = min(ids), max(ids)
        if last - first + 1 == len(ids):  # as is usual, and twice as quick
            self.database.write(f"{_CLAIM} id BETWEEN ? AND ?", *values, first, last)
        else:
            among = "id IN (SELECT value FROM json_each(?))"
            self.database.write(f"{_CLAIM} {among}", *values, json.dumps(ids))

    def save(self, runs: Sequence[RunRecord]) -> None:
        self.database.write_many(_SAVE, map(_saved_row, runs))
        self._unindex(map(_id, runs))

    def close(self, runs: Sequence[RunRecord]) -> None:
        """Store runs of one job that have reached one final state. A full disk shortens texts."""
        size = _text_size(runs)
        if size <= SHORT_TEXT * len(runs) or self.budget.grant(size, FOR_EXTRAS):
            self._close(runs)
        else:
            self._close(runs := [_shortened(run) for run in runs])
        data = sum(map(len, filter(None, map(_data, runs))))
        if data and runs[0].state == "succeeded":
            self.database.holds_deleted_data, data = True, 0
        self.grown_bytes += size + data + RUN_BYTES * len(runs)

    def _close(self, runs: Sequence[RunRecord]) -> None:
        job, state = runs[0].job, runs[0].state
        if unique := [(run.id,) for run in runs if run.options and run.own.unique]:
            self.database.write_many("UPDATE runs SET digest = NULL WHERE id = ?", unique)
        if state == "succeeded":
            # Binding None is several times slower than binding a value, hence the nullif.
            self.database.write_many(
                "UPDATE runs SET state = 'succeeded', data = NULL, exit_code = 0,"
                " reason = NULL, reason_code = NULL, started = ?, finished = ?,"
                " cpu = nullif(?, -1), memory = nullif(?, -1), result = nullif(?, '') WHERE id = ?",
                [
                    (r.started, r.finished, r.cpu or -1.0, r.memory or -1, r.result or "", r.id)
                    for r in runs
                ],
            )
            self._unindex(map(_id, runs))
            # That statement is kept short, for runs that have nothing else to store or clear.
            for r in runs:
                has_past = r.attempt > 1 or r.reopened or r.reason_code
                if has_past or r.cancel_request or r.reason or r.exit_code:
                    r.reason_code, r.cancel_request = "attempt" if r.reason else None, None
                    self.save([r])
            self.totals[job, state] += len(runs)
        else:
            self.save(runs)
            self.totals[job, state] += sum(run.count for run in runs)
        self.totals[job, "open"] -= len(runs)
        self.totals[job, "kept"] += len(runs)
        self.grown.add(job)

    def rewrite(self, run: RunRecord) -> None:
        values = f"({placeholders(RunRecord)})"
        self.database.write(f"UPDATE runs SET ({RUN}) = {values} WHERE id = ?1", *_run_row(run))
        self._unindex([run.id])

    def reopen(self, run: RunRecord) -> None:
        """Store a run that had ended and is open again."""
        self.rewrite(run)
        self.totals[run.job, "open"] += 1
        self.totals[run.job, "kept"] -= 1

    def uncount(self, run: int) -> None:
        """Take a final run's state out of the totals, before it is corrected."""
        for job, state, count in self.database.rows(
            "SELECT job, state, count FROM runs WHERE id = ?", run
        ):
            self.totals[job, state] -= count

    def extend_range(self, record: RunRecord, added: RunRecord) -> None:
        record.count += added.count
        record.last_slot = max(added.last_slot or 0, record.last_slot or 0)
        self.save([record])
        self.totals[record.job, record.state] += added.count

    def discard(self, run: RunRecord) -> None:
        self.database.write("DELETE FROM runs WHERE id = ?", run.id)
        self.flows.has_dropped |= run.flow == run.id
        self.totals[run.job, "open"] -= 1
        self.remember_ids()

    def add_attempts(self, attempts: Sequence[AttemptRecord]) -> None:
        size = sum(RUN_BYTES + len(it.reason or "") + len(it.last_line or "") for it in attempts)
        if attempts and self.budget.grant(size, FOR_EXTRAS):
            values = ", ".join("?" * len(AttemptRecord._fields))
            self.database.write_many(f"REPLACE INTO attempts VALUES ({values})", attempts)
            self._unindex(attempt.run for attempt in attempts)

    def set_progress(self, run: int, value: str) -> None:
        if len(value) <= SHORT_TEXT or self.budget.grant(len(value), FOR_EXTRAS):
            self.grown_bytes += len(value)
            self.database.write("UPDATE runs SET progress = ? WHERE id = ?", value, run)

    def shift_retries(self, job: str, seconds: float) -> None:
        self.database.write(
            "UPDATE runs SET due = max(1, due + ?1),"
            " wait_until = iif(wait_until, max(1, wait_until + ?1), 0)"
            f" WHERE {_LATER} AND (attempt OR wait_until OR reason_code = 'snoozed')",
            *(seconds, job),
        )

    # The index of times

    def _unindex(self, runs: Iterable[int]) -> None:
        """Drop these runs' blocks from the index. Call when a run ends, or its times change."""
        if blocks := {run // times.BLOCK for run in runs} - self.unindexed:
            times.drop(self.database, blocks)
            self.unindexed |= blocks

    def index_times(self) -> Iterator[None]:
        """Index the blocks that have changed, a few at each step."""
        for count, block in enumerate(sorted(self.unindexed), 1):
            self.unindexed.discard(block)
            times.index(self.database, block)
            if count % _BLOCKS_A_STEP == 0:
                yield

    # Reading runs

    def select(self, condition: str, *values: object) -> list[RunRecord]:
        rows = self.database.rows(f"SELECT {RUN} FROM runs WHERE {condition}", *values)
        return [RunRecord(*row) for row in rows]

    def batch(self, condition: str, *values: object) -> Batch:
        """As many of the runs as one turn can handle, limited by their number and their data."""
        runs, size = [], 0
        query = f"SELECT {RUN} FROM runs WHERE {condition}"
        with closing(self.database.connection.execute(query, values)) as rows:
            for row in rows:
                runs.append(run := RunRecord(*row))
                size += len(run.data or "")
                if size >= _BYTES_A_BATCH or len(runs) == _RUNS_A_BATCH:
                    return Batch(runs, has_more=True)
        return Batch(runs, has_more=False)

    def _first(self, condition: str, *values: object) -> RunRecord | None:
        return next(iter(self.select(f"{condition} LIMIT 1", *values)), None)

    def get(self, run: int) -> RunRecord | None:
        return self._first("id = ?", run)

    def with_key(self, job: str, key: str) -> RunRecord | None:
        """The run that holds this key. A cancelled one has given it up."""
        return self._first(f"job = ? AND key = ? AND {HOLDS_KEY}", job, key)

    def equal_to(self, job: str, digest: str) -> RunRecord | None:
        """The run with this digest that waits, and that no other host can have started."""
        condition = f"job = ? AND digest = ? AND +state IN {lifecycle.WAITING} AND +ref ISNULL"
        return self._first(f"{condition} ORDER BY id", job, digest)

    def with_limit_key(self, job: str, key: str, due: float, limit: int = -1) -> Batch:
        """The key's runs that are ready, with a `due` of 0, or held, with an infinite one."""
        condition = f"job = ? AND limit_key = ? AND {LIMITED} AND due = ? AND NOT in_cluster"
        order = "ORDER BY priority DESC, id LIMIT ?"
        return self.batch(f"{condition} AND +ref ISNULL {order}", job, key, due, limit)

    def active(self) -> list[RunRecord]:
        return self.select(f"state IN ('claimed', 'running') AND {NOTABLE} ORDER BY id")

    def jobs_with_open_runs(self) -> list[str]:
        rows = self.database.rows("SELECT job FROM totals WHERE kind = 'open' AND count > 0")
        return [job for (job,) in rows]

    def jobs_with_failures(self) -> list[str]:
        """The jobs that have had a failed run, in a backfill or otherwise."""
        rows = self.database.rows(
            "SELECT name FROM job_states WHERE last_failure"
            f" UNION SELECT job FROM totals WHERE kind IN {FAILED} AND count > 0"
        )
        return [job for (job,) in rows]

    def ready(self, job: str, least_lane: int, limit: int) -> list[RunRecord]:
        """The runs that are next in line."""
        rows = self.database.rows(
            "SELECT id, attempt OR reopened OR flow OR as_of OR finished, trigger, priority, slot,"
            f" data, ref, key, created, waited_for, options, asked_by FROM runs WHERE {_READY}"
            " AND lane >= ? ORDER BY lane DESC, priority DESC, id LIMIT ?",
            *(job, least_lane, limit),
        )
        # Only a run that was tried before, or is in a flow or a backfill, needs the other columns.
        whole = {}
        if ids := [row[0] for row in rows if row[1]]:
            runs = self.select("id IN (SELECT value FROM json_each(?))", str(ids))
            whole = {run.id: run for run in runs}
        return [
            whole[run]
            if has_past
            else RunRecord(
                run,
                job,
                by,
                rank,
                slot,
                data,
                0,
                0,
                0,
                ref,
                key,
                "ready",
                since,
                waited,
                options=own,
                asked_by=asker,
            )
            for run, has_past, by, rank, slot, data, ref, key, since, waited, own, asker in rows
        ]

    def first_ready(self, job: str, triggers: Collection[Trigger]) -> RunRecord | None:
        order = "ORDER BY lane DESC, priority DESC, id"
        return self._first(f"{_READY} AND {_among(triggers)} {order}", job)

    def waiting(self, job: str, created_by: float) -> Batch:
        condition = f"job = ? AND {WAITING} AND NOT {RUNS_ELSEWHERE} AND created <= ?"
        return self.batch(condition, job, created_by)

    def waiting_of(self, job: str, triggers: Collection[Trigger]) -> list[RunRecord]:
        """All the job's runs with these triggers that wait on this host."""
        among = _among(triggers)
        return self.select(f"{_READY} AND {among}", job) + self.select(f"{_LATER} AND {among}", job)

    def waiting_slots(self, job: str) -> list[RunRecord]:
        """The job's slots that are due and wait for their first attempt, oldest first."""
        lane = TRIGGERS["schedule"].lane
        untried = "slot NOTNULL AND NOT attempt AND NOT wait_until"
        return self.select(f"{_READY} AND lane = ? AND {untried}", job, lane)

    def slots_awaiting_condition(self, job: str) -> list[RunRecord]:
        runs = self.waiting_of(job, ("schedule", "catch_up"))
        return sorted((run for run in runs if run.wait_until), key=attrgetter("id"))

    def due_by(self, job: str, now: float) -> Batch:
        return self.batch(f"{_LATER} AND due <= ?", job, now)

    def next_due(self, job: str) -> float | None:
        due: float | None = self.database.value(f"SELECT min(due) FROM runs WHERE {_LATER}", job)
        return due

    def starts_since(self, job: str, since: float) -> list[float]:
        """The job's starts, in order, by the clock as it is set now."""
        outdated, moved = self.database.fact(STARTS_FACT + job, ((), ()))
        later = Counter(self._stored_starts(job, since)) - Counter(outdated)
        return sorted([*later.elements(), *(at for at in moved if at > since)])

    def move_starts_back(self, job: str, step: float, since: float) -> None:
        """Follow a clock that was set back, for the starts that then lie after `since`.

        The history keeps the times that the clock showed, so those are noted as outdated.
        """
        moved = [at - step for at in self.starts_since(job, since + step)]
        self.database.set_fact(STARTS_FACT + job, (self._stored_starts(job, since), moved))

    def _stored_starts(self, job: str, since: float) -> list[float]:
        """When each of the job's attempts began, or was found to have failed to."""
        tried = (
            f"SELECT id FROM runs WHERE job = ?1 AND {HISTORY} UNION ALL"
            f" SELECT id FROM runs WHERE job = ?1 AND {WAITING} AND attempt UNION ALL"
            f" SELECT id FROM runs WHERE state = 'claimed' AND {NOTABLE} AND job = ?1"
        )
        rows = self.database.rows(
            f"SELECT started FROM runs WHERE job = ?1 AND {HISTORY} AND started > ?2"
            " AND +state IN ('running', 'succeeded') UNION ALL"
            f" SELECT coalesce(started, finished) AS at FROM attempts WHERE run IN ({tried})"
            " AND at > ?2 ORDER BY 1",
            *(job, since),
        )
        return [started for (started,) in rows]

    def failed_enqueued(self, job: str, after: int) -> Batch:
        """The job's failed enqueued runs, and failed backfills whose slots have not succeeded."""
        backfilled = f"trigger = 'backfill' AND NOT {slot_succeeded('runs', 'as_of')}"
        failed = f"job = ? AND {HISTORY} AND id > ? AND {IS_FAILED}"
        condition = f"{failed} AND (trigger = 'enqueue' OR {backfilled}) ORDER BY id"
        return self.batch(condition, job, after)

    def newest_result(self, job: str) -> RunRecord | None:
        """The newest run that succeeded, or that was not enqueued and failed or is retried."""
        others = [trigger for trigger in TRIGGERS if trigger not in ("enqueue", "backfill")]
        runs = [run for run in self.waiting_of(job, others) if run.attempt or run.reopened]
        runs += self.select(f"job = ? AND {WAITING} AND in_cluster = 1 AND {_among(others)}", job)
        runs += [run for run in self.active() if run.job == job and run.attempt > 1]
        runs += self.select(
            f"job = ? AND {HISTORY} AND trigger != 'backfill'"
            f" AND (+state = 'succeeded' OR {IS_FAILED} AND {_among(others)})"
            " ORDER BY id DESC LIMIT 1",
            job,
        )
        candidates = (run for run in runs if run.trigger in others or run.state == "succeeded")
        return max(candidates, key=attrgetter("id"), default=None)


def _text_size(runs: Sequence[RunRecord]) -> int:
    """The length of what the job's attempts left in these runs, which are all in one state."""
    if runs[0].state == "succeeded":
        return sum([len(run.result) for run in runs if run.result])
    return sum(len(run.reason or "") + len(run.last_line or "") for run in runs)


def _shortened(run: RunRecord) -> RunRecord:
    """The run as it is stored on a disk that is nearly full."""
    if len(run.result or "") > SHORT_TEXT:
        return replace(run, result=None, reason=RESULT_NOT_KEPT)
    return replace(run, reason=run.reason and run.reason[:SHORT_TEXT], last_line=None)


def _among(triggers: Collection[Trigger]) -> str:
    """The condition for these triggers. The lanes are there for the sake of the index."""
    least_lane = min(TRIGGERS[trigger].lane for trigger in triggers)
    return f"lane >= {least_lane} AND trigger IN ({', '.join(map(repr, triggers))})"


def _tracking(changed: dict[str, JobState]) -> type[JobState]:
    """A subclass of JobState that adds itself to `changed` whenever an attribute changes."""

    class TrackedJobState(JobState):
        __slots__ = ()

        def __setattr__(self, name: str, value: object) -> None:
            if getattr(self, name) != value:
                changed[self.name] = self
                object.__setattr__(self, name, value)

    return TrackedJobState
