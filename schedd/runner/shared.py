"""The runner's side of a warm worker that has several runs at once, as `per_worker` allows."""

import resource
import time
from binascii import a2b_base64
from functools import partial
from itertools import islice

from schedd.runner import reasons
from schedd.runner.bootstrap.channel import LARGEST_PROGRESS, SNOOZED
from schedd.runner.bootstrap_code import marshalled
from schedd.runner.execution import Execution
from schedd.runner.host import Host, Stop
from schedd.runner.journal import Gate
from schedd.runner.loop import Alarm
from schedd.runner.output import Output
from schedd.runner.protocol import Attempt, AttemptResult, Spec, Start
from schedd.runner.results import Checked, snoozed, with_result
from schedd.runner.retirement import Backoff
from schedd.runner.suspects import Suspects
from schedd.runner.worker import PROGRESS_SECONDS, Worker

_ANNOUNCE_SECONDS = 0.25  # a run that ends sooner costs the daemon one write, and not two
_STOP_SECONDS = 1.0  # after which a worker with a run to stop takes no more


class _Run:
    stop: Stop | None = None
    alarm: Alarm | None = None
    kill_at = float("inf")
    output: Output | None = None
    progress: bytes | None = None
    is_logged = has_returned = False

    def __init__(self, attempt: Attempt, started: float) -> None:
        self.attempt, self.started = attempt, started


class Share:
    """The part of a worker that one launch takes. To its gate, it stands for a process."""

    def __init__(self, worker: "SharedWorker", size: int) -> None:
        self.worker, self.size = worker, size
        self._attempts: list[Attempt] = []

    @property
    def gone(self) -> bool:
        return self.worker.retired

    @property
    def has_served(self) -> bool:
        return self.worker.has_served

    def load(self, spec: Spec, attempts: list[Attempt], ahead: bool) -> None:
        self.worker.reserve(len(attempts) - len(self._attempts), ahead)
        self._attempts = attempts

    def gate(self) -> Gate:
        spec, runs = self.worker.spec, [attempt.run for attempt in self._attempts]
        return (spec["job"], spec.get("lock"), *self.worker.identity, runs, False)

    def open(self) -> None:
        self._started, self._opened = time.time(), time.monotonic()
        self.worker.order([attempt[:6] for attempt in self._attempts])

    def mark_running(self) -> None:
        self.worker.take(self._attempts, self._started, self._opened)

    def kill_main(self) -> None:
        self.worker.kill_main()

    def withdraw(self) -> None:
        self.load(self.worker.spec, [], False)
        self.worker.withdraw()


class SharedWorker(Worker):
    """Keeps its runs in `_runs`, not `current`. Output that names no run is logged as run 0."""

    def __init__(
        self, host: Host, spec: Spec, attempt: Attempt, backoff: Backoff, suspects: Suspects
    ) -> None:
        super().__init__(host, spec, attempt, backoff)
        self.group = suspects.group_of(attempt.run)
        self._suspects = suspects
        self._runs: dict[int, _Run] = {}
        self._waiting: dict[int, _Run] = {}  # those of them that it has yet to begin, in order
        self._reserved = 0
        self._has_begun = False
        self._blocker = 0  # the run that holds up the event loop
        self._unsent_progress: set[int] = set()

    def free_capacity(self) -> int:
        if self.retired:
            return 0
        size, left = self.spec["per_worker"], self._retirement.runs_left()
        return min(size, size if left is None else left) - len(self._runs) - self._reserved

    def reserve(self, count: int, ahead: bool) -> None:
        self._reserved += count
        self.idle = False
        if not self._has_bootstrap:
            self._prepare_bootstrap(ahead)
            self.channel.unsent += self._bootstrap
            self._watch_channel()

    def order(self, order: object) -> None:
        """Send attempts, or a run to stop. If the worker has died, reaping deals with that."""
        is_behind = bool(self.channel.unsent)
        self.channel.unsent += marshalled(marshalled(order))
        if is_behind or not self.channel.flush():
            self._watch_channel()

    def take(self, attempts: list[Attempt], started: float, opened: float) -> None:
        runs = {attempt.run: _Run(attempt, started) for attempt in attempts}
        self._reserved -= len(runs)
        self._runs |= runs
        self._waiting |= runs
        self.host.running.update(dict.fromkeys(runs, self))
        if not (self.output.run or self._has_begun):
            self.output.run = attempts[0].run  # what the import writes
            self.output.watch(self.host.outputs, self._before_output)
        timeouts = {attempt.timeout for attempt in attempts} | {self.spec.get("timeout")}
        wait = 0 if attempts[0].slot else min(filter(None, timeouts | {_ANNOUNCE_SECONDS}))
        self.host.loop.later(wait, partial(self._announce_running, list(runs.values()), opened))

    def withdraw(self) -> None:
        """Retire the worker, or let it idle, if its time has come."""
        if not self.retired and (reason := self._retirement.decide()):
            self._retire(reason)
        if self._runs or self.gone or self.stopping or self.channel.fileno() < 0:
            return
        if self.retired or (self.group and not self._reserved):
            self.shut_down()
        elif not self._reserved:
            super().withdraw()

    def retire(self) -> None:
        self.retired = True
        self.withdraw()

    def stop(self, run: int, stop: Stop) -> None:
        self._read_reports()
        if not (running := self._runs.get(run)):
            return
        is_first, running.stop = running.stop is None, running.stop or stop
        grace = min(self.spec["kill_after"], float("inf") if stop.grace is None else stop.grace)
        if self.gone or time.monotonic() + grace >= running.kill_at:
            return
        if is_first:
            self.order(run)
            self.host.loop.later(
                min(_STOP_SECONDS, grace), partial(self._retire_if_still_running, running)
            )
        running.kill_at = time.monotonic() + grace
        self._set_run_alarm(running, self.host.loop.later(grace, partial(self._kill_for, running)))

    def _is_running(self, run: _Run) -> bool:
        return self._runs.get(run.attempt.run) is run

    def _set_run_alarm(self, run: _Run, alarm: Alarm | None) -> None:
        if run.alarm:
            run.alarm.cancel()
        run.alarm = alarm

    def _announce_running(self, runs: list[_Run], opened: float) -> None:
        """Announce the runs that are still going, and start their timeouts."""
        self._read_reports()
        for run in filter(self._is_running, runs):
            attempt = run.attempt
            self._log(run)
            self.host.owner.started(Start(attempt.run, run.started, *self.identity))
            if not run.stop and (timeout := attempt.timeout or self.spec.get("timeout")):
                stop = partial(self._time_out, run, timeout)
                run.alarm = self.host.loop.later(opened + timeout - time.monotonic(), stop)
        self._flush_reports()

    def _time_out(self, run: _Run, timeout: float) -> None:
        self.stop(run.attempt.run, Stop("timed_out", reasons.timed_out(timeout)))

    def _retire_if_still_running(self, run: _Run) -> None:
        self._read_reports()
        if self._is_running(run) and run.has_returned:
            self.retired = True  # its end says that encoding the result hung
        elif self._is_running(run):
            self._retire_for(run.attempt.run, "a run does not stop when it is told to")
            self._flush_reports()

    def _kill_for(self, run: _Run) -> None:
        self._read_reports()
        if self._is_running(run) and not self.gone:
            self.retired = True
            cause = self._blocker if self._blocker in self._runs else run.attempt.run
            reason = f"its worker was killed because of run {cause}"
            Execution.terminate(self, Stop("interrupted", reason, grace=0, has_term=True))

    def _log(self, run: _Run) -> None:
        if not run.is_logged:
            run.is_logged = True
            line = reasons.start_line(run.attempt.number, self.child.pid)
            self._events.append((run.started, run.attempt.run, line))

    def _note_for(self, number: int, text: str) -> None:
        if run := self._runs.get(number):
            self._log(run)
        self._events.append((time.time(), number if run else 0, reasons.NOTE + text))

    def _retire_for(self, number: int, reason: str) -> None:
        if not self.retired:
            self.retired = True
            self._note_for(number, reasons.worker_replaced(reason))

    def _before_output(self) -> None:
        self._read_reports()
        if run := self._runs.get(self.output.run):
            self._log(run)
            self._flush_reports()

    # Reports

    def _read_reports(self) -> None:
        had_runs = bool(self._runs)
        super()._read_reports()
        if had_runs:
            self.withdraw()
            self._flush_reports()

    def _on_report(self, fields: list[bytes], now: float) -> None:
        kind = fields[0]
        if kind == b"stale":
            return self._relaunch_waiting()
        if kind == b"exit":
            return self._on_exit(fields)
        _, number, *rest = fields
        run = self._runs.get(int(number))
        if kind == b"end" and run and int(number) not in self._waiting:
            self._on_run_end(run, rest, now)
        elif kind == b"begin":
            self._on_begin(int(number))
        elif kind in (b"out", b"err"):
            self._on_output(run, kind.decode(), a2b_base64(b"".join(rest)))
        elif kind == b"returned" and run:
            run.has_returned = not run.stop
        elif kind == b"progress":
            self._on_run_progress(run, b"".join(rest))
        elif kind == b"blocked":
            self._blocker = int(number)
        elif kind in (b"note", b"retire"):
            text = self.secrets.reason(self._first_line(b"\t".join(rest)))
            (self._note_for if kind == b"note" else self._retire_for)(int(number), text)
        else:
            raise ValueError

    def _on_begin(self, count: int) -> None:
        for number in list(islice(self._waiting, count)):
            del self._waiting[number]
        if not self._has_begun:
            self._has_begun = self.has_served = True
            self.output.end_run()
            self.output.run = 0

    def _on_output(self, run: _Run | None, stream: str, data: bytes) -> None:
        if run is None:  # from a task or thread that has outlived its run
            return self.output.feed(stream, data)
        if run.output is None:
            self._log(run)
            self._flush_reports()
            tail = self.spec.get("tail", 0)
            run.output = Output(self.host.loop, self.open_sink(), self.secrets, {}, tail)
            run.output.run = run.attempt.run
        run.output.feed(stream, data)

    def _on_run_progress(self, run: _Run | None, value: bytes) -> None:
        if len(value) > LARGEST_PROGRESS:
            raise ValueError
        if run:
            if not self._unsent_progress:
                self.host.loop.later(PROGRESS_SECONDS, self._send_progress)
            run.progress = value
            self._unsent_progress.add(run.attempt.run)

    def _send_progress(self) -> None:
        numbers, self._unsent_progress = self._unsent_progress, set()
        for run in filter(None, map(self._runs.get, numbers)):
            if run.progress and (text := self.secrets.json(run.progress)):
                self.host.owner.progressed(run.attempt.run, text)

    def _on_run_end(self, run: _Run, fields: list[bytes], now: float) -> None:
        status, at, result, failure = fields
        code, attempt = int(status) & 255, run.attempt
        finished = max(run.started, min(int(at) / 1e6, now))
        ended = AttemptResult(attempt.run, "succeeded", run.started, finished, code)
        if run.stop and not run.has_returned:
            ended = run.stop.applied_to(ended._replace(exit_code=None))
        elif failure.startswith(SNOOZED):
            ended = snoozed(ended._replace(outcome="failed"), failure.removeprefix(SNOOZED))
        elif failure or code not in self._success_codes:
            exception, why = self._read_failure(failure)
            reason = self.secrets.reason(why) or reasons.exit_reason(code)
            ended = ended._replace(outcome="failed", reason=reason, exception=exception)
        elif result:
            ended = ended._replace(result=self._checked(attempt, result))
        self._retirement.count(ended)
        if self.group:
            self._suspects.clear(attempt.run)
        self._end_run(run, ended)

    def _end_run(self, run: _Run, ended: AttemptResult) -> None:
        self._drop(run)
        if run.output:
            tail, last_line = run.output.end_run(ended.outcome in ("succeeded", "snoozed"))
            ended = ended._replace(tail=tail, last_line=last_line)
        if run.progress:
            ended = ended._replace(progress=self.secrets.json(run.progress))
        if ended.started is not None:
            self._log(run)
        if run.is_logged and ended.run not in self.pending:
            self._events.append((ended.finished, ended.run, reasons.end_line(ended)))
        self._ended.append(ended)

    def _drop(self, run: _Run) -> None:
        del self._runs[run.attempt.run]
        self._waiting.pop(run.attempt.run, None)
        if run.alarm:
            run.alarm.cancel()

    def _relaunch_waiting(self) -> None:
        """Pass the waiting runs to another worker, since this one's code has changed on disk."""
        self.retired = True
        again = []
        for run in list(self._waiting.values()):
            if run.stop:
                self._end_run(run, run.stop.applied_to(_unstarted(run)))
            else:
                self._drop(run)
                del self.host.running[run.attempt.run]
                again.append(run.attempt)
        if again:
            self.host.owner.start_again(self.spec, again)

    # The end of the process

    def finish(self, status: int, usage: resource.struct_rusage) -> None:
        self.set_alarm(None)
        self._has_ended = True
        if self._runs:
            self.read_channel()
            self.output.drain(partial(self._end_with_process, status, usage))
        else:
            self._close(status, usage)

    def _end_with_process(self, status: int, usage: resource.struct_rusage) -> None:
        runs = list(self._runs.values())
        at_exit = Execution.result_of(self, runs[0].attempt, status, usage)
        at_exit = at_exit._replace(cpu=None, memory=None, exception=self._exception)
        if at_exit.outcome == "succeeded":
            at_exit = at_exit._replace(outcome="failed", reason=reasons.WORKER_EXITED)
        # If its import has failed, the first run says so.
        begun = [run for run in runs if run.attempt.run not in self._waiting]
        affected = begun if self._has_begun or self.stopping else runs[:1]
        if not self.stopping and (suspects := [it for it in begun if not it.has_returned]):
            self._suspects.divide([run.attempt.run for run in suspects])
            if len(suspects) > 1:
                reason = f"its worker died with {len(suspects)} runs in it: {at_exit.reason}"
                at_exit = AttemptResult(0, "interrupted", None, at_exit.finished, reason=reason)
        for run in runs:
            own = at_exit._replace(run=run.attempt.run, started=run.started)
            self._end_run(
                run,
                self._result_after_exit(run, own)
                if run.stop or run in affected
                else _unstarted(run),
            )
        self._flush_reports()
        self._close(status, usage)

    def _result_after_exit(self, run: _Run, at_exit: AttemptResult) -> AttemptResult:
        if run.has_returned:
            fault = reasons.result_not_kept(at_exit.reason)
            self._note_for(at_exit.run, fault)
            ended = AttemptResult(at_exit.run, "succeeded", at_exit.started, at_exit.finished, 0)
            return with_result(ended, Checked(None, fault), bool(run.attempt.flow))
        blocker = self._blocker if self.stopping and self._blocker else at_exit.run
        if run.stop and (run.stop.outcome != "timed_out" or blocker == at_exit.run):
            return run.stop.applied_to(at_exit)
        if self.stopping and self._blocker == at_exit.run:
            reason = "it blocked its worker's event loop, so another run could not be stopped"
            return at_exit._replace(outcome="failed", reason=reason)
        return at_exit


def _unstarted(run: _Run) -> AttemptResult:
    return AttemptResult(run.attempt.run, "unstarted", None, time.time())
