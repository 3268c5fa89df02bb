"""Finding a process for a launch: an idle warm worker, or a new one."""

from schedd.runner.condition import Condition
from schedd.runner.execution import Execution
from schedd.runner.host import Host
from schedd.runner.keyrings import Keyrings
from schedd.runner.protocol import Attempt, Spec
from schedd.runner.retirement import Backoff
from schedd.runner.worker import Worker


class Pool:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._workers: dict[str, list[Worker]] = {}  # by job, all with one digest
        self._keyrings = Keyrings()
        self._backoffs: dict[str, Backoff] = {}

    def idle_worker(self, spec: Spec) -> Worker | None:
        if "warm" in spec:
            for worker in self._workers.get(spec["job"], ()):
                if worker.idle and worker.spec["warm"] == spec["warm"] and worker.is_fit():
                    return worker
        return None

    def start(self, spec: Spec, attempt: Attempt) -> Execution:
        job = spec["job"]
        workers = [worker for worker in self._workers.get(job, ()) if not worker.retired]
        if workers and "then" not in spec and workers[0].spec["warm"] != spec.get("warm"):
            self.retire(job)
            workers = []
        self._keyrings.prepare(spec, len(self._host.children))
        if "entrypoint" not in spec:
            return (Condition if "then" in spec else Execution)(self._host, spec, attempt)
        if "warm" not in spec:
            return Worker(self._host, spec, attempt, Backoff())
        worker = Worker(self._host, spec, attempt, self._backoffs.setdefault(job, Backoff()))
        self._workers[job] = [*workers, worker]
        return worker

    def retire(self, job: str | None) -> None:
        if job is None:
            return self.retire_all()
        self._backoffs.pop(job, None)
        for worker in self._workers.pop(job, ()):
            worker.retired = True
            if worker.idle:
                worker.dismiss()

    def retire_all(self) -> None:
        for job, workers in list(self._workers.items()):
            for worker in workers:
                if worker.awaits_slot:  # its launch gets another when it is due
                    worker.dismiss()
            self.retire(job)
