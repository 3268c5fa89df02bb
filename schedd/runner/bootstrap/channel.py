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
UNFIT = b"!"
SNOOZE = "schedd.errors.Snooze"
SNOOZED = SNOOZE.encode() + b"\t"  # in place of a failure, and before the seconds
CANNOT_RUN = b"schedd.errors.CannotRun\t"  # a failure that says nothing about the worker

_whose: Callable[[], int] | None = None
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
                ring()
                sleep(0.0005)


def ring() -> None:
    write(CHANNEL, b"\n")


def tell(line: bytes, *, urgent: bool = False) -> None:
    """Report what a run does not depend on."""
    try:
        report(line)
        if urgent:
            ring()
    except OSError:  # the job has closed the descriptor, or the runner has died
        pass


def as_field(text: str) -> bytes:
    return text.encode(errors="backslashreplace")[:LONGEST_TEXT].replace(b"\n", b"\0")


def attribute_notes(whose: Callable[[], int]) -> None:
    global _whose
    _whose = whose


def note(text: str) -> None:
    tell(b"note\t%s%s\n" % (b"%d\t" % _whose() if _whose else b"", as_field(text)))


def leave(status: int, result: bytes, failure: bytes) -> NoReturn:
    tell(b"exit\t%d\t0\t0\t%s\t%s\n" % (status, result, failure))
    raise SystemExit(status)


def leave_stale() -> NoReturn:
    tell(b"stale\n", urgent=True)
    raise SystemExit
