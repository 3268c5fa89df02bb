"""The worker's end of its two descriptors: orders come in, and reports go out."""

from __future__ import annotations

import marshal
from _thread import RLock
from os import set_blocking, set_inheritable, write
from time import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO, NoReturn

    Flow = list[str]  # id, scratch folder, inputs file
    # run, number, slot, data, previous slot, flow
    Attempt = tuple[int, int, str, str | None, str, Flow | None]
    Exit = tuple[int, bytes, bytes]  # exit status, result, failure

CHANNEL, REPORTS, TEMPLATE = 3, 4, 5
LARGEST_RESULT = 1 << 20
LARGEST_PROGRESS = 4000
LONGEST_TEXT = 8000
INVALID_RESULT = b"!"
SNOOZE = "schedd.errors.Snooze"
SNOOZED = SNOOZE.encode() + b"\t"  # in place of a failure, and before the seconds
CANNOT_RUN = b"schedd.errors.CannotRun\t"  # a failure that says nothing about the worker

_current_run: Callable[[], int] | None = None
_writing = RLock()  # a job's threads may report progress while a long result is written


def take_descriptors() -> None:
    set_inheritable(CHANNEL, False)
    set_inheritable(REPORTS, False)
    set_blocking(REPORTS, False)


def next_batch(orders: BinaryIO) -> tuple[list[Attempt], int, float]:
    """Wait for attempts, the number of failures in a row that ends them, and a monotonic time.

    For a warm worker that is the batch's deadline, and for a fresh one its earliest exit.
    """
    try:
        attempts, failure_limit = marshal.loads(marshal.load(orders))
        return attempts, failure_limit, marshal.load(orders)
    except (EOFError, OSError):
        raise SystemExit from None


def next_order(orders: BinaryIO) -> Any:
    """For a worker with several runs: attempts to begin, a run to stop, or None at the end."""
    try:
        return marshal.loads(marshal.load(orders))
    except (EOFError, OSError):
        return None


def report(line: bytes) -> None:
    with _writing:
        while line:
            try:
                line = line[write(REPORTS, line) :]
            except BlockingIOError:
                wake_runner()
                sleep(0.0005)


def wake_runner() -> None:
    write(CHANNEL, b"\n")


def try_report(line: bytes, *, wake: bool = False) -> None:
    """Report, ignoring errors. With `wake`, the runner reads it at once."""
    try:
        report(line)
        if wake:
            wake_runner()
    except OSError:  # the job has closed the descriptor, or the runner has died
        pass


def as_field(text: str) -> bytes:
    return text.encode(errors="backslashreplace")[:LONGEST_TEXT].replace(b"\n", b"\0")


def set_run_getter(current_run: Callable[[], int]) -> None:
    global _current_run
    _current_run = current_run


def note(text: str) -> None:
    try_report(
        b"note\t%s%s\n" % (b"%d\t" % _current_run() if _current_run else b"", as_field(text))
    )


def report_exit(status: int, result: bytes, failure: bytes) -> NoReturn:
    try_report(b"exit\t%d\t0\t0\t%s\t%s\n" % (status, result, failure))
    raise SystemExit(status)


def exit_stale() -> NoReturn:
    try_report(b"stale\n", wake=True)
    raise SystemExit
