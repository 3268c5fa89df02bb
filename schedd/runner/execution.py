"""The life of a job's process: held at its gate, running, perhaps being stopped, ended."""

import errno
import os
import resource
import signal
import time
from functools import partial

from schedd.runner import reasons, result_file
from schedd.runner.command import NO_PROGRAM, NO_WORKDIR
from schedd.runner.host import Host, Stop
from schedd.runner.journal import Gate
from schedd.runner.loop import Action, Alarm
from schedd.runner.masking import Secrets, one_line
from schedd.runner.output import Output, Sink
from schedd.runner.protocol import Attempt, AttemptResult, Outcome, Spec, Start
from schedd.runner.results import Checked, LargeResults, Pending, with_result
from schedd.runner.spawn import Child, spawn
from schedd.system.wire import Outbox

_KILLED_SECONDS = 1  # how long to wait for leftovers that even KILL does not end
_LONGEST_FAILURE = 4096
_ENDED_BY_TERM = (-signal.SIGTERM, 128 + signal.SIGTERM)
_SHUTDOWN_SIGNAL_SECONDS = 0.5


class Execution:
    """Runs a command. `Worker` extends it to Python functions, and `Condition` to `only_if`."""

    is_condition = False
    _large_results: LargeResults | None = None

    def __init__(
        self,
        host: Host,
        spec: Spec,
        attempt: Attempt,
        *,
        child: Child | None = None,
        template: int | None = None,
    ) -> None:
        """Start a process, unless `child` is given. `template` is one more descriptor for it."""
        self.host = host
        self.spec = spec
        self._result_path = result_file.new_path(spec, attempt.run)
        self.child = child or self._spawn(attempt, template)
        self.cgroup = self.child.cgroup
        host.children[self.child.pid] = self
        self.identity = (self.child.pid, self.child.pid_start)
        self.channel = Outbox(self.child.channel)
        self.secrets = Secrets(spec.get("masks", []))
        self.sink = self.open_sink()
        pipes = {"out": self.child.stdout, "err": self.child.stderr}
        self.output = Output(host.loop, self.sink, self.secrets, pipes, spec.get("tail", 0))
        self.attempts = [attempt]
        self.current: Attempt | None = None
        self.started = 0.0  # by the wall clock
        self.opened = 0.0  # by the monotonic clock
        self.gone = False  # the process has been reaped
        self._has_ended = False  # only its last output is still to be read
        self.has_served = False  # a warm worker that has ended a run
        self.stopping: Stop | None = None
        self.alarm: Alarm | None = None
        self.failure = b""  # what the process has said about why it failed or could not start
        self.has_unread_order = False
        self._is_start_recorded = True
        self.pending: dict[int, Pending] = {}  # by run, results that are not checked yet

    def _spawn(self, attempt: Attempt, template: int | None) -> Child:
        cgroup = self.host.cgroups.make(self.spec)
        try:
            return spawn(self.spec, attempt, cgroup, self._result_path, template)
        except BaseException:
            self.host.cgroups.release(cgroup)
            raise

    def open_sink(self) -> Sink:
        return self.host.owner.sink(self.spec)

    def load(self, spec: Spec, attempts: list[Attempt], ahead: bool) -> None:
        self.spec = spec
        self.attempts = attempts

    def gate(self) -> Gate:
        runs = [attempt.run for attempt in self.attempts]
        return (self.spec["job"], self.spec.get("lock"), *self.identity, runs, self.is_condition)

    def open(self) -> None:
        """Open the gate, and do nothing more. Raises OSError if the process has died."""
        self.started = time.time()
        self.opened = time.monotonic()
        os.write(self.child.channel.fileno(), b"\n")

    def mark_running(self) -> None:
        self.current = self.attempts[0]
        self._is_start_recorded = False
        self.host.running.update(dict.fromkeys([attempt.run for attempt in self.attempts], self))
        self.host.loop.soon(self.record_start)

    def record_start(self) -> None:
        """The bookkeeping for a start, put off until the job has had the CPU."""
        if not self._is_start_recorded:
            self._is_start_recorded = True
            self.begin()

    def begin(self) -> None:
        attempt = self.attempts[0]
        self.output.run = attempt.run
        self.announce(attempt)
        self.output.watch(self.host.outputs, lambda: None)
        self.start_timeout(self.opened)

    def announce(self, attempt: Attempt) -> None:
        line = reasons.start_line(attempt.number, self.child.pid)
        self.sink.write_events([(self.started, attempt.run, line)])
        self.host.owner.started(Start(attempt.run, self.started, *self.identity))

    def start_timeout(self, since: float) -> None:
        if timeout := (self.current and self.current.timeout) or self.spec.get("timeout"):
            stop = partial(self.terminate, Stop("timed_out", reasons.timed_out(timeout)))
            self.set_alarm(self.host.loop.later(since + timeout - time.monotonic(), stop))

    def set_alarm(self, alarm: Alarm | None) -> None:
        if self.alarm:
            self.alarm.cancel()
        self.alarm = alarm

    def withdraw(self) -> None:
        """Give up a process whose gate will never open."""
        self.kill_main()

    def kill_main(self) -> None:
        if not self.gone:
            os.kill(self.child.pid, signal.SIGKILL)

    def stop(self, run: int, stop: Stop) -> None:
        self.record_start()
        self.terminate(stop)

    def terminate(self, stop: Stop) -> None:
        if self._has_ended:
            return
        grace = self.spec["kill_after"]
        if stop.grace is not None:
            grace = min(grace, stop.grace)
        if not self.stopping:
            if not stop.has_term and self._awaits_reaping():
                return  # it ended by itself
            self.stopping = stop
            if not stop.has_term:
                self.host.stopper.signal(self.identity, self.cgroup, signal.SIGTERM)
        elif self.alarm and self.alarm.at <= time.monotonic() + grace:
            return
        self.set_alarm(self.host.loop.later(grace, self._kill))

    def _awaits_reaping(self) -> bool:
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return not self.gone and os.waitid(os.P_PID, self.child.pid, flags) is not None

    def _kill(self) -> None:
        self.host.stopper.signal(self.identity, self.cgroup, signal.SIGKILL)
        self.alarm = self.host.loop.later(_KILLED_SECONDS, self._give_up)

    def _give_up(self) -> None:
        """End the run although a process has survived KILL, as one that waits for a mount can."""
        if self.gone:
            self.host.stopper.give_up(self.identity)
        else:
            del self.host.children[self.child.pid]
            self.exited(-signal.SIGKILL, resource.struct_rusage((0,) * 16))

    def exited(self, status: int, usage: resource.struct_rusage) -> None:
        self.gone = True
        self.record_start()
        await_tree = partial(self._await_tree, partial(self.finish, status, usage))
        if status in _ENDED_BY_TERM and self.host.cgroups.in_scope and not self.stopping:
            # At shutdown systemd signals one process after another, and may reach the runner last.
            self.set_alarm(None)
            self.host.loop.later(_SHUTDOWN_SIGNAL_SECONDS, await_tree)
        else:
            await_tree()

    def _await_tree(self, finish: Action) -> None:
        if self.stopping:
            # A stopped run lasts until its whole tree has gone, so that no other overlaps it.
            self.host.stopper.when_gone(self.identity, self.cgroup, finish)
            if self.alarm and self.alarm.at <= time.monotonic():
                self._kill()
        else:
            finish()

    def finish(self, status: int, usage: resource.struct_rusage) -> None:
        self.set_alarm(None)
        self._has_ended = True
        if self.current:
            self.read_channel()
            self.output.drain(partial(self._close, status, usage))
        else:
            self._close(status, usage)

    def _close(self, status: int, usage: resource.struct_rusage) -> None:
        if self.current:
            result = self.result_of(self.current, status, usage)
            self.current = None
            self.end(self._take_result(result, self._result_path) if self._result_path else result)
        elif self.output not in self.host.outputs:
            self.output.close()
        self.host.loop.unwatch(self.channel.fileno())
        self.channel.close()
        self.host.cgroups.release(self.cgroup)

    def _take_result(self, ended: AttemptResult, path: str) -> AttemptResult:
        is_wanted = ended.outcome == "succeeded" and not self.is_condition
        mounts, in_flow = self.host.mounts, bool(self.attempts[0].flow)
        found = result_file.collect(path, self.spec, self.secrets, mounts, is_wanted, in_flow)
        if isinstance(found, Pending):
            self.pending[ended.run] = found
        return with_result(ended, found, is_wanted) if isinstance(found, Checked) else ended

    def end(self, ended: AttemptResult) -> None:
        if ended.run in self.pending:
            self.report([ended])
        else:
            self._log_and_report([ended])

    def report(self, ended: list[AttemptResult]) -> None:
        """Report attempts whose ends are logged. One with a pending result is logged later."""
        if self.pending:
            checks = self._large_results or LargeResults(self.host.loop, self._log_and_report)
            self._large_results = checks
            large = [result for result in ended if result.run in self.pending]
            ended = [result for result in ended if result.run not in self.pending]
            for result in large:
                checks.add(result, self.pending.pop(result.run))
        if ended:
            self._deliver(ended)

    def _log_and_report(self, ended: list[AttemptResult]) -> None:
        self.sink.write_events([(end.finished, end.run, reasons.end_line(end)) for end in ended])
        self._deliver(ended)

    def _deliver(self, ended: list[AttemptResult]) -> None:
        for result in ended:
            self.host.running.pop(result.run, None)
        self.host.owner.ended(ended)

    def read_channel(self) -> bool:
        """Add what has arrived to `failure`. Returns False once the process has closed its end."""
        try:
            data = self.child.channel.recv(_LONGEST_FAILURE)
        except BlockingIOError:
            return True
        except ConnectionResetError:
            self.has_unread_order = True
            return self.read_channel()
        self.failure = (self.failure + data.strip())[:_LONGEST_FAILURE]
        return bool(data)

    def result_of(
        self, attempt: Attempt, status: int, usage: resource.struct_rusage
    ) -> AttemptResult:
        code = status if status >= 0 else 128 - status
        is_success = code in self.spec.get("success_codes", (0,))
        is_success = is_success and not (code and self.has_abnormal_exit())
        outcome: Outcome = "succeeded" if is_success else "failed"
        tail, last_line = self.output.end_run(is_success and not self.stopping)
        reason = (
            None if is_success else self.secrets.reason(self._failure_reason(status, last_line))
        )
        if self.stopping:
            outcome, reason = self.stopping.outcome, one_line(self.stopping.reason)
        cpu = self.cgroup and self.cgroup.cpu()
        memory = self.cgroup and self.cgroup.peak_memory()
        if not memory and self.host.exceeds_own_memory(usage.ru_maxrss * 1024):
            memory = usage.ru_maxrss * 1024
        return AttemptResult(
            attempt.run,
            outcome,
            self.started,
            max(self.started, time.time()),
            code,
            cpu or round(usage.ru_utime + usage.ru_stime, 6),
            memory or None,
            reason=reason,
            tail=tail,
            last_line=last_line,
        )

    def has_abnormal_exit(self) -> bool:
        """Whether the exit status is not the job's own choice."""
        return bool(self.failure or (self.cgroup and self.cgroup.oom_kills()))

    def _failure_reason(self, status: int, last_line: str | None) -> bytes:
        if self.cgroup and self.cgroup.oom_kills():
            return reasons.out_of_memory(self.spec.get("memory_max")).encode()
        if self.failure == NO_WORKDIR.encode():
            workdir = self.spec["workdir"]
            return os.fsencode(f"cannot enter workdir {workdir}: missing, or closed to this user")
        if self.failure == NO_PROGRAM.encode():
            cause = (last_line or "").rpartition(": ")[2]  # the shell's complaint is all the output
            cause = os.strerror(errno.ENOENT) if cause == "not found" else cause
            return os.fsencode(f"cannot run {self.spec['argv'][0]}: {cause}")
        return self.failure or reasons.exit_reason(status).encode()
