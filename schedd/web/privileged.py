"""The privileged process's answer to a request of the HTTP process, which it does not trust."""

import re
import sqlite3
import time
from collections.abc import Iterable
from contextvars import copy_context
from typing import Any, cast

from schedd import errors
from schedd.config.problems import without_urls
from schedd.config.zones import host_zone
from schedd.control.access import Access
from schedd.control.client.actions import frozen
from schedd.control.parameters import LONGEST_TEXT, Parameter
from schedd.control.reports.view import Report, known_daemon
from schedd.control.rights import Rights
from schedd.instance import Instance
from schedd.schedule import parse_time
from schedd.store.database import Unreadable, Unwritable, explain
from schedd.web.channel import LOG_IN, LOG_OUT, NOT_OWN_FORM, PEEK, USE_LINK, WHO, Refusal, Who
from schedd.web.deliveries import Deliveries
from schedd.web.hooks import DELIVER
from schedd.web.liveness import Liveness, is_frozen
from schedd.web.operations import OPERATIONS, WebOperation
from schedd.web.sessions import Sessions, is_same
from schedd.web.users import TOKEN_HOLDER, User, Users

_STATUSES: dict[type[Exception], int] = {
    errors.InvalidRequest: 400,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.InternalError: 500,
    errors.Unavailable: 503,
    errors.DaemonDown: 503,
    errors.PermissionDenied: 503,  # of this process, so the caller can do nothing about it
    Unreadable: 503,
    Unwritable: 503,
    OSError: 503,
}
_LONGEST_SECRET = 4096
_FAULTS = (errors.ScheddError, OSError)


class PrivilegedBackend:
    def __init__(self, instance: Instance, allow_control: bool, token: str = "") -> None:
        self._instance, self._allow_control = instance, allow_control
        self._liveness = Liveness(instance)
        self._deliveries = Deliveries(instance, self._liveness)
        self._sessions, self.users = Sessions(token), Users(instance)

    def answer(self, name: object, given: object, shown: object) -> object:
        """Find whom a request is from, by the credential that it has `shown`, and carry it out."""
        sessions = self._sessions
        if name == DELIVER and isinstance(given, dict):  # a job's own secret is what allows it
            return self._deliveries.take(given)
        if name == "is_up":  # for /healthz
            return self.carry_out(name, given)
        if name == LOG_IN:
            user = sessions.check_token(_text(given, "token"))
            return sessions.begin(user, _text(given, "browser"))
        if name == PEEK:
            return sessions.user_of_link(_text(given, "code")).name
        if name == USE_LINK:
            return sessions.use_link(*(_text(given, it) for it in ("code", "mark", "browser")))
        if isinstance(shown, dict) and "token" in shown:
            return self.carry_out(name, given, sessions.check_token(_text(shown, "token")))
        key, root = _text(shown, "key"), _text(shown, "root")
        session = sessions.find(key, root, may_have_ended=name == LOG_OUT)
        if name == LOG_OUT:
            if not is_same(_text(given, "csrf"), session.csrf):
                raise Refusal(403, NOT_OWN_FORM)
            sessions.end_all_like(session)
            return None
        reply = self.carry_out(name, given, session.user)
        return {**cast(Who, reply), "csrf": session.csrf} if name == WHO else reply

    def new_link(self, user: User) -> str:
        """The code of a link. Raises PermissionDenied for someone who could see nothing."""
        try:
            rights = self._rights(user)
        except _FAULTS:  # whose text may name files
            raise errors.Unavailable("The state cannot be read for now. Ask its admin.") from None
        rights.require(Access.VIEWER, "use web-login")
        return self._sessions.new_link(user)

    def carry_out(self, name: object, given: object, user: User = TOKEN_HOLDER) -> object:
        """Check a request for one of OPERATIONS, and return its reply. Raises Refusal."""
        if name == WHO:
            return self._who(user)
        if not (isinstance(name, str) and name in OPERATIONS and isinstance(given, dict)):
            raise Refusal(404, "There is no such operation.")
        operation = OPERATIONS[name]
        if operation.is_control and not self._allow_control:
            raise Refusal(403, "This server is read-only. To change that: --allow-control")
        parameters = operation.parameters
        # An empty filter is no filter. But without its `id` or `dry_run`, a control does more.
        if not operation.is_control:
            given = {key: None if value == "" else value for key, value in given.items()}
        try:
            typed = {key: _from_text(parameters.get(key), value) for key, value in given.items()}
            return copy_context().run(self._call, user, operation, parameters.check(typed))
        except _FAULTS as error:
            if isinstance(error, errors.PermissionDenied) and not user.is_owner:
                raise Refusal(403, str(error)) from None
            statuses = (_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
            status = next(statuses, 409 if operation.is_control else 503)
            raise Refusal(status, without_urls(str(error))) from None

    def _rights(self, user: User, daemon: Report | None = None) -> Rights:
        state = "running" if user.is_owner else (daemon or self._liveness.report())["state"]
        try:
            return self.users.rights(user, is_daemon_current=state == "running")
        except sqlite3.Error as error:
            raise explain(error, self._instance.database) from None

    def _who(self, user: User) -> Who:
        try:
            rights = self._rights(user)
        except _FAULTS:  # the page's own request tells the cause
            rights = Rights(user.name, ())
        return {
            "user": None if user is TOKEN_HOLDER else rights.user,
            "roles": [role.name for role in rights.roles],
            "jobs": [] if rights.controls_all else [*cast(Iterable[str], rights.jobs)],
        }

    def _call(self, user: User, operation: WebOperation, arguments: dict[str, Any]) -> object:
        daemon = self._liveness.report()
        shared = None if operation.is_control else self.users.rights_just_found(user)
        rights = shared or self._rights(user, daemon)
        # A control is refused further on, where the refusal enters the audit record.
        if not (operation.is_control and operation.access is Access.VIEWER):
            rights.require(operation.access, "see this")
        instance = self.users.act_as(user, rights)
        if not operation.is_control:
            known_daemon.set(daemon)
        elif is_frozen(daemon):  # it would carry out the request whenever it woke
            raise frozen(self._instance)
        return operation.carry_out(instance, **arguments)


def _text(given: object, name: str) -> str:
    value = given.get(name) if isinstance(given, dict) else None
    return value.strip() if isinstance(value, str) and len(value) < _LONGEST_SECRET else ""


def _from_text(parameter: Parameter | None, value: Any) -> Any:
    """Read a value that a query or a form gives as text."""
    if parameter is None or parameter.kind is object or not isinstance(value, str):
        return value
    if parameter.kind is int and re.fullmatch(r"-?[0-9]{1,19}", value):
        return int(value)
    if parameter.kind is bool:
        return {"true": True, "false": False}.get(value, value)
    if prefer := parameter.rules.get("time"):
        try:
            return parse_time(value[:LONGEST_TEXT], host_zone(), time.time(), prefer=prefer)
        except errors.ScheddError as error:
            raise errors.InvalidRequest(f"{parameter.name}: {error}") from None
    return value
