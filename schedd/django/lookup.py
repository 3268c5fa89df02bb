"""Finding a task by its name, and whether a call fits it."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from schedd.django.api import Task


def find_task(name: str, *, may_import: bool) -> Any | None:
    """The task that was defined under this dotted name, or None."""
    module, _, attribute = name.rpartition(".")
    if may_import and module:
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):  # it is there, and broken
                raise
    task = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    return task if isinstance(task, Task) and task.module_path == name else None


def argument_problem(task: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> str | None:
    """Why the task cannot be called with these arguments."""
    context = [None] * task.takes_context
    try:
        # A decorator may supply some arguments itself, so its wrapper is what counts.
        inspect.signature(task.func, follow_wrapped=False).bind(*context, *args, **kwargs)
    except TypeError as error:
        return f"the arguments do not fit {task.module_path}: {error}"
    return None
