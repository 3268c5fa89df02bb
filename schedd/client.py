"""schedd for Python programs."""

import math
import os
import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Protocol, Self, overload

from schedd.config.data import encode_data
from schedd.control import actions, queue
from schedd.control.session import PATIENCE, Session
from schedd.errors import InvalidRequest, NotFound, PermissionDenied
from schedd.instance import locate

Duration = float | str | timedelta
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
    ) -> int:
        """Add a run, and return its id once it is on disk.

        If the history holds a run of the job with this `id`, nothing is added and that is returned.
        """
        item = None if data is None else encode_data(data)
        return self._add_runs(job, [item], delay, at, priority, id)[0]

    def enqueue_many(
        self,
        job: str,
        items: Iterable[object],
        *,
        delay: Duration | None = None,
        at: datetime | float | None = None,
        priority: int = 0,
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
        return self._add_runs(job, texts, delay, at, priority, None)

    def trigger(self, job: str) -> int:
        """Run a job now, even if it is paused. Returns the run's id."""
        session = self._take_session()
        try:
            return queue.trigger(session, job)
        finally:
            self._idle.append(session)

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
        deadline = time.monotonic() + (math.inf if timeout is None else _seconds(timeout))
        session = self._take_session()
        try:
            records = [
                run
                for span in _spans([runs] if isinstance(runs, int) else runs)
                for run in queue.wait(session, span, deadline)
            ]
        finally:
            self._idle.append(session)
        if not isinstance(runs, int):
            return records
        if records[0] is None:
            raise NotFound(f"Run {runs} has ended, and the history no longer holds it.")
        return records[0]

    def cancel(self, target: int | str) -> int:
        """Cancel a run, or all open runs of a job. Returns how many."""
        cancelled = actions.cancel(self._instance, _named(target))
        return cancelled["waiting"] + len(cancelled["running"])

    def retry(
        self, target: int | str, *, since: datetime | float | None = None, dry_run: bool = False
    ) -> int:
        """Try a run again, or the failed runs of a job. Returns how many.

        `since` leaves out a job's runs that failed earlier. `dry_run` only counts.
        """
        return actions.retry(self._instance, _named(target), _instant(since), dry_run)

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
            ).ids
        finally:
            self._idle.append(session)


def _seconds(duration: Duration) -> float:
    from schedd.config.units import parse_duration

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


def _spans(runs: Iterable[int]) -> list[range]:
    """Group ids into ranges of consecutive ones."""
    spans: list[range] = []
    for run in runs:
        if spans and spans[-1].stop == run:
            spans[-1] = range(spans[-1].start, run + 1)
        else:
            spans.append(range(run, run + 1))
    return spans
