"""schedd: a job scheduler for Linux servers that accounts for every run."""

from schedd.errors import (
    CannotRun,
    Conflict,
    DaemonDown,
    InternalError,
    InvalidRequest,
    NoAnswer,
    NotFound,
    PermissionDenied,
    ScheddError,
    Snooze,
    Unavailable,
    WaitTimeout,
)

__version__ = "0.1.1.dev0"
__all__ = [
    "CannotRun",
    "Client",
    "Conflict",
    "DaemonDown",
    "InternalError",
    "InvalidRequest",
    "NoAnswer",
    "NotFound",
    "PermissionDenied",
    "Run",
    "ScheddError",
    "Snooze",
    "Unavailable",
    "WaitTimeout",
]

# Every command and worker imports this package, so not even `typing` is loaded here.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from schedd.client import Client, Run
else:

    def __getattr__(name):
        if name not in ("Client", "Run"):
            raise AttributeError(f"module 'schedd' has no attribute {name!r}")
        from schedd import client

        return getattr(client, name)
