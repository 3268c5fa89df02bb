"""The project's tasks API: `django.tasks` from Django 6, or the django-tasks backport."""

from importlib import import_module
from typing import Any

import django
from django.conf import settings

_uses_backport = django.VERSION < (6,) or any(
    app.partition(".")[0] == "django_tasks" for app in settings.INSTALLED_APPS
)
_package = "django_tasks" if _uses_backport else "django.tasks"
_base, _exceptions = import_module(f"{_package}.base"), import_module(f"{_package}.exceptions")
import_module(f"{_package}.checks")

signals = import_module(f"{_package}.signals")
task_backends = import_module(_package).task_backends
BaseTaskBackend: Any = import_module(f"{_package}.backends.base").BaseTaskBackend
Task, TaskContext, TaskError = _base.Task, _base.TaskContext, _base.TaskError
TaskResult, Status, normalize_json = _base.TaskResult, _base.TaskResultStatus, _base.normalize_json
InvalidTask = _exceptions.InvalidTaskError if _uses_backport else _exceptions.InvalidTask
TaskResultDoesNotExist = _exceptions.TaskResultDoesNotExist
