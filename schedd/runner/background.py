"""Work that would hold up the runner's loop, done in a fork of the runner."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

from schedd.runner.loop import Loop
from schedd.system import processes

_CHUNK = 1 << 16


def run_in_fork(
    loop: Loop, work: Callable[[], Iterable[bytes]], done: Callable[[bytearray], None]
) -> None:
    """Call `work` in a fork, and then `done` here with its output. Raises OSError.

    The output is cut short if `work` raises or the fork is killed.
    """
    reading, writing = os.pipe()
    try:
        if os.fork() == 0:
            _work_and_exit(work, writing)
    except OSError:
        os.close(reading)
        raise
    finally:
        os.close(writing)
    output = bytearray()

    def read() -> None:
        with suppress(BlockingIOError):
            if chunk := os.read(reading, _CHUNK):
                output.extend(chunk)
            else:
                loop.unwatch(reading)
                os.close(reading)
                done(output)

    os.set_blocking(reading, False)
    loop.watch(reading, read)


def _work_and_exit(work: Callable[[], Iterable[bytes]], writing: int) -> NoReturn:
    try:
        os.dup2(writing, 1)
        # At once: while this copy holds the runner's ends, nobody sees them close.
        os.closerange(3, processes.own_descriptor_bound())
        with open(1, "wb") as pipe:
            pipe.writelines(work())
    finally:
        os._exit(0)
