"""The outbox table."""

import json
from typing import Any, TypedDict

from django.db import models

from schedd.django.options import databases


class State(models.TextChoices):
    UNSENT = "unsent"
    SENT = "sent"
    RUNNING = "running"
    UNSETTLED = "unsettled"  # an attempt has failed, and only schedd knows whether another follows
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    MARKER = "marker"  # no task: a row in one of `Entry.other_databases`, which shows its commit


class Attempt(TypedDict):
    worker: str
    started: float | None
    exception: str | None
    traceback: str


class Entry(models.Model):
    """One enqueued task. Times are Unix times, and JSON is text, since jsonb refuses some."""

    id = models.CharField(primary_key=True, max_length=32)  # of the result, and the run's key
    state = models.CharField(max_length=10)
    job = models.TextField()
    task = models.TextField()
    data = models.TextField()  # the run's
    options = models.TextField(default="{}")  # further arguments of the `enqueue` operation
    other_databases = models.TextField(default="[]")  # those in a transaction at the enqueue
    backend = models.TextField()  # empty for a plain run, whose entry goes once it is sent
    queue = models.TextField()
    created = models.FloatField()
    checked = models.FloatField(default=0)  # when it was last refused, or its run looked up
    reason = models.TextField()  # why it was refused, or ended where no attempt says why
    run = models.BigIntegerField(null=True)
    attempts = models.TextField(default="[]")
    result = models.TextField(default="null")
    changed = models.FloatField(null=True)  # when its latest attempt began or ended

    class Meta:
        app_label = "schedd"
        db_table = "schedd_outbox"
        default_permissions = ()
        indexes = [
            models.Index(fields=["state", "checked"], name="schedd_outbox_state"),
            models.Index(fields=["changed"], name="schedd_outbox_changed"),
        ]

    @classmethod
    def find(cls, entry_id: object) -> "Entry | None":
        if isinstance(entry_id, str) and entry_id.isalnum() and entry_id.isascii():
            for database in databases():
                entries = cls.objects.using(database).exclude(state=State.MARKER)
                found: Entry | None = entries.filter(id=entry_id).first()
                if found:
                    return found
        return None

    @property
    def row(self) -> Any:
        """A query for this entry alone."""
        return Entry.objects.using(self._state.db).filter(id=self.id)

    @property
    def tries(self) -> list[Attempt]:
        """The column `attempts`, decoded."""
        attempts: list[Attempt] = json.loads(self.attempts)
        return attempts

    def is_committed_elsewhere(self) -> bool:
        """Whether each of `other_databases` has committed its marker for this entry."""
        others = json.loads(self.other_databases)
        return all(Entry.objects.using(other).filter(id=self.id).exists() for other in others)
