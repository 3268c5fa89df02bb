"""A runner that starts no processes. It keeps to `runner/protocol.py`, on a real socket."""

import json
import math
import os
import select
import signal
import socket
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from schedd.runner import protocol, waiting
from schedd.runner.journal import Journal, journal_path
from schedd.system.wire import Connection

_DYING_SECONDS = 0.001


class Behaviour(NamedTuple):
    seconds: float
    outcome: str = "succeeded"  # or "failed", "bad_result", or "snoozed" for `result` seconds
    output: str | None = None
    ignores_term: bool = False
    result: object = None  # any JSON value
    exit_code: int | None = None  # if given, this and the job's `success_codes` decide the outcome
    exception: str | None = None


@dataclass(eq=False)
class Process:
    """One attempt that began. `began` and `ends` are true times, `started` is by its host."""

    host: object
    spec: dict
    run: int
    attempt: int
    slot: int | None
    data: object
    pid: int
    began: float
    started: float
    ends: float = math.inf
    outcome: str = ""  # as in the protocol; or "lost", if no runner saw it end
    reason: str | None = None
    output: str | None = None
    ignores_term: bool = False
    stopped_at: float | None = None
    is_past_deadline: bool = False
    rest_of_batch: list = field(default_factory=list)
    batch_ends: float = 0.0
    previous_slot: int | None = None
    flow: str | None = None  # its id
    flow_dir: Path | None = None
    inputs: dict | None = None  # what the file held as it began
    result: object = None
    exit_code: int | None = None
    exception: str | None = None
    is_condition: bool = False  # it is the job's `only_if`
    order: list | None = None  # the Attempt that the daemon sent
    is_head = False  # see model/heads.py

    @property
    def job(self):
        return self.spec["job"]

    @property
    def is_unwatched(self):
        """Whether no runner sees it end. The run of a `run-once` is 0."""
        return self.outcome == "lost" or not self.run

    def follow(self, behaviour):
        self.outcome, self.exit_code = behaviour.outcome, behaviour.exit_code
        self.output, self.result = behaviour.output, behaviour.result
        self.exception = behaviour.exception
        self.ends, self.ignores_term = self.began + behaviour.seconds, behaviour.ignores_term
        codes = [0] if self.is_condition else self.spec.get("success_codes", [0])
        if self.exit_code is None:
            is_failure = self.outcome == "failed"
            self.exit_code = min({*range(1, 256)} - {*codes}) if is_failure else codes[0]
        else:
            self.outcome = "succeeded" if self.exit_code in codes else "failed"
        if self.is_condition and self.outcome == "failed" and self.exit_code < 126:
            self.outcome = "unmet"

    def terminate(self, now, outcome, reason, grace):
        if self.stopped_at is None:
            self.stopped_at, self.outcome, self.reason = now, outcome, reason
        self.ends = min(self.ends, now + max(_DYING_SECONDS, grace * self.ignores_term))

    def signal(self, now, number):
        self.terminate(now, "lost", None, math.inf if number == signal.SIGTERM else 0)


class Runner:
    def __init__(self, host, folder, runner_id, listener):
        self._host, self._tasks = host, host.world.tasks
        self._journal = Journal(journal_path(folder, runner_id))
        self._listener = socket.socket(fileno=os.dup(listener))
        self._poller = select.poll()
        self._poller.register(self._listener, select.POLLIN)
        self._connection = None
        self._is_retired = False
        self.armed = []  # launches
        self._running = {}  # run -> Process
        self._deadlines = {}  # run -> (true time of TERM, grace, reason)
        self.task = self._tasks.spawn(self._serve, host)

    def _serve(self):
        try:
            while self._running or not self._is_retired:
                self._tasks.wait(self._has_input, self._next_event())
                self._read_orders()
                self._accept()
                self._end_what_is_due()
                self._open_gates()
                if self._connection:
                    self._connection.flush()
        finally:
            for process in self._running.values():
                process.outcome = "lost"
            for closable in (self._journal, self._listener, self._connection):
                if closable:
                    closable.close()

    def _has_input(self):
        return self._poller.poll(0)

    def _next_event(self):
        times = [self._host.true_time(launch["at"] or 0) for launch in self.armed]
        times += [term_at for term_at, _, _ in self._deadlines.values()]
        for process in self._running.values():
            times += process.ends, self._timeout_of(process)
            if process.rest_of_batch:
                times.append(process.batch_ends)
        if self._connection and self._connection.unsent:
            times.append(self._tasks.after(0))
        return min(times, default=math.inf)

    def _timeout_of(self, process):
        timeout = protocol.Attempt(*process.order).timeout or process.spec.get("timeout")
        return process.began + timeout if timeout and process.stopped_at is None else math.inf

    def notice_clock_step(self):
        self._call_off(self._armed_runs(), "unstarted", "the clock was set")
        self.task.deadline = self._tasks.now

    # The connection

    def _accept(self):
        if any(ready == self._listener.fileno() for ready, _ in self._poller.poll(0)):
            self._disconnect()
            self._connection = Connection(self._listener.accept()[0])
            self._poller.register(self._connection, select.POLLIN)
            self._report("snapshot", self._journal.snapshot())

    def _disconnect(self):
        if connection := self._connection:
            self._poller.unregister(connection)
            connection.close()
            self._connection, self._is_retired = None, True
            self._call_off(self._armed_runs(), "unstarted", "the daemon went away")

    def _report(self, kind, payload):
        if self._connection:
            self._connection.put((kind, payload))

    def _read_orders(self):
        if connection := self._connection:
            for kind, payload in connection.take():
                self._obey(kind, payload)
            if connection.at_end:
                self._disconnect()

    def _obey(self, kind, payload):
        now = self._tasks.now
        if kind == "launch":
            self.armed.append(payload)
            if self._is_retired:
                self._call_off(self._armed_runs(), "unstarted", "the runner takes no more work")
        elif kind == "disarm":
            self._call_off(payload, "unstarted", None)
        elif kind == "stop":
            self._stop(*payload, grace=math.inf)
        elif kind == "stored":
            self._journal.stored(payload)
        elif kind == "deadline":
            runs, at, reason = payload
            seconds = max(0.0, self._host.booted + at - now)
            for run, spec in self._specs_of(runs):
                grace = min(spec["kill_after"], seconds / 4)
                self._deadlines[run] = now + seconds - min(0.2, seconds / 4) - grace, grace, reason
        else:
            assert kind == "retire", f"the simulated runner does not know the order {kind}"

    # Attempts

    def _armed_runs(self):
        return [attempt[0] for launch in self.armed for attempt in launch["attempts"]]

    def _specs_of(self, runs):
        specs = {it[0]: launch["spec"] for launch in self.armed for it in launch["attempts"]}
        for process in self._running.values():
            given = [process.run, *(attempt[0] for attempt in process.rest_of_batch)]
            specs |= dict.fromkeys(given, process.spec)
        return [(run, specs[run]) for run in runs if run in specs]

    def _call_off(self, runs, outcome, reason):
        for launch in self.armed:
            self._take_out(launch["attempts"], runs, outcome, reason)
        self.armed = [launch for launch in self.armed if launch["attempts"]]

    def _take_out(self, attempts, runs, outcome, reason):
        taken = [attempt[0] for attempt in attempts if attempt[0] in runs]
        attempts[:] = [attempt for attempt in attempts if attempt[0] not in runs]
        now = self._host.now
        self._ended([protocol.AttemptResult(it, outcome, None, now, reason=reason) for it in taken])

    def _stop(self, runs, reason, grace):
        self._call_off(runs, "stopped", reason)
        for process in self._running.values():
            self._take_out(process.rest_of_batch, runs, "stopped", reason)
            if process.run in runs:
                limit = min(grace, process.spec["kill_after"])
                process.terminate(self._tasks.now, "stopped", reason, limit)

    def _ended(self, results):
        if results:
            self._journal.ended(results)
            self._report("ended", results)
            for result in results:
                self._deadlines.pop(result.run, None)

    def _open_gates(self):
        now = self._host.now
        due = [launch for launch in self.armed if (launch["at"] or 0) <= now]
        self.armed = [launch for launch in self.armed if (launch["at"] or 0) > now]
        for launch in due:
            self._open(launch["spec"], launch["attempts"])

    def _open(self, spec, attempts):
        pid, runs = self._host.new_pid(), [attempt[0] for attempt in attempts]
        gate = spec["job"], spec.get("lock"), pid, 0, runs, "only_if" in spec
        self._journal.opening(self._host.now, [gate])
        for batch in [[it] for it in attempts] if "per_worker" in spec else [attempts]:
            self._begin(spec, batch, pid, self._tasks.now + protocol.BATCH_SECONDS)

    def _begin(self, spec, attempts, pid, batch_ends):
        run, number, slot, data, previous_slot, flow = attempts[0][:6]
        assert run not in self._running, f"run {run} was launched while it ran"
        host, now, is_condition = self._host, self._tasks.now, "only_if" in spec
        if "warm" in spec and not is_condition and host.world.is_stalled(spec):
            self._report("started", [protocol.Start(run, host.now, pid, 0)])
            return self._take_out(attempts, [it[0] for it in attempts], "unstarted", None)
        process = Process(
            host, spec, run, number, _instant(slot), json.loads(data or "null"), pid, now, host.now
        )
        process.rest_of_batch, process.batch_ends = attempts[1:], batch_ends
        process.previous_slot, process.order = _instant(previous_slot), attempts[0]
        process.is_condition = is_condition
        if flow:
            process.flow, process.flow_dir = flow[0], Path(flow[1])
            process.inputs = json.loads(Path(flow[2]).read_text())
        process.follow(host.world.begin(process))
        self._running[run] = process
        self._report("started", [protocol.Start(run, process.started, pid, 0, is_condition)])

    def _end_what_is_due(self):
        now = self._tasks.now
        for run, (term_at, grace, reason) in list(self._deadlines.items()):
            if term_at <= now and self._deadlines.pop(run, None):
                if (process := self._running.get(run)) and process.stopped_at is None:
                    process.is_past_deadline = True
                self._stop([run], reason, grace)
        for process in list(self._running.values()):
            rest, spec = process.rest_of_batch, process.spec
            if process.ends > self._timeout_of(process) <= now:
                process.terminate(now, "timed_out", "timed out", spec["kill_after"])
            if rest and (process.batch_ends <= now or process.stopped_at):
                self._take_out(rest, [attempt[0] for attempt in rest], "unstarted", None)
            if process.ends <= now:
                del self._running[process.run]
                if process.is_condition and process.outcome == "succeeded":
                    self._open(_without_condition(spec), [process.order])
                    continue
                self._ended([self._result_of(process)])
                if rest:
                    self._begin(spec, rest, process.pid, process.batch_ends)

    def _result_of(self, process):
        outcome, started, code = process.outcome, process.started, process.exit_code
        reason = {
            "failed": f"{'only_if: ' * process.is_condition}exit status {code}",
            "unmet": f"{waiting.UNMET}: exit status {code}",
            "bad_result": "its result is not JSON",
        }.get(outcome, process.reason)
        has_result = outcome in ("succeeded", "snoozed") and process.result is not None
        return protocol.AttemptResult(
            *(process.run, outcome, None if outcome == "unmet" else started),
            finished=max(started, self._host.now),
            exit_code=code if process.stopped_at is None else 143,
            result=json.dumps(process.result) if has_result else None,
            reason=reason,
            exception=process.exception if outcome == "failed" else None,
            tail=process.output if "tail" in process.spec else None,
        )


def _instant(slot):
    return int(datetime.fromisoformat(slot).timestamp()) if slot else None


def _without_condition(spec):
    return {key: value for key, value in spec.items() if key != "only_if"}
