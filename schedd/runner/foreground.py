"""One attempt in the calling process, with the runner's own launch code."""

import json
import os
import select
import signal
from contextlib import suppress

from schedd.runner.cgroups import Cgroups, limits_of
from schedd.runner.gates import Gates
from schedd.runner.host import STOP_SIGNALS, Host, Stop
from schedd.runner.journal import Gate
from schedd.runner.loop import Loop
from schedd.runner.output import Event, Sink
from schedd.runner.protocol import Attempt, AttemptResult, Spec, Start
from schedd.runner.reasons import NOTE
from schedd.system import kernel, processes, scope


def run_here(spec: Spec, attempt: Attempt, hold: int | None = None) -> AttemptResult:
    """Run the job, and stream its output to this process's own. INT, TERM and HUP stop its tree.

    The job's process is named in the open file `hold` before it begins.
    """
    spec = spec.copy()
    if "per_worker" not in spec:  # whose threads and shared environment a trial must meet too
        spec.pop("warm", None)
    spec.pop("forks", None)
    attempt = Attempt(*json.loads(json.dumps(attempt)))  # plain values, as a runner is sent
    in_scope = _run_in_scope(spec, attempt, hold) if limits_of(spec) else None
    return in_scope or _Foreground(None, hold).run(spec, attempt)


def write_fully(stream: str, data: bytes) -> None:
    """Write to this process's "out" or "err"."""
    descriptor = 1 if stream == "out" else 2
    with suppress(OSError):  # whoever was reading has left; the job goes on
        while data:
            select.select([], [descriptor], [])
            data = data[os.write(descriptor, data) :]


def _add_to_hold(hold: int | None, process: processes.Identity) -> None:
    if hold is not None:
        with suppress(OSError):  # a full disk: the hold then lasts as long as `run-once` does
            os.write(hold, f"{json.dumps(process)}\n".encode())


def _run_in_scope(spec: Spec, attempt: Attempt, hold: int | None) -> AttemptResult | None:
    """Run the attempt in a new process that has a scope, as limits need. None if none is given."""
    import subprocess

    unit = f"schedd-run-once-{os.urandom(6).hex()}.scope"
    if not (in_scope := scope.scope_command(unit)):
        return None
    with open(kernel.memfd_create(b"attempt"), "w+", encoding="utf-8") as file:
        json.dump([spec, attempt, hold], file)
        file.seek(0)
        command = in_scope + scope.python_command(__name__, unit)
        process = subprocess.Popen(
            command,
            stdin=file,
            env=scope.environment(),
            start_new_session=True,
            pass_fds=[] if hold is None else [hold],
        )
        _add_to_hold(hold, processes.identity(process.pid))
        handlers = {n: signal.signal(n, lambda n, _: process.send_signal(n)) for n in STOP_SIGNALS}
        process.wait()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        file.seek(0)
        answer = file.read().partition("\n")[2]
    return AttemptResult(*json.loads(answer)) if answer else None


def main(unit: str) -> None:
    """Inside the scope. The attempt is in the file on stdin, and its result is added to it."""
    with open(0, "r+", encoding="utf-8", closefd=False) as file:
        spec, attempt, hold = json.load(file)
        result = _Foreground(unit, hold).run(spec, Attempt(*attempt))
        file.write(f"\n{json.dumps(result)}")


class _Foreground:
    """Both the host's owner and the job's sink."""

    def __init__(self, unit: str | None, hold: int | None) -> None:
        self._hold = hold
        self._loop = Loop()
        self._host = Host(self._loop, Cgroups(unit), self)
        self._gates = Gates(self._host)
        self._result: AttemptResult | None = None
        self._interrupted = False

    def run(self, spec: Spec, attempt: Attempt) -> AttemptResult:
        try:
            self._gates.add(None, spec, [attempt])
            while not self._result:
                self._loop.turn()
            self._gates.pool.retire_all()
            while "per_worker" in spec and self._host.children:
                self._loop.turn()
            return self._result
        finally:
            for output in list(self._host.outputs):
                output.close()
            self._gates.close()
            self._host.close()
            self._loop.close()

    def signalled(self, number: int, sender: int) -> None:
        reason = f"interrupted by {signal.Signals(number).name}"
        stop = Stop("stopped", reason, grace=0 if self._interrupted else None)
        self._interrupted = number == signal.SIGINT  # a second Ctrl-C does not wait
        self._gates.abort(self._gates.by_run, "stopped", reason)
        for run, execution in list(self._host.running.items()):
            execution.stop(run, stop)

    def opening(self, at: float, gates: list[Gate]) -> None:
        for _job, _lock, pid, pid_start, *_ in gates:
            _add_to_hold(self._hold, (pid, pid_start))

    def ended(self, results: list[AttemptResult]) -> None:
        self._result = results[0]

    def start_again(self, spec: Spec, attempts: list[Attempt]) -> None:
        self._gates.add(None, spec, attempts)

    def condition_passed(self, spec: Spec, attempt: Attempt) -> None:
        self._gates.add(None, spec, [attempt])

    def sink(self, spec: Spec) -> Sink:
        return self

    def write(self, run: int, stream: str, data: bytes) -> None:
        write_fully(stream, data)

    def write_events(self, events: list[Event]) -> None:
        for _, run, text in events:
            if text.startswith(NOTE):
                self.write(run, "err", f"schedd: {text}\n".encode())

    # These have no work without a daemon, a journal or a log.

    def flush(self) -> None: ...
    def read_orders(self) -> None: ...
    def started(self, start: Start) -> None: ...
    def progressed(self, run: int, value: str) -> None: ...
