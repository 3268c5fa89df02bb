"""What `enqueue` returns for a task's run."""

from __future__ import annotations

import os

from schedd.client import AsyncClient, Client, Requests
from schedd.errors import Conflict, NotFound, TaskFailed
from schedd.system.coroutines import finish

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generic, TypeVar

    from schedd.client import Duration, Record

    R = TypeVar("R")
else:
    R = None

    class Generic:
        """Stands in for that of `typing`, which is slow to import."""

        def __class_getitem__(cls, parameters):
            return cls


__all__ = ["Generic", "Handle", "requests_of"]

_default_clients: dict[str | None, Client] = {}  # by SCHEDD_HOME


def requests_of(client: Client | AsyncClient | None, is_async: bool) -> Requests:
    """The requests to a client's instance or the default one. They block unless `is_async`."""
    if client is None:
        home = os.environ.get("SCHEDD_HOME")
        client = _default_clients.get(home) or _default_clients.setdefault(home, Client())
    return Requests(client._place, is_async)


def _merged_into(record: Record) -> int | None:
    """The id of the equal run that a cluster merged this unique one into, if it did."""
    if record["state"] != "skipped":
        return None
    import re

    from schedd.config.enqueue import MERGED

    found = re.fullmatch(MERGED.format(r"(\d+)"), record["reason"] or "")
    return int(found[1]) if found else None


class Handle(Generic[R]):
    """A run of a task whose result is R.

    `task` is a job and a task's name. If it is given, a run of any other task raises NotFound.
    """

    def __init__(
        self,
        id: int,
        client: Client | AsyncClient | None = None,
        *,
        task: tuple[str, str] | None = None,
    ) -> None:
        if type(id) is not int:
            raise TypeError(f"a run's id is an int, not {type(id).__name__}")
        self.id, self._client, self._task = id, client, task

    def __repr__(self) -> str:
        return f"<handle of run {self.id}>"

    def result(self, timeout: Duration | None = None) -> R:
        """What the task has returned. Raises TaskFailed, or WaitTimeout while the run goes on."""
        return finish(self._result(requests_of(self._client, False), timeout))

    async def aresult(self, timeout: Duration | None = None) -> R:
        return await self._result(requests_of(self._client, True), timeout)

    def record(self) -> Record:
        """The run as it stands, as in `schedd history --json`."""
        return finish(self._record(requests_of(self._client, False)))

    async def arecord(self) -> Record:
        return await self._record(requests_of(self._client, True))

    def state(self) -> str:
        """Either "waiting", "running", or how it has ended, such as "succeeded" or "failed"."""
        return str(self.record()["state"])

    async def astate(self) -> str:
        return str((await self.arecord())["state"])

    def cancel(self) -> bool:
        """Returns False if the run has ended already."""
        return finish(self._cancel(requests_of(self._client, False)))

    async def acancel(self) -> bool:
        return await self._cancel(requests_of(self._client, True))

    async def _result(self, requests: Requests, timeout: Duration | None) -> R:
        from schedd.tasks.codec import decode

        if self._task:
            await self._record(requests)
        record = await requests._outcome(self.id, timeout)
        if other := _merged_into(record):
            record = await requests._outcome(other, timeout)
        if record["state"] != "succeeded":
            raise TaskFailed(record)
        value: Any = decode(record["result"])
        return value  # type: ignore[no-any-return]

    async def _record(self, requests: Requests) -> Record:
        (record,) = await requests.get_runs([self.id])
        if record is None:
            raise NotFound(f"The history holds no run {self.id} that you may read.")
        if self._task:
            job, name = self._task
            if record["job"] != job or record["task"] not in (name, None):
                raise NotFound(f"Run {self.id} is not a run of {name}.")
        return record

    async def _cancel(self, requests: Requests) -> bool:
        if self._task:
            await self._record(requests)
        try:
            return bool(await requests.cancel(self.id))
        except Conflict:
            return False
