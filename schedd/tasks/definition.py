"""The `task` decorator. It is imported with every module of tasks, so it loads little."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar

from schedd.system.coroutines import finish
from schedd.tasks.handle import Generic, Handle, requests_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterable
    from datetime import datetime
    from inspect import Signature
    from typing import Any, Never, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, overload
    from uuid import UUID

    from schedd.client import AsyncClient, Client, Duration
    from schedd.run import Run
    from schedd.tasks.calls import Binder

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
        key: str | Callable[..., str | int | UUID | None] | None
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
_NEEDS_NAME = (
    "{} is a name that several functions can have. Give the task its own with name=, or use "
    "functools.wraps in the decorator below @schedd.task"
)

REGISTRY: dict[tuple[str, str], Task[..., Any]] = {}  # by job and name
CURRENT_RUN: ContextVar[Run | None] = ContextVar("schedd.current_run", default=None)


def current_run() -> Run | None:
    """The run that the calling task serves. None if the task was called directly."""
    return CURRENT_RUN.get()


def task(*bare: Never, job: str, name: str | None = None, **options: Unpack[Options]) -> Decorator:
    """Make a function a task of a job, whose file lists the function's module in `tasks`."""
    _check_names(options, _OPTIONS)
    if bare or not (isinstance(job, str) and job):
        raise TypeError('expected @schedd.task(job="NAME"), with the job whose workers run it')

    def decorate(function: Any) -> Any:
        if getattr(getattr(function, "__code__", None), "co_flags", 0) & _YIELDS:
            raise TypeError(f"{_path(function)} holds a yield, so it cannot be a task")
        made: Task[..., Any] = Task(function, job, name or _path(function), {**options})
        # The worker may import other modules with that name in them, so no clash need be seen.
        if _is_anonymous(made.name) and sys._getframe(1).f_code.co_name == "<module>":
            raise ValueError(_NEEDS_NAME.format(made.name))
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
        self._binder: Binder | None = None
        self._given: dict[str, Any] = {}  # those of the options that `using` has set
        self.__wrapped__ = function
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(self, attribute, getattr(function, attribute, None))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Called:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<task {self.name} of {self.job}>"

    @property
    def binder(self) -> Binder:
        if self._binder is None:
            from schedd.tasks.calls import Binder

            self._binder = Binder(_signature(self.function))
        return self._binder

    def using(self, **options: Unpack[CallOptions]) -> Self:
        """The same task with other options. This one stays as it is."""
        _check_names(options, _CALL_OPTIONS)
        replaced = {"delay": None, "at": None} if options.keys() & {"delay", "at"} else {}
        given: dict[str, Any] = {**self._given, **replaced, **options}
        made = type(self)(self.function, self.job, self.name, self._options | given)
        made._binder, made._given = self.binder, given
        return made

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call:
        """Check a call, for `enqueue_many`. Nothing is sent."""
        if _is_anonymous(self.name) and REGISTRY[self.job, self.name].function is not self.function:
            raise ValueError(_NEEDS_NAME.format(self.name))
        data = self.binder.write(self.name, args, kwargs, self._is_unique())
        key = self._options.get("key")
        if callable(key):
            bound = self.binder.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            key = key(*bound.args, **bound.kwargs)
        if not (key is None or isinstance(key, str | int)):
            from uuid import UUID

            if not isinstance(key, UUID):
                kind = type(key).__name__
                raise TypeError(f"{self.name}: a key is text, an int or a UUID, not {kind}")
        return Call(self, data, None if key is None else str(key))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Add a run that makes this call. It returns once the run is on disk."""
        call = self.prepare(*args, **kwargs)
        return finish(self._add([call], False))[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        call = self.prepare(*args, **kwargs)
        return (await self._add([call], True))[0]

    def enqueue_many(self, calls: Iterable[Call]) -> list[Handle[R]]:
        """Add a run for each call from `prepare`. Returns their handles, in the same order."""
        return finish(self._add_many(list(calls), False))

    async def aenqueue_many(self, calls: Iterable[Call]) -> list[Handle[R]]:
        return await self._add_many(list(calls), True)

    def handle(self, id: int) -> Handle[R]:
        """The handle of a run of this task, which any process may have enqueued."""
        return Handle(id, self._options.get("client"), task=(self.job, self.name))

    def _is_unique(self) -> bool:
        return bool(self._options.get("unique")) or self._options.get("debounce") is not None

    def _with_own_options(self, call: Call) -> Call:
        """The call with this task's `using` options added. The call's own options win."""
        if not (type(call) is Call and call.task.function is self.function):
            raise TypeError(f"each call must come from prepare() of {self.name}")
        if call.task is self or not self._given:
            return call
        import json

        bound = self.binder.read(json.loads(call.data))
        return self.using(**call.task._given).prepare(*bound.args, **bound.kwargs)

    async def _add_many(self, calls: list[Call], is_async: bool) -> list[Handle[R]]:
        calls = [self._with_own_options(call) for call in calls]
        ids = [id for call in calls if (id := call.task._options.get("id")) is not None]
        if len(set(ids)) < len(ids):
            raise ValueError("an id names one run, so it cannot be given to several")
        # A request has one key and one set of options, and only one run if that is unique.
        groups: dict[object, list[int]] = {}
        for place, call in enumerate(calls):
            request = place if call.task._is_unique() else (call.key, *call.task._given.items())
            groups.setdefault(request, []).append(place)
        handles: dict[int, Handle[R]] = {}
        for places in groups.values():
            group = [calls[place] for place in places]
            handles.update(zip(places, await group[0].task._add(group, is_async), strict=True))
        return [handles[place] for place in range(len(calls))]

    async def _add(self, calls: list[Call], is_async: bool) -> list[Handle[R]]:
        options = {**self._options, "task": self.name, "key": calls[0].key}
        client = options.pop("client", None)
        if calls[0].key is None and callable(self._options.get("key")):
            options["per_key"] = None
        if (id := options.get("id")) and isinstance(id, str):
            options["id"] = f"{self.name}:{id}"  # or another task's run would stand for this one
        requests = requests_of(client, is_async)
        ids = await requests._add_runs(self.job, [call.data for call in calls], **options)
        return [Handle(id, client) for id in ids]


def _is_anonymous(name: str) -> bool:
    return "<locals>" in name or "<lambda>" in name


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
