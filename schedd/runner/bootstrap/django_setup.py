"""Django in a worker: set up once, with sound database connections for each run."""

from __future__ import annotations

import sys
from functools import lru_cache, wraps
from importlib import import_module
from inspect import isasyncgen, isawaitable, iscoroutinefunction, isgenerator

import django
from django import db

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Generator
    from typing import Any


def set_up() -> None:
    # Without this, a connection that is kept or pooled fails one run after a database restart.
    for database in db.connections.settings.values():
        database["CONN_HEALTH_CHECKS"] = True
    django.setup()


def close_connections() -> None:
    """Close what importing has opened, which forks of this process would otherwise share."""
    for connection in db.connections.all(initialized_only=True):
        connection.close()
        if getattr(connection, "pool", None):
            connection.close_pool()
    _close_caches()


class Dispatcher:
    """The dispatcher of a job with `tasks`, which then also finds those of `django.tasks`."""

    def __init__(self, plain: type[Any], job: str) -> None:
        has_backend = import_module("schedd.django.options").backends()
        fallback = import_module("schedd.django.worker").run if has_backend else None
        self._plain, self._around = plain(job, fallback), lru_cache(maxsize=None)(around)

    def resolve(self, run: object) -> Callable[..., Any]:
        return self._around(self._plain.resolve(run))


def around(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with what Django does at the start and the end of a request."""

    @wraps(function)
    async def awaited(*arguments: Any) -> Any:
        return await _await(function(*arguments))

    @wraps(function)
    def called(*arguments: Any) -> Any:
        _begin()
        try:
            value = function(*arguments)
        finally:
            _end()
        if isawaitable(value):
            return _await(value)
        if isasyncgen(value):
            return _await(_drain(value))
        return _generate(value) if isgenerator(value) else value

    return awaited if iscoroutinefunction(function) else called


async def _await(value: Any) -> Any:
    from asgiref.sync import sync_to_async

    # A coroutine's queries are made in another thread, and the connections belong to that.
    await sync_to_async(_begin)()
    try:
        return await value
    finally:
        await sync_to_async(_end)()


async def _drain(values: AsyncIterator[object]) -> None:
    async for _ in values:
        pass


def _generate(values: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    try:
        return (yield from values)
    finally:
        _end()


def _begin() -> None:
    db.reset_queries()
    db.close_old_connections()


def _end() -> None:
    """Close unusable connections. A lost one is no error, since the run's work is done."""
    for connection in db.connections.all(initialized_only=True):
        try:
            if connection.in_atomic_block:  # never left, and Django would refuse every later query
                del db.connections[connection.alias]
                connection.close()
            else:
                connection.close_if_unusable_or_obsolete()
        except db.Error as error:
            print(f'cannot close the database "{connection.alias}": {error}', file=sys.stderr)
    _close_caches()


def _close_caches() -> None:
    if cache := sys.modules.get("django.core.cache"):
        cache.close_caches()
