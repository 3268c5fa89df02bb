"""What answers a client in place of the daemon. Requests get the daemon's own checks."""

import asyncio
import math
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from schedd.config.enqueue import check_enqueue, check_options, check_unique
from schedd.control.client.links import Link
from schedd.control.client.queue import Report
from schedd.control.connection import Connection
from schedd.control.parameters import Parameters
from schedd.control.session import Session
from schedd.errors import Conflict, NotFound, Unavailable, WaitTimeout
from schedd.instance import SYSTEM, Instance
from schedd.system.wire import decode_output, frame, parse
from schedd.testing.queue import CapturedRun, Queue

T = TypeVar("T")

_PAUSE = 0.005
_ONLY = "Under schedd.testing.capture(), a client can only add, read, wait for and cancel runs."


class CapturedLink(Link):
    def __init__(self, queue: Queue, is_async: bool) -> None:
        super().__init__(SYSTEM, 0)
        self._queue, self._is_async = queue, is_async

    def connect(self, seconds: float) -> Connection:
        return _Connection(self._queue)

    async def use(self, work: Callable[[Session], Awaitable[T]], deadline: float = math.inf) -> T:
        return await work(_Session(self._queue))

    async def wait(self, ids: range, deadline: float, brief: bool = False) -> list[Report | None]:
        """Run each of the runs here, since there is no daemon to do it, and report them."""
        runs = [_find(self._queue, id) for id in ids]
        for run in runs:
            if self._queue.can_serve(run):
                await self._queue.serve(run, self._is_async)
            while run.state == "running" and time.monotonic() < deadline:  # for another caller
                if self._is_async:
                    await asyncio.sleep(_PAUSE)
                else:
                    time.sleep(_PAUSE)
            if run.state in ("waiting", "running"):
                hint = f" To run it, give capture() the function of {run.job}."
                is_stuck = run.state == "waiting" and not self._queue.can_serve(run)
                raise WaitTimeout(f"Run {run.id} has not ended yet.{hint * is_stuck}")
        return [_report(run) | {"result": decode_output(run.stored_result)} for run in runs]

    async def act(self, name: str, arguments: dict[str, Any]) -> Any:
        if name != "cancel":
            raise Unavailable(_ONLY)
        if "run" in arguments:
            runs = [_find(self._queue, arguments["run"])]
            if runs[0].state not in ("waiting", "running"):
                raise Conflict(f"Run {runs[0].id} has already ended: {runs[0].state}.")
        else:
            runs = [run for run in self._queue.runs if run.job == arguments["job"]]
        waiting = [run for run in runs if run.state == "waiting"]
        for run in waiting:
            run.state = "cancelled"
        return {"waiting": len(waiting), "running": []}

    async def run_blocking(self, work: Callable[[Instance], T]) -> T:
        raise Unavailable(_ONLY)


class _Session(Session):
    def __init__(self, queue: Queue) -> None:
        super().__init__(SYSTEM)
        self._queue = queue

    def new_receipt(self) -> dict[str, Any]:
        return {}

    async def exchange(self, talk: Callable[[Connection], Awaitable[T]]) -> T:
        return await talk(_Connection(self._queue))


class _Connection(Connection):
    def __init__(self, queue: Queue) -> None:
        self._queue, self._items = queue, list[str | None]()

    async def ask(self, op: str, **arguments: object) -> Any:
        name = op.removesuffix("_with")
        if name not in _OPERATIONS:
            raise Unavailable(_ONLY)
        return getattr(self, name)(**_OPERATIONS[name].check(parse(frame(arguments))))

    def close(self) -> None:
        pass

    def get_runs(self, *, ids: list[int]) -> list[Report | None]:
        return [_report(run) if run else None for run in map(self._queue.get, ids)]

    def trigger(self, *, job: str, slot: str | None = None, data: object = None) -> int:
        return int(self.enqueue(job=job, items=[data if isinstance(data, str) else None])["first"])

    def enqueue(
        self,
        *,
        job: str,
        items: list[str | None],
        priority: int = 0,
        delay: float | None = None,
        at: float | None = None,
        key: str | None = None,
        unique: bool = False,
        debounce: float | None = None,
        limit_key: str | None = None,
        per_key: int | None = None,
        task: str | None = None,
        retries: int | None = None,
        retry_delay: float | None = None,
        timeout: float | None = None,
        more: bool = False,
    ) -> dict[str, Any]:
        self._items += items
        if more:
            return {}
        items, now = self._items, time.time()
        options = check_options(
            unique=unique,
            debounce=debounce,
            limit_key=limit_key,
            per_key=per_key,
            task=task,
            retries=retries,
            retry_delay=retry_delay,
            timeout=timeout,
        )
        request = check_enqueue(
            job, items, now, priority=priority, delay=delay, at=at, key=key, debounce=debounce
        )
        check_unique(options, len(items), key)
        run, is_new = self._queue.add(request, items, options)
        return {"first": run.id, "added": is_new, "state": run.state}


_OPERATIONS = {
    it.__name__: Parameters.of(it)
    for it in (_Connection.enqueue, _Connection.trigger, _Connection.get_runs)
}


def _find(queue: Queue, id: int) -> CapturedRun:
    if run := queue.get(id):
        return run
    raise NotFound(f"There is no run {id}.")


def _report(run: CapturedRun) -> Report:
    """Those fields of a real report that mean something here. Its result is still JSON text."""
    exception = reason = None
    if run.error:
        kind = type(run.error)
        exception = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
        reason = "".join(traceback.format_exception_only(run.error)).partition("\n")[0]
    return {
        "id": run.id,
        "job": run.job,
        "task": run.task,
        "label": None,
        "state": run.state,
        "attempt": run.attempt,
        "attempts": [],
        "finished": None,
        "priority": run.priority,
        "key": run.given_id,
        "limit_key": run.key,
        "result": run.stored_result,
        "progress": None,
        "exit_code": {"succeeded": 0, "failed": 1}.get(run.state),
        "exception": exception,
        "reason": reason,
    }
