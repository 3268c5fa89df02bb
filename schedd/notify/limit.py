"""A limit on a whole request. A socket's timeout starts again with each byte that arrives."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from schedd.errors import ScheddError


class _Expired(BaseException):
    """Not an Exception, which a library would catch."""


def _expire(*_: object) -> None:
    raise _Expired


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Interrupt the block with a ScheddError after this long. For the main thread only."""
    handler = signal.signal(signal.SIGALRM, _expire)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except _Expired:
        raise ScheddError("the server did not answer in time") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
