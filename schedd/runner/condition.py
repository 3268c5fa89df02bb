"""A job's `only_if`: a command that runs first, and hands the attempt to the job if it passes."""

import resource
import signal
import time

from schedd.runner import reasons, waiting
from schedd.runner.execution import Execution
from schedd.runner.host import Stop
from schedd.runner.output import Event, Sink
from schedd.runner.protocol import Attempt, AttemptResult, Spec, Start

_PROGRAM_KEYS = ("script", "argv", "entrypoint", "warm", "forks", "success_codes", "only_if")
# A shell's exit statuses for a program that it cannot start, or that a signal ended.
_ERROR_CODES = (126, 127, *range(129, 129 + signal.SIGRTMAX))


def condition_spec(spec: Spec) -> Spec:
    """The job's spec with the condition as its program, and the job's own under `then`."""
    only_if = spec["only_if"]
    own, then = spec.copy(), spec.copy()
    for key in _PROGRAM_KEYS:
        own.pop(key, None)  # type: ignore[misc]
    if isinstance(command := only_if["command"], list):
        own["argv"] = command
    else:
        own["script"], own["shell"] = command, only_if["shell"]
    own["env"] = {**spec["env"], "PATH": only_if["search_path"]}
    del then["only_if"]
    then.pop("file_signatures", None)  # a condition that touches such a file would never pass
    own["then"], own["quiet"] = then, only_if.get("quiet", False)
    return own


class _NoLog:
    def write(self, run: int, stream: str, data: bytes) -> None: ...
    def flush(self) -> None: ...
    def write_events(self, events: list[Event]) -> None: ...


class Condition(Execution):
    is_condition = True
    _stop_request: Stop | None = None

    def open_sink(self) -> Sink:
        return _NoLog() if self.spec["quiet"] else super().open_sink()

    def announce(self, attempt: Attempt) -> None:
        self.sink.write_events(
            [(self.started, attempt.run, reasons.condition_line(self.child.pid))]
        )
        self.host.owner.started(Start(attempt.run, self.started, *self.identity, True))

    def result_of(
        self, attempt: Attempt, status: int, usage: resource.struct_rusage
    ) -> AttemptResult:
        ended = super().result_of(attempt, status, usage)
        if ended.outcome in ("succeeded", "stopped"):
            return ended
        if (
            ended.outcome == "timed_out"
            or ended.exit_code in _ERROR_CODES
            or self.has_abnormal_exit()
        ):
            return ended._replace(reason=f"only_if: {ended.reason}")
        reason = f"{waiting.UNMET}: {ended.reason}"
        return AttemptResult(
            attempt.run, "unmet", None, ended.finished, ended.exit_code, reason=reason
        )._replace(tail=ended.tail, last_line=ended.last_line)

    def stop(self, run: int, stop: Stop) -> None:
        super().stop(run, stop)
        self._stop_request = stop  # it may come too late for the condition, but not for the job

    def end(self, ended: AttemptResult) -> None:
        if ended.outcome == "succeeded" and (stop := self._stop_request):
            ended = stop.applied_to(AttemptResult(ended.run, "unstarted", None, time.time()))
        if ended.outcome == "succeeded":
            self.pending.clear()  # the daemon sweeps a large file away
            del self.host.running[ended.run]
            self.host.owner.condition_passed(self.spec["then"], self.attempts[0])
            return
        if ended.outcome != "unmet":
            self.sink = super().open_sink()
        super().end(ended)
