"""Writing a task in the caller's transaction, and handing it to schedd once that has committed."""

import json
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from django import db
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from schedd.client import STAND_INS
from schedd.config.enqueue import check_enqueue, check_options
from schedd.control.connection import Connection
from schedd.django import link, options
from schedd.django.checks import NOT_INSTALLED
from schedd.django.models import Entry, State
from schedd.errors import DaemonDown

logger = logging.getLogger("schedd.django")

_COMMIT_SECONDS = 0.25  # the longest that a commit waits for the daemon
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


def new_id() -> str:
    return secrets.token_hex(16)


def add(entry: Entry, at: datetime | float | None, priority: int, **own: Any) -> None:
    """Store an entry. It counts once every transaction that is open now has committed.

    `own` has the run's own options. All are checked now, while the caller can still be told.
    """
    if not apps.is_installed("schedd.django"):
        raise ImproperlyConfigured(NOT_INSTALLED)
    if isinstance(at, datetime):
        at = (timezone.make_aware(at) if timezone.is_naive(at) else at).timestamp()
    own["task"] = entry.task or None
    check_enqueue(entry.job, [], time.time(), priority=int(priority), at=at)
    check_options(**own)
    arguments = {"priority": int(priority), "at": at, **own}
    first, *others = databases = _in_transaction() or options.databases()[:1]
    entry.state, entry.created = State.UNSENT, time.time()
    entry.options, entry.other_databases = json.dumps(arguments), json.dumps(others)
    for other in others:
        Entry.objects.using(other).create(id=entry.id, state=State.MARKER, created=entry.created)
    entry.save(using=first, force_insert=True)
    # A transaction that is managed by hand has no hook for its commit, and is left to the sweep.
    if not any(map(_is_managed_by_hand, databases)):
        for database in databases:
            db.transaction.on_commit(partial(_after_commit, databases, entry.id), using=database)


def _in_transaction() -> list[str]:
    found = {it.alias for it in db.connections.all(initialized_only=True) if _has_transaction(it)}
    databases = options.databases()
    if (unlisted := found.difference(databases)) and not options.has_chosen_databases():
        raise ImproperlyConfigured(
            f'The database "{min(unlisted)}" is in a transaction and has no outbox, so the task '
            "would run even if that rolled back. List the databases that have one in the setting "
            "SCHEDD_DATABASES."
        )
    return [database for database in databases if database in found]


def _has_transaction(connection: Any) -> bool:
    is_manual = connection.connection is not None and not connection.autocommit
    return bool(connection.in_atomic_block or is_manual)


def _has_yet_to_commit(connection: Any) -> bool:
    """Whether a transaction is open. Under `capture`, a TestCase's own does not count."""
    if STAND_INS and connection.in_atomic_block:
        return not all(getattr(it, "_from_testcase", False) for it in connection.atomic_blocks)
    return _has_transaction(connection)


def _is_managed_by_hand(database: str) -> bool:
    connection = db.connections[database]
    return _has_transaction(connection) and not connection.in_atomic_block


def _after_commit(databases: list[str], entry_id: str) -> None:
    """Send the entry. It raises nothing: the caller's work is committed, and the entry is safe."""
    if any(_has_yet_to_commit(db.connections[database]) for database in databases):
        return  # the last to commit calls this again
    if not STAND_INS and _retrier.takes_over():
        return
    try:
        with link.connect(_COMMIT_SECONDS) as daemon:
            _send(daemon, databases[0], entry_id)
    except (DaemonDown, db.Error) as error:
        logger.warning("Tasks wait in the outbox. %s", error)
        _retrier.start()


def send_all(
    daemon: Connection, database: str, check: Callable[[Entry], None] | None = None
) -> int:
    """Hand over what waits, with what was refused before coming last. Returns how many went.

    `check` can refuse an entry by raising.
    """
    unsent = Entry.objects.using(database).filter(state=State.UNSENT)
    ids = list(unsent.order_by("checked", "created").values_list("id", flat=True))
    return sum(_send(daemon, database, entry_id, check) for entry_id in ids)


def _send(
    daemon: Connection, database: str, entry_id: str, check: Callable[[Entry], None] | None = None
) -> bool:
    """Hand over one entry. Several processes may do so at once: schedd takes a key only once."""
    # Read even after a commit: Django also calls its hooks when the database has rolled back a
    # failed transaction in place of committing it, or a savepoint was rolled back by hand.
    unsent = Entry.objects.using(database).filter(id=entry_id, state=State.UNSENT)
    if (entry := unsent.first()) is None:
        return False
    try:
        if not entry.is_committed_elsewhere():
            return False
        if check:
            check(entry)
        run = link.enqueue(
            daemon, entry.job, entry.id, entry.data or None, json.loads(entry.options)
        )
    except (DaemonDown, db.Error):
        raise
    except Exception as error:
        logger.error(
            "Task %s (%s) stays in the outbox: %s", entry.id, entry.task or entry.job, error
        )
        unsent.update(reason=str(error), checked=time.time())
        return False
    if not entry.backend:
        unsent.delete()
    elif not unsent.update(state=State.SENT, run=run, reason="") and run:
        # A worker was quicker, and in a cluster it knows the run by its own host's id.
        entry.row.filter(state__in=[State.RUNNING, State.UNSETTLED]).update(run=run)
    return True


class _Retrier:
    """A thread that retries sending while the daemon is away, so that commits need not wait."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._is_active = self._has_news = False

    def takes_over(self) -> bool:
        """Whether it will see an entry that has just been committed."""
        with self._lock:
            self._has_news = True
            return self._is_active

    def start(self) -> None:
        with self._lock:
            self._has_news = True
            if self._is_active:
                return
            try:
                threading.Thread(target=self._run, name="schedd outbox", daemon=True).start()
            except RuntimeError:  # the interpreter is exiting, or may have no more threads
                return
            self._is_active = True

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            time.sleep(pause)
            with self._lock:
                self._has_news = False
            if not self._send_all():
                pause = min(2 * pause + _FIRST_PAUSE, _LONGEST_PAUSE)
                continue
            pause = 0
            with self._lock:
                if not self._has_news:
                    self._is_active = False
                    return

    def _send_all(self) -> bool:
        try:
            with link.connect() as daemon:
                for database in options.databases():
                    send_all(daemon, database)
        except Exception as error:
            logger.debug("Tasks still wait in the outbox. %s", error)
            return False
        finally:
            db.connections.close_all()
        return True


_retrier = _Retrier()
