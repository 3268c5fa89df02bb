"""The daemon's runners: the one that takes new work, and older ones that still have some."""

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from schedd.daemon.faults import Faults
from schedd.daemon.helper_calls import HelperCalls
from schedd.daemon.loop import NEVER, Loop, Task, sleep_until
from schedd.daemon.preparing import Launch, Preparations
from schedd.daemon.sweeping import Sweeper
from schedd.engine.actions import Order, StartRuns
from schedd.engine.api import Engine
from schedd.instance import Instance
from schedd.runner import journal, protocol, reasons
from schedd.runner.link import RunnerLink
from schedd.runner.protocol import Attempt
from schedd.store.runs import RunStore
from schedd.system import processes

_RESTART_DELAY = 1.0
_KILL_AFTER = 10.0


class Runners:
    def __init__(
        self, instance: Instance, loop: Loop, helpers: HelperCalls, engine: Engine, store: RunStore
    ) -> None:
        self._instance, self._loop, self._engine, self._store = instance, loop, engine, store
        self._links: dict[str, RunnerLink] = {}
        self._after_commit: list[Callable[[], None]] = []
        self._preparations = Preparations(instance, loop, helpers, engine, self._end_unsent)
        self._sweeper = Sweeper(self._preparations.spool, loop, helpers, store.flows, engine.active)
        self._paused_until = 0.0
        self._told_to_stop: set[int] = set()
        self.unreported: set[str] = set()  # adopted, and yet to say what they have
        self.faults = Faults(engine)

    def adopt_all(self) -> None:
        known = {
            run.runner
            for allocation in self._engine.active.values()
            for run in allocation.runs.values()
        }
        for runner in {*journal.runner_ids(self._instance.runners), *filter(None, known)}:
            if link := RunnerLink.adopt(self._instance.runners, runner):
                self.unreported.add(runner)
                self._attach(link)
            else:
                self._recover(runner)

    def keep_one_running(self) -> Task:
        while True:
            try:
                link = RunnerLink.start(self._instance.runners)
            except OSError as error:
                self.faults.set("", f"cannot start the runner: {error}")
            else:
                self.faults.set("", None)
                self._attach(link)
                self._engine.use_runner(link.id)
            not_before = time.monotonic() + _RESTART_DELAY
            while self._engine.runner:
                yield NEVER
            yield from sleep_until(not_before)

    def can_take_work(self) -> bool:
        if self._engine.monotonic < self._paused_until:
            self._loop.wake_by(self._paused_until)
            return False
        return bool(self._engine.runner)

    def close(self) -> None:
        """Each runner disarms, and carries on with what has started."""
        for link in self._links.values():
            self._loop.unwatch(link.fileno())
            link.close()
        self._preparations.close()

    def committed(self) -> None:
        """Call after each commit, and before the actions that it covers."""
        for step in self._after_commit:
            step()
        self._after_commit.clear()
        self._sweeper.tend(self._engine.monotonic)

    def flush(self) -> None:
        for link in self._links.values():
            if link.unsent:
                self._loop.want(link.fileno(), write=not link.flush())

    def order(self, order: Order) -> None:
        self._preparations.apply_order(order.kind, order.payload)
        if link := self._links.get(order.runner):
            link.send(order.kind, order.payload)

    def replace_workers(self) -> None:
        """End every warm worker once it is idle. An older runner has done so already."""
        self.order(Order(self._engine.runner, "retire", None))

    def stop_all(self, reason: str) -> bool:
        """Have the runners stop every run, as at a shutdown. True once they have none left."""
        allocations = self._engine.active.items()
        runners = {run: allocation.runs[run].runner or "" for run, allocation in allocations}
        left = {run for run, runner in runners.items() if runner in self._links}
        for run in left - self._told_to_stop:
            self.order(Order(runners[run], "stop", [[run], reason]))
            self._loop.wake_by(0)
        self._told_to_stop |= left
        return not left

    def start(self, start: StartRuns) -> None:
        job, runs, at = start
        if (link := self._links.get(runs[0].runner or "")) is None:
            return  # it died after the claim, and its recovery has taken these runs back
        attempts, flows, told = {}, {}, None
        for run in runs:
            data = job.data_of(run.data)
            timeout = job.timeout_of(run.own) if run.options and run.own.timeout else None
            if not (run.slot or run.flow or run.as_of):  # spares a queue's batches
                attempts[run.id] = Attempt(run.id, run.attempt, "", data, "", None, timeout)
                continue
            if told is None or run.item is None:  # the items of a batch are of one flow
                told = self._engine.context(job, run)
            slot, previous, flow = told
            attempts[run.id] = Attempt(run.id, run.attempt, slot, data, previous, None, timeout)
            if flow:
                flows[run.id] = flow
        # Of the tries of a condition, the log has the first and the last.
        is_quiet = runs[0].wait_until > self._engine.now
        self._preparations.launch(Launch(link, job, attempts, at, flows, is_quiet))

    def _end_unsent(self, results: list[protocol.AttemptResult]) -> None:
        self._engine.ended(results)
        self._loop.wake_by(0)

    def _attach(self, link: RunnerLink) -> None:
        self._links[link.id] = link
        self._loop.watch(link.fileno(), partial(self._read_reports, link))

    def _read_reports(self, link: RunnerLink) -> None:
        self._loop.want(link.fileno(), write=not link.flush())
        reports = link.receive()
        if reports is not None:
            for kind, payload in reports:
                self._apply(link, kind, payload)
            return
        self._loop.unwatch(link.fileno())
        self._links.pop(link.id).close()
        self._preparations.forget(link)
        self.unreported.discard(link.id)
        self.faults.forget(link.id)
        if link.id == self._engine.runner:
            self._engine.use_runner("")
            self._engine.log("error", "the runner has gone; starting another")
        self._recover(link.id)

    def _apply(self, link: RunnerLink, kind: str, payload: Any) -> None:
        engine = self._engine
        if kind == "started":
            engine.started(payload)
        elif kind == "ended":
            if any(self._is_refusal(result) for result in payload if result.outcome == "unstarted"):
                self._paused_until = time.monotonic() + _RESTART_DELAY
            engine.ended(payload)
            self._acknowledge(link, payload)
        elif kind == "progress":
            for run, value in payload:
                self._store.set_progress(run, value)
        elif kind == "fault":
            self.faults.set(link.id, payload)
        elif kind == "snapshot" and link.id in self.unreported:  # a new runner's is out of date
            self.unreported.remove(link.id)
            engine.reconcile(link.id, payload)
            self._acknowledge(link, payload.ended)

    def _is_refusal(self, result: protocol.AttemptResult) -> bool:
        """The runner would not start what was due now, so trying again at once would spin."""
        allocation = self._engine.active.get(result.run)
        return result.reason is not None and allocation is not None and allocation.at is None

    def _acknowledge(self, link: RunnerLink, ended: list[protocol.AttemptResult]) -> None:
        self._after_commit.append(partial(link.send, "stored", [end.run for end in ended]))

    def _recover(self, runner: str) -> None:
        snapshot = journal.read_journal(self._instance.runners, runner)
        self._engine.reconcile(runner, snapshot)
        allocations = self._engine.active
        starts = (live.start for live in snapshot.live if live.start.run in allocations)
        orphans = [
            start for start in starts if allocations[start.run].runs[start.run].runner == runner
        ]
        self._loop.spawn(self._supervise_orphans(runner, orphans, snapshot.complete))

    def _supervise_orphans(
        self, runner: str, orphans: list[protocol.Start], is_complete: bool
    ) -> Task:
        """Hold a dead runner's processes to their timeouts, and their capacity until they end."""
        engine = self._engine
        stopping: dict[int, float] = {}
        next_look = 0.0
        while orphans:
            yield from sleep_until(next_look)
            next_look = time.monotonic() + 0.1
            for start in list(orphans):
                allocation = engine.active[start.run]
                own = allocation.runs[start.run].own
                timeout = allocation.job.timeout_of(own) if allocation.job else own.timeout
                if not processes.is_alive(start.pid, start.pid_start):
                    orphans.remove(start)
                    self._end_orphan(start, timeout if start.run in stopping else None, is_complete)
                elif start.run in stopping:
                    if time.monotonic() > stopping[start.run]:
                        processes.stop_tree(start.pid, start.pid_start, signal.SIGKILL)
                elif allocation.runs[start.run].cancel_request or (
                    timeout and engine.now > start.at + timeout
                ):
                    grace = allocation.job.kill_after if allocation.job else _KILL_AFTER
                    stopping[start.run] = time.monotonic() + grace
                    processes.stop_tree(start.pid, start.pid_start, signal.SIGTERM)
        self._after_commit.append(partial(journal.forget_runner, self._instance.runners, runner))

    def _end_orphan(self, start: protocol.Start, timeout: float | None, is_complete: bool) -> None:
        engine = self._engine
        if timeout is None and start.is_condition and is_complete:
            engine.ended([protocol.AttemptResult(start.run, "unstarted", None, engine.now)])
        elif timeout is None:
            engine.lost(start.run, "the runner was killed: the result is unknown")
        else:
            result = protocol.AttemptResult(start.run, "timed_out", start.at, engine.now)
            engine.ended([result._replace(reason=reasons.timed_out(timeout))])
