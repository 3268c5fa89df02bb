"""Finding a process for a launch: an idle warm worker, or a new one."""

from schedd.runner.execution import Execution
from schedd.runner.host import Host
from schedd.runner.protocol import Attempt, Spec
from schedd.runner.worker import Worker


class Pool:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._workers: dict[str, list[Worker]] = {}  # by job, all with one digest

    def idle_worker(self, spec: Spec) -> Worker | None:
        if "warm" in spec:
            for worker in self._workers.get(spec["job"], ()):
                if worker.idle and worker.spec["warm"] == spec["warm"]:
                    return worker
        return None

    def start(self, spec: Spec, attempt: Attempt) -> Execution:
        job = spec["job"]
        workers = [worker for worker in self._workers.get(job, ()) if not worker.retired]
        if workers and workers[0].spec["warm"] != spec.get("warm"):
            self.retire(job)
            workers = []
        if "entrypoint" not in spec:
            return Execution(self._host, spec, attempt)
        worker = Worker(self._host, spec, attempt)
        if worker.warm:
            self._workers[job] = [*workers, worker]
        return worker

    def retire(self, job: str) -> None:
        for worker in self._workers.pop(job, ()):
            worker.retired = True
            if worker.idle:
                worker.dismiss()

    def retire_all(self) -> None:
        for job in list(self._workers):
            self.retire(job)
