"""The entrypoint of the job JOB:outbox, which sends what web processes left, and prunes."""

import os
import time

from django import db
from django.apps import apps

from schedd.control.connection import Connection
from schedd.django import link, options, outbox, settling
from schedd.django.models import Entry, State
from schedd.errors import PermissionDenied
from schedd.lifecycle import FINAL

_DAY = 86400
_KEPT = 30 * _DAY  # and beyond that, while the history has the run
_AT_ONCE = 500


def sweep() -> dict[str, int]:
    """Send, update and prune entries. It fails while one is refused, so that alerts show it."""
    if not apps.is_installed("schedd.django"):
        return {"sent": 0}
    sent, problems = 0, []
    for database in options.databases():
        try:
            with link.connect() as daemon:
                sent += outbox.send_all(daemon, database, _check_job if os.geteuid() == 0 else None)
                _settle(daemon, database)
                _prune(daemon, database)
            _prune_markers(database)
            problems += _refusals(database)
        except db.Error as error:
            problems.append(f'The outbox in the database "{database}" cannot be used: {error}')
    if problems:
        raise SystemExit("\n".join(problems))
    return {"sent": sent}


def _check_job(entry: Entry) -> None:
    """Refuse other jobs: root may enqueue any, but whoever can write to the table may not."""
    if entry.job not in {*options.jobs(), os.environ["SCHEDD_JOB"].rpartition(":")[0]}:
        raise PermissionDenied(
            f'A sweep that runs as root serves only the jobs in TASKS, and not "{entry.job}".'
        )


def _settle(daemon: Connection, database: str) -> None:
    """Store the ends that no worker could. The next sweep begins with those that are left."""
    now, entries = time.time(), Entry.objects.using(database)
    begun = entries.filter(state__in=[State.RUNNING, State.UNSETTLED], changed__gte=now - _KEPT)
    for open_ones in (begun, entries.filter(state=State.SENT, run__isnull=False)):
        runs = dict(open_ones.order_by("checked").values_list("id", "run")[:_AT_ONCE])
        for key, run in runs.items():
            report = link.report_of(daemon, run, key)
            if report and report["state"] in FINAL and (entry := open_ones.filter(id=key).first()):
                settling.settle(entry, report)
        open_ones.filter(id__in=runs).update(checked=now)


def _prune(daemon: Connection, database: str) -> None:
    now = time.time()
    old = Entry.objects.using(database).filter(changed__lt=now - _KEPT, checked__lt=now - _DAY)
    old = old.exclude(state=State.SENT)
    while runs := dict(old.values_list("id", "run")[:_AT_ONCE]):
        kept = [key for key, run in runs.items() if link.report_of(daemon, run, key)]
        old.filter(id__in=kept).update(checked=now)
        old.filter(id__in=runs).delete()


def _prune_markers(database: str) -> None:
    """Drop markers that are no longer needed, and tasks for which another database rolled back."""
    old = Entry.objects.using(database).filter(created__lt=time.time() - _KEPT)
    for entry in old.filter(state=State.UNSENT).exclude(other_databases="[]"):
        if not entry.is_committed_elsewhere():
            entry.row.delete()
    needed = [
        key
        for other in options.databases()
        for key in old.using(other).filter(state=State.UNSENT).values_list("id", flat=True)
    ]
    old.filter(state=State.MARKER).exclude(id__in=needed).delete()


def _refusals(database: str) -> list[str]:
    refused = Entry.objects.using(database).filter(state=State.UNSENT).exclude(reason="")
    if not (first := refused.order_by("created").first()):
        return []
    return [
        f"Refused tasks in the outbox: {refused.count():,}. The oldest is {first.id} "
        f"({first.task or first.job}): {first.reason}"
    ]
