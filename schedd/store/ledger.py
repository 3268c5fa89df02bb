"""The engine's reads and writes of runs and job states."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from operator import attrgetter

from schedd.model import URGENT, Clock, JobState, Run
from schedd.store.database import Database, columns, placeholders

RUN = columns(Run)
JOB_STATE = columns(JobState)
NOTABLE = "state != 'waiting' AND state != 'succeeded'"
HISTORY = "state != 'waiting' AND state != 'claimed'"

_run_row = attrgetter(*RUN.split(", "))
_state_row = attrgetter(*JOB_STATE.split(", "))
_clock_row = attrgetter(*(field.name for field in fields(Clock)))

# What changes in a run's life, after it is added.
_PROGRESSING = (
    *("state", "due", "attempt", "retried", "losses", "runner", "started", "finished"),
    *("exit_code", "cpu", "memory", "result", "reason", "count", "last_slot"),
)
_SAVE = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in _PROGRESSING)} WHERE id = ?"
_saved_row = attrgetter(*_PROGRESSING, "id")


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.clock = Clock(*database.fact("clock", ()))
        # Ids of deleted runs are never used again: logs still hold them.
        self._stored_next_run: int = database.fact("next_run", 1)
        self.next_run = max(
            self._stored_next_run, (database.value("SELECT max(id) FROM runs") or 0) + 1
        )
        self.totals: Counter[tuple[str, str]] = Counter()  # changes since the last commit
        self.grown: set[str] = set()  # jobs with more history since retention last looked
        self._changed: dict[str, JobState] = {}
        self._uptime: int | None = None

    def begin_uptime(self, now: float) -> None:
        cursor = self.database.write("INSERT INTO uptimes (since, until) VALUES (?, ?)", now, now)
        self._uptime = cursor.lastrowid

    def end_uptime(self, now: float) -> None:
        self.database.write(
            "UPDATE uptimes SET until = ?, clean = 1 WHERE id = ?", now, self._uptime
        )

    def commit(self) -> None:
        """Put all changes on disk, with one sync."""
        database = self.database
        if self._changed:
            database.write_many(
                f"REPLACE INTO job_states VALUES ({placeholders(JobState)})",
                map(_state_row, self._changed.values()),
            )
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
        database.connection.commit()

    def job_states(self) -> list[JobState]:
        rows = self.database.connection.execute(f"SELECT {JOB_STATE} FROM job_states")
        return [JobState(*row) for row in rows]

    def save_state(self, state: JobState) -> None:
        self._changed[state.name] = state

    def total(self, job: str, kind: str) -> int:
        stored = self.database.value(
            "SELECT count FROM totals WHERE job = ? AND kind = ?", job, kind
        )
        return int(stored or 0) + self.totals[job, kind]

    def reserve(self, count: int) -> int:
        """The first of `count` new run ids."""
        self.next_run += count
        return self.next_run - count

    def remember_ids(self) -> None:
        """Call when the highest id in use may be one that no row holds."""
        if self._stored_next_run != self.next_run:
            self._stored_next_run = self.next_run
            self.database.set_fact("next_run", self.next_run)

    def add(self, run: Run) -> None:
        self.database.write(f"INSERT INTO runs VALUES ({placeholders(Run)})", *_run_row(run))
        self.totals[run.job, "open"] += 1

    def add_like(self, first: Run, items: Sequence[str | None]) -> None:
        """Add a waiting run for each item of data, with consecutive ids."""
        self.database.write(
            "INSERT INTO runs (id, data, job, trigger, priority, created, due, key, owner)"
            " SELECT ? + item.key, item.value, ?, ?, ?, ?, ?, ?, ? FROM json_each(?) AS item",
            *(first.id, first.job, first.trigger, first.priority, first.created, first.due),
            *(first.key, first.owner, json.dumps(items)),
        )
        self.totals[first.job, "open"] += len(items)

    def save(self, runs: Sequence[Run]) -> None:
        self.database.write_many(_SAVE, map(_saved_row, runs))

    def close(self, runs: Sequence[Run]) -> None:
        """Store runs of one job that have reached a final state."""
        plain: list[tuple[object, ...]] = []
        job = runs[0].job
        for run in runs:
            if run.state == "succeeded":
                # Binding None is several times slower than binding a value, hence the stand-ins.
                measured = run.cpu or -1.0, run.memory or -1, run.result or ""
                plain.append((run.started, run.finished, *measured, run.id))
            else:
                self.save([run])
                self.totals[job, run.state] += run.count
        self.database.write_many(
            "UPDATE runs SET state = 'succeeded', data = NULL, reason = NULL, exit_code = 0,"
            " started = ?, finished = ?, cpu = nullif(?, -1), memory = nullif(?, -1),"
            " result = nullif(?, '') WHERE id = ?",
            plain,
        )
        self.totals[job, "succeeded"] += len(plain)
        self.totals[job, "open"] -= len(runs)
        self.totals[job, "kept"] += len(runs)
        self.grown.add(job)

    def reopen(self, run: Run) -> None:
        self.save([run])
        # To a cluster it is a new run.
        self.database.write("UPDATE runs SET ref = NULL, host = NULL WHERE id = ?", run.id)
        self.totals[run.job, "open"] += 1
        self.totals[run.job, "kept"] -= 1

    def lengthen(self, stretch: Run, count: int, last_slot: int) -> None:
        stretch.count += count
        stretch.last_slot = max(last_slot, stretch.last_slot or 0)
        self.save([stretch])
        self.totals[stretch.job, stretch.state] += count

    def discard(self, run: Run) -> None:
        self.database.write("DELETE FROM runs WHERE id = ?", run.id)
        self.totals[run.job, "open"] -= 1
        self.remember_ids()

    def set_progress(self, run: int, value: str) -> None:
        self.database.write("UPDATE runs SET progress = ? WHERE id = ?", value, run)

    def select(self, condition: str, *values: object) -> list[Run]:
        rows = self.database.rows(f"SELECT {RUN} FROM runs WHERE {condition}", *values)
        return [Run(*row) for row in rows]

    def get(self, run: int) -> Run | None:
        return next(iter(self.select("id = ?", run)), None)

    def with_key(self, job: str, key: str) -> Run | None:
        return next(iter(self.select("job = ? AND key = ? AND key IS NOT NULL", job, key)), None)

    def active(self) -> list[Run]:
        return self.select(f"state IN ('claimed', 'running') AND {NOTABLE} ORDER BY id")

    def jobs_with_open_runs(self) -> list[str]:
        rows = self.database.rows("SELECT job FROM totals WHERE kind = 'open' AND count > 0")
        return [job for (job,) in rows]

    def jobs_with_failures(self) -> list[str]:
        rows = self.database.rows("SELECT name FROM job_states WHERE last_failure")
        return [job for (job,) in rows]

    def waiting(self, job: str, limit: int) -> list[Run]:
        return self.select("job = ? AND state = 'waiting' LIMIT ?", job, limit)

    def waiting_urgently(self, job: str) -> list[Run]:
        """Runs that were not enqueued, and wait for room rather than for a time."""
        return self.select(
            "job = ? AND state = 'waiting' AND due = 0 AND priority >= ?", job, URGENT
        )

    def failed(self, job: str, after: int, limit: int) -> list[Run]:
        return self.select(
            f"job = ? AND {HISTORY} AND id > ? AND +state IN ('failed', 'timed_out', 'lost')"
            " ORDER BY id LIMIT ?",
            *(job, after, limit),
        )

    def starts_since(self, job: str, since: float) -> list[float]:
        rows = self.database.rows(
            f"SELECT started FROM runs WHERE job = ? AND {HISTORY} AND started > ? ORDER BY 1",
            *(job, since),
        )
        return [started for (started,) in rows]

    def next_due(self, job: str) -> float | None:
        due: float | None = self.database.value(
            "SELECT min(due) FROM runs WHERE job = ? AND state = 'waiting' AND due > 0", job
        )
        return due

    def release_due(self, job: str, now: float, limit: int) -> None:
        self.database.write(
            "UPDATE runs SET due = 0 WHERE id IN (SELECT id FROM runs"
            " WHERE job = ? AND state = 'waiting' AND due > 0 AND due <= ? LIMIT ?)",
            *(job, now, limit),
        )

    def shift_retries(self, job: str, seconds: float) -> None:
        self.database.write(
            "UPDATE runs SET due = max(1, due + ?)"
            " WHERE job = ? AND state = 'waiting' AND due > 0 AND attempt > 0",
            *(seconds, job),
        )

    def ready(self, job: str, least_priority: int, limit: int) -> list[Run]:
        """The runs that are next in line, with the fields that starting them needs."""
        rows = self.database.rows(
            "SELECT id, job, trigger, priority, slot, data, attempt, retried, losses, ref, key"
            " FROM runs WHERE job = ? AND state = 'waiting' AND due = 0 AND priority >= ?"
            " ORDER BY priority DESC, id LIMIT ?",
            *(job, least_priority, limit),
        )
        return [Run(*row) for row in rows]

    def claim(self, runs: Sequence[Run], runner: str) -> None:
        self.database.write(
            "UPDATE runs SET state = 'claimed', runner = ?, attempt = attempt + 1, reason = NULL,"
            " progress = NULL WHERE id IN (SELECT value FROM json_each(?))",
            *(runner, json.dumps([run.id for run in runs])),
        )
