"""The backend for `django.tasks`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from django import db
from django.core.exceptions import ImproperlyConfigured

from schedd.config.data import encode_data
from schedd.django import api, checks, link, options
from schedd.django.lookup import argument_problem, find_task
from schedd.errors import ScheddError

if TYPE_CHECKING:
    from schedd.django.models import Entry

_READ_SECONDS = 2.0


# Defining a task makes its backend, perhaps before models may be imported. So the methods do that.
class Backend(api.BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def enqueue(self, task: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        from schedd.django import outbox, results
        from schedd.django.models import Entry

        self.validate_task(task)
        name, job = task.module_path, options.job_of(self.options, task.queue_name)
        if not job:
            raise ImproperlyConfigured(checks.no_job(self.alias, task.queue_name))
        if name.startswith("__main__.") or not find_task(name, may_import=False):
            raise api.InvalidTask(
                f"A worker could not import {name}. Define it in a module, with @task as the "
                "outermost decorator."
            )
        if problem := argument_problem(task, args, kwargs):
            raise TypeError(problem)
        entry = Entry(id=outbox.new_id(), job=job, task=name)
        entry.backend, entry.queue = self.alias, task.queue_name
        call = {"args": api.normalize_json(args), "kwargs": api.normalize_json(kwargs)}
        entry.data = encode_data({"task": name, **call, "outbox": entry.id})
        outbox.add(entry, task.run_after, task.priority)
        result = results.result_of(entry, task)
        api.signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        from schedd.django import results
        from schedd.django.models import Entry, State

        entry = Entry.find(result_id)
        if not entry or entry.backend != self.alias or not _has_committed(entry):
            raise api.TaskResultDoesNotExist(result_id)
        if entry.run and entry.state != State.SUCCEEDED:
            _follow_run(entry)
        if not (task := find_task(entry.task, may_import=True)):
            raise api.TaskResultDoesNotExist(f"{result_id}: there is no longer a task {entry.task}")
        return results.result_of(entry, results.as_enqueued(entry, task))

    def check(self, **kwargs: object) -> Iterator[Any]:
        return checks.check_backend(self)


def _has_committed(entry: "Entry") -> bool:
    return entry.run is not None or entry.is_committed_elsewhere()


def _follow_run(entry: "Entry") -> None:
    """Update the entry from its run. With the daemon away, it stays as its workers stored it."""
    from schedd.django import settling
    from schedd.django.models import State

    report = None
    with suppress(ScheddError), link.connect(_READ_SECONDS) as daemon:
        report = link.report_of(daemon, entry.run, entry.id)
    if report is None:
        return
    entry.refresh_from_db()  # what the worker wrote is exact, and may be newer than the first look
    if entry.state == State.SUCCEEDED:
        return
    if db.connections[entry._state.db].in_atomic_block:  # a write would hold a lock until its end
        settling.follow(entry, report)
    else:
        settling.settle(entry, report)
