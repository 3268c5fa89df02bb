"""One attempt of a flow that `run-once` tries, in a process of its own.

That process does what `run-once` does for a single job, with pipes in place of the terminal. So
each attempt has its own hold, its own limits and its own tree of processes to stop.
"""

import json
import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import NamedTuple, NoReturn

from schedd.config.job import Job
from schedd.config.settings import Settings
from schedd.control.run_once.admission import NoCapacity, admit
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.launch.accounts import Account
from schedd.launch.blocking import Preparer
from schedd.launch.spool import Spool
from schedd.runner.foreground import run_here
from schedd.runner.host import STOP_SIGNALS
from schedd.runner.protocol import Attempt, AttemptResult

_HOLD_SECONDS = 0.5  # between two tries for capacity


class TrialSetup(NamedTuple):
    """What all the attempts of one trial share."""

    instance: Instance
    settings: Settings
    spool: Spool
    force: bool


class Child(NamedTuple):
    pid: int
    pipes: dict[str, int]  # "out", "err", and "result" for an AttemptResult in JSON


def fork(
    setup: TrialSetup, job: Job, account: Account, attempt: Attempt, unwanted: Iterable[int]
) -> Child:
    """Start the attempt. Its process closes the `unwanted` descriptors. Raises OSError."""
    with ExitStack() as ours, ExitStack() as theirs:
        reading, writing = {}, {}
        for name in ("out", "err", "result"):
            reading[name], writing[name] = os.pipe()
            ours.callback(os.close, reading[name])
            theirs.callback(os.close, writing[name])
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        theirs.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        if (pid := os.fork()) == 0:
            unwanted = [*unwanted, *reading.values()]
            _serve(lambda: _run(setup, job, account, attempt), writing, unwanted)
        ours.pop_all()
    return Child(pid, reading)


def not_started(run: int, reason: str) -> AttemptResult:
    now = time.time()
    return AttemptResult(run, "failed", now, now, 126, reason=reason)


def _serve(
    work: Callable[[], AttemptResult], pipes: dict[str, int], unwanted: list[int]
) -> NoReturn:
    """In the fork: do the work, write its result to the pipe, and exit."""
    try:
        os.setsid()  # Ctrl-C must reach it once, and that is from `run-once`
        signal.set_wakeup_fd(-1)
        os.dup2(pipes["out"], 1)
        os.dup2(pipes["err"], 2)
        for descriptor in (*unwanted, pipes["out"], pipes["err"]):
            os.close(descriptor)
        for number in STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        with open(pipes["result"], "w", encoding="utf-8") as file:
            json.dump(work(), file)
    except Exception as error:
        os.write(2, f"schedd: {error!r}\n".encode(errors="backslashreplace"))
    finally:
        os._exit(0)  # the cleanups on this stack are the parent's


def _run(setup: TrialSetup, job: Job, account: Account, attempt: Attempt) -> AttemptResult:
    with ExitStack() as stack:
        hold = _wait_for_hold(stack, setup, job)
        try:
            with Preparer(setup.instance) as preparer:
                spec = preparer.spec(job, account)
        except ScheddError as error:
            return not_started(attempt.run, str(error))
        setup.spool.give_result_folder(spec, account)
        return run_here(spec, attempt, hold)


def _wait_for_hold(stack: ExitStack, setup: TrialSetup, job: Job) -> int | None:
    """Wait for capacity, as a step would in the daemon. None if the state cannot be used."""
    told, parent = "", os.getppid()
    with suppress(OSError):  # `run-once` has said that it cannot use the state
        while True:
            try:
                hold = admit(setup.instance, job, setup.settings, force=setup.force)
                return stack.enter_context(hold)
            except NoCapacity as refusal:
                if refusal.obstacle != told:
                    told = refusal.obstacle
                    os.write(2, f"schedd: waiting for {told}\n".encode(errors="replace"))
            time.sleep(_HOLD_SECONDS)
            if os.getppid() != parent:  # `run-once` was killed, so nobody wants this any more
                raise SystemExit
    return None
