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
    TaskFailed,
    Unavailable,
    WaitTimeout,
)

__version__ = "0.2.0"
__all__ = [
    "AsyncClient",
    "CannotRun",
    "Client",
    "Conflict",
    "DaemonDown",
    "Handle",
    "InternalError",
    "InvalidRequest",
    "NoAnswer",
    "NotFound",
    "PermissionDenied",
    "Run",
    "ScheddError",
    "Snooze",
    "Task",
    "TaskFailed",
    "Unavailable",
    "WaitTimeout",
    "current_run",
    "task",
    "testing",
]

# Every command and worker imports this package, so not even `typing` is loaded here.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from schedd import testing
    from schedd.client import AsyncClient, Client
    from schedd.run import Run
    from schedd.tasks.definition import Task, current_run, task
    from schedd.tasks.handle import Handle
else:
    _MODULES = {
        **dict.fromkeys(("AsyncClient", "Client"), "client"),
        **dict.fromkeys(("Task", "current_run", "task"), "tasks.definition"),
        "Handle": "tasks.handle",
        "Run": "run",
        "testing": "testing",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'schedd' has no attribute {name!r}")
        module = __import__(f"schedd.{_MODULES[name]}", fromlist=["_"])
        globals()[name] = module if name == "testing" else getattr(module, name)
        return globals()[name]
