"""A person who is logged in, their rights as of now, and working with those alone."""

import threading
import time
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from schedd.control import origin
from schedd.control.access import Access
from schedd.control.report_dispatch import present_rights
from schedd.control.reports.registry import viewer
from schedd.control.rights import Rights, of_owner
from schedd.instance import Instance
from schedd.store.database import Database
from schedd.system import identity
from schedd.system.helpers import LIMIT
from schedd.system.identity import Identity

_SHARED_SECONDS = 1.0


class User(NamedTuple):
    uid: int
    name: str  # for the owner, whom the audit record is to name
    is_owner: bool
    gids: tuple[int, ...] = ()  # of their process, less those that the user database gave it


TOKEN_HOLDER = User(-1, "web", is_owner=True)


class Users:
    def __init__(self, instance: Instance) -> None:
        self._instance, self._lock = instance, threading.Lock()
        self._lookups: dict[tuple[int, tuple[int, ...]], tuple[float, Future[Identity]]] = {}
        self._found: dict[User, tuple[float, Rights]] = {}

    def of_process(self, uid: int, gids: tuple[int, ...]) -> User:
        """Groups that the user database gives are not kept, so that they end when it says so."""
        listed = self._look_up(uid, ())
        others = tuple(sorted({gid for gid in gids if f"@{gid}" not in listed.names}))
        return User(uid, listed.name, False, others)

    def rights(self, user: User, *, is_daemon_current: bool) -> Rights:
        if user.is_owner:
            return of_owner(user.name)
        began, known = time.monotonic(), self._look_up(user.uid, user.gids)
        with closing(Database(self._instance.database, writer=False)) as database:
            rights = present_rights(self._instance, database, known, is_daemon_current)
        with self._lock:
            if user not in self._found or self._found[user][0] < began:
                self._found[user] = began, rights
        return rights

    def rights_just_found(self, user: User) -> Rights | None:
        """Each HTTP request has the rights found anew. The reports of one page then share them."""
        began, rights = self._found.get(user, (0.0, None))
        return rights if time.monotonic() - began < _SHARED_SECONDS else None

    def act_as(self, user: User, rights: Rights) -> Instance:
        """Keep all that follows in this context to the rights. Returns the instance to work on.

        There are three ways to the state, and this narrows each: a view, a job's log, and a
        request, whether to the daemon or carried out in its absence.
        """
        if user is not TOKEN_HOLDER:
            origin.acting_for.set(origin.Person(user.uid, user.gids, user.is_owner, rights))
        if user.is_owner:
            return self._instance
        viewer.set(rights)
        return _WithOwnLogs(*self._instance)

    def _look_up(self, uid: int, gids: tuple[int, ...]) -> Identity:
        """A directory server that hangs holds up requests only at first, and takes one thread."""
        key, own = (uid, gids), Future[Identity]()

        def look_up() -> None:
            try:
                own.set_result(identity.look_up(*key))
            except OSError as error:
                own.set_exception(error)

        with self._lock:
            self._lookups = {other: it for other, it in self._lookups.items() if not it[1].done()}
            deadline, lookup = self._lookups.setdefault(key, (time.monotonic() + LIMIT, own))
        if lookup is own:
            threading.Thread(target=look_up, daemon=True).start()
        with suppress(OSError):  # which a timeout is too
            return lookup.result(deadline - time.monotonic())
        return identity.look_up_locally(*key)._replace(is_whole=False)


class _WithOwnLogs(Instance):
    def job_log(self, job: str) -> Path:
        if (rights := viewer.get()) and not rights.sees(job):
            raise rights.refusal(Access.VIEWER, "read the log of", job)
        return super().job_log(job)
