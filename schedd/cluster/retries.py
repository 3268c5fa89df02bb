"""`schedd retry` of a run that has ended. All hosts may ask for it at once, and one gets it.

The run is "pending" until this host has heard all that has happened in the cluster, which may be
that the work is done. Then Redis is asked. An enqueued run goes into the shared queue, and any
other runs on the host that got it. Every other host has it as waiting, until word of its end.
"""

import math

from schedd.cluster import names
from schedd.cluster.messages import Reopen, Retry
from schedd.cluster.queue import Queue, queue_entry
from schedd.cluster.replication import Replication
from schedd.engine.actions import Reported
from schedd.engine.api import Engine
from schedd.model import RunRecord
from schedd.store import sharing
from schedd.store.runs import RunStore


class Retries:
    def __init__(
        self, engine: Engine, replication: Replication, queue: Queue, store: RunStore
    ) -> None:
        self._engine, self._replication, self._store = engine, replication, store
        self._queue, self._coordinator = queue, replication.coordinator
        self._postponed: set[str] = set()

    def ask(self) -> None:
        """Ask for a batch of each job's pending retries. Call when no event is left to read."""
        jobs = self._replication.reopened
        for job in sorted(jobs):
            is_shared = self._replication.is_shared(job)
            runs, has_more = sharing.pending_retries(self._store, job)
            if not has_more:
                jobs.remove(job)
            if runs and is_shared:
                self._move(runs, in_cluster=True)
                self._coordinator.outgoing.append(Reopen(job, self._requests(runs)))
            elif runs:  # the job has become each host's own meanwhile
                self._move(runs, in_cluster=False)
                sharing.drop_refs(self._store.database, runs)

    def try_again(self) -> None:
        self._replication.reopened |= self._postponed
        self._postponed.clear()

    def recall(self) -> None:
        """Ask again for the retries that were in the shared queue, which Redis may have lost."""
        for job in self._store.jobs_with_open_runs():
            for run in sharing.published_retries(self._store, job):
                self._ask_later(run)

    def apply(self, job: str, asked: list[str], verdicts: list[str]) -> None:
        engine, waiting = self._engine, self._queue.in_cluster(asked)
        for name, verdict in zip(asked, verdicts, strict=True):
            if (run := waiting.get(name)) is None:  # it was cancelled, or word of its end has come
                continue
            if verdict == "ended":
                self._queue.close_ended([name])
            elif verdict == "later":
                self._ask_later(run)
            elif verdict == "key taken":
                engine.cancel_run(run, "not retried: its id is now that of a run on another host")
            elif verdict == "granted" and run.trigger != "enqueue":
                self._move([run], in_cluster=False)
                if engine.job(job) is None:
                    engine.cancel_run(run, "the job was removed")

    def _ask_later(self, run: RunRecord) -> None:
        run.in_cluster = False
        self._engine.reschedule(run, math.inf)
        self._postponed.add(run.job)

    def _move(self, runs: list[RunRecord], *, in_cluster: bool) -> None:
        for run in runs:
            run.due, run.in_cluster = 0.0, in_cluster
        self._engine.import_runs([Reported(run, "ready") for run in runs], "cluster")

    def _requests(self, runs: list[RunRecord]) -> list[Retry]:
        return [
            Retry(
                names.name_of(run),
                names.join(run.ref or "", run.reopened - 1),
                record,
                names.key_ref(run) if run.key else "",
                queue_entry(run, 0.0, "new") if run.trigger == "enqueue" else (),
            )
            for run, record in zip(runs, self._replication.waiting_records(runs), strict=True)
        ]
