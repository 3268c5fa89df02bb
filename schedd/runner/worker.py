"""The runner's side of a Python process: fresh for one attempt, or warm for batch after batch.

bootstrap.py is the other side, and lists the reports. They come from the job's own process, so
none is trusted.
"""

import marshal
import os
import resource
import time
from collections import deque

from schedd.runner import endings
from schedd.runner.execution import Execution, Stop, one_line
from schedd.runner.host import Host
from schedd.runner.output import Event
from schedd.runner.protocol import BATCH_SECONDS, Attempt, Ending, Spec, Start

_MARSHAL_VERSION = 2  # which every Python 3 reads
_LONGEST_REPORT = (1 << 20) + (1 << 14)
_CHUNK = 1 << 20  # no pipe holds more
_PROGRESS_SECONDS = 0.25

with open(os.path.join(os.path.dirname(__file__), "bootstrap.py"), encoding="utf-8") as _source:
    _BOOTSTRAP = marshal.dumps(_source.read(), _MARSHAL_VERSION)


class Worker(Execution):
    def __init__(self, host: Host, spec: Spec, attempt: Attempt) -> None:
        super().__init__(host, spec, attempt)
        self.warm = "warm" in spec
        self.idle = False
        self.retired = not self.warm
        self._in_batch = False
        self._greeted = False
        self._readied_ahead = False
        self._greeting = b""
        self._order = b""
        self._reports = self.child.reports
        self._partial_report = b""
        self._unbegun: deque[Attempt] = deque()
        self._stops: dict[int, Stop] = {}
        self._logged: Attempt | None = None
        self._announced: Attempt | None = None
        self._opened_by_wall = 0.0
        self._progress: tuple[Attempt, bytes] | None = None
        self._result: str | None = None
        self._events: list[Event] = []
        self._ended: list[Ending] = []

    def load(self, spec: Spec, attempts: list[Attempt], ahead: bool) -> None:
        super().load(spec, attempts, ahead)
        self.idle = False
        # Nested, since one large string is far quicker to read from a socket than many values.
        self._order = _marshalled(_marshalled([*map(tuple, attempts)]))
        if not self._greeted:
            self._greeted = True
            held = self.child.holder == "fork"
            keys = ("job", "entrypoint", "workdir", "args")
            settings = {key: spec.get(key) for key in keys}
            self._readied_ahead = ahead and not held
            settings.update(warm=self.warm, ahead=self._readied_ahead)
            self._greeting = b"\n" * held + _BOOTSTRAP + _marshalled(settings)
        if self.child.holder != "fork" and self._greeting:
            self.channel.unsent += self._greeting
            self._greeting = b""
            self.channel.flush()

    def open(self) -> None:
        self.started = time.time()
        self.opened = time.monotonic()
        deadline = _marshalled(self.opened + self._batch_seconds())
        unsent = self.channel.unsent
        unsent += self._greeting + self._order + deadline
        del unsent[: os.write(self.child.channel.fileno(), unsent)]

    def begin(self) -> None:
        self._greeting = self._order = b""
        self._in_batch = True
        self._opened_by_wall = self.started
        self._unbegun = deque(self.attempts[1:])
        self.output.end_run()  # what it wrote while idle belongs to the run before
        self.output.run = self.attempts[0].run
        if not self.has_served:
            self.output.watch(self.host.outputs, self._before_output)
        if self.channel.unsent or not self.has_served:
            self._watch_channel()
        remaining = self.opened + self._batch_seconds() - time.monotonic()
        self.set_alarm(self.host.loop.later(remaining, self._settle))

    def withdraw(self) -> None:
        # One that was started for an attempt does not check its code before its first batch.
        if self.retired or not (self.has_served or self._readied_ahead):
            self.dismiss()
        else:
            self.idle = not self.gone

    def dismiss(self) -> None:
        """End the process, which has no attempt in hand."""
        self.idle, self.retired = False, True
        if not self.warm:
            self.kill_main()
        elif not self.gone:
            self.host.loop.unwatch(self.channel.fileno())
            self.channel.close()
            self.set_alarm(self.host.loop.later(self.spec["kill_after"], self.kill_main))

    def stop(self, run: int, stop: Stop) -> None:
        self.attend()
        self._read_reports()
        if self.host.running.get(run) is not self:
            return
        self._stops[run] = stop
        # While the batch can move on, a signal might hit the wrong run: `_settle` sends it.
        if self.current and self.current.run == run and not self._unbegun:
            self._announce()
            self.terminate(stop)

    def exited(self, status: int, usage: resource.struct_rusage) -> None:
        self.gone, self.idle, self.retired = True, False, True
        self.attend()
        self._read_reports()
        if self.current and self.channel.fileno() >= 0:
            self.read_channel()
            if self.order_unread and self.has_served and not self.stopping:
                self._start_again()
        self._hand_back()
        if self.current:
            if stop := self._stops.get(self.current.run):
                self.terminate(stop)
            self._log_start()
        self._pass_on()
        if self._reports is not None:
            os.close(self._reports)
            self._reports = None
        super().exited(status, usage)

    def terminate(self, stop: Stop) -> None:
        self._read_reports()
        if self.current:
            super().terminate(stop)

    def ending(self, attempt: Attempt, status: int, usage: resource.struct_rusage) -> Ending:
        ending = super().ending(attempt, status, usage)
        if not self.warm:
            return ending._replace(result=self._result)
        # The figures are for the worker's whole life.
        ending = ending._replace(cpu=None, memory=None)
        if ending.outcome == "succeeded":
            return ending._replace(outcome="failed", reason="the worker exited during the run")
        return ending

    def _batch_seconds(self) -> float:
        return min(BATCH_SECONDS, self.spec.get("timeout") or BATCH_SECONDS)

    def _watch_channel(self) -> None:
        writing = not self.channel.flush()
        self.host.loop.watch(self.channel.fileno(), self._on_channel, writing=writing)

    def _on_channel(self) -> None:
        """The worker rings here when its reports need reading; they wake nobody themselves."""
        self.attend()
        if not self.read_channel():
            self.host.loop.unwatch(self.channel.fileno())
        elif self.channel.unsent:
            self._watch_channel()
        self._read_reports()

    def _before_output(self) -> None:
        self.attend()
        self._read_reports()
        self._log_start()
        self._pass_on()

    def _settle(self) -> None:
        """The batch's time is up: what is left of it is one ordinary run."""
        self._read_reports()
        self._hand_back()
        if self.current:
            self._announce()
            into_batch = min(max(0, self.started - self._opened_by_wall), self._batch_seconds())
            if stop := self._stops.get(self.current.run):
                self.terminate(stop)
            elif not self.stopping:
                self.start_timeout(self.opened + into_batch)
        self._pass_on()

    def _log_start(self) -> None:
        if self.current and self._logged is not self.current:
            self._logged = self.current
            line = endings.start_line(self.current.number, self.child.pid)
            self._events.append((self.started, self.current.run, line))

    def _announce(self) -> None:
        if self.current and self._announced is not self.current:
            self._announced = self.current
            self._log_start()
            self._pass_on()
            self.host.owner.started(Start(self.current.run, self.started, *self.identity))

    def _pass_on(self) -> None:
        if self._events:
            self.sink.tell(self._events)
            self._events = []
        if self._ended:
            self.report(self._ended)
            self._ended = []

    def _hand_back(self) -> None:
        now = time.time()
        for attempt in self._unbegun:
            ending = Ending(attempt.run, "unstarted", None, now)
            if stop := self._stops.get(attempt.run):
                ending = ending._replace(outcome=stop.outcome, reason=one_line(stop.reason))
            if attempt is self._logged:
                self._events.append((now, attempt.run, endings.end_line(ending)))
            self._ended.append(ending)
        self._unbegun.clear()

    def _start_again(self) -> None:
        self._unbegun = deque(attempt for attempt in self.attempts if attempt.run in self._stops)
        self.current, self._in_batch = None, False
        self._hand_back()
        again = [attempt for attempt in self.attempts if attempt.run not in self._stops]
        for attempt in again:
            del self.host.running[attempt.run]
        self.host.owner.start_again(self.spec, again)

    def _read_reports(self) -> None:
        if self._reports is None:
            return
        try:
            data = os.read(self._reports, _CHUNK)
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
            self.note = b"the job wrote to a descriptor that belongs to schedd"
            self.idle, self.retired = False, True
            self.kill_main()
        self._pass_on()

    def _on_report(self, fields: list[bytes], now: float) -> None:
        kind = fields[0]
        if kind == b"progress":
            _, run, value = fields
            if self.current and self.current.run == int(run):
                self._on_progress(self.current, value)
        elif self.stopping:
            pass  # the run ends with its process
        elif kind in (b"next", b"last") and self.current and self.warm:
            self._on_end(self.current, fields, now)
            if kind == b"last":
                self._end_batch()
            elif self._unbegun:
                self.current = self._unbegun.popleft()
                self.output.run = self.current.run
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
            _, _, _, _, result, self.note = fields
            self._result = self.secrets.json(result) if result else None
        elif kind == b"stale" and self.current is self.attempts[0]:
            self._start_again()
            self.dismiss()
        else:
            raise ValueError

    def _on_end(self, attempt: Attempt, fields: list[bytes], now: float) -> None:
        _, status, at, microseconds, result, why = fields
        code = int(status) & 255
        finished = max(self.started, min(int(at) / 1e6, now))
        ending = Ending(
            attempt.run,
            "failed" if code else "succeeded",
            self.started,
            finished,
            code,
            int(microseconds) / 1e6,
            None,
            self.secrets.json(result) if result else None,
            (self.secrets.reason(why) or endings.exit_reason(code)) if code else None,
            self.output.end_run() if self.output.unflushed else None,
        )
        self._log_start()
        self._events.append((finished, attempt.run, endings.end_line(ending)))
        self._ended.append(ending)
        self.has_served = True
        self.current, self.started = None, finished

    def _end_batch(self) -> None:
        self.current, self._in_batch = None, False
        self._hand_back()
        self._stops.clear()
        self.attempts = self.attempts[:1]  # an idle worker need not keep the batch's data
        self.set_alarm(None)
        self.withdraw()

    def _on_progress(self, attempt: Attempt, value: bytes) -> None:
        if not self._progress:
            self.host.loop.later(_PROGRESS_SECONDS, self._tell_progress)
        self._progress = (attempt, value)

    def _tell_progress(self) -> None:
        if self._progress and self._progress[0] is self.current:
            attempt, value = self._progress
            if text := self.secrets.json(value):
                self.host.owner.progressed(attempt.run, text)
        self._progress = None


def _marshalled(value: object) -> bytes:
    return marshal.dumps(value, _MARSHAL_VERSION)  # type: ignore[arg-type]
