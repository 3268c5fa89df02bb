"""The life of a job's process: held at its gate, running, perhaps being stopped, ended."""

import errno
import os
import resource
import signal
import time
from functools import partial

from schedd.runner import reasons, result_file
from schedd.runner.cgroups import Cgroup
from schedd.runner.command import NO_PROGRAM, NO_WORKDIR
from schedd.runner.host import Host, Stop
from schedd.runner.journal import Gate
from schedd.runner.loop import Action, Alarm
from schedd.runner.masking import Secrets
from schedd.runner.output import Output, Sink
from schedd.runner.protocol import Attempt, AttemptResult, Outcome, Spec, Start
from schedd.runner.results import Checked, LargeResults, Pending, with_result
from schedd.runner.spawn import Child, spawn
from schedd.system.processes import own_peak_memory
from schedd.system.wire import Outbox

_KILLED_SECONDS = 1  # how long to wait for leftovers that even KILL does not end
_LONGEST_NOTE = 4096
_ENDED_BY_TERM = (-signal.SIGTERM, 128 + signal.SIGTERM)
_SHUTDOWN_NEWS_SECONDS = 0.5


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
        made: tuple[Child, Cgroup | None] | None = None,
        template: int | None = None,
    ) -> None:
        """`made` is a process that exists already. `template` is a further descriptor to give."""
        self.host = host
        self.spec = spec
        self._result_path = result_file.new_path(spec, attempt.run)
        self.child, self.cgroup = made or self._spawn(attempt, template)
        host.children[self.child.pid] = self
        self.identity = (self.child.pid, self.child.pid_start)
        self.channel = Outbox(self.child.channel)
        self.secrets = Secrets(spec.get("masks", []))
        self.sink = self.open_sink()
        pipes = {"out": self.child.stdout, "err": self.child.stderr}
        self.output = Output(host.loop, self.sink, self.secrets, pipes, spec.get("tail", 0))
        self.attempts = [attempt]
        self.current: Attempt | None = None
        self.started = 0.0
        self.opened = 0.0  # by the monotonic clock
        self.gone = False
        self._has_ended = False  # only its last output is still to be read
        self.has_served = False  # a warm worker that has ended a run
        self.stopping: Stop | None = None
        self.alarm: Alarm | None = None
        self.note = b""  # why it could not start
        self.order_unread = False
        self.attended = True
        self.pending: dict[int, Pending] = {}  # by run, results that are not checked yet

    def _spawn(self, attempt: Attempt, template: int | None) -> tuple[Child, Cgroup | None]:
        cgroup = self.host.cgroups.make(self.spec)
        try:
            return spawn(self.spec, attempt, cgroup, self._result_path, template), cgroup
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
        """The least that lets the job go. Raises OSError if the process has died."""
        self.started = time.time()
        self.opened = time.monotonic()
        os.write(self.child.channel.fileno(), b"\n")

    def count_as_running(self) -> None:
        self.current = self.attempts[0]
        self.attended = False
        self.host.running.update(dict.fromkeys([attempt.run for attempt in self.attempts], self))
        self.host.loop.soon(self.attend)

    def attend(self) -> None:
        """The bookkeeping for a start, put off until the job has had the CPU."""
        if not self.attended:
            self.attended = True
            self.begin()

    def begin(self) -> None:
        attempt = self.attempts[0]
        self.output.run = attempt.run
        self.announce(attempt)
        self.output.watch(self.host.outputs, lambda: None)
        self.start_timeout(self.opened)

    def announce(self, attempt: Attempt) -> None:
        line = reasons.start_line(attempt.number, self.child.pid)
        self.sink.tell([(self.started, attempt.run, line)])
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
        """The gate will never open."""
        self.kill_main()

    def kill_main(self) -> None:
        if not self.gone:
            os.kill(self.child.pid, signal.SIGKILL)

    def stop(self, run: int, stop: Stop) -> None:
        self.attend()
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
        """End the run without what has outlasted KILL, as a process does that waits for a mount."""
        if self.gone:
            self.host.stopper.give_up(self.identity)
        else:
            del self.host.children[self.child.pid]
            self.exited(-signal.SIGKILL, resource.struct_rusage((0,) * 16))

    def exited(self, status: int, usage: resource.struct_rusage) -> None:
        self.gone = True
        self.attend()
        conclude = partial(self._conclude, partial(self.finish, status, usage))
        if status in _ENDED_BY_TERM and self.host.cgroups.in_scope and not self.stopping:
            # At shutdown systemd signals one process after another, and may reach the runner last.
            self.set_alarm(None)
            self.host.loop.later(_SHUTDOWN_NEWS_SECONDS, conclude)
        else:
            conclude()

    def _conclude(self, finish: Action) -> None:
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
        """The log has the end of each attempt already, unless its result is pending."""
        if self.pending:
            checks = self._large_results or LargeResults(self.host.loop, self._log_and_report)
            self._large_results = checks
            large = [result for result in ended if result.run in self.pending]
            ended = [result for result in ended if result.run not in self.pending]
            for result in large:
                checks.add(result, self.pending.pop(result.run))
        if ended:
            self._hand_over(ended)

    def _log_and_report(self, ended: list[AttemptResult]) -> None:
        self.sink.tell([(end.finished, end.run, reasons.end_line(end)) for end in ended])
        self._hand_over(ended)

    def _hand_over(self, ended: list[AttemptResult]) -> None:
        for result in ended:
            self.host.running.pop(result.run, None)
        self.host.owner.ended(ended)

    def read_channel(self) -> bool:
        """False once the process has closed its end."""
        try:
            data = self.child.channel.recv(_LONGEST_NOTE)
        except BlockingIOError:
            return True
        except ConnectionResetError:
            self.order_unread = True
            return self.read_channel()
        self.note = (self.note + data.strip())[:_LONGEST_NOTE]
        return bool(data)

    def result_of(
        self, attempt: Attempt, status: int, usage: resource.struct_rusage
    ) -> AttemptResult:
        code = status if status >= 0 else 128 - status
        is_success = code in self.spec.get("success_codes", (0,))
        is_success = is_success and not (code and self.was_hindered())
        outcome: Outcome = "succeeded" if is_success else "failed"
        tail, last_line = self.output.end_run(is_success and not self.stopping)
        reason = None if is_success else self.secrets.reason(self._failure(status, last_line))
        if self.stopping:
            outcome, reason = self.stopping.outcome, one_line(self.stopping.reason)
        cpu = self.cgroup and self.cgroup.cpu()
        memory = self.cgroup and self.cgroup.peak_memory()
        # A child inherits its parent's peak, so a figure below the runner's says nothing.
        if not memory and usage.ru_maxrss * 1024 > own_peak_memory():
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

    def was_hindered(self) -> bool:
        """Whether the exit status is not the job's own choice."""
        return bool(self.note or (self.cgroup and self.cgroup.oom_kills()))

    def _failure(self, status: int, last_line: str | None) -> bytes:
        if self.cgroup and self.cgroup.oom_kills():
            return reasons.out_of_memory(self.spec.get("memory_max")).encode()
        if self.note == NO_WORKDIR.encode():
            workdir = self.spec["workdir"]
            return os.fsencode(f"cannot enter workdir {workdir}: missing, or closed to this user")
        if self.note == NO_PROGRAM.encode():
            cause = (last_line or "").rpartition(": ")[2]  # the shell's complaint is all the output
            cause = os.strerror(errno.ENOENT) if cause == "not found" else cause
            return os.fsencode(f"cannot run {self.spec['argv'][0]}: {cause}")
        return self.note or reasons.exit_reason(status).encode()


def one_line(reason: str) -> str:
    return Secrets([]).reason(reason.encode(errors="replace"))
