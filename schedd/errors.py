"""Errors whose text is meant for the user: each names the cause and, where it can, the cure."""


class ScheddError(Exception):
    """The command line prints it with no traceback and exits 1."""


class DaemonDown(ScheddError):
    """The request needs a daemon, and none answers."""
