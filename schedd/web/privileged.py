"""The privileged process's answer to a request of the HTTP process, which it does not trust."""

import re
import time
from contextvars import copy_context
from typing import Any

from schedd import errors
from schedd.config.problems import without_urls
from schedd.config.zones import host_zone
from schedd.control.actions import frozen
from schedd.control.parameters import LONGEST_TEXT, Parameter
from schedd.control.reports.view import known_daemon
from schedd.instance import Instance
from schedd.schedule import parse_time
from schedd.store.database import Unreadable, Unwritable
from schedd.web.channel import Refusal
from schedd.web.deliveries import Deliveries
from schedd.web.hooks import DELIVER
from schedd.web.liveness import Liveness, is_frozen
from schedd.web.operations import OPERATIONS, WebOperation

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


class PrivilegedBackend:
    def __init__(self, instance: Instance, allow_control: bool) -> None:
        self._instance, self._allow_control = instance, allow_control
        self._liveness = Liveness(instance)
        self._deliveries = Deliveries(instance, self._liveness)

    def carry_out(self, name: object, given: object) -> object:
        """Check a request for one of OPERATIONS, and return its reply. Raises Refusal."""
        if name == DELIVER and isinstance(given, dict):  # a job's own secret is what allows it
            return self._deliveries.take(given)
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
            return copy_context().run(self._call, operation, parameters.check(typed))
        except (errors.ScheddError, OSError) as error:
            statuses = (_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
            status = next(statuses, 409 if operation.is_control else 503)
            raise Refusal(status, without_urls(str(error))) from None

    def _call(self, operation: WebOperation, arguments: dict[str, Any]) -> object:
        daemon = self._liveness.report()
        if not operation.is_control:
            known_daemon.set(daemon)
        elif is_frozen(daemon):  # it would carry out the request whenever it woke
            raise frozen(self._instance)
        return operation.carry_out(self._instance, **arguments)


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
