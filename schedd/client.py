"""schedd for Python programs."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, Protocol, Self, overload

from schedd.config.data import encode_data
from schedd.control import actions, queue
from schedd.control.session import PATIENCE, Session
from schedd.errors import InvalidRequest, NotFound, PermissionDenied
from schedd.instance import locate

Duration = float | str | timedelta
Moment = str | date | float  # text as the commands take it, a date, a datetime or a Unix time
Record = dict[str, Any]


class Run(Protocol):
    """What an entrypoint that takes an argument is given."""

    @property
    def data(self) -> Any: ...
    @property
    def job(self) -> str: ...
    @property
    def id(self) -> int: ...
    @property
    def slot(self) -> str | None: ...
    @property
    def previous_slot(self) -> str | None: ...
    @property
    def flow(self) -> str | None: ...
    @property
    def flow_dir(self) -> str | None: ...
    @property
    def inputs(self) -> dict[str, Any]: ...
    @property
    def attempt(self) -> int: ...
    def progress(self, value: object) -> None: ...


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
        self._idle: list[Session] = []
        self._pid = os.getpid()
        if home and system:
            raise ValueError("home and system name different instances: give one")
        self._instance, self._patience = locate(home, system), patience

    def enqueue(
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
        item = None if data is None else encode_data(data)
        options = {"unique": unique, "limit_key": key, "per_key": per_key}
        seconds = {"debounce": None if debounce is None else _seconds(debounce)}
        return self._add_runs(job, [item], delay, at, priority, id, options | seconds)[0]

    def enqueue_many(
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
        if isinstance(items, str | bytes | dict):
            raise TypeError("items is the data of several runs: pass a list, or use enqueue")
        texts: list[str | None] = []
        for data in items:
            try:
                texts.append(None if data is None else encode_data(data))
            except InvalidRequest as error:
                raise InvalidRequest(f"items[{len(texts)}]: {error}. Nothing was added.") from None
        options = {"limit_key": key, "per_key": per_key}
        return self._add_runs(job, texts, delay, at, priority, None, options)

    def trigger(self, job: str, data: object = None, *, slot: Moment | None = None) -> int:
        """Run a job now, even if it is paused. Returns the run's id, which is also its flow's.

        `slot` is one of the job's past slots, or a date that has exactly one.
        """
        item = None if data is None else encode_data(data)
        with self._session() as session:
            return queue.trigger(session, job, None if slot is None else _typed(slot), item)

    def backfill(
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
        with self._session() as session:
            reply = queue.backfill(
                session,
                job,
                _typed(start),
                _typed(end),
                all=all,
                parallel=parallel,
                dry_run=dry_run,
            )
        return {**reply, "flows": queue.flows_of(reply)}

    @overload
    def wait(self, runs: int, timeout: Duration | None = None) -> Record: ...
    @overload
    def wait(self, runs: Iterable[int], timeout: Duration | None = None) -> list[Record | None]: ...
    def wait(
        self, runs: int | Iterable[int], timeout: Duration | None = None
    ) -> Record | list[Record | None]:
        """The record of a run, or those of several, once they have ended in whatever state.

        Among several, None stands for a run that the history no longer holds.
        """
        deadline, spans = _deadline(timeout), queue.spans([runs] if isinstance(runs, int) else runs)
        with self._session() as session:
            records = [run for span in spans for run in queue.wait(session, span, deadline)]
        return _only(records, runs) if isinstance(runs, int) else records

    @overload
    def wait_flow(self, runs: int, timeout: Duration | None = None) -> Record: ...
    @overload
    def wait_flow(
        self, runs: Iterable[int], timeout: Duration | None = None
    ) -> list[Record | None]: ...
    def wait_flow(
        self, runs: int | Iterable[int], timeout: Duration | None = None
    ) -> Record | list[Record | None]:
        """As `wait`, for all that follows from each run.

        A flow is given as `{id, job, slot, state, reason, exit_code}`.
        """
        ids = [runs] if isinstance(runs, int) else runs
        with self._session() as session:
            flows = queue.wait_for_flows(session, ids, _deadline(timeout))
            records: list[Record | None] = [{**flow} if flow else None for flow in flows]
        return _only(records, runs) if isinstance(runs, int) else records

    def approve(self, target: int | str) -> list[int]:
        """Approve a run, all that await it in a flow, or the one run of a job or a step that does.

        Returns the ids of those runs.
        """
        return [run["id"] for run in actions.approve(self._instance, _named(target))["approved"]]

    def cancel(self, target: int | str) -> int:
        """Cancel a run, a flow, or all open runs of a job. Returns how many runs."""
        cancelled = actions.cancel(self._instance, _named(target))
        return cancelled["waiting"] + len(cancelled["running"])

    def retry(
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
        reply = actions.retry(self._instance, _named(target), _instant(since), dry_run, from_step)
        return reply["retried"]

    def pause(self, job: str, reason: str | None = None) -> bool:
        """Returns False if it was paused already."""
        return bool(actions.pause(self._instance, _named(job), reason))

    def resume(self, job: str) -> bool:
        """Returns False if it was not paused."""
        return bool(actions.resume(self._instance, _named(job)))

    def history(
        self,
        job: str | None = None,
        *,
        state: str | None = None,
        limit: int = 20,
        before: int | None = None,
    ) -> list[Record]:
        """Records of runs, newest first. For the next page, give the last id as `before`."""
        from schedd.control.reports import list_runs

        states = [] if state is None else [state]
        runs = list_runs(self._instance, job, states=states, limit=limit, before=before)
        return [{**run} for run in runs]

    def flow(self, id: int | str) -> Record:
        """A flow and its steps, as in `schedd history --flow ID --json`.

        `id` is that of any of its runs, or its SCHEDD_FLOW_ID.
        """
        from schedd.control.reports import show_flow

        return {**show_flow(self._instance, id)}

    def add(self, name: str, /, *, replace: bool = False, **keys: object) -> Path:
        """Write a job file with these keys. Write `except_` for `except`."""
        from schedd.config.write import write_job

        table = {key.removesuffix("_"): _plain(value) for key, value in keys.items()}
        return write_job(self._instance, name, table, replace=replace)

    def remove(self, name: str) -> None:
        from schedd.config.write import remove_job

        remove_job(self._instance, name)

    def exists(self, name: str) -> bool:
        """Whether the job has a file."""
        from schedd.config.folder import files_defining

        if files_defining(self._instance, name):
            return True
        try:
            os.stat(f"{self._instance.jobs}/.")
        except PermissionError:
            raise PermissionDenied(f"You may not look into {self._instance.jobs}.") from None
        except FileNotFoundError:
            pass
        return False

    def close(self) -> None:
        """Close its connections. It makes new ones if it is used again."""
        sessions, self._idle = self._idle, []
        for session in sessions:
            session.close()

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _session(self) -> Iterator[Session]:
        session = self._take_session()
        try:
            yield session
        finally:
            self._idle.append(session)

    def _take_session(self) -> Session:
        if self._pid != os.getpid():  # the parent still uses those
            self.close()
            self._pid = os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return Session(self._instance, self._patience)

    def _add_runs(
        self,
        job: str,
        items: list[str | None],
        delay: Duration | None,
        at: datetime | float | None,
        priority: int,
        key: str | None,
        options: Mapping[str, object],
    ) -> range:
        if delay is not None and at is not None:
            raise ValueError("give delay or at, not both")
        if key is not None and not (isinstance(key, str) and key):
            raise ValueError("id must be a string that is not empty")
        session = self._take_session()
        try:
            return queue.enqueue(
                session,
                job,
                items,
                delay=None if delay is None else _seconds(delay),
                at=_instant(at),
                priority=priority,
                key=key,
                options=options,
            ).ids
        finally:
            self._idle.append(session)


def _seconds(duration: Duration) -> float:
    from schedd.units import parse_duration

    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    # A time that was worked out may have passed by now.
    return parse_duration(duration if isinstance(duration, str) else max(duration, 0))


def _instant(moment: datetime | float | None) -> float | None:
    return moment.timestamp() if isinstance(moment, datetime) else moment


def _named(target: Any) -> Any:
    if target is None or isinstance(target, bool):  # None would mean every job
        raise TypeError(f"expected a job's name or a run's id, not {target}")
    return target


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.path.abspath(value) if isinstance(value, os.PathLike) else value


def _typed(moment: Moment) -> str:
    """A time as the daemon reads it, which is in the job's zone unless it has an offset."""
    if isinstance(moment, str):
        return moment
    return (moment if isinstance(moment, date) else datetime.fromtimestamp(moment, UTC)).isoformat()


def _deadline(timeout: Duration | None) -> float:
    return time.monotonic() + (math.inf if timeout is None else _seconds(timeout))


def _only(records: list[Record | None], run: int) -> Record:
    if records[0] is None:
        raise NotFound(f"Run {run} has ended, and the history no longer holds it.")
    return records[0]
