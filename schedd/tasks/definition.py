"""The `task` decorator. It is imported with every module of tasks, so it loads little."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar

from schedd.client import Requests
from schedd.system.coroutines import finish
from schedd.tasks.handle import Generic, Handle, requests_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterable
    from datetime import datetime
    from inspect import Signature
    from typing import Any, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, overload

    from schedd.client import AsyncClient, Client, Duration
    from schedd.run import Run

    P = ParamSpec("P")
    R = TypeVar("R")
    Called = TypeVar("Called", default=Any)

    class Options(TypedDict, total=False):
        retries: int | None
        retry_delay: Duration | None
        timeout: Duration | None
        priority: int
        unique: bool
        debounce: Duration | None
        key: str | Callable[..., str | int | None] | None
        per_key: int | None

    class CallOptions(Options, total=False):
        delay: Duration | None
        at: datetime | float | None
        id: str | None
        client: Client | AsyncClient | None

    class Decorator(Protocol):
        @overload
        def __call__(
            self, function: Callable[P, Coroutine[Any, Any, R]], /
        ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
        @overload
        def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...
else:
    P = R = Called = None

_OPTIONS = {"retries", "retry_delay", "timeout", "priority", "unique", "debounce", "key", "per_key"}
_CALL_OPTIONS = _OPTIONS | {"delay", "at", "id", "client"}
_YIELDS = 0x20 | 0x200  # the flags of a generator's code, plain or async

REGISTRY: dict[tuple[str, str], Task[..., Any]] = {}  # by job and name
CURRENT_RUN: ContextVar[Run | None] = ContextVar("schedd.current_run", default=None)


def current_run() -> Run | None:
    """The run that the calling task serves. None if the task was called directly."""
    return CURRENT_RUN.get()


def task(*, job: str, name: str | None = None, **options: Unpack[Options]) -> Decorator:
    """Make a function a task of a job, whose file lists the function's module in `tasks`."""
    _check_names(options, _OPTIONS)
    if not (isinstance(job, str) and job):
        raise TypeError("job is the name of the job whose workers run the task")

    def decorate(function: Any) -> Any:
        if getattr(getattr(function, "__code__", None), "co_flags", 0) & _YIELDS:
            raise TypeError(f"{_path(function)} holds a yield, so it cannot be a task")
        made: Task[..., Any] = Task(function, job, name or _path(function), {**options})
        earlier = REGISTRY.get((job, made.name))
        if earlier and _path(earlier.function) != _path(function):
            raise ValueError(f"the name {made.name} is taken by {_path(earlier.function)}")
        REGISTRY[job, made.name] = made
        return made

    return decorate


class Call:
    """A call that has been checked and not yet sent. `data` is JSON text."""

    def __init__(self, task: Task[..., Any], data: str, key: str | None) -> None:
        self.task, self.data, self.key = task, data, key


class Task(Generic[P, R, Called]):
    """A function with the parameters P and the result R. Calling it runs it here and now."""

    def __init__(
        self, function: Callable[P, Called], job: str, name: str, options: dict[str, Any]
    ) -> None:
        self.function, self.job, self.name, self._options = function, job, name, options
        self._signature: Signature | None = None
        self.__wrapped__ = function
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(self, attribute, getattr(function, attribute, None))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Called:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<task {self.name} of {self.job}>"

    @property
    def signature(self) -> Signature:
        if self._signature is None:
            self._signature = _signature(self.function)
        return self._signature

    def using(self, **options: Unpack[CallOptions]) -> Self:
        """The same task with other options. This one stays as it is."""
        _check_names(options, _CALL_OPTIONS)
        replaced = {"delay": None, "at": None} if options.keys() & {"delay", "at"} else {}
        made = type(self)(self.function, self.job, self.name, {**self._options, **replaced})
        made._options.update(options)
        made._signature = self.signature
        return made

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call:
        """Check a call, for `enqueue_many`. Nothing is sent."""
        from schedd.tasks import calls

        data = calls.write(self.name, self.signature, args, kwargs, self._is_unique())
        key = self._options.get("key")
        if callable(key):
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            key = key(*bound.args, **bound.kwargs)
        if not isinstance(key, str | int | None):
            raise TypeError(f"{self.name}: a key is text or an int, not {type(key).__name__}")
        return Call(self, data, None if key is None else str(key))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Add a run that makes this call. It returns once the run is on disk."""
        call = self.prepare(*args, **kwargs)
        return finish(self._add(self._requests(False), [call]))[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        call = self.prepare(*args, **kwargs)
        return (await self._add(self._requests(True), [call]))[0]

    def enqueue_many(self, calls: Iterable[Call]) -> list[Handle[R]]:
        """Add a run for each call from `prepare`. Returns their handles, in the same order."""
        return finish(self._add_many(self._requests(False), list(calls)))

    async def aenqueue_many(self, calls: Iterable[Call]) -> list[Handle[R]]:
        return await self._add_many(self._requests(True), list(calls))

    def handle(self, id: int) -> Handle[R]:
        """The handle of a run of this task, which any process may have enqueued."""
        return Handle(id, self._options.get("client"), task=(self.job, self.name))

    def _is_unique(self) -> bool:
        return bool(self._options.get("unique")) or self._options.get("debounce") is not None

    def _requests(self, is_async: bool) -> Requests:
        return requests_of(self._options.get("client"), is_async)

    async def _add_many(self, requests: Requests, calls: list[Call]) -> list[Handle[R]]:
        if not all(type(it) is Call and it.task.function is self.function for it in calls):
            raise TypeError(f"each call must come from prepare() of {self.name}")
        if len(calls) > 1 and self._options.get("id") is not None:
            raise ValueError("an id names one run, so it cannot be given to several")
        # A request has one key, and only one run if that is unique.
        groups: dict[object, list[int]] = {}
        for place, call in enumerate(calls):
            groups.setdefault(place if self._is_unique() else call.key, []).append(place)
        handles: dict[int, Handle[R]] = {}
        for places in groups.values():
            added = await self._add(requests, [calls[place] for place in places])
            handles.update(zip(places, added, strict=True))
        return [handles[place] for place in range(len(calls))]

    async def _add(self, requests: Requests, calls: list[Call]) -> list[Handle[R]]:
        options = {**self._options, "task": self.name, "key": calls[0].key}
        client = options.pop("client", None)
        if calls[0].key is None and callable(self._options.get("key")):
            options["per_key"] = None
        ids = await requests._add_runs(self.job, [call.data for call in calls], **options)
        return [Handle(id, client) for id in ids]


def _check_names(options: Iterable[str], known: set[str]) -> None:
    for name in options:
        if name not in known:
            raise TypeError(f"there is no option {name!r}: expected {', '.join(sorted(known))}")


def _signature(function: Callable[..., Any]) -> Signature:
    import inspect

    if sys.version_info >= (3, 14):  # where it would evaluate names that only a type checker has
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _path(function: Any) -> str:
    """The function's name, with its module as a worker would import it."""
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        script = vars(sys.modules[module])
        if script.get("__spec__"):
            module = script["__spec__"].name
        elif script.get("__file__"):
            module = os.path.basename(script["__file__"]).removesuffix(".py")
    return f"{module}.{function.__qualname__}"
