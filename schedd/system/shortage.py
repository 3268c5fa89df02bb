"""Recognising that the host lacks descriptors, processes or memory, which passes with time."""

import errno
import os
import resource
from contextlib import ExitStack

RETRY_SECONDS = 0.1
_CODES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOBUFS, errno.ETOOMANYREFS)
_SPARE_DESCRIPTORS = 4
_CONTAINER_MEMORY = (
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),  # cgroup v1
)


def is_shortage(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _CODES


def lacks_descriptors() -> bool:
    """Whether this process cannot open even a few more files, so that any read may have failed."""
    try:
        with ExitStack() as opened:
            for _ in range(_SPARE_DESCRIPTORS):
                opened.callback(os.close, os.open("/", os.O_PATH))
    except OSError as error:
        return is_shortage(error)
    return False


def spare_memory() -> int:
    """The bytes that the host has available, or what is left of a container's limit if less."""
    spare = _number_in("/proc/meminfo", b"MemAvailable:") * 1024
    for limit, used in _CONTAINER_MEMORY:
        if most := _number_in(f"/sys/fs/cgroup/{limit}"):
            spare = min(spare, most - _number_in(f"/sys/fs/cgroup/{used}"))
    return spare


def _number_in(path: str, label: bytes = b"") -> int:
    """The number after `label` in a file, or 0 if there is none."""
    try:
        with open(path, "rb") as file:
            text = file.read()
        return int(text[text.index(label) + len(label) :].split()[0])
    except (OSError, ValueError, IndexError):
        return 0


def allow_all_descriptors() -> None:
    """Raise this process's limit on open files as far as it may."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
