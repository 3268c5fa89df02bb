"""Errors whose text is meant for the user: each names the cause and, where it can, the cure."""


class ScheddError(Exception):
    """The command line prints it with no traceback and exits 1."""

    code = "error"  # stands for the class in a reply


class InvalidRequest(ScheddError):
    """An argument is missing, unknown, of the wrong type or past a limit."""

    code = "invalid_request"


class PermissionDenied(ScheddError):
    """The caller may not do this."""

    code = "permission_denied"


class NotFound(ScheddError):
    """There is no such job or run."""

    code = "not_found"


class Conflict(ScheddError):
    """The state of the job or the run does not allow it, as when a queue is full."""

    code = "conflict"


class Unavailable(ScheddError):
    """The state cannot be read or written, so no request can be carried out for now."""

    code = "unavailable"


class InternalError(ScheddError):
    """A fault in schedd itself ended the request. The log has the details."""

    code = "internal_error"


class DaemonDown(ScheddError):
    """The request needs a daemon, and none answers."""

    code = "daemon_down"


class NoAnswer(DaemonDown):
    """The request was sent and no reply came: it may have been carried out or not."""

    code = "no_answer"


class WaitTimeout(ScheddError, TimeoutError):
    """The runs have not ended in the time allowed. They go on."""


def from_code(code: object, text: str) -> ScheddError:
    """Rebuild an error from the daemon's reply. A code that is not known gives the base class."""
    classes = InvalidRequest, PermissionDenied, NotFound, Conflict, Unavailable, InternalError
    return next((it for it in classes if it.code == code), ScheddError)(text)
