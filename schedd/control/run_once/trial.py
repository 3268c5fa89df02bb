"""One flow of a file of steps for `run-once`: the daemon's engine, on a database in memory."""

import json
import os
import resource
import selectors
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control.run_once import trial_attempt
from schedd.control.run_once.trial_attempt import Child, TrialSetup
from schedd.engine.actions import Request, StartRuns
from schedd.engine.api import Engine
from schedd.engine.events import RunsEnded
from schedd.errors import ScheddError
from schedd.launch.accounts import Account
from schedd.model import Flow, RunRecord, Step
from schedd.runner.host import STOP_SIGNALS
from schedd.runner.protocol import Attempt, AttemptResult, FlowPaths
from schedd.store.database import Database
from schedd.store.runs import RunStore

# Jobs see ids from here on: each its own, as in the daemon, and none that a real run has.
_FIRST_ID = 9_000_000_000
_MOST_AT_ONCE = 200  # each attempt costs a copy of this process
_LONGEST_SLEEP = 3600
_CHUNK = 1 << 16


class Observer(Protocol):
    """Is told how the trial goes, and answers its approvals."""

    def output(self, run: RunRecord, stream: str, data: bytes) -> None:
        """Empty `data` is the end of the stream."""

    def attempt_ended(self, run: RunRecord, result: AttemptResult) -> None: ...
    def review(self, trial: "Trial", awaiting_approval: list[RunRecord]) -> None:
        """Called whenever the engine has done what is due."""


class Summary(NamedTuple):
    run: RunRecord  # that of the flow as a whole
    steps: list[Step]
    seconds: dict[str, float]  # for each step that started, from its first start to its last end
    signal: int | None  # that interrupted it


@dataclass
class _Attempt:
    run: RunRecord
    child: Child
    answer: bytearray = field(default_factory=bytearray)


class Trial:
    """Runs one flow to its end, with a fork for each attempt in place of a runner."""

    def __init__(
        self,
        setup: TrialSetup,
        jobs: Sequence[Job],
        accounts: Mapping[str, Account],
        observer: Observer,
    ) -> None:
        """`jobs` are a head and its steps, and `accounts` those of the steps that are enabled."""
        self._setup, self._jobs, self._accounts, self._observer = setup, jobs, accounts, observer
        self._selector = selectors.PollSelector()  # an epoll would be shared with the forks
        self._store = RunStore(Database.in_memory())
        self._engine = Engine(self._store, _limited(setup.settings), (), *_times())
        self._attempts: dict[int, _Attempt] = {}
        self._paths: dict[str, FlowPaths] = {}
        self._spans: dict[str, tuple[float, float]] = {}
        self._first = 0
        self._ended: RunRecord | None = None
        self._signal: int | None = None

    def run(self, slot: int | None, data: str | None) -> Summary:
        engine, store, (head, *steps) = self._engine, self._store, self._jobs
        with closing(store.database), self._catching_signals():
            engine.subscribe(RunsEnded, self._on_ended)
            engine.define(_changed(head, enabled=True, depends_on=[]))
            for step in steps:
                engine.define(_changed(step, retries=0))
            engine.relate([job.name for job in self._jobs], ())
            engine.pause(head.name, "run-once")  # so that its schedule starts no other flow
            self._first = engine.submit(Request(head.name, "manual", as_of=slot), [data]).id
            try:
                self._turn()
                while not self._ended:
                    self._wait()
                    self._turn()
            finally:
                self._signal_attempts(signal.SIGTERM)  # only an error leaves any
            found = {step.job: step for step in store.flows.steps(self._first)}
        seconds = {name: end - start for name, (start, end) in self._spans.items()}
        ended = [found[name] for name in head.steps if name in found]
        return Summary(self._ended, ended, seconds, self._signal)

    @property
    def is_interrupted(self) -> bool:
        return self._signal is not None

    def approve(self, run: RunRecord) -> None:
        self._engine.approve(run)

    def refuse(self, run: RunRecord, reason: str) -> None:
        self._engine.cancel_run(run, reason)

    def watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def unwatch(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def _turn(self) -> None:
        engine = self._engine
        engine.advance(*_times())
        engine.tick()
        self._observer.review(self, self._store.flows.awaiting_approval(self._first))
        self._store.commit()
        engine.take_notices()
        # The only orders are those to stop, and `_interrupt` has seen to them.
        for action in engine.take_actions():
            for run in action.runs if isinstance(action, StartRuns) else ():
                self._start(run)

    def _wait(self) -> None:
        patience = min(self._engine.deadline() - time.time(), _LONGEST_SLEEP)
        ready = self._selector.select(max(0, patience))
        self._engine.advance(*_times())
        for key, _ in ready:
            if key.fd in self._selector.get_map():
                key.data()

    def _start(self, run: RunRecord) -> None:
        job, account = self._engine.job(run.job), self._accounts[run.job]
        assert job is not None
        slot, previous_slot, flow = self._engine.context(job, run)
        assert flow is not None
        data = job.data_of(run.data)
        try:
            paths = self._paths.get(job.name) or self._make_paths(flow, job.name, account)
            attempt = Attempt(_FIRST_ID + run.id, run.attempt, slot, data, previous_slot, paths)
            pipes = [pipe for it in self._attempts.values() for pipe in it.child.pipes.values()]
            child = trial_attempt.fork(self._setup, job, account, attempt, pipes)
        except (ScheddError, OSError) as error:
            return self._end(run, trial_attempt.not_started(run.id, f"cannot start: {error}"))
        self._attempts[run.id] = _Attempt(run, child)
        for stream, descriptor in child.pipes.items():
            self.watch(descriptor, partial(self._read, self._attempts[run.id], stream))

    def _make_paths(self, flow: Flow, step: str, account: Account) -> FlowPaths:
        spool, uids = self._setup.spool, {it.uid for it in self._accounts.values()}
        scratch = spool.scratch(flow.folder, account, uids)
        inputs = spool.inputs_now(flow.folder, step, account, self._engine.inputs(flow, step))
        self._paths[step] = FlowPaths(str(_FIRST_ID + flow.id), scratch, inputs)
        return self._paths[step]

    def _read(self, attempt: _Attempt, stream: str) -> None:
        run, (pid, pipes) = attempt.run, attempt.child
        data = os.read(pipes[stream], _CHUNK)
        if stream == "result":
            attempt.answer += data
        else:
            self._observer.output(run, stream, data)
        if not data:
            self.unwatch(pipes[stream])
            os.close(pipes.pop(stream))
        if not pipes:
            os.waitpid(pid, 0)
            del self._attempts[run.id]
            reason = "the process that looked after it was ended"
            result = AttemptResult(run.id, "stopped", None, time.time(), reason=reason)
            with suppress(ValueError):
                result = AttemptResult(*json.loads(attempt.answer))._replace(run=run.id)
            self._end(run, result)

    def _end(self, run: RunRecord, result: AttemptResult) -> None:
        if result.started:
            start, end = self._spans.get(run.job, (result.started, result.finished))
            self._spans[run.job] = min(start, result.started), max(end, result.finished)
        self._observer.attempt_ended(run, result)
        self._engine.ended([result])

    def _on_ended(self, event: RunsEnded) -> None:
        if event.runs[0].id == self._first:
            self._ended = event.runs[0]

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        with ExitStack() as stack:
            reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            stack.callback(os.close, reading)
            stack.callback(os.close, writing)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writing))
            for number in STOP_SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: None))
            self.watch(reading, lambda: self._interrupt(os.read(reading, 1)[0]))
            yield

    def _interrupt(self, number: int) -> None:
        if self._signal is None:
            self._signal = number
            # The second cancel is for the steps with when = "always".
            for _ in range(2):
                if run := self._store.get(self._first):
                    self._engine.cancel_run(run, f"interrupted by {signal.Signals(number).name}")
            self._engine.advance_flows()
        self._signal_attempts(number)

    def _signal_attempts(self, number: int) -> None:
        for attempt in self._attempts.values():
            os.kill(attempt.child.pid, number)


def _times() -> tuple[float, float]:
    return time.time(), time.monotonic()


def _changed(job: Job, **values: object) -> Job:
    return Job(job.name, job.path, job.values | values)


def _limited(settings: Settings) -> Settings:
    """The settings, with no more runs at once than this process has descriptors for."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    most = min(settings.max_running, _MOST_AT_ONCE, max(1, descriptors // 4 - 8))
    return Settings(settings.values | {"max_running": most})
