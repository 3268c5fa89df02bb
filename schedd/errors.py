"""Errors whose text is meant for the user: each names the cause and, if it can, what to do."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import timedelta
    from typing import Any


class ScheddError(Exception):
    """The base of schedd's errors. The command line prints one with no traceback, and exits 1."""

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


class TaskFailed(ScheddError):
    """A task's run has ended with no result. `exception` names the class that it raised, if any."""

    def __init__(self, record: "dict[str, Any]") -> None:
        super().__init__(record)
        self.record = record
        self.state: str = record["state"]
        self.exception: str | None = record["exception"]
        self.reason: str | None = record["reason"]

    def __str__(self) -> str:
        which = f"Run {self.record['id']} of {self.record['task'] or self.record['job']}"
        ended = f"{which} has ended as {self.state}"
        return f"{ended}: {self.reason}" if self.reason else f"{ended}."


class CannotRun(Exception):
    """Raised in a job, it fails the run with no retry."""


class Snooze(Exception):
    """Raised in a job, it has the run start again after this long, and uses up no attempt."""

    def __init__(self, duration: "float | str | timedelta") -> None:
        from schedd.units import parse_duration

        super().__init__(duration)
        self.seconds = parse_duration(getattr(duration, "total_seconds", lambda: duration)())


def from_code(code: object, text: str) -> ScheddError:
    """Rebuild an error from the daemon's reply. A code that is not known gives the base class."""
    classes = InvalidRequest, PermissionDenied, NotFound, Conflict, Unavailable, InternalError
    return next((it for it in classes if it.code == code), ScheddError)(text)
