"""The settings of a Django project, and its task."""

import django
from django.conf import settings
from django.core.management import execute_from_command_line
from polling import poll

DATABASE = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": "django.db",
    "CONN_MAX_AGE": None,
    "OPTIONS": {"init_command": "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"},
}

if not settings.configured:  # the worker imports this file a second time, for the task
    settings.configure(
        INSTALLED_APPS=["django_tasks_db"],
        DATABASES={"default": DATABASE},
        TASKS={"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}},
    )
    django.setup()

from django_tasks import task  # noqa: E402


@task()
def add(a, b):
    return a + b


def round_trip(number):
    handle = add.enqueue(number, 1)

    def look():
        handle.refresh()
        return handle.return_value if handle.is_finished else None

    return poll(look)


if __name__ == "__main__":
    execute_from_command_line()
