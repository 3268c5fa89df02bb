"""schedd for Python programs. Importing this loads no more than it must: the rest comes at use."""

from __future__ import annotations

import os
import time

from schedd.control import PATIENCE
from schedd.errors import InvalidRequest, NotFound, PermissionDenied
from schedd.system.coroutines import finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterable
    from datetime import date, datetime, timedelta
    from pathlib import Path
    from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

    from schedd.control.client.links import Link
    from schedd.instance import Instance

    P = ParamSpec("P")
    T = TypeVar("T")

    Duration = float | str | timedelta
    Moment = str | date | float  # text as the commands take it, a date, a datetime or a Unix time
    Record = dict[str, Any]


# While `schedd.testing` captures, these take the daemon's place. The last is asked.
STAND_INS: list[Callable[[bool], Link]] = []


class Place:
    """The instance that a client means, and the links to it."""

    def __init__(self, home: str | os.PathLike[str] | None, system: bool, patience: float) -> None:
        from schedd.control.client.links import Link
        from schedd.instance import locate

        if home and system:
            raise ValueError("home and system name different instances: give one")
        self._patience = patience
        self.blocking = Link(locate(home, system), patience)

    def link(self, is_async: bool) -> Link:
        if STAND_INS:
            return STAND_INS[-1](is_async)
        if not is_async:
            return self.blocking
        from schedd.control.client.async_link import link_to

        return link_to(self.blocking.instance, self._patience)


class Requests:
    """All that a client can ask. Unless `is_async`, its coroutines block where they would wait."""

    def __init__(self, place: Place, is_async: bool) -> None:
        self._place, self._is_async = place, is_async

    @property
    def _link(self) -> Link:
        return self._place.link(self._is_async)

    async def enqueue(
        self,
        job: str,
        data: object = None,
        *,
        delay: Duration | None = None,
        at: datetime | float | None = None,
        priority: int = 0,
        id: str | None = None,
        unique: bool = False,
        debounce: Duration | None = None,
        key: str | None = None,
        per_key: int | None = None,
    ) -> int:
        """Add a run, and return its id once it is on disk.

        If the history holds a run of the job with this `id`, nothing is added and that is returned.
        With `unique` or `debounce` the same holds for an equal run that waits.
        """
        options: Record = {"unique": unique, "debounce": debounce, "key": key, "per_key": per_key}
        items = [_text(data)]
        ids = await self._add_runs(
            job, items, delay=delay, at=at, priority=priority, id=id, **options
        )
        return ids[0]

    async def enqueue_many(
        self,
        job: str,
        items: Iterable[object],
        *,
        delay: Duration | None = None,
        at: datetime | float | None = None,
        priority: int = 0,
        key: str | None = None,
        per_key: int | None = None,
    ) -> range:
        """Add a run for each item of data, all or none. Returns their ids, in the same order."""
        from schedd.config.data import encode_data

        if isinstance(items, str | bytes | dict):
            raise TypeError("items is the data of several runs: pass a list, or use enqueue")
        texts: list[str | None] = []
        for data in items:
            try:
                texts.append(None if data is None else encode_data(data))
            except InvalidRequest as error:
                raise InvalidRequest(f"items[{len(texts)}]: {error}. Nothing was added.") from None
        return await self._add_runs(
            job, texts, delay=delay, at=at, priority=priority, key=key, per_key=per_key
        )

    async def trigger(self, job: str, data: object = None, *, slot: Moment | None = None) -> int:
        """Run a job now, even if it is paused. Returns the run's id, which is also its flow's.

        `slot` is one of the job's past slots, or a date that has exactly one.
        """
        from schedd.control.client import queue

        typed, item = None if slot is None else _typed(slot), _text(data)
        return await self._link.use(lambda session: queue.trigger(session, job, typed, item))

    async def backfill(
        self,
        job: str,
        start: Moment,
        end: Moment,
        *,
        all: bool = False,
        parallel: int = 1,
        dry_run: bool = False,
    ) -> Record:
        """Add a flow for each slot from `start` to `end` that has not succeeded, or for `all`.

        Both dates are included. The result is that of `schedd backfill --json`, with `flows`: the
        ids to give to `wait_flow`.
        """
        from schedd.control.client import queue

        first, last = _typed(start), _typed(end)
        reply = await self._link.use(
            lambda session: queue.backfill(
                session, job, first, last, all=all, parallel=parallel, dry_run=dry_run
            )
        )
        return {**reply, "flows": queue.flows_of(reply)}

    async def get_runs(self, ids: Iterable[int]) -> list[Record | None]:
        """The records of runs as they stand, with no waiting.

        None stands for a run that the history does not hold, or that you may not read.
        """
        from schedd.control.client import queue

        return await self._link.use(lambda session: queue.get_runs(session, list(ids)))

    if TYPE_CHECKING:

        @overload
        async def wait(self, runs: int, timeout: Duration | None = None) -> Record: ...
        @overload
        async def wait(
            self, runs: Iterable[int], timeout: Duration | None = None
        ) -> list[Record | None]: ...

    async def wait(
        self, runs: int | Iterable[int], timeout: Duration | None = None
    ) -> Record | list[Record | None]:
        """The record of a run, or those of several, once they have ended in whatever state.

        Among several, None stands for a run that the history no longer holds.
        """
        from schedd.control.client.queue import spans

        deadline = _deadline(timeout)
        records: list[Record | None] = []
        for span in spans([runs] if isinstance(runs, int) else runs):
            records += await self._link.wait(span, deadline)
        return _only(records, runs) if isinstance(runs, int) else records

    if TYPE_CHECKING:

        @overload
        async def wait_flow(self, runs: int, timeout: Duration | None = None) -> Record: ...
        @overload
        async def wait_flow(
            self, runs: Iterable[int], timeout: Duration | None = None
        ) -> list[Record | None]: ...

    async def wait_flow(
        self, runs: int | Iterable[int], timeout: Duration | None = None
    ) -> Record | list[Record | None]:
        """As `wait`, for all that follows from each run.

        A flow is given as `{id, job, slot, state, reason, exit_code}`.
        """
        ids = [runs] if isinstance(runs, int) else runs
        flows = await self._link.wait_for_flows(ids, _deadline(timeout))
        records: list[Record | None] = [{**flow} if flow else None for flow in flows]
        return _only(records, runs) if isinstance(runs, int) else records

    async def approve(self, target: int | str) -> list[int]:
        """Approve a run, all that await it in a flow, or the one run of a job or a step that does.

        Returns the ids of those runs.
        """
        return [run["id"] for run in (await self._act("approve", target))["approved"]]

    async def cancel(self, target: int | str) -> int:
        """Cancel a run, a flow, or all open runs of a job. Returns how many runs."""
        cancelled = await self._act("cancel", target)
        return int(cancelled["waiting"]) + len(cancelled["running"])

    async def retry(
        self,
        target: int | str,
        *,
        since: datetime | float | None = None,
        from_step: str | None = None,
        dry_run: bool = False,
    ) -> int:
        """Try a run again, or the failed runs of a job. Returns how many; a flow counts as one.

        `since` leaves out a job's runs that failed earlier. `from_step` repeats that step of a flow
        too, and all that follows it. `dry_run` only counts.
        """
        reply = await self._act(
            "retry_runs", target, since=_instant(since), from_step=from_step, dry_run=dry_run
        )
        return int(reply["retried"])

    async def pause(self, job: str, reason: str | None = None) -> bool:
        """Returns False if it was paused already."""
        from schedd.control.client.actions import pause_reason

        return bool(await self._act("pause", job, reason=pause_reason(reason)))

    async def resume(self, job: str) -> bool:
        """Returns False if it was not paused."""
        return bool(await self._act("resume", job))

    async def drain(self, duration: Duration | None = None, *, wait: bool = False) -> bool:
        """Start nothing new on this host, for so long or until `undrain`.

        Returns False if it was drained already. With `wait` it returns once nothing runs, and
        raises Conflict if the drain ends before that.
        """
        from schedd.control.client import drain_wait

        seconds = None if duration is None else _seconds(duration)
        reply = await self._link.act("drain", {"duration": seconds})
        waiter = drain_wait.DrainWaiter()
        while wait and not await self._link.report(waiter.is_quiet):
            await self._link.pause(drain_wait.POLL_SECONDS)
        return bool(reply["changed"])

    async def undrain(self) -> bool:
        """Returns False if the host was not drained."""
        return bool((await self._link.act("undrain", {}))["changed"])

    async def history(
        self,
        job: str | None = None,
        *,
        state: str | None = None,
        limit: int = 20,
        before: int | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> list[Record]:
        """Records of runs, newest first. For the next page, give the last id as `before`."""

        def read(instance: Instance) -> list[Record]:
            from schedd.config.periods import period
            from schedd.control.reports import list_runs

            states = [] if state is None else [state]
            start, end = (None if it is None else _typed(it) for it in (since, until))
            when = period(start, end)
            runs = list_runs(instance, job, states=states, limit=limit, before=before, period=when)
            return [{**run} for run in runs]

        return await self._link.report(read)

    async def flow(self, id: int | str) -> Record:
        """A flow and its steps, as in `schedd history --flow ID --json`.

        `id` is that of any of its runs, or its SCHEDD_FLOW_ID.
        """

        def read(instance: Instance) -> Record:
            from schedd.control.reports import show_flow

            return {**show_flow(instance, id)}

        return await self._link.report(read)

    async def add(self, name: str, /, *, replace: bool = False, **keys: object) -> Path:
        """Write a job file with these keys. Write `except_` for `except`."""

        def write(instance: Instance) -> Path:
            from schedd.config.write import write_job

            table = {key.removesuffix("_"): _plain(value) for key, value in keys.items()}
            return write_job(instance, name, table, replace=replace)

        return await self._link.run_blocking(write)

    async def remove(self, name: str) -> None:
        """Delete a job's file."""

        def delete(instance: Instance) -> None:
            from schedd.config.write import remove_job

            remove_job(instance, name)

        await self._link.run_blocking(delete)

    async def exists(self, name: str) -> bool:
        """Whether the job has a file."""
        return await self._link.run_blocking(lambda instance: _has_file(instance, name))

    async def _outcome(self, run: int, timeout: Duration | None) -> Record:
        """As `wait`, but a success may come with only its state and its result."""
        return _only(await self._link.wait(range(run, run + 1), _deadline(timeout), True), run)

    async def _act(self, operation: str, target: int | str, **arguments: object) -> Any:
        from schedd.control.client.actions import naming

        if target is None or isinstance(target, bool):  # None would mean every job
            raise TypeError(f"expected a job's name or a run's id, not {target}")
        return await self._link.act(operation, naming(target) | arguments)

    async def _add_runs(
        self,
        job: str,
        items: list[str | None],
        *,
        delay: Duration | None = None,
        at: datetime | float | None = None,
        priority: int = 0,
        id: str | None = None,
        key: str | None = None,
        **options: Any,
    ) -> range:
        from schedd.control.client import queue

        if delay is not None and at is not None:
            raise ValueError("give delay or at, not both")
        if id is not None and not (isinstance(id, str) and id):
            raise ValueError("id must be a string that is not empty")
        options["limit_key"] = key
        for name in ("debounce", "retry_delay", "timeout"):
            if options.get(name) is not None:
                options[name] = _seconds(options[name])
        seconds, instant = None if delay is None else _seconds(delay), _instant(at)
        added = await self._link.use(
            lambda session: queue.enqueue(
                session,
                job,
                items,
                delay=seconds,
                at=instant,
                priority=priority,
                key=id,
                options=options,
            )
        )
        return added.ids


class AsyncClient(Requests):
    """`Client` for asyncio. Any number of tasks and event loops can share one."""

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        system: bool = False,
        *,
        patience: float = PATIENCE,
    ) -> None:
        super().__init__(Place(home, system, patience), is_async=True)

    async def close(self) -> None:
        """Close this loop's idle connections. New ones are made if they are needed."""
        self._link.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _blocking(
    method: Callable[Concatenate[Requests, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Client, P], T]:
    def call(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._requests, *args, **kwargs))

    call.__name__, call.__qualname__ = method.__name__, f"Client.{method.__name__}"
    call.__doc__, vars(call)["__wrapped__"] = method.__doc__, method
    return call


class Client:
    """One can be shared between threads, and made before a fork. It connects when first needed.

    `patience` is how many seconds it waits for a daemon that is restarting.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        system: bool = False,
        *,
        patience: float = PATIENCE,
    ) -> None:
        self._place = Place(home, system, patience)
        self._requests = Requests(self._place, is_async=False)

    enqueue = _blocking(Requests.enqueue)
    enqueue_many = _blocking(Requests.enqueue_many)
    trigger = _blocking(Requests.trigger)
    backfill = _blocking(Requests.backfill)
    get_runs = _blocking(Requests.get_runs)
    approve = _blocking(Requests.approve)
    cancel = _blocking(Requests.cancel)
    retry = _blocking(Requests.retry)
    pause = _blocking(Requests.pause)
    resume = _blocking(Requests.resume)
    drain = _blocking(Requests.drain)
    undrain = _blocking(Requests.undrain)
    history = _blocking(Requests.history)
    flow = _blocking(Requests.flow)
    add = _blocking(Requests.add)
    remove = _blocking(Requests.remove)
    exists = _blocking(Requests.exists)

    if TYPE_CHECKING:

        @overload
        def wait(self, runs: int, timeout: Duration | None = None) -> Record: ...
        @overload
        def wait(
            self, runs: Iterable[int], timeout: Duration | None = None
        ) -> list[Record | None]: ...

    def wait(self, runs: Any, timeout: Duration | None = None) -> Any:
        """The record of a run, or those of several, once they have ended in whatever state."""
        return finish(self._requests.wait(runs, timeout))

    if TYPE_CHECKING:

        @overload
        def wait_flow(self, runs: int, timeout: Duration | None = None) -> Record: ...
        @overload
        def wait_flow(
            self, runs: Iterable[int], timeout: Duration | None = None
        ) -> list[Record | None]: ...

    def wait_flow(self, runs: Any, timeout: Duration | None = None) -> Any:
        """As `wait`, for all that follows from each run."""
        return finish(self._requests.wait_flow(runs, timeout))

    def close(self) -> None:
        """Close its connections. It makes new ones if it is used again."""
        self._place.blocking.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _has_file(instance: Instance, name: str) -> bool:
    from schedd.config.search import files_defining

    if files_defining(instance, name):
        return True
    try:
        os.stat(f"{instance.jobs}/.")
    except PermissionError:
        raise PermissionDenied(f"You may not look into {instance.jobs}.") from None
    except FileNotFoundError:
        pass
    return False


def _text(data: object) -> str | None:
    from schedd.config.data import encode_data

    return None if data is None else encode_data(data)


def _seconds(duration: Duration) -> float:
    from datetime import timedelta

    from schedd.units import parse_duration

    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    # A time that was worked out may have passed by now.
    return parse_duration(duration if isinstance(duration, str) else max(duration, 0))


def _instant(moment: datetime | float | None) -> float | None:
    if moment is None:
        return None
    from datetime import datetime

    return moment.timestamp() if isinstance(moment, datetime) else moment


def _plain(value: object) -> object:
    from datetime import timedelta

    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.path.abspath(value) if isinstance(value, os.PathLike) else value


def _typed(moment: Moment) -> str:
    """A time as the daemon reads it, which is in the job's zone unless it has an offset."""
    from datetime import UTC, date, datetime

    if isinstance(moment, str):
        return moment
    return (moment if isinstance(moment, date) else datetime.fromtimestamp(moment, UTC)).isoformat()


def _deadline(timeout: Duration | None) -> float:
    return time.monotonic() + (float("inf") if timeout is None else _seconds(timeout))


def _only(records: list[Record | None], run: int) -> Record:
    if records[0] is None:
        raise NotFound(f"Run {run} has ended, and the history no longer holds it.")
    return records[0]
