"""Enqueuing a run of any job, or a call of a @schedd.task, as part of a transaction."""

import time
from datetime import datetime
from typing import Any, overload

from schedd.client import _seconds
from schedd.config.data import encode_data
from schedd.django import outbox
from schedd.django.models import Entry
from schedd.tasks.definition import Call

# The entry's id is the run's, which is what prevents a second hand-over. These would replace it.
_REFUSED = ("id", "unique", "debounce", "client")


@overload
def enqueue_on_commit(call: Call, /) -> str: ...
@overload
def enqueue_on_commit(
    job: str, /, data: object = None, *, at: datetime | None = None, priority: int = 0
) -> str: ...
def enqueue_on_commit(
    what: Call | str, /, data: object = None, *, at: datetime | None = None, priority: int = 0
) -> str:
    """Add a run if, and only if, the open transactions commit. Returns the run's key."""
    if isinstance(what, str):
        entry = Entry(id=outbox.new_id(), job=what, data="" if data is None else encode_data(data))
        outbox.add(entry, at, priority)
    elif isinstance(what, Call) and (data, at, priority) == (None, None, 0):
        entry = Entry(id=outbox.new_id(), job=what.task.job, task=what.task.name, data=what.data)
        outbox.add(entry, **_options_of(what))
    else:
        raise TypeError("expected a job's name and its data, or only task.prepare(...)")
    return str(entry.id)


def _options_of(call: Call) -> dict[str, Any]:
    options = call.task._options
    if refused := next(filter(options.get, _REFUSED), None):
        raise ValueError(
            f"{call.task.name}: {refused} cannot go through the outbox. Leave it out, or call "
            "enqueue from transaction.on_commit, which needs the daemon to be up."
        )
    seconds = {
        name: _seconds(options[name])
        for name in ("delay", "retry_delay", "timeout")
        if options.get(name) is not None
    }
    at = options.get("at")
    if "delay" in seconds:
        if at is not None:
            raise ValueError("give delay or at, not both")
        at = time.time() + seconds.pop("delay")
    return {
        **seconds,
        "at": at,
        "priority": options.get("priority", 0),
        "retries": options.get("retries"),
        "limit_key": call.key,
        "per_key": None if call.key is None else options.get("per_key"),
    }
