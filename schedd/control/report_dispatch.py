"""Making a registered report for a named user, with that user's rights.

Each module that has such a report is imported here, which registers it.
"""

import inspect
import json
from collections import abc
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from schedd.config.settings import Settings
from schedd.control import rights
from schedd.control.forecast import plan  # noqa: F401
from schedd.control.parameters import LONGEST_TEXT
from schedd.control.reports import (  # noqa: F401
    audit_record,
    job_choice,
    log_files,
    schedules,
    step_logs,
)
from schedd.control.reports.registry import REPORTS, viewer
from schedd.control.reports.unread_files import read_files
from schedd.control.rights import Rights
from schedd.control.state.settings import next_settings, stored_settings
from schedd.errors import InvalidRequest
from schedd.instance import Instance
from schedd.store import reader
from schedd.store.database import Database
from schedd.system.identity import Identity


def present_rights(
    instance: Instance, database: Database, user: Identity, is_daemon_current: bool
) -> Rights:
    """The user's rights now. With no daemon they come from the files, so an edit holds at once."""
    if is_daemon_current:
        return stored_rights(database, user)
    settings, _ = next_settings(instance, database)
    if (held := stored_rights(database, user, settings)).controls_all or not held.jobs:
        return held
    database.connection.executescript("PRAGMA temp_store = MEMORY; BEGIN")
    read_files(instance, database, None)
    return stored_rights(database, user, settings)


def stored_rights(database: Database, user: Identity, settings: Settings | None = None) -> Rights:
    """The user's rights by the stored jobs, and by the stored settings unless others are given."""
    heads = [name for name, text in reader.operators(database) if user.names & {*json.loads(text)}]
    jobs = {*heads, *reader.steps_under(database, heads)}
    settings = settings or stored_settings(database)
    return rights.of_user(user, settings, jobs, is_operator=bool(jobs))


def make(instance: Instance, held: Rights, name: object, args: object, kwargs: object) -> Any:
    """Check a request for a report, and make it. `name`, `args` and `kwargs` are untrusted."""
    if not (isinstance(name, str) and name in REPORTS):
        raise InvalidRequest(f"The daemon does not know {ascii(name)[:80]}. Restart it.")
    function, access = REPORTS[name]
    held.require(access, f"use {name}")
    if not (isinstance(args, list) and isinstance(kwargs, dict)):
        raise InvalidRequest('"args" must be a list, and "kwargs" an object.')
    signature = inspect.signature(function, eval_str=False)
    try:
        bound = signature.bind(instance, *args, **kwargs)
        for key, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[key].annotation
            kind = eval(kind, function.__globals__) if isinstance(kind, str) else kind
            bound.arguments[key] = _converted(kind, value)
    except TypeError:
        raise InvalidRequest(f"Those are not the arguments of {name}.") from None
    token = viewer.set(held)
    try:
        return function(*bound.args, **bound.kwargs)
    finally:
        viewer.reset(token)


def _converted(kind: Any, value: Any) -> Any:
    """Convert a JSON value to this type. Raises TypeError, also for a type that it cannot check."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        for part in parts:
            try:
                return _converted(part, value)
            except TypeError:
                continue
    elif origin is Literal and value in parts:
        return value
    elif origin in (list, abc.Sequence, abc.Collection) and type(value) is list:
        return [_converted(parts[0], item) for item in value]
    elif hasattr(kind, "_fields") and type(value) is list and len(value) == len(kind._fields):
        return kind(*map(_converted, get_type_hints(kind).values(), value))
    elif kind is str and type(value) is str and len(value) > LONGEST_TEXT:
        raise InvalidRequest(f"A name or a time can be at most {LONGEST_TEXT} characters long.")
    elif (kind in (str, int, float, bool, NoneType) and type(value) is kind) or (
        kind is float and type(value) is int
    ):
        return value
    raise TypeError
