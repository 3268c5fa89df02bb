"""Launches that have not begun: arming them, and opening their gates on time."""

import heapq
import itertools
import os
import time
from collections import deque
from collections.abc import Iterable
from functools import partial

from schedd.runner import reasons, sandbox
from schedd.runner.cgroups import LimitError
from schedd.runner.command import command_for
from schedd.runner.condition import condition_spec
from schedd.runner.host import Host
from schedd.runner.masking import Secrets, one_line
from schedd.runner.pool import Gated, Pool
from schedd.runner.protocol import Attempt, AttemptResult, Outcome, Spec
from schedd.runner.shared import Share
from schedd.runner.spawn import without_waiting
from schedd.runner.worker import Worker
from schedd.system.files import signature
from schedd.system.shortage import RETRY_SECONDS, is_shortage, spare_memory
from schedd.system.timer import WallTimer

_MOST_LATE = 10  # seconds; after that the daemon decides whether the slot is still wanted
_QUIET_SECONDS = 0.002  # no other work is begun this close to a gate
_SPIN = 0.0003  # this close to a gate, the runner spins instead of sleeping
_PAUSE = 0.001  # after opening gates it leaves the CPU to the jobs for this long,
_PAUSE_A_GATE = 0.00015  # and this much more for each
_LONGEST_PAUSE = 0.15
_EXIT_DELAY_A_GATE = 0.0005  # a fresh worker puts off its exit by this much for each other gate
_LONGEST_EXIT_DELAY = 0.25
# An interpreter that waits costs 4 MB, where a shell costs 100 kB. So many of them may always wait,
_LARGE_ALWAYS = 128
_SPARE_BYTES_A_LARGE = 32 << 20  # and more while they take only an eighth of the spare memory


class _Launch:
    __slots__ = ("ahead", "at", "attempts", "execution", "spec")

    def __init__(self, at: float, spec: Spec, attempts: list[Attempt]) -> None:
        self.at = at  # 0 is now
        self.spec = spec
        self.attempts = attempts  # none once it has been opened or aborted
        self.execution: Gated | None = None
        self.ahead = False


class _Queue:
    """Launches in the order in which they are due."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, _Launch]] = []
        self._order = itertools.count()

    def push(self, launch: _Launch) -> None:
        heapq.heappush(self._heap, (launch.at, next(self._order), launch))

    def pop(self) -> _Launch:
        return heapq.heappop(self._heap)[2]

    def next_at(self) -> float:
        while self._heap and not self._heap[0][2].attempts:
            self.pop()
        return self._heap[0][0] if self._heap else float("inf")


class Gates:
    def __init__(self, host: Host) -> None:
        self.by_run: dict[int, _Launch] = {}
        self.pool = Pool(host)
        self.shortage: str | None = None  # why launches that are due must wait
        self._host = host
        self._delayed: dict[str, deque[_Launch]] = {}  # by job, in the order of their turns
        self._unarmed = _Queue()
        self._armed = _Queue()
        self._large: set[_Launch] = set()
        self._arming = False
        self._work_until = 0.0
        self._timer = WallTimer()
        self._timer_at: float | None = None
        host.loop.watch(self._timer.fileno(), self._on_timer)
        host.loop.before_action = self._open_when_due

    def add(self, at: float | None, spec: Spec, attempts: list[Attempt]) -> None:
        runs, left = [attempt.run for attempt in attempts], set()
        if "sandbox" in spec and attempts:
            spec, fitting = sandbox.for_one_flow(spec, attempts)
            left = set(runs) - {attempt.run for attempt in fitting}
        launch = _Launch(at or 0, condition_spec(spec) if "only_if" in spec else spec, attempts)
        self.by_run.update(dict.fromkeys(runs, launch))
        if left:
            self.abort(left, "unstarted", None)
        self._arm_soon(launch)

    def abort(self, runs: Iterable[int], outcome: Outcome, reason: str | None) -> None:
        """End those of `runs` whose gates are still shut."""
        aborted = {run: self.by_run.pop(run) for run in list(runs) if run in self.by_run}
        for launch in set(aborted.values()):
            launch.attempts = [item for item in launch.attempts if item.run not in aborted]
            if launch.execution and launch.attempts:
                launch.execution.load(launch.spec, launch.attempts, launch.ahead)
            elif launch.execution:
                self._large.discard(launch)
                launch.execution.withdraw()
        if aborted:
            now, reason = time.time(), reason and one_line(reason)
            self._host.owner.ended(
                [AttemptResult(run, outcome, None, now, reason=reason) for run in aborted]
            )

    def close(self) -> None:
        self._timer.close()

    def _end_unstarted(self, launch: _Launch, reason: str | None) -> None:
        self.abort([attempt.run for attempt in launch.attempts], "unstarted", reason)

    def _arm_soon(self, launch: _Launch) -> None:
        self._unarmed.push(launch)
        if not self._arming:
            self._arming = True
            self._host.loop.soon(self._arm_next)

    def _arm_next(self) -> None:
        self._arming = self._unarmed.next_at() < float("inf")
        if self._arming:
            self._host.loop.soon(self._arm_next)
            launch = self._unarmed.pop()
            if not self._arm(launch, has_turn=not self._delayed):
                if not self._delayed:
                    self._host.loop.later(RETRY_SECONDS, self._arm_delayed)
                self._delayed.setdefault(launch.spec["job"], deque()).append(launch)
            self._open_when_due()
            self._set_timer()

    def _arm_delayed(self) -> None:
        """Try again with a launch that waits for descriptors or a process. Jobs take turns."""
        job, launches = next(iter(self._delayed.items()))
        launch = launches[0]
        if launch.at <= time.time():
            launch.at = 0  # it was due in time, so it is wanted however long it waits
        if launch.attempts and not self._arm(launch, has_turn=True):
            self._shut_down_idle_workers()
            self._host.loop.later(RETRY_SECONDS, self._arm_delayed)
            return
        launches.popleft()
        del self._delayed[job]
        if launches:
            self._delayed[job] = launches
        if self._delayed:
            self._host.loop.soon(self._arm_delayed)
        else:
            self.shortage = None
        self._open_when_due()
        self._set_timer()

    def _shut_down_idle_workers(self) -> None:
        for execution in self._host.children.values():
            if isinstance(execution, Worker) and execution.idle:
                execution.shut_down()

    def _arm(self, launch: _Launch, *, has_turn: bool) -> bool:
        """Returns False if the launch is due, and must wait for a shortage to pass.

        One that cannot be armed ahead waits with no process, and comes here again at its time.
        """
        launch.ahead = launch.at > time.time() + _SPIN
        spec = launch.spec if launch.ahead else without_waiting(launch.spec)
        if "forks" in spec and self.pool.awaits_fork(spec, partial(self._arm_soon, launch)):
            return True
        launch.execution = self.pool.existing(spec, launch.attempts)
        is_large = launch.ahead and not launch.execution and command_for(spec).holder != "shell"
        try:
            if not launch.execution and has_turn and (not is_large or self._may_add_large()):
                self._host.check_descriptors()
                launch.execution = self.pool.start(spec, launch.attempts)
            if isinstance(share := launch.execution, Share) and share.size < len(launch.attempts):
                self.add(launch.at, spec, launch.attempts[share.size :])
                launch.attempts = launch.attempts[: share.size]
            if launch.execution:
                launch.execution.load(spec, launch.attempts, launch.ahead)
                if is_large:
                    self._large.add(launch)
        except Exception as error:  # whatever the cause, the attempt must get its result
            if not (launch.ahead or is_shortage(error)):
                self._fail(launch, error)
                return True
            if not launch.ahead:
                self.shortage = f"runs are waiting, since no more processes can start: {error}"
        if not (launch.ahead or launch.execution):
            return False
        self._armed.push(launch)
        return True

    def _may_add_large(self) -> bool:
        waiting = len(self._large)
        return waiting < _LARGE_ALWAYS or waiting * _SPARE_BYTES_A_LARGE < spare_memory()

    def _fail(self, launch: _Launch, error: Exception) -> None:
        why = str(error) if isinstance(error, LimitError) else f"cannot start: {error}"
        why = f"only_if: {why}" if "then" in launch.spec else why
        reason = Secrets(launch.spec.get("masks", [])).reason(os.fsencode(why))
        run, now = launch.attempts.pop(0).run, time.time()
        del self.by_run[run]
        result = AttemptResult(run, "failed", now, now, 126, reason=reason)
        self._host.owner.sink(launch.spec).write_events([(now, run, reasons.end_line(result))])
        self._host.owner.ended([result])
        self._end_unstarted(launch, None)

    def _on_timer(self) -> None:
        self._check_clock()
        self._set_timer()

    def _set_timer(self) -> None:
        at = self._armed.next_at() - _QUIET_SECONDS
        if at != self._timer_at:
            self._timer_at = at
            self._timer.set(at)

    def _check_clock(self) -> None:
        was_set = self._timer.read()
        if was_set or self._timer_at != float("inf"):
            self._timer_at = None  # reading may have cleared it
        if was_set:
            timed = [run for run, launch in self.by_run.items() if launch.at]
            self.abort(timed, "unstarted", "the clock was set")

    def _open_when_due(self) -> None:
        """Open the gates that are due, and do nothing else shortly before or after."""
        remaining = self._armed.next_at() - time.time()
        if remaining > _QUIET_SECONDS:
            return
        began = time.monotonic()
        may_pause = began >= self._work_until
        pause_until = began + remaining if may_pause else began
        while True:
            to_gate = self._armed.next_at() - time.time() - _SPIN
            pause = pause_until - time.monotonic()
            if to_gate <= 0:
                if (opened := self._open_due()) and may_pause:
                    pause_until = max(
                        pause_until, time.monotonic() + _PAUSE + opened * _PAUSE_A_GATE
                    )
                    pause_until = min(pause_until, began + _LONGEST_PAUSE)
            elif pause > 0 and self._unarmed.next_at() > time.time():
                time.sleep(min(pause, to_gate))
            else:
                break
        if may_pause and pause_until > began:
            # However close the gates follow each other, the other work gets half of the time.
            self._work_until = 2 * time.monotonic() - began
        self._set_timer()

    def _open_due(self) -> int:
        """Returns how many gates were opened that had been armed ahead."""
        self._host.owner.read_orders()
        self._check_clock()
        now = time.time()
        at = max(now, min(self._armed.next_at(), now + _SPIN))
        due = []
        signatures: dict[str, str | None] = {}
        while self._armed.next_at() <= at:
            launch = self._armed.pop()
            if reason := self._reason_not_to_open(launch, now, signatures):
                self._end_unstarted(launch, reason)
            elif launch.execution and not launch.execution.gone:
                due.append((launch, launch.execution))
            else:
                self._arm_again(launch)
        if not due:
            return 0
        reason = self._host.owner.opening(at, [execution.gate() for _, execution in due])
        latest = max(launch.at for launch, _ in due)
        while 0 < (early := latest - time.time()) <= 2 * _SPIN:
            pass
        if reason or early > 0:
            for launch, _ in due:
                self._end_unstarted(launch, reason or "the clock was set")
            return 0
        return self._open(due)

    def _open(self, due: list[tuple[_Launch, Gated]]) -> int:
        opened = []
        exit_delay = min(_LONGEST_EXIT_DELAY, _EXIT_DELAY_A_GATE * (len(due) - 1))
        self._host.earliest_exit = time.monotonic() + exit_delay
        for launch, execution in due:
            try:
                execution.open()
            except BlockingIOError:
                pass
            except OSError:
                # If it was started just now, its own status says what is wrong.
                if launch.ahead or execution.has_served:
                    execution.kill_main()
                    self._arm_again(launch)
                    continue
            opened.append((launch, execution))
        for launch, execution in opened:
            execution.mark_running()
            for attempt in launch.attempts:
                del self.by_run[attempt.run]
            launch.attempts = []
            self._large.discard(launch)
        return sum(launch.ahead for launch, _ in opened)

    def _arm_again(self, launch: _Launch) -> None:
        launch.execution = None
        self._large.discard(launch)
        self._arm_soon(launch)

    def _reason_not_to_open(
        self, launch: _Launch, now: float, seen: dict[str, str | None]
    ) -> str | None:
        if launch.at and now - launch.at > _MOST_LATE:
            return f"the runner was more than {_MOST_LATE} seconds late"
        for path, expected in launch.spec.get("file_signatures", {}).items():
            if path not in seen:
                seen[path] = None if self._host.mounts.unsafe_mount(path) else signature(path)
            # A file that cannot be looked at is trusted only if it has just been read.
            if seen[path] != expected and (launch.at or seen[path] is not None):
                return f"{path} has changed"
        return None
