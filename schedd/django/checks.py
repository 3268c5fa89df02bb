"""System checks. Only those for `check --deploy` need the daemon."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import Error, Warning
from django.db import router

from schedd.config.names import name_problem
from schedd.django import link, options
from schedd.errors import DaemonDown, InvalidRequest, ScheddError
from schedd.text import suggestion

NOT_INSTALLED = '"schedd.django" is not in INSTALLED_APPS. Add it, and migrate.'
_OPTIONS = ("JOB", "JOBS")
_SECONDS = 5.0


def no_job(alias: str, queue: str) -> str:
    return (
        f'TASKS["{alias}"] has no job for the queue "{queue}". Name the job file, less ".toml", in '
        'its OPTIONS: {"JOB": "shop"}.'
    )


def check_backend(backend: Any) -> Iterator[Any]:
    where = f'TASKS["{backend.alias}"]["OPTIONS"]'
    if not apps.is_installed("schedd.django"):
        yield Error(NOT_INSTALLED, id="schedd.E001")
    for name in backend.options:
        if name not in _OPTIONS:
            hint = suggestion(str(name).upper(), _OPTIONS)
            yield Error(f'{where} has no "{name}".{hint}', id="schedd.E002")
    by_queue = backend.options.get("JOBS", {})
    if not isinstance(by_queue, dict):
        yield Error(f'{where}["JOBS"] must map queues to jobs.', id="schedd.E002")
        return
    for job in filter(None, [backend.options.get("JOB"), *by_queue.values()]):
        if problem := _job_problem(job):
            yield Error(f"{where} names the job {job!r}: {problem}.", id="schedd.E002")
    for queue in sorted(backend.queues or by_queue or ["default"]):
        if not options.job_of(backend.options, queue):
            yield Error(no_job(backend.alias, queue), id="schedd.E003")
    for queue in by_queue:
        if backend.queues and queue not in backend.queues:
            text = f'{where}["JOBS"] has the queue "{queue}", which is not in QUEUES.'
            yield Error(text + suggestion(str(queue), backend.queues), id="schedd.E004")


def _job_problem(job: object) -> str | None:
    if not isinstance(job, str):
        return "expected its name, as text"
    return 'leave out ".toml"' if job.endswith(".toml") else name_problem(job)


def check_databases(**kwargs: object) -> Iterator[Any]:
    databases = options.databases()
    if not databases or isinstance(getattr(settings, "SCHEDD_DATABASES", None), str):
        yield Error('SCHEDD_DATABASES must be a list, such as ["default"].', id="schedd.E005")
        return
    for alias in databases:
        if alias not in settings.DATABASES:
            text = f'SCHEDD_DATABASES has "{alias}", which is not in DATABASES.'
            yield Error(text + suggestion(str(alias), settings.DATABASES), id="schedd.E005")
        elif not router.allow_migrate_model(alias, apps.get_model("schedd", "Entry")):
            text = f'A database router keeps the outbox table out of "{alias}".'
            yield Error(text, hint='Let it migrate the app "schedd" there.', id="schedd.E006")
    for alias, database in settings.DATABASES.items():
        is_left_out = alias not in databases and not options.has_chosen_databases()
        if database.get("ATOMIC_REQUESTS") and is_left_out:
            yield Error(
                f'The database "{alias}" has ATOMIC_REQUESTS and no outbox: no view can enqueue.',
                hint=f'Set SCHEDD_DATABASES = ["default", "{alias}"], and migrate both.',
                id="schedd.E007",
            )


def check_jobs_exist(**kwargs: object) -> Iterator[Any]:
    try:
        jobs = sorted(options.jobs())
    except (AttributeError, TypeError):  # `check_backend` names the mistake
        return
    for job in jobs:
        try:
            with link.connect(_SECONDS) as daemon:
                daemon.request("enqueue", job=job, items=[])
        except InvalidRequest:
            pass  # it got as far as counting the items
        except DaemonDown as error:
            yield Warning(f"Tasks will wait in the outbox. {error}", id="schedd.W001")
            return
        except ScheddError as error:
            yield Error(f'This user cannot enqueue the job "{job}". {error}', id="schedd.E008")
