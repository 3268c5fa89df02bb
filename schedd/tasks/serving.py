"""Calling tasks in a worker.

The runner may be of another version than the schedd that a job imports, so `Dispatcher` and its
`resolve` stay as they are.
"""

import json
from collections.abc import Awaitable, Callable
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from schedd.config.data import encode_data
from schedd.config.names import names_for_tasks
from schedd.errors import CannotRun, InvalidRequest
from schedd.run import Run
from schedd.tasks import calls, codec
from schedd.tasks.definition import CURRENT_RUN, REGISTRY, Task
from schedd.text import printable, suggestion

Function = Callable[[Run], Any]

_LARGEST_RESULT = 2**20


class Dispatcher:
    """Finds the task of each run of a job, once the job's modules are imported.

    `fallback` gets the runs that name no task of the job's.
    """

    def __init__(self, job: str, fallback: Function | None = None) -> None:
        self._job, self._fallback = job, fallback
        self._functions: dict[str, Function] = {}

    def resolve(self, run: Run) -> Function:
        """What to call with the run: a coroutine function if its task is one. Raises CannotRun."""
        name = calls.task_named(run.data)
        if name not in self._functions:
            jobs = names_for_tasks(self._job)
            found = next(filter(None, (REGISTRY.get((job, name)) for job in jobs)), None)
            if found is None and self._fallback:
                return self._fallback
            if found is None:
                raise CannotRun(self._not_found(name))
            self._functions[name] = _function_of(found)
        return self._functions[name]

    def _not_found(self, name: str) -> str:
        shown = printable(name[:200])
        if others := [job for job, known in REGISTRY if known == name]:
            return f'the task {shown} belongs to the job "{others[0]}", not to "{self._job}"'
        own = [known for job, known in REGISTRY if job == self._job]
        return f'the job "{self._job}" has no task {shown}.{suggestion(shown, own)}'


def _function_of(task: Task[..., Any]) -> Function:
    function, read = task.function, task.binder.read

    async def finish(run: Run, start: Callable[[], Awaitable[object]]) -> Any:
        token = CURRENT_RUN.set(run)
        try:
            return _result(await start())
        finally:
            CURRENT_RUN.reset(token)

    def start(run: Run) -> Any:
        args, kwargs = read(run.data)
        return function(*args, **kwargs)

    async def awaited(run: Run) -> Any:
        return await finish(run, lambda: start(run))

    def called(run: Run) -> Any:
        token = CURRENT_RUN.set(run)
        try:
            value = start(run)
        finally:
            CURRENT_RUN.reset(token)
        if value is None:
            return None
        # A plain decorator may hide a coroutine function.
        return finish(run, lambda: value) if isawaitable(value) else _result(value)

    return awaited if iscoroutinefunction(function) else called


def _result(value: object) -> Any:
    """Encode a task's result. One that cannot be stored whole fails the run, with no retry."""
    if value is None:
        return None
    try:
        encoded = codec.encode(value, "its result")
        text = encode_data(encoded)
        # The history's form has spaces, and up to 12 bytes for a character.
        if len(text) * 12 > _LARGEST_RESULT and len(json.dumps(encoded)) > _LARGEST_RESULT:
            raise ValueError("its result is over 1 MiB")
    except InvalidRequest as error:
        raise CannotRun(f"the task has run, but its result cannot be kept: {error}") from None
    except ValueError as error:
        raise CannotRun(f"the task has run, but {error}") from None
    return encoded
