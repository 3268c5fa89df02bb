"""Recognising that the host lacks descriptors, processes or memory, which passes with time."""

import errno
import os
import resource
from contextlib import ExitStack

RETRY_SECONDS = 0.1
_CODES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOBUFS, errno.ETOOMANYREFS)
_SPARE_DESCRIPTORS = 4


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


def allow_all_descriptors() -> None:
    """Raise this process's limit on open files as far as it may."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
