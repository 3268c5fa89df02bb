"""The runner's side of a Python process: fresh for one attempt, or warm for batch after batch.

The package `bootstrap` is the other side, and lists the reports. They come from the job's own
process, so none is trusted.
"""

import mmap
import os
import resource
import time
from collections import deque
from functools import partial

from schedd.runner import reasons
from schedd.runner.bootstrap.channel import (
    INVALID_RESULT,
    LARGEST_PROGRESS,
    LARGEST_RESULT,
    LONGEST_TEXT,
    SNOOZED,
)
from schedd.runner.bootstrap_code import BOOTSTRAPS, marshalled
from schedd.runner.execution import Execution
from schedd.runner.host import Host, Stop
from schedd.runner.loop import Alarm
from schedd.runner.output import Event
from schedd.runner.protocol import BATCH_SECONDS, Attempt, AttemptResult, Spec, Start
from schedd.runner.results import Checked, Pending, check, snoozed, with_result
from schedd.runner.retirement import Backoff, Retirement
from schedd.runner.spawn import Child
from schedd.system import keyring

_LONGEST_REPORT = LARGEST_RESULT + 2 * LONGEST_TEXT
# No pipe holds more. `os.read` would map and unmap as much for each report.
_chunk = memoryview(mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE))
PROGRESS_SECONDS = 0.25
_ALWAYS_CHEAP = 256  # bytes of a result


class Worker(Execution):
    def __init__(
        self,
        host: Host,
        spec: Spec,
        attempt: Attempt,
        backoff: Backoff,
        *,
        child: Child | None = None,
        template: int | None = None,
    ) -> None:
        super().__init__(host, spec, attempt, child=child, template=template)
        self.warm = "warm" in spec
        self._kind = "fresh" if template is None else "forked"
        if self.warm:
            self._kind = "shared" if "per_worker" in spec else "warm"
        self.idle = False
        self.retired = not self.warm
        self.awaits_slot = False
        self._idle_since = 0.0
        self._idle_alarm: Alarm | None = None
        self._retirement = Retirement(spec, backoff)
        self._in_batch = False
        self._has_bootstrap = False
        self._is_started_ahead = False
        self._bootstrap = b""
        self._order = b""
        self._reports = self.child.reports
        self._partial_report = b""
        self._unbegun: deque[Attempt] = deque()
        self._stops: dict[int, Stop] = {}
        self._logged: Attempt | None = None
        self._announced: Attempt | None = None
        self._opened_by_wall = 0.0
        self._progress: bytes | None = None  # the current run's latest
        self._progress_is_due = False
        self._has_returned = False  # the current run's work is done, and is not yet reported
        self._exception: str | None = None
        self._result = b""
        self._has_reported_exit = False
        self._snooze: bytes | None = None
        self._batch_seconds = BATCH_SECONDS
        self._success_codes = spec.get("success_codes", (0,))
        self._events: list[Event] = []
        self._ended: list[AttemptResult] = []

    def load(self, spec: Spec, attempts: list[Attempt], ahead: bool) -> None:
        super().load(spec, attempts, ahead)
        self.idle, self.awaits_slot = False, ahead and not self.gone
        served = [attempt[:6] for attempt in attempts[: self._retirement.runs_left()]]
        timeouts = {attempt.timeout for attempt in attempts} | {spec.get("timeout"), BATCH_SECONDS}
        self._batch_seconds = min(filter(None, timeouts))
        # Nested, since one large string is far quicker to read from a socket than many values.
        self._order = marshalled(marshalled((served, self._retirement.failure_limit())))
        if not self._has_bootstrap:
            self._prepare_bootstrap(ahead)
        if self.child.holder != "fork" and self._bootstrap:
            self.channel.unsent += self._bootstrap
            self._bootstrap = b""
            self.channel.flush()

    def _prepare_bootstrap(self, ahead: bool) -> None:
        self._has_bootstrap = True
        held = self.child.holder == "fork"
        keys = ("job", "entrypoint", "tasks", "workdir", "args", "success_codes", "django")
        settings = {key: self.spec.get(key) for key in keys}
        if settings["django"]:
            settings["masks"] = self.spec.get("masks")
        self._is_started_ahead = ahead and not held
        settings.update(warm=self.warm, ahead=self._is_started_ahead)
        settings.update(
            kind=self._kind, per_worker=self.spec.get("per_worker"), keyctl=keyring.KEYCTL
        )
        self._bootstrap = b"\n" * held + BOOTSTRAPS[self._kind] + marshalled(settings)

    def open(self) -> None:
        self.awaits_slot = False
        self.started = time.time()
        self.opened = time.monotonic()
        moment = self.opened + self._batch_seconds if self.warm else self.host.earliest_exit
        unsent = self.channel.unsent
        unsent += self._bootstrap + self._order + marshalled(moment)
        del unsent[: os.write(self.child.channel.fileno(), unsent)]

    def begin(self) -> None:
        self._bootstrap = self._order = b""
        self._in_batch = True
        self._opened_by_wall = self.started
        self._unbegun = deque(self.attempts[1:])
        self.output.end_run()  # what it wrote while idle belongs to the run before
        self.output.run = self.attempts[0].run
        if not self.has_served:
            self.output.watch(self.host.outputs, self._before_output)
        if self.channel.unsent or not self.has_served:
            self._watch_channel()
        remaining = self.opened + self._batch_seconds - time.monotonic()
        self.set_alarm(self.host.loop.later(remaining, self._on_batch_deadline))

    def withdraw(self) -> None:
        self.awaits_slot = False
        # One that was started for an attempt does not check its code before its first batch.
        if self.retired or not (self.has_served or self._is_started_ahead):
            self.shut_down()
        elif self.may_serve() and not self.gone:
            self.idle, self._idle_since = True, time.monotonic()
            if not self._idle_alarm and "worker_idle" in self.spec:
                self._check_idleness()

    def _check_idleness(self) -> None:
        """End a worker that has idled for `worker_idle`. One alarm serves for many batches."""
        self._idle_alarm = None
        remaining = self._idle_since + self.spec["worker_idle"] - time.monotonic()
        if self.idle and remaining > 0:
            self._idle_alarm = self.host.loop.later(remaining, self._check_idleness)
        elif self.idle:
            self.shut_down()

    def may_serve(self) -> bool:
        """Whether it may serve another run. If not, it is shut down."""
        if reason := self._retirement.decide():
            self._retire(reason)
            self._flush_reports()
            self.shut_down()
        return not reason

    def retire(self) -> None:
        """End the process once it is idle."""
        self.retired = True
        if self.idle:
            self.shut_down()

    def shut_down(self) -> None:
        """End the process, which has no attempt in hand."""
        self.idle, self.awaits_slot, self.retired = False, False, True
        if not self.warm:
            self.kill_main()
        elif not self.gone:
            self.host.loop.unwatch(self.channel.fileno())
            self.channel.close()
            self.set_alarm(self.host.loop.later(self.spec["kill_after"], self.kill_main))

    def stop(self, run: int, stop: Stop) -> None:
        self.record_start()
        self._read_reports()
        if self.host.running.get(run) is not self:
            return
        self._stops[run] = stop
        # While the batch can move on, a signal might hit the wrong run, so the deadline sends it.
        if self.current and self.current.run == run and not self._unbegun:
            self._announce()
            self.terminate(stop)

    def exited(self, status: int, usage: resource.struct_rusage) -> None:
        self.gone, self.idle, self.awaits_slot, self.retired = True, False, False, True
        if self._idle_alarm:
            self._idle_alarm.cancel()
        self.record_start()
        self._read_reports()
        if self.current and self.channel.fileno() >= 0:
            self.read_channel()
            if self.has_unread_order and self.has_served and not self.stopping:
                self._start_again()
        self._return_unbegun()
        if self.current:
            if stop := self._stops.get(self.current.run):
                self.terminate(stop)
            self._log_start()
        self._flush_reports()
        if self._reports is not None:
            os.close(self._reports)
            self._reports = None
        super().exited(status, usage)

    def terminate(self, stop: Stop) -> None:
        self._read_reports()
        if self.current:
            super().terminate(stop)

    def result_of(
        self, attempt: Attempt, status: int, usage: resource.struct_rusage
    ) -> AttemptResult:
        ended = super().result_of(attempt, status, usage)
        ended = ended._replace(exception=self._exception, progress=self._take_progress())
        if self.warm:  # the figures are for the worker's whole life
            ended = ended._replace(cpu=None, memory=None)
        if self._snooze is not None and not self.stopping:
            return snoozed(ended, self._snooze)
        if self._has_returned:
            fault = reasons.result_not_kept(ended.reason or reasons.exit_reason(status))
            if not attempt.flow:
                self._note(fault)
                self._flush_reports()
            ended = ended._replace(outcome="succeeded", exit_code=0, reason=None, last_line=None)
            return with_result(ended, Checked(None, fault), bool(attempt.flow))
        if not self.warm:
            return ended._replace(result=self._checked(attempt, self._result))
        if ended.outcome == "succeeded":
            return ended._replace(outcome="failed", reason=reasons.WORKER_EXITED)
        return ended

    def has_abnormal_exit(self) -> bool:
        return not self._has_reported_exit or bool(self._exception) or super().has_abnormal_exit()

    def _checked(self, attempt: Attempt, data: bytes) -> str | None:
        """The result to store. One that is large or invalid is None here, and left pending."""
        if len(data) <= _ALWAYS_CHEAP or self.secrets.is_cheap_json(data):
            if not (data and attempt.flow):
                return self.secrets.json(data) if data else None
            if text := check(self.secrets, data, in_flow=True).text:
                return text
        in_flow = bool(attempt.flow)
        self.pending[attempt.run] = Pending(partial(self._check, data, in_flow), in_flow)
        return None

    def _check(self, data: bytes, in_flow: bool) -> Checked:
        if data.startswith(INVALID_RESULT):
            return Checked(
                None, self.secrets.reason(self._first_line(data.removeprefix(INVALID_RESULT)))
            )
        return check(self.secrets, data, in_flow=in_flow)

    def _note(self, text: str) -> None:
        self._log_start()
        run = self.current.run if self.current else self.output.run
        self._events.append((time.time(), run, reasons.NOTE + text))

    def _retire(self, reason: str) -> None:
        self.retired = True
        self._note(reasons.worker_replaced(reason))

    def _watch_channel(self) -> None:
        writing = not self.channel.flush()
        self.host.loop.watch(self.channel.fileno(), self._on_channel, writing=writing)

    def _on_channel(self) -> None:
        """Read the reports. The worker writes here for that, since their pipe is not watched."""
        self.record_start()
        if not self.read_channel():
            self.host.loop.unwatch(self.channel.fileno())
        elif self.channel.unsent:
            self._watch_channel()
        self._read_reports()

    def _before_output(self) -> None:
        self.record_start()
        self._read_reports()
        self._log_start()
        self._flush_reports()

    def _on_batch_deadline(self) -> None:
        """Return the attempts that have not begun, and treat the current one as an ordinary run."""
        self._read_reports()
        self._return_unbegun()
        if self.current:
            self._announce()
            into_batch = min(max(0, self.started - self._opened_by_wall), self._batch_seconds)
            if stop := self._stops.get(self.current.run):
                self.terminate(stop)
            elif not self.stopping:
                self.start_timeout(self.opened + into_batch)
        self._flush_reports()

    def _log_start(self) -> None:
        if self.current and self._logged is not self.current:
            self._logged = self.current
            line = reasons.start_line(self.current.number, self.child.pid)
            self._events.append((self.started, self.current.run, line))

    def _announce(self) -> None:
        if self.current and self._announced is not self.current:
            self._announced = self.current
            self._log_start()
            self._flush_reports()
            self.host.owner.started(Start(self.current.run, self.started, *self.identity))

    def _flush_reports(self) -> None:
        if self._events:
            self.sink.write_events(self._events)
            self._events = []
        if self._ended:
            self.report(self._ended)
            self._ended = []

    def _return_unbegun(self) -> None:
        now = time.time()
        for attempt in self._unbegun:
            attempt_result = AttemptResult(attempt.run, "unstarted", None, now)
            if stop := self._stops.get(attempt.run):
                attempt_result = stop.applied_to(attempt_result)
            if attempt is self._logged:
                self._events.append((now, attempt.run, reasons.end_line(attempt_result)))
            self._ended.append(attempt_result)
        self._unbegun.clear()

    def _start_again(self) -> None:
        self._unbegun = deque(attempt for attempt in self.attempts if attempt.run in self._stops)
        self.current, self._in_batch = None, False
        self._return_unbegun()
        again = [attempt for attempt in self.attempts if attempt.run not in self._stops]
        for attempt in again:
            del self.host.running[attempt.run]
        self.host.owner.start_again(self.spec, again)

    def _read_reports(self) -> None:
        if self._reports is None:
            return
        try:
            data = _chunk[: os.readv(self._reports, [_chunk])]
        except BlockingIOError:
            return
        *lines, self._partial_report = (self._partial_report + data).split(b"\n")
        now = time.time()
        try:
            for line in lines:
                self._on_report(line.split(b"\t", 5), now)
            if len(self._partial_report) > _LONGEST_REPORT:
                raise ValueError
        except (ValueError, OverflowError):
            os.close(self._reports)
            self._reports, self._partial_report = None, b""
            self.failure = b"the job wrote to a descriptor that belongs to schedd"
            self.idle, self.retired = False, True
            self.kill_main()
        self._flush_reports()

    def _on_report(self, fields: list[bytes], now: float) -> None:
        kind = fields[0]
        if kind in (b"next", b"last") and self.current and self.warm and not self.stopping:
            self._on_end(self.current, fields, now)
            if kind == b"last":
                self._end_batch()
            elif self._unbegun:
                self.current = self._unbegun.popleft()
                self.output.run = self.current.run
        elif kind == b"progress":
            _, run, value = fields
            if self.current and self.current.run == int(run):
                self._on_progress(value)
        elif self.stopping:
            pass  # the run ends with its process
        elif kind == b"returned":
            self._has_returned = self.current is not None
        elif (
            kind == b"late"
            and self.warm
            and self._in_batch
            and self.current is not self.attempts[0]
        ):
            if self.current:
                self._unbegun.appendleft(self.current)
            self._end_batch()
        elif kind == b"exit":
            self._on_exit(fields)
        elif kind in (b"note", b"retire"):
            text = self.secrets.reason(self._first_line(b"\t".join(fields[1:])))
            (self._note if kind == b"note" else self._retire)(text)
        elif kind == b"stale" and self.current is self.attempts[0]:
            self._start_again()
            self.shut_down()
        else:
            raise ValueError

    def _on_exit(self, fields: list[bytes]) -> None:
        _, _, _, _, self._result, failure = fields
        self._exception, self.failure = self._read_failure(failure)
        self._has_returned, self._has_reported_exit = False, True
        if failure.startswith(SNOOZED):
            self._snooze = failure.removeprefix(SNOOZED)

    def _on_end(self, attempt: Attempt, fields: list[bytes], now: float) -> None:
        _, status, at, microseconds, result, failure = fields
        code = int(status) & 255
        exception = reason = tail = last_line = None
        has_failed = failure or code not in self._success_codes
        if has_failed:
            exception, why = self._read_failure(failure)
            reason = self.secrets.reason(why) or reasons.exit_reason(code)
        if self.output.unflushed:
            tail, last_line = self.output.end_run(not has_failed)
        if not self.started <= (finished := int(at) / 1e6) <= now:
            finished = max(self.started, min(finished, now))
        values = (
            attempt.run,
            "failed" if has_failed else "succeeded",
            self.started,
            finished,
            code,
            int(microseconds) / 1e6,
            None,
            self._checked(attempt, result) if result else None,
            reason,
            tail,
            exception,
            last_line,
            self._take_progress() if self._progress else None,
        )
        attempt_result = tuple.__new__(AttemptResult, values)  # twice as quick as calling the class
        if has_failed and failure.startswith(SNOOZED):
            attempt_result = snoozed(attempt_result, failure.removeprefix(SNOOZED))
        self._retirement.count(attempt_result)
        self._log_start()
        if attempt.run not in self.pending:
            self._events.append((finished, attempt.run, reasons.end_line(attempt_result)))
        self._ended.append(attempt_result)
        self.has_served, self._has_returned = True, False
        self.current, self.started = None, finished

    def _read_failure(self, field: bytes) -> tuple[str | None, bytes]:
        """The exception's class, and the reason."""
        exception, _, reason = field.partition(b"\t")
        return self.secrets.reason(exception[:LONGEST_TEXT]) or None, self._first_line(reason)

    def _first_line(self, field: bytes) -> bytes:
        """The first line, masked before it is cut since a part of a secret would not be found."""
        text = field[:LONGEST_TEXT].replace(b"\0", b"\n")
        is_whole = len(text) < LONGEST_TEXT
        text = self.secrets.hide(text) if is_whole else self.secrets.split(text)[0]
        return text.partition(b"\n")[0]

    def _end_batch(self) -> None:
        self.current, self._in_batch = None, False
        self._return_unbegun()
        self._stops.clear()
        self.attempts = self.attempts[:1]  # an idle worker need not keep the batch's data
        self.set_alarm(None)
        self.withdraw()

    def _on_progress(self, value: bytes) -> None:
        if len(value) > LARGEST_PROGRESS:
            raise ValueError
        self._progress = value
        if not self._progress_is_due:
            self._progress_is_due = True
            self.host.loop.later(PROGRESS_SECONDS, self._send_progress)

    def _send_progress(self) -> None:
        self._progress_is_due = False
        if self.current and self._progress and (text := self.secrets.json(self._progress)):
            self.host.owner.progressed(self.current.run, text)

    def _take_progress(self) -> str | None:
        value, self._progress = self._progress, None
        return self.secrets.json(value) if value else None
