"""The daemon's runners: the one that takes new work, and older ones that still have some."""

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from schedd.daemon.loop import NEVER, Loop, Task
from schedd.engine import outcomes, recovery
from schedd.engine.actions import Order, Start
from schedd.engine.state import Engine
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch import accounts, spec
from schedd.runner import endings, journal, processes, protocol
from schedd.runner.link import Link
from schedd.store.ledger import Ledger
from schedd.text import iso

_RESTART_DELAY = 1.0
_KILL_AFTER = 10.0


class Runners:
    def __init__(self, instance: Instance, loop: Loop, engine: Engine, ledger: Ledger) -> None:
        self._instance, self._loop, self._engine, self._ledger = instance, loop, engine, ledger
        self._links: dict[str, Link] = {}
        self._after_commit: list[Callable[[], None]] = []
        self._accounts: dict[tuple[str | None, str | None], accounts.Account] = {}
        self._rest_until = 0.0
        self.unheard: set[str] = set()  # adopted, and yet to say what they have
        self.faults: dict[str, str] = {}

    def adopt_all(self) -> None:
        known = {
            run.runner for place in self._engine.places.values() for run in place.runs.values()
        }
        for runner in {*journal.runner_ids(self._instance.runners), *filter(None, known)}:
            if link := Link.adopt(self._instance.runners, runner):
                self.unheard.add(runner)
                self._attach(link)
            else:
                self._bury(runner)

    def keep_one_running(self) -> Task:
        while True:
            try:
                link = Link.start(self._instance.runners)
            except OSError as error:
                self._set_fault("", f"cannot start the runner: {error}")
            else:
                self._set_fault("", None)
                self._attach(link)
                self._engine.runner = link.id
            not_before = time.monotonic() + _RESTART_DELAY
            while self._engine.runner:
                yield NEVER
            while time.monotonic() < not_before:
                yield not_before

    def can_take_work(self) -> bool:
        if self._engine.monotonic < self._rest_until:
            self._loop.wake_by(self._rest_until)
            return False
        return bool(self._engine.runner)

    def close(self) -> None:
        """Each runner disarms, and carries on with what has started."""
        for link in self._links.values():
            self._loop.unwatch(link.fileno())
            link.close()

    def committed(self) -> None:
        """Call after each commit, and before the actions that it covers."""
        self._accounts.clear()
        for step in self._after_commit:
            step()
        self._after_commit.clear()

    def flush(self) -> None:
        for link in self._links.values():
            if link.unsent:
                self._loop.want(link.fileno(), write=not link.flush())

    def order(self, order: Order) -> None:
        if link := self._links.get(order.runner):
            link.send(order.kind, order.payload)

    def start(self, start: Start) -> None:
        job, runs, at = start
        if (link := self._links.get(runs[0].runner or "")) is None:
            return  # it died after the claim, and its burial has taken these runs back
        try:
            who = job.user, job.group
            if who not in self._accounts:
                self._accounts[who] = accounts.look_up(*who)
            built = spec.build(job, self._instance, self._accounts[who])
        except ScheddError as error:
            # Ahead of its slot it proves nothing: the missing file may be there in time.
            outcome: protocol.Outcome = "failed" if at is None else "unstarted"
            now, reason = self._engine.now, f"cannot start: {error}"
            ended = [protocol.Ending(run.id, outcome, None, now, reason=reason) for run in runs]
            outcomes.ended(self._engine, ended)
            self._loop.wake_by(0)
            return
        data, merge = job.data, spec.merge_data
        attempts = [
            (
                run.id,
                run.attempt,
                iso(run.slot, job.zone) if run.slot else "",
                merge(data, run.data),
            )
            for run in runs
        ]
        link.send("launch", {"at": at, "spec": built, "attempts": attempts})

    def _attach(self, link: Link) -> None:
        self._links[link.id] = link
        self._loop.watch(link.fileno(), partial(self._hear, link))

    def _hear(self, link: Link) -> None:
        self._loop.want(link.fileno(), write=not link.flush())
        reports = link.receive()
        if reports is not None:
            for kind, payload in reports:
                self._apply(link, kind, payload)
            return
        self._loop.unwatch(link.fileno())
        self._links.pop(link.id).close()
        self.unheard.discard(link.id)
        self.faults.pop(link.id, None)
        if link.id == self._engine.runner:
            self._engine.runner = ""
            self._engine.log("error", "the runner has gone; starting another")
        self._bury(link.id)

    def _apply(self, link: Link, kind: str, payload: Any) -> None:
        engine = self._engine
        if kind == "started":
            outcomes.started(engine, payload)
        elif kind == "ended":
            if any(self._is_refusal(ending) for ending in payload if ending.outcome == "unstarted"):
                self._rest_until = time.monotonic() + _RESTART_DELAY
            outcomes.ended(engine, payload)
            self._acknowledge(link, payload)
        elif kind == "progress":
            for run, value in payload:
                self._ledger.set_progress(run, value)
        elif kind == "fault":
            self._set_fault(link.id, payload)
        elif (
            kind == "snapshot" and link.id in self.unheard
        ):  # a new runner's is from before our orders
            self.unheard.remove(link.id)
            recovery.reconcile(engine, link.id, payload)
            self._acknowledge(link, payload.ended)

    def _is_refusal(self, ending: protocol.Ending) -> bool:
        """The runner would not start what was due now, so trying again at once would spin."""
        place = self._engine.places.get(ending.run)
        return ending.reason is not None and place is not None and place.at is None

    def _acknowledge(self, link: Link, ended: list[protocol.Ending]) -> None:
        self._after_commit.append(partial(link.send, "stored", [end.run for end in ended]))

    def _set_fault(self, source: str, fault: str | None) -> None:
        before = self.faults.pop(source, None)
        if fault:
            self.faults[source] = fault
            if fault != before:
                self._engine.log("error", fault)
        elif before:
            self._engine.log("info", "fault is over", fault=before)

    def _bury(self, runner: str) -> None:
        snapshot = journal.read_journal(self._instance.runners, runner)
        recovery.reconcile(self._engine, runner, snapshot)
        places = self._engine.places
        starts = (live.start for live in snapshot.live if live.start.run in places)
        orphans = [start for start in starts if places[start.run].runs[start.run].runner == runner]
        self._loop.spawn(self._see_out(runner, orphans))

    def _see_out(self, runner: str, orphans: list[protocol.Start]) -> Task:
        """A dead runner's processes keep their places, and their timeouts, until they end."""
        engine = self._engine
        stopping: dict[int, float] = {}
        next_look = 0.0
        while orphans:
            if time.monotonic() < next_look:
                yield next_look
                continue
            next_look = time.monotonic() + 0.1
            for start in list(orphans):
                place = engine.places[start.run]
                timeout = place.job.timeout if place.job else None
                if not processes.is_alive(start.pid, start.pid_start):
                    orphans.remove(start)
                    self._end_orphan(start, timeout if start.run in stopping else None)
                elif start.run in stopping:
                    if time.monotonic() > stopping[start.run]:
                        processes.stop_tree(start.pid, start.pid_start, signal.SIGKILL)
                elif place.runs[start.run].reason or (timeout and engine.now > start.at + timeout):
                    grace = place.job.kill_after if place.job else _KILL_AFTER
                    stopping[start.run] = time.monotonic() + grace
                    processes.stop_tree(start.pid, start.pid_start, signal.SIGTERM)
        self._after_commit.append(partial(journal.forget_runner, self._instance.runners, runner))

    def _end_orphan(self, start: protocol.Start, timeout: float | None) -> None:
        engine = self._engine
        if timeout is None:
            outcomes.lost(engine, start.run, "the runner was killed: the result is unknown")
        else:
            ending = protocol.Ending(start.run, "timed_out", start.at, engine.now)
            outcomes.ended(engine, [ending._replace(reason=endings.timed_out(timeout))])
