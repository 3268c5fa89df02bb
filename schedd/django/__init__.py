"""A Django app: a backend for `django.tasks`, and the outbox that ties a task to a commit.

This runs in the application's interpreter. Nothing else in schedd imports it, or Django.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Backend", "enqueue_on_commit"]

# Django imports this package before models may be imported, and may have no tasks API.
if TYPE_CHECKING:
    from schedd.django.backend import Backend
    from schedd.django.runs import enqueue_on_commit
else:
    _MODULES = {"Backend": "backend", "enqueue_on_commit": "runs"}

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'schedd.django' has no attribute {name!r}")
        return getattr(import_module(f"schedd.django.{_MODULES[name]}"), name)
