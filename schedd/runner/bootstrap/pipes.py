"""Keeping in step with the runner's reading of the output pipes."""

from __future__ import annotations

from fcntl import ioctl
from termios import FIONREAD
from time import monotonic, sleep

_DRAIN_SECONDS = 5


def await_reading(pipes: tuple[int, int]) -> None:
    """Wait until the runner has this output, so that it knows whose output is whose."""
    deadline = monotonic() + _DRAIN_SECONDS
    for pipe in pipes:
        while any(ioctl(pipe, FIONREAD, bytes(4))) and monotonic() < deadline:
            sleep(0.00005)
