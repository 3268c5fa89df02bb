"""The runner's process: takes a daemon's orders, and keeps the journal and the logs."""

import gc
import os
import socket
import sys
from functools import partial
from typing import Any

from schedd.runner.cgroups import Cgroups
from schedd.runner.deadlines import Deadlines
from schedd.runner.gates import Gates
from schedd.runner.host import Host, Stop
from schedd.runner.journal import Gate, Journal, journal_path
from schedd.runner.logwrite import Logs
from schedd.runner.loop import Alarm, Loop
from schedd.runner.output import Sink
from schedd.runner.protocol import Attempt, AttemptResult, Spec, Start, scope_name
from schedd.system import processes, sockets
from schedd.system.shortage import allow_all_descriptors
from schedd.system.wire import Connection

_JOURNAL_RETRY_SECONDS = 2
_MOST_ERRORS = 100
# A start is reported this late, so that a short attempt costs the daemon one commit and not two.
_START_REPORT_DELAY = 0.02
_attempt = partial(tuple.__new__, Attempt)  # twice as quick as `_make`


def main(folder: str, runner_id: str, listener: str) -> None:
    if os.fork():  # tells whoever started this that it has begun
        os._exit(0)
    os.setsid()
    os.umask(0o027)
    allow_all_descriptors()
    server = Server(folder, runner_id, socket.socket(fileno=int(listener)))
    gc.freeze()
    server.serve()


class Server:
    def __init__(self, folder: str, runner_id: str, listener: socket.socket) -> None:
        self._loop = Loop()
        self._host = Host(self._loop, Cgroups(scope_name(runner_id)), self, folder)
        self._gates = Gates(self._host)
        self._deadlines = Deadlines(self._loop, self._stop)
        self._logs = Logs(self._loop, self._on_log_fault, os.stat(folder).st_dev)
        self._journal = Journal(journal_path(folder, runner_id))
        self._journal_retry: Alarm | None = None
        self._listener = listener
        self._connection: Connection | None = None
        self._awaits_writable = False
        self._retired = False
        self._shutting_down = False
        self._starts: list[Start] = []
        self._held_starts: dict[int, Alarm] = {}  # by run
        self._results: list[AttemptResult] = []
        self._progress: dict[int, str] = {}  # the latest of each run that is still going
        self._unsent_progress: dict[int, str] = {}
        self._log_fault: str | None = None
        self._sent_fault: str | None = None
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), self._accept)

    def serve(self) -> None:
        errors = 0
        while not self._is_done():
            try:
                self._loop.turn()
                self._loop.before_action()
            except Exception as error:
                # Dying would cost every running job its output, timeout and exit status.
                if (errors := errors + 1) > _MOST_ERRORS:
                    raise
                sys.excepthook(type(error), error, error.__traceback__)
            self._report()

    def _is_done(self) -> bool:
        host = self._host
        if not self._retired or host.running or self._gates.by_run or self._logs.is_busy:
            return False
        if self._shutting_down:
            return not host.children
        # Results that are only in memory are waited for, unless the folder itself has gone.
        error = self._journal.error
        if error and not isinstance(error, FileNotFoundError) and self._journal.snapshot().ended:
            return False
        return not host.outputs and not host.has_children()

    # The connection

    def _accept(self) -> None:
        try:
            accepted, _ = self._listener.accept()
        except OSError:
            return
        if sockets.peer_uid(accepted) != os.geteuid():
            return accepted.close()
        self._disconnect()
        self._report()
        self._connection = Connection(accepted)
        self._connection.put(("snapshot", self._journal.snapshot()))
        self._unsent_progress = self._progress.copy()
        self._sent_fault = None
        self._awaits_writable = False
        self._loop.watch(accepted.fileno(), self.read_orders)

    def _disconnect(self) -> None:
        if self._connection:
            self._loop.unwatch(self._connection.fileno())
            self._connection.close()
            self._connection = None
            self._retire("the daemon went away")

    def _retire(self, reason: str) -> None:
        self._retired = True
        self._gates.pool.retire_all()
        self._gates.abort(self._gates.by_run, "unstarted", reason)
        wanted = (process.spec.get("log_to", ()) for process in self._host.running.values())
        if not any("stdout" in places for places in (self._logs.forwarders, *wanted)):
            # Whoever reads the daemon's stdout is not to wait for the end of every job.
            with open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), 1)

    def read_orders(self) -> None:
        if connection := self._connection:
            try:
                for kind, payload in connection.take():
                    self._handle_order(kind, payload)
            except (ValueError, TypeError, KeyError):
                connection.at_end = True  # a garbled daemon must not cost the running jobs
            if connection.at_end:
                self._disconnect()

    def _handle_order(self, kind: str, payload: Any) -> None:
        if kind == "launch":
            self._launch(payload["at"], payload["spec"], [*map(_attempt, payload["attempts"])])
        elif kind == "disarm":
            self._gates.abort(payload, "unstarted", None)
        elif kind == "stop":
            self._stop(payload[0], Stop("stopped", payload[1]))
        elif kind == "stored":
            self._journal.stored(payload)
        elif kind == "deadline":
            runs, at, reason = payload
            for run in runs:
                if holder := self._host.running.get(run) or self._gates.by_run.get(run):
                    self._deadlines.set(run, at, holder.spec["kill_after"], reason)
        elif kind == "retire":
            self._gates.pool.retire(payload)

    def _launch(self, at: float | None, spec: Spec, attempts: list[Attempt]) -> None:
        self._gates.add(at, spec, attempts)
        if self._retired:
            self._retire("the runner takes no more work")

    def _stop(self, runs: list[int], stop: Stop) -> None:
        self._gates.abort(runs, stop.outcome, stop.reason)
        for run in runs:
            if execution := self._host.running.get(run):
                execution.stop(run, stop)

    def _report(self) -> None:
        """Journal and send all that has happened in this turn, in one write."""
        line = b""
        if self._results:
            runs = [result.run for result in self._results]
            self._deadlines.forget(runs)
            for run in self._progress.keys() & runs if self._progress else ():
                del self._progress[run]
                self._unsent_progress.pop(run, None)
            for run in self._held_starts.keys() & runs if self._held_starts else ():
                self._held_starts.pop(run).cancel()
            if self._starts:
                ended = set(runs)
                self._starts = [start for start in self._starts if start.run not in ended]
            line = self._journal.ended(self._results)
            self._results = []
        self._journal.compact()
        fault = self._gates.shortage or self._log_fault
        if error := self._journal.error:
            fault = _journal_fault(error)
            if not self._journal_retry:
                self._journal_retry = self._loop.later(_JOURNAL_RETRY_SECONDS, self._retry_journal)
        starts, self._starts = self._starts, []
        if not (connection := self._connection):
            return
        if starts:
            connection.put(("started", starts))
        if fault != self._sent_fault:
            self._sent_fault = fault
            connection.put(("fault", fault))
        if self._unsent_progress and connection.flush():  # a slow daemon gets only the latest
            connection.put(("progress", list(self._unsent_progress.items())))
            self._unsent_progress.clear()
        connection.unsent += line
        if connection.flush() == self._awaits_writable:
            self._awaits_writable = not self._awaits_writable
            self._loop.watch(connection.fileno(), self.read_orders, writing=self._awaits_writable)

    def _retry_journal(self) -> None:
        self._journal_retry = None
        self._journal.rewrite()

    def _on_log_fault(self, fault: str | None) -> None:
        self._log_fault = fault

    # As the owner of the host

    def sink(self, spec: Spec) -> Sink:
        return self._logs.sink(spec)

    def opening(self, at: float, gates: list[Gate]) -> str | None:
        self._journal.opening(at, gates)
        return _journal_fault(self._journal.error) if self._journal.error else None

    def started(self, start: Start) -> None:
        def release() -> None:
            del self._held_starts[start.run]
            self._starts.append(start)

        if start.is_condition:
            self._starts.append(start)
        elif start.run not in self._held_starts:
            self._held_starts[start.run] = self._loop.later(_START_REPORT_DELAY, release)

    def progressed(self, run: int, value: str) -> None:
        self._progress[run] = self._unsent_progress[run] = value

    def ended(self, results: list[AttemptResult]) -> None:
        self._results += results

    def start_again(self, spec: Spec, attempts: list[Attempt]) -> None:
        self._launch(None, spec, attempts)

    def condition_passed(self, spec: Spec, attempt: Attempt) -> None:
        """Launch the job. It runs even with no daemon, but then no worker is kept afterwards."""
        if self._retired:
            spec.pop("warm", None)
            spec.pop("forks", None)
        self._gates.add(None, spec, [attempt])

    def signalled(self, number: int, sender: int) -> None:
        # systemd signals every process in a scope, and to many programs a second TERM means KILL.
        by_systemd = self._host.cgroups.in_scope and processes.name_of(sender) == "systemd"
        reason = "the system is shutting down" if by_systemd else "the runner was told to stop"
        self._shutting_down = True
        self._retire(reason)
        self._stop(list(self._host.running), Stop("stopped", reason, has_term=by_systemd))


def _journal_fault(error: OSError) -> str:
    return f"cannot write the runner's journal, so nothing can start: {error}"
