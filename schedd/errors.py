"""Errors whose text is meant for the user: each names the cause and, where it can, the cure."""


class ScheddError(Exception):
    """The command line prints it with no traceback and exits 1."""


class DaemonDown(ScheddError):
    """The request needs a daemon, and none answers."""


class NoAnswer(DaemonDown):
    """The request was sent and no reply came: it may have been carried out or not."""


class WaitTimeout(ScheddError, TimeoutError):
    """The runs have not ended in the time allowed. They go on."""
