"""An entry as the `TaskResult` that Django expects."""

import json
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from schedd.django.api import InvalidTask, Status, TaskError, TaskResult
from schedd.django.models import Entry, State
from schedd.django.settling import OTHER_CAUSE

_STATUS = {
    State.RUNNING: Status.RUNNING,
    State.SUCCEEDED: Status.SUCCESSFUL,
    State.FAILED: Status.FAILED,
}


def _moment(instant: float | None) -> datetime | None:
    if instant is None:
        return None
    moment = datetime.fromtimestamp(instant, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment)


def as_enqueued(entry: Entry, task: Any) -> Any:
    """The task with the options that it was enqueued with, as far as the settings still allow."""
    options = json.loads(entry.options)
    changes = {"priority": options.get("priority"), "run_after": _moment(options.get("at"))}
    try:
        return task.using(backend=entry.backend, queue_name=entry.queue, **changes)
    except (InvalidTask, ImproperlyConfigured):  # its queue or its backend has gone since
        return task


def result_of(entry: Entry, task: Any) -> Any:
    attempts, data = entry.tries, json.loads(entry.data)
    starts = [attempt["started"] for attempt in attempts if attempt["started"]]
    errors = [(it["exception"], it["traceback"]) for it in attempts if it["exception"]]
    if entry.state == State.FAILED and entry.reason and entry.reason not in dict(errors).values():
        errors.append((OTHER_CAUSE, entry.reason))
    has_ended = entry.state in (State.SUCCEEDED, State.FAILED)
    result = TaskResult(
        task=task,
        id=entry.id,
        status=_STATUS.get(entry.state, Status.READY),
        enqueued_at=_moment(entry.created),
        started_at=_moment(starts[0] if starts else None),
        last_attempted_at=_moment(starts[-1] if starts else None),
        finished_at=_moment(entry.changed if has_ended else None),
        args=data["args"],
        kwargs=data["kwargs"],
        backend=entry.backend,
        errors=[TaskError(exception_class_path=path, traceback=text) for path, text in errors],
        worker_ids=[attempt["worker"] for attempt in attempts],
    )
    # The class is frozen, and this is how Django's own backends fill the field.
    object.__setattr__(result, "_return_value", json.loads(entry.result))
    return result
