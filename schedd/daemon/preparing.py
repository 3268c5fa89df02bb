"""Turning claimed runs into `launch` orders, while the loop goes on with other work."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from schedd.config.job import Job
from schedd.daemon.helping import Helping
from schedd.daemon.loop import Loop, Task
from schedd.instance import Instance
from schedd.launch import spec
from schedd.launch.spool import Spool, place_of
from schedd.launch.surroundings import Steps, Surroundings, time_limit
from schedd.runner.link import RunnerLink
from schedd.runner.protocol import Attempt, AttemptResult, Outcome, Spec
from schedd.system.helpers import Request
from schedd.system.shortage import RETRY_SECONDS, is_shortage


class _Launch:
    __slots__ = ("at", "attempts", "deadlines", "job", "link", "request", "steps")
    steps: Steps[Spec | None]

    def __init__(
        self, link: RunnerLink, job: Job, attempts: list[Attempt], at: float | None
    ) -> None:
        self.link, self.job, self.at = link, job, at
        self.attempts = {attempt.run: attempt for attempt in attempts}
        self.request: Request | None = None
        self.deadlines: dict[int, tuple[float, str]] = {}

    def is_ahead(self) -> bool:
        return self.at is not None and self.at > time.time()


class Preparations:
    """Until a launch is sent, this answers for it as its runner would, through `ended`."""

    def __init__(
        self,
        instance: Instance,
        loop: Loop,
        helping: Helping,
        ended: Callable[[list[AttemptResult]], None],
    ) -> None:
        self._instance, self._loop, self._helping, self._ended = instance, loop, helping, ended
        self._surroundings = Surroundings(instance)
        self.spool = Spool(place_of(instance), self._surroundings.mounts)
        self._by_run: dict[int, _Launch] = {}
        self._postponed: list[_Launch] = []

    def close(self) -> None:
        self._surroundings.close()

    def launch(self, link: RunnerLink, job: Job, attempts: list[Attempt], at: float | None) -> None:
        self._begin(_Launch(link, job, attempts, at))

    def obey(self, kind: str, payload: Any) -> None:
        """Apply one of the runner's orders to the runs that it does not have yet."""
        if not self._by_run:
            return
        if kind == "disarm":
            self._end(payload, "unstarted", None)
        elif kind == "stop":
            self._end(payload[0], "stopped", payload[1])
        elif kind == "deadline":
            runs, at, reason = payload
            for run in self._by_run.keys() & runs:
                self._by_run[run].deadlines[run] = at, reason

    def forget(self, link: RunnerLink) -> None:
        """Drop the launches for a runner that has died. Its recovery takes their runs back."""
        self._remove([run for run, launch in self._by_run.items() if launch.link is link])

    def _begin(self, launch: _Launch) -> None:
        self._by_run.update(dict.fromkeys(launch.attempts, launch))
        launch.steps = self._prepare(launch)
        self._advance(launch, None, None)

    def _prepare(self, launch: _Launch) -> Steps[Spec | None]:
        """Gives None if the job cannot be prepared before its slot."""
        job, surroundings = launch.job, self._surroundings
        has_files = job.env_file or job.secrets
        if has_files and launch.is_ahead() and not surroundings.can_watch_files(job):
            return None
        account = yield from surroundings.account(job.user, job.group)
        found = yield from surroundings.survey(job, account)
        built = spec.build(job, self._instance, account, found)
        self.spool.give_result_folder(built, account)
        return built

    def _advance(self, launch: _Launch, value: Any, error: Exception | None) -> None:
        try:
            call = launch.steps.throw(error) if error else launch.steps.send(value)
        except StopIteration as end:
            if end.value is None:
                self._end(list(launch.attempts), "unstarted", None)
            else:
                self._send(launch, end.value)
        except Exception as failure:  # whatever the cause, the attempts must get their results
            if is_shortage(failure):
                self._postpone(launch)
            else:
                # Ahead of its slot it proves nothing: the missing file may be there in time.
                outcome: Outcome = "unstarted" if launch.is_ahead() else "failed"
                self._end(list(launch.attempts), outcome, f"cannot start: {failure}")
        else:
            resume = partial(self._advance, launch)
            launch.request = self._helping.submit(call, time_limit(launch.job), resume)

    def _send(self, launch: _Launch, built: Spec) -> None:
        for run, (at, reason) in launch.deadlines.items():
            if at <= time.clock_gettime(time.CLOCK_BOOTTIME):
                self._end([run], "stopped", reason)
        if attempts := list(launch.attempts.values()):
            launch.link.send("launch", {"at": launch.at, "spec": built, "attempts": attempts})
        for run, deadline in launch.deadlines.items():
            launch.link.send("deadline", [[run], *deadline])
        for run in launch.attempts:
            del self._by_run[run]

    def _postpone(self, launch: _Launch) -> None:
        if not self._postponed:
            self._loop.spawn(self._try_again())
        self._postponed.append(launch)

    def _try_again(self) -> Task:
        until = time.monotonic() + RETRY_SECONDS
        while time.monotonic() < until:
            yield until
        launches, self._postponed = self._postponed, []
        for launch in launches:
            if launch.attempts:
                self._begin(launch)

    def _end(self, runs: list[int], outcome: Outcome, reason: str | None) -> None:
        if removed := self._remove(runs):
            now = time.time()
            self._ended([AttemptResult(run, outcome, None, now, reason=reason) for run in removed])

    def _remove(self, runs: list[int]) -> list[int]:
        removed = [run for run in runs if run in self._by_run]
        for run in removed:
            launch = self._by_run.pop(run)
            del launch.attempts[run]
            if launch.request and not launch.attempts:
                self._helping.cancel(launch.request)
        return removed
