"""When to prune the history, to index it, to forget removed jobs, and to give the space back."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from schedd.daemon.loop import Task
from schedd.engine.api import Engine
from schedd.instance import Instance
from schedd.model import JobState
from schedd.store import audit, retention, times
from schedd.store.runs import RunStore
from schedd.system import logfile, space

_BY_COUNT_EVERY = 5.0
_INDEX_EVERY = 5.0
_MOST_UNINDEXED = 16  # blocks, which a search reads in a few milliseconds
_BY_AGE_EVERY = 3600.0
_FIRST_BY_AGE = 60.0  # the first minute has enough to do
_SLACK = 0.1  # of the history's limit: how far below it pruning goes, so that it is seldom needed
_MOST_OF_DISK = 1 / 8
_UNUSED_BYTES_KEPT = 2**20
_PAUSE_KEPT = 365 * 86400
_LOGS_KEPT = 86400  # at least, since a job's file may be away by mistake


class Pruner:
    def __init__(self, instance: Instance, engine: Engine, store: RunStore) -> None:
        self._instance, self._engine, self._store = instance, engine, store
        self._most_bytes_here = space.disk_of(instance.database).size * _MOST_OF_DISK
        self._max_runs = 0
        self._overfull: set[str] = set()
        self._next_by_count = self._next_index = 0.0
        self._max_size = 0.0
        self._next_by_size = 0.0
        self._last_by_age, self._by_age_every = time.monotonic(), _FIRST_BY_AGE

    def work(self) -> Task:
        """An idle daemon is woken once an hour, and for a known excess."""
        store = self._store
        store.unindexed |= times.unindexed(store.database)
        while True:
            settings, now = self._engine.settings, time.monotonic()
            if self._max_runs != settings.history_max_runs:
                self._max_runs = settings.history_max_runs
                self._overfull.update(retention.jobs_with_more_than(store, self._max_runs))
            max_size = min(settings.history_max_size, self._most_bytes_here)
            if self._max_size != max_size or store.grown_bytes > max_size * _SLACK:
                self._max_size, self._next_by_size = max_size, min(self._next_by_size, now)
            while store.flows.ended:
                surplus = retention.surplus_flows(store, store.flows.ended.pop(), self._max_runs)
                yield from retention.clear_flows(store, surplus)
            for job in store.grown - self._overfull:
                if store.total(job, "kept") > self._max_runs:
                    self._overfull.add(job)
            store.grown.clear()
            next_by_age = self._last_by_age + min(settings.history_max_age, self._by_age_every)
            next_by_count = self._next_by_count if self._overfull else next_by_age
            next_index = self._next_index if len(store.unindexed) > _MOST_UNINDEXED else math.inf
            if now >= next_by_age:
                yield from self._by_age()
            elif now >= next_by_count:
                yield from self._by_count()
            elif now >= self._next_by_size:
                yield from self._by_size()
            elif now >= next_index:
                yield from store.index_times()
                self._next_index = time.monotonic() + _INDEX_EVERY
            else:
                due = min(next_by_age, next_by_count, self._next_by_size, next_index)
                yield due
                # Most turns change nothing here, and should not pay for all of the above.
                while (
                    not (store.grown or store.flows.ended)
                    and settings is self._engine.settings
                    and time.monotonic() < due
                ):
                    yield due
                continue
            yield from self._give_space_back()
            yield None

    def _state_of(self, job: str) -> JobState:
        return self._engine.job_state(job) or JobState(job, 0)

    def _counted_since(self, job: str) -> float:
        """The time from which the job's `rate_limit` still counts its starts."""
        definition = self._engine.job(job)
        rate_limit = definition.rate_limit if definition else None
        return self._engine.now - rate_limit[1] if rate_limit else math.inf

    def _by_count(self) -> Iterator[None]:
        for job in list(self._overfull):
            state, now, spared = self._state_of(job), self._engine.now, self._counted_since(job)
            if (yield from retention.by_count(self._store, state, self._max_runs, now, spared)):
                self._overfull.remove(job)
        self._next_by_count = time.monotonic() + _BY_COUNT_EVERY

    def _by_size(self) -> Iterator[None]:
        store, sizes, is_done = self._store, {}, True
        store.grown_bytes = 0
        target = self._max_size * (1 - _SLACK)
        if store.database.used_bytes() > target:
            for job in retention.jobs_with_more_than(store, 0):
                sizes[job] = yield from retention.measure(store, job)
        share = retention.share_of(sizes, target)
        for job, size in sizes.items():
            if size > share:
                state, now, spared = self._state_of(job), self._engine.now, self._counted_since(job)
                is_done &= yield from retention.by_size(store, state, size - share, now, spared)
        wait = math.inf if is_done else retention.FRESH_SECONDS / 2
        self._next_by_size = time.monotonic() + wait

    def _by_age(self) -> Iterator[None]:
        engine, store = self._engine, self._store
        max_age = engine.settings.history_max_age
        if engine.now >= store.clock.doubted_until:
            yield from retention.clear_flows(
                store, retention.old_flows(store, engine.now - max_age)
            )
            for job in retention.jobs_with_more_than(store, 0):
                cutoff = min(engine.now - max_age, self._counted_since(job))
                yield from retention.by_age(store, self._state_of(job), cutoff)
            yield from audit.prune(store.database, engine.now - engine.settings.audit_max_age)
            retention.tidy(store, engine.now, max_age)
            times.drop_empty(store.database)
            yield from self._forget_removed(max_age)
        self._last_by_age, self._by_age_every = time.monotonic(), _BY_AGE_EVERY

    def _forget_removed(self, max_age: float) -> Iterator[None]:
        engine, store = self._engine, self._store
        # A job's cursor stops at its removal.
        states = sorted(
            map(self._state_of, retention.removed_jobs(store)), key=lambda it: -it.cursor
        )
        log_bytes = 0
        for state in states:
            yield
            job, absence = state.name, engine.now - state.cursor
            logs = logfile.files_of(str(self._instance.job_log(job)))
            with suppress(OSError):
                log_bytes += sum(map(os.path.getsize, logs))
            if absence > max_age and retention.is_gone(store, job):
                # Its last success and failure go too.
                for step in retention.by_age(store, JobState(job, 0), engine.now - max_age):
                    if not retention.is_gone(store, job):
                        break
                    yield step
                if store.total(job, "kept") <= 0:
                    yield from self._delete_logs(job, logs)
                    self._forget(state)
            elif absence > _LOGS_KEPT and log_bytes > engine.settings.history_max_size:
                yield from self._delete_logs(job, logs)

    def _delete_logs(self, job: str, paths: list[str]) -> Iterator[None]:
        with suppress(OSError):  # a log disk that cannot be written is reported by its writers
            for path in paths:
                if retention.is_gone(self._store, job):
                    yield from logfile.delete(path)
                    yield

    def _forget(self, state: JobState) -> None:
        store, job = self._store, state.name
        if retention.is_gone(store, job) and store.total(job, "kept") <= 0:
            is_recent = self._engine.now - state.cursor < _PAUSE_KEPT
            keeps_pause = state.paused_at is not None and is_recent
            retention.forget(store, job, keep_state=keeps_pause)
            if not keeps_pause:
                self._engine.forget(job)

    def _give_space_back(self) -> Iterator[None]:
        database = self._store.database
        # A busy queue would take again at once what little it has freed.
        if database.can_shrink() and database.unused_bytes() > database.used_bytes() * _SLACK:
            while database.unused_bytes() > _UNUSED_BYTES_KEPT:
                database.shrink()
                database.holds_deleted_data = True  # erasing it also merges the WAL
                yield
