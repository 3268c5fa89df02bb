"""Turning claimed runs into `launch` orders, while the loop goes on with other work."""

import os
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from schedd.config.job import Job
from schedd.daemon.helper_calls import HelperCalls
from schedd.daemon.loop import Loop, Task, sleep_until
from schedd.engine.api import Engine
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch import spec
from schedd.launch.accounts import Account
from schedd.launch.resolver import Resolved, Resolver, Steps, time_limit
from schedd.launch.spool import Spool, place_of
from schedd.model import Flow
from schedd.runner.link import RunnerLink
from schedd.runner.protocol import Attempt, AttemptResult, FlowPaths, Outcome, Spec
from schedd.system.helpers import Call, Request
from schedd.system.shortage import RETRY_SECONDS, is_shortage

T = TypeVar("T")

_SECONDS_A_TURN = 0.005  # for making the files of one batch's flows

# Like `Steps`, but None asks for a pause until the next turn.
Preparing = Generator[Call | None, Any, T]


@dataclass(slots=True, eq=False)
class Launch:
    link: RunnerLink
    job: Job
    attempts: dict[int, Attempt]  # by run, like the flows and the deadlines
    at: float | None
    flows: dict[int, Flow]
    is_quiet: bool
    deadlines: dict[int, tuple[float, str]] = field(default_factory=dict)
    request: Request | None = None
    steps: Preparing[Spec | None] = field(init=False)

    def is_ahead(self) -> bool:
        return self.at is not None and self.at > time.time()


class Preparations:
    """Until a launch is sent, this answers for it as its runner would, through `ended`."""

    def __init__(
        self,
        instance: Instance,
        loop: Loop,
        helpers: HelperCalls,
        engine: Engine,
        ended: Callable[[list[AttemptResult]], None],
    ) -> None:
        self._instance, self._loop, self._helpers, self._ended = instance, loop, helpers, ended
        self._engine = engine
        self._resolver = Resolver(instance)
        self.spool = Spool(place_of(instance), self._resolver.mounts)
        self._by_run: dict[int, Launch] = {}
        self._last_built: tuple[Job, Account, Resolved, Spec] | None = None
        self._postponed: list[Launch] = []

    def close(self) -> None:
        self._resolver.close()

    def launch(self, launch: Launch) -> None:
        self._by_run.update(dict.fromkeys(launch.attempts, launch))
        launch.steps = self._prepare(launch)
        self._advance(launch, None, None)

    def apply_order(self, kind: str, payload: Any) -> None:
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

    def _prepare(self, launch: Launch) -> Preparing[Spec | None]:
        """Gives None if the job cannot be prepared before its slot."""
        job, resolver = launch.job, self._resolver
        has_files = job.variable_files
        if has_files and launch.is_ahead() and not resolver.can_watch_files(job):
            return None
        account = yield from resolver.account(job.user, job.group)
        found = yield from resolver.resolve(job, account)
        built = self._build(job, account, found)
        self.spool.give_result_folder(built, account)
        if launch.is_quiet and "only_if" in built:
            built["only_if"] = {**built["only_if"], "quiet": True}
        if launch.flows:
            yield from self._give_flow_paths(launch, account)
        return built

    def _build(self, job: Job, account: Account, found: Resolved) -> Spec:
        """A queue's launches are alike, and share the work. Secrets are not kept for that."""
        last = self._last_built
        if last and last[0] is job and last[1] == account and last[2] == found:
            return last[3].copy()
        built = spec.build(job, self._instance, account, found)
        self._last_built = None if job.variable_files else (job, account, found, built.copy())
        return built

    def _give_flow_paths(self, launch: Launch, account: Account) -> Preparing[None]:
        spool, step = self.spool, launch.job.name
        pause_at = time.monotonic() + _SECONDS_A_TURN
        known: dict[int, FlowPaths] = {}  # a step's items share theirs
        for run, flow in launch.flows.items():
            if time.monotonic() > pause_at:
                yield None
                pause_at = time.monotonic() + _SECONDS_A_TURN
            if flow.id not in known and not spool.has_scratch_for(flow.folder, account):
                spool.scratch(flow.folder, account, (yield from self._users_of(flow)))
            if flow.id not in known and run in launch.attempts:
                text = partial(self._engine.inputs, flow, step)
                inputs = yield from spool.inputs(flow.folder, flow.generation, step, account, text)
                known[flow.id] = FlowPaths(flow.name, spool.scratch_path(flow.folder), inputs)
            if attempt := launch.attempts.get(run):  # it may be called off in any pause
                launch.attempts[run] = attempt._replace(flow=known[flow.id])

    def _users_of(self, flow: Flow) -> Steps[set[int]]:
        """Those of all its steps, since a file gets its ACL when it is made."""
        jobs = filter(None, map(self._engine.job, flow.nodes))
        users = {job.user for job in jobs if not job.steps}
        uids: set[int] = set()
        for user in users if len(users) > 1 and os.geteuid() == 0 else ():
            with suppress(ScheddError):  # that user's own step will say what is wrong
                uids.add((yield from self._resolver.account(user, None)).uid)
        return uids

    def _advance(self, launch: Launch, value: Any, error: Exception | None) -> None:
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
            if call is None:
                return self._loop.spawn(self._resume(launch))
            resume = partial(self._advance, launch)
            launch.request = self._helpers.submit(call, time_limit(launch.job), resume)

    def _resume(self, launch: Launch) -> Task:
        if launch.attempts:
            self._advance(launch, None, None)
        yield from ()

    def _send(self, launch: Launch, built: Spec) -> None:
        for run, (at, reason) in launch.deadlines.items():
            if at <= time.clock_gettime(time.CLOCK_BOOTTIME):
                self._end([run], "stopped", reason)
        if attempts := list(launch.attempts.values()):
            launch.link.send("launch", {"at": launch.at, "spec": built, "attempts": attempts})
        for run, deadline in launch.deadlines.items():
            launch.link.send("deadline", [[run], *deadline])
        for run in launch.attempts:
            del self._by_run[run]

    def _postpone(self, launch: Launch) -> None:
        if not self._postponed:
            self._loop.spawn(self._try_again())
        self._postponed.append(launch)

    def _try_again(self) -> Task:
        yield from sleep_until(time.monotonic() + RETRY_SECONDS)
        launches, self._postponed = self._postponed, []
        for launch in launches:
            if launch.attempts:
                self.launch(launch)

    def _end(self, runs: list[int], outcome: Outcome, reason: str | None) -> None:
        if removed := self._remove(runs):
            now = time.time()
            self._ended([AttemptResult(run, outcome, None, now, reason=reason) for run in removed])

    def _remove(self, runs: list[int]) -> list[int]:
        removed = [run for run in runs if run in self._by_run]
        for run in removed:
            launch = self._by_run.pop(run)
            del launch.attempts[run]
            if not launch.attempts:
                launch.steps.close()
                if launch.request:
                    self._helpers.cancel(launch.request)
        return removed
