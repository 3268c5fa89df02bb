"""The runs that were captured, and running them in this process."""

import asyncio
import inspect
import json
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from schedd.config.enqueue import EnqueueRequest
from schedd.errors import CannotRun, Snooze
from schedd.model import Options
from schedd.system.coroutines import finish
from schedd.tasks import codec
from schedd.tasks.definition import REGISTRY
from schedd.tasks.serving import Dispatcher
from schedd.testing.runs import make_run


@dataclass
class CapturedRun:
    """A run that was enqueued under `capture`. `due` is the Unix time it was put off until."""

    id: int
    job: str
    data: Any
    priority: int
    due: float | None
    options: Options
    given_id: str | None = None
    state: str = "waiting"
    attempt: int = 0
    error: BaseException | None = None  # of its latest attempt
    stored_result: str | None = field(default=None, repr=False)  # JSON

    @property
    def task(self) -> str | None:
        return self.options.task

    @property
    def key(self) -> str | None:
        return self.options.limit_key

    @property
    def args(self) -> list[Any]:
        """Those arguments of a task that have no name."""
        return list(self._decode(self.data["args"]))

    @property
    def kwargs(self) -> dict[str, Any]:
        """A task's arguments by name, however they were passed."""
        return {name: self._decode(value) for name, value in self.data["kwargs"].items()}

    @property
    def result(self) -> Any:
        value = json.loads(self.stored_result or "null")
        return self._decode(value)

    def _decode(self, value: Any) -> Any:
        return codec.decode(value) if self.task and not _is_djangos(self) else value


class Queue:
    """What `capture` yields: the runs that were enqueued, and the means to run them."""

    def __init__(self, entrypoints: Mapping[str, Callable[..., object]]) -> None:
        self.runs: list[CapturedRun] = []  # oldest first, and those that have ended too
        self._entrypoints = entrypoints
        self._by_id: dict[int, CapturedRun] = {}
        self._by_digest: dict[tuple[str, str], CapturedRun] = {}
        self._lock = threading.Lock()

    def drain(self, *, raises: bool = True) -> list[CapturedRun]:
        """Run all that waits and all that this enqueues, whatever its delay. Returns those runs.

        A run that snoozes waits for the next call. If one fails, its exception is raised.
        """
        return finish(self._drain(raises, is_async=False))

    async def adrain(self, *, raises: bool = True) -> list[CapturedRun]:
        """As `drain`, with coroutines on the running loop."""
        return await self._drain(raises, is_async=True)

    async def _drain(self, raises: bool, is_async: bool) -> list[CapturedRun]:
        served: dict[int, CapturedRun] = {}
        while due := [it for it in self.runs if it.id not in served and self.can_serve(it)]:
            now = time.time()
            for run in sorted(due, key=lambda it: (max(it.due or now, now), -it.priority)):
                if await self.serve(run, is_async):
                    served[run.id] = run
                    if raises and run.state == "failed" and run.error:
                        raise run.error
        return list(served.values())

    def get(self, id: int) -> CapturedRun | None:
        return self._by_id.get(id)

    def add(
        self, request: EnqueueRequest, items: list[str | None], options: Options
    ) -> tuple[CapturedRun, bool]:
        """The first of the new runs and True, or the run that stands for the request and False."""
        job, priority, due, given_id = request
        digest = options.digest(items[0])
        with self._lock:
            for run in self._by_id.values() if given_id else ():
                if (run.job, run.given_id) == (job, given_id) and run.state != "cancelled":
                    return run, False
            equal = self._by_digest.get((job, digest or ""))
            if equal and equal.state == "waiting":
                equal.due = due if options.debounces else equal.due
                return equal, False
            first = len(self._by_id) + 1
            for id, item in enumerate(items, first):
                data = json.loads(item or "null")
                self._by_id[id] = CapturedRun(id, job, data, priority, due, options, given_id)
                self.runs.append(self._by_id[id])
            if digest:
                self._by_digest[job, digest] = self._by_id[first]
            return self._by_id[first], True

    def can_serve(self, run: CapturedRun) -> bool:
        has_code = run.job in self._entrypoints or any(job == run.job for job, _ in REGISTRY)
        return run.state == "waiting" and (has_code or _is_djangos(run))

    async def serve(self, run: CapturedRun, is_async: bool) -> bool:
        """Make a run's attempts, until it ends or snoozes. False if it does not wait any more."""
        with self._lock:
            if run.state != "waiting":
                return False
            run.state = "running"
        while run.state == "running":
            run.attempt, run.error = run.attempt + 1, None
            try:
                value = await self._call(run, is_async)
            except Snooze as snooze:
                run.state, run.attempt = "waiting", run.attempt - 1
                run.due = time.time() + snooze.seconds
            except (Exception, SystemExit) as error:
                if isinstance(error, SystemExit) and error.code in (None, 0):
                    run.state = "succeeded"
                    break
                run.error = error
                if isinstance(error, CannotRun) or run.attempt > (run.options.retries or 0):
                    run.state = "failed"
            except BaseException:  # the test is interrupted or cancelled
                run.state, run.attempt = "waiting", run.attempt - 1
                raise
            else:
                run.state, run.stored_result = "succeeded", json.dumps(value, default=str)
        return True

    async def _call(self, run: CapturedRun, is_async: bool) -> object:
        argument = make_run(run.data, job=run.job, id=run.id, attempt=run.attempt)
        fallback = import_module("schedd.django.worker").run if _is_djangos(run) else None
        function = self._entrypoints.get(run.job) or Dispatcher(run.job, fallback).resolve(argument)
        arguments: list[Any] = [argument] * _needs_argument(function)
        # As in a worker, a plain function has no running loop about it.
        if is_async:
            value = await asyncio.to_thread(lambda: function(*arguments))
            return await value if inspect.isawaitable(value) else value
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(_complete, function, arguments).result()
        return _complete(function, arguments)


def _is_djangos(run: CapturedRun) -> bool:
    return run.task is not None and "outbox" in run.data


def _needs_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def _complete(function: Callable[..., object], arguments: list[Any]) -> object:
    async def awaited(value: Awaitable[object]) -> object:
        return await value

    value = function(*arguments)
    return asyncio.run(awaited(value)) if inspect.isawaitable(value) else value
