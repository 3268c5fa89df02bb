"""Keeping a process for each job with `watch`, and turning the files that it reports into runs."""

import base64
import json
import os
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from schedd.config.job import Job
from schedd.control.handlers.events import add_for_event
from schedd.control.operation import DaemonContext
from schedd.daemon.faults import Faults
from schedd.daemon.loop import NEVER, Loop, Task
from schedd.engine.events import JobChanged
from schedd.errors import ScheddError
from schedd.store import arrivals
from schedd.system.helpers import Helpers
from schedd.system.wire import LineBuffer, Outbox, frame, parse
from schedd.text import printable

_SERVICE = "schedd.watch.process:serve"
_BYTES_A_TURN = 16_384  # about a hundred files
_SILENCE = 15.0
_RETRY_SECONDS = 1.0
_LONGEST_RETRY = 30.0


class _Watch:
    def __init__(self, job: str, orders: list[Any]) -> None:
        self.job, self.orders = job, orders
        self.process: Outbox | None = None
        self.lines = LineBuffer()
        self.messages: deque[list[Any]] = deque()  # received, and not stored yet
        self.marks_after: str | None = None  # while the process is being sent what is known
        self.due = 0.0  # when to start it, to try a message again, or to find it silent
        self.restart_delay = 0.0


class Watches:
    """Costs the loop nothing while no job has `watch`."""

    def __init__(self, context: DaemonContext, loop: Loop) -> None:
        self._context, self._engine, self._loop = context, context.engine, loop
        self._database = context.store.database
        self._helpers: Helpers | None = None
        self._watches: dict[str, _Watch] = {}
        self._changed: set[str] = set()
        self._due = NEVER
        self.faults = Faults(self._engine)

    def start(self, jobs: Iterable[Job]) -> None:
        self._engine.subscribe(JobChanged, lambda event: self._note_change(event.job))
        for job in jobs:
            if job.watch:
                self._note_change(job.name)

    def close(self) -> None:
        for watch in self._watches.values():
            self._end_process(watch)
        if self._helpers:
            self._helpers.close()

    def _note_change(self, name: str) -> None:
        job = self._engine.job(name)
        name = (job and job.step_of) or name
        if name in self._watches or (job and job.watch):
            if self._helpers is None:
                self._helpers = Helpers()
                self._loop.spawn(self._work())
            self._changed.add(name)
            self._due = 0.0
            self._loop.wake_by(0)

    def _work(self) -> Task:
        while True:
            if (now := time.monotonic()) >= self._due:
                for name in sorted(self._changed):
                    self._redefine(name)
                self._changed.clear()
                for watch in self._watches.values():
                    if watch.due <= now:
                        self._tend(watch, now)
                self._due = min((watch.due for watch in self._watches.values()), default=NEVER)
            yield self._due

    def _redefine(self, name: str) -> None:
        job, orders = self._engine.job(name), None
        if job and job.watch and job.enabled:
            owner = (self._engine.job(job.steps[0]) if job.steps else None) or job
            orders = [job.watch, job.watch_settle, owner.user, owner.group]
        if (watch := self._watches.get(name)) and watch.orders != orders:
            self._end_process(self._watches.pop(name))
            self.faults.forget(name)
        if orders and name not in self._watches:
            self._watches[name] = _Watch(name, orders)

    def _tend(self, watch: _Watch, now: float) -> None:
        if watch.process is None:
            self._start_process(watch, now)
        elif watch.messages:
            self._store(watch, now)
        else:
            self._set_fault(watch, "its folder, or the lookup of its user, does not answer")
            watch.due = NEVER

    def _start_process(self, watch: _Watch, now: float) -> None:
        assert self._helpers
        try:
            process = watch.process = Outbox(self._helpers.start_service(_SERVICE))
        except OSError as error:
            if not isinstance(error, BlockingIOError):  # many others are starting
                self._set_fault(watch, f"its process cannot start: {error}")
            watch.due = now + _RETRY_SECONDS
            return
        process.unsent += frame(watch.orders)
        watch.lines, watch.marks_after, watch.due = LineBuffer(), "", now + _SILENCE
        self._loop.watch(process.fileno(), partial(self._serve, watch, process))
        self._loop.want(process.fileno(), write=True)

    def _end_process(self, watch: _Watch) -> None:
        """What it has said and is not stored, the next one finds again."""
        if watch.process:
            self._loop.unwatch(watch.process.fileno())
            watch.process.close()
        watch.process = None
        watch.messages.clear()

    def _serve(self, watch: _Watch, process: Outbox) -> None:
        now = time.monotonic()
        if process.flush() and watch.marks_after is not None:
            page = arrivals.marks(self._database, watch.job, watch.marks_after)
            process.unsent += frame(page)
            watch.marks_after = page[-1][0] if page else None
        self._loop.want(process.fileno(), write=bool(process.unsent))
        try:
            chunk = process.socket.recv(_BYTES_A_TURN)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        if chunk:
            watch.messages += map(parse, watch.lines.add(chunk))
            watch.due = now if watch.messages else now + _SILENCE
        else:
            self._end_process(watch)
            if watch.job not in self.faults.by_source:
                self._set_fault(watch, "its process has ended, and is started again")
            watch.restart_delay = min(_LONGEST_RETRY, 2 * watch.restart_delay or _RETRY_SECONDS)
            watch.due = now + watch.restart_delay
        self._due = min(self._due, watch.due)

    def _store(self, watch: _Watch, now: float) -> None:
        assert watch.process
        while watch.messages:
            kind, *facts = watch.messages[0]
            if kind == "state":
                self._set_fault(watch, facts[0])
                watch.restart_delay = watch.restart_delay if facts[0] else 0.0
            else:
                try:
                    self._store_file(watch.job, *facts)
                except ScheddError as error:  # a full queue or disk: the file keeps its place
                    self._set_fault(watch, f"its files wait. {error}")
                    break
            watch.messages.popleft()
        self._loop.want(watch.process.fileno(), read=not watch.messages)
        watch.due = now + (_RETRY_SECONDS if watch.messages else _SILENCE)

    def _store_file(self, job: str, path: str, mark: str | None, *identities: str) -> None:
        if identities:
            with_path = (f"{it}{path!a}" for it in identities)
            add_for_event(self._context, job, _data(path), printable(path), *with_path)
        arrivals.set_mark(self._database, job, path, mark)

    def _set_fault(self, watch: _Watch, problem: str | None) -> None:
        self.faults.set(watch.job, problem and printable(f'the watch of "{watch.job}": {problem}'))


def _data(path: str) -> str:
    """Only Python reads the escapes of a name that is not UTF-8, so others get its bytes too."""
    with suppress(UnicodeEncodeError):
        return json.dumps({"path": path}, ensure_ascii=False).encode().decode()
    return json.dumps({"path": path, "path_base64": base64.b64encode(os.fsencode(path)).decode()})
