"""Finding a process for a launch: a warm worker with capacity, a fork, or a new one."""

from itertools import takewhile
from typing import Protocol

from schedd.runner.condition import Condition
from schedd.runner.execution import Execution
from schedd.runner.forks import Template
from schedd.runner.host import Host
from schedd.runner.journal import Gate
from schedd.runner.keyrings import Keyrings
from schedd.runner.loop import Action
from schedd.runner.protocol import Attempt, Spec
from schedd.runner.retirement import Backoff
from schedd.runner.shared import Share, SharedWorker
from schedd.runner.suspects import Suspects
from schedd.runner.worker import Worker


class Gated(Protocol):
    """What waits at a gate: an `Execution`, or a `Share` of one."""

    @property
    def gone(self) -> bool: ...
    @property
    def has_served(self) -> bool: ...
    def load(self, spec: Spec, attempts: list[Attempt], ahead: bool) -> None: ...
    def gate(self) -> Gate: ...
    def open(self) -> None: ...
    def mark_running(self) -> None: ...
    def withdraw(self) -> None: ...
    def kill_main(self) -> None: ...


class Pool:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._workers: dict[str, list[Worker]] = {}  # by job, all with one digest
        self._templates: dict[str, Template] = {}
        self._keyrings = Keyrings()
        self._backoffs: dict[str, Backoff] = {}
        self._suspects = Suspects()

    def awaits_fork(self, spec: Spec, then: Action) -> bool:
        """Whether the launch should wait for a fork. If so, `then` is called later."""
        template = self._template(spec)
        return template is not None and template.must_wait(then)

    def existing(self, spec: Spec, attempts: list[Attempt]) -> Gated | None:
        if "warm" not in spec:
            template = self._templates.get(spec["job"]) if "forks" in spec else None
            return template.worker(spec, attempts[0]) if template else None
        for worker in self._workers.get(spec["job"], ()):
            if worker.spec["warm"] != spec["warm"]:
                break
            if isinstance(worker, SharedWorker):
                if share := self._share(worker, attempts):
                    return share
            elif worker.idle and worker.may_serve():
                return worker
        return None

    def start(self, spec: Spec, attempts: list[Attempt]) -> Gated:
        host, job, attempt = self._host, spec["job"], attempts[0]
        workers = [worker for worker in self._workers.get(job, ()) if not worker.retired]
        if workers and "then" not in spec and workers[0].spec["warm"] != spec.get("warm"):
            self.retire(job)
            workers = []
        self._keyrings.prepare(spec, len(host.children))
        if "entrypoint" not in spec:
            return (Condition if "then" in spec else Execution)(host, spec, attempt)
        if "forks" in spec and job not in self._templates:
            backoff = self._backoffs.setdefault(job, Backoff())
            template = self._templates[job] = Template(host, spec, attempt, backoff)
            return template.first_worker
        if "warm" not in spec:
            return Worker(host, spec, attempt, Backoff())
        backoff = self._backoffs.setdefault(job, Backoff())
        if "per_worker" in spec:
            shared = SharedWorker(host, spec, attempt, backoff, self._suspects)
            self._workers[job] = [*workers, shared]
            share = self._share(shared, attempts)
            assert share
            return share
        worker = Worker(host, spec, attempt, backoff)
        self._workers[job] = [*workers, worker]
        return worker

    def retire(self, job: str | None) -> None:
        if job is None:
            return self.retire_all()
        self._backoffs.pop(job, None)
        if template := self._templates.pop(job, None):
            template.retire()
        for worker in self._workers.pop(job, ()):
            worker.retire()

    def retire_all(self) -> None:
        for job in [*self._workers, *self._templates]:
            for worker in self._workers.get(job, ()):
                if worker.awaits_slot:  # its launch gets another when it is due
                    worker.shut_down()
            self.retire(job)

    def _template(self, spec: Spec) -> Template | None:
        template = self._templates.get(spec["job"]) if "forks" in spec else None
        if template and not (template.spec["forks"] == spec["forks"] and template.may_serve()):
            self._templates.pop(spec["job"]).retire()
            return None
        return template

    def _share(self, worker: SharedWorker, attempts: list[Attempt]) -> Share | None:
        """A share for as many of the first attempts as the worker can take, if any."""
        fitting = attempts[: max(0, worker.free_capacity())]
        if self._suspects or worker.group:
            group_of = self._suspects.group_of
            fitting = list(takewhile(lambda it: group_of(it.run) == worker.group, fitting))
        return Share(worker, len(fitting)) if fitting else None
