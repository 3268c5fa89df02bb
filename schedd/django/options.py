"""What the project's settings say about schedd."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS

BACKEND_PATHS = ("schedd.django.Backend", "schedd.django.backend.Backend")


def databases() -> list[str]:
    """The aliases of the databases that have an outbox."""
    return list(getattr(settings, "SCHEDD_DATABASES", [DEFAULT_DB_ALIAS]))


def has_chosen_databases() -> bool:
    return hasattr(settings, "SCHEDD_DATABASES")


def backends() -> list[str]:
    """The aliases in TASKS that are schedd's."""
    tasks = getattr(settings, "TASKS", {})
    return [alias for alias, params in tasks.items() if params.get("BACKEND") in BACKEND_PATHS]


def job_of(options: Mapping[str, Any], queue: str) -> str | None:
    job: str | None = options.get("JOBS", {}).get(queue, options.get("JOB"))
    return job


def jobs() -> set[str]:
    """Every job that a backend sends tasks to."""
    found = set()
    for alias in backends():
        options = settings.TASKS[alias].get("OPTIONS", {})
        found |= {options.get("JOB"), *options.get("JOBS", {}).values()}
    return found - {None}
