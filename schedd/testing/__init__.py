"""Testing code that enqueues or is run by schedd, with no daemon and on any system."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from schedd.client import STAND_INS
from schedd.testing.link import CapturedLink
from schedd.testing.queue import CapturedRun, Queue
from schedd.testing.runs import FakeRun, make_run

__all__ = ["CapturedRun", "FakeRun", "Queue", "capture", "make_run"]


@contextmanager
def capture(entrypoints: Mapping[str, Callable[..., object]] | None = None) -> Iterator[Queue]:
    """Keep what any thread of this process enqueues in a queue of its own.

    `entrypoints` gives the functions of jobs that have no tasks, so that those can be run too.
    """
    queue = Queue(entrypoints or {})
    stand_in = partial(CapturedLink, queue)
    STAND_INS.append(stand_in)
    try:
        yield queue
    finally:
        STAND_INS.remove(stand_in)
