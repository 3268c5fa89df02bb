"""Enqueuing a run of any job as part of a transaction."""

from datetime import datetime

from schedd.config.data import encode_data
from schedd.django import outbox
from schedd.django.models import Entry


def enqueue_on_commit(
    job: str, data: object = None, *, at: datetime | None = None, priority: int = 0
) -> str:
    """Add a run if, and only if, the open transactions commit. Returns the run's key."""
    entry = Entry(id=outbox.new_id(), job=job, data="" if data is None else encode_data(data))
    outbox.add(entry, at, priority)
    return str(entry.id)
