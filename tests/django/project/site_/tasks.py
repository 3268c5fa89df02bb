"""Each task leaves a line in the file `marks`, by which the tests judge what has run."""

import os
import time

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection

import schedd

if django.VERSION >= (6,):
    from django.tasks import signals, task
else:
    from django_tasks import signals, task


def write(line, file="marks"):
    descriptor = os.open(settings.ROOT / file, os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, f"{line}\n".encode())
    os.close(descriptor)


def session():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


def heard(signal, task_result, **_):
    name = next(name for name, it in vars(signals).items() if it is signal)
    write(f"{name} {task_result.task.name} {task_result.status}", "signals")


for each in (signals.task_enqueued, signals.task_started, signals.task_finished):
    each.connect(heard)


@task
def mark(word, value=None):
    write(word)
    return value


@task
async def query_async():
    return await sync_to_async(session)() > 0


@task(takes_context=True)
def flaky(context, failures):
    write(f"attempt {context.attempt} after {len(context.task_result.errors)}")
    if context.attempt <= failures:
        raise ValueError(f"failure {context.attempt}")
    return context.task_result.id


@task(takes_context=True)
def snooze_once(context):
    write(f"snoozer {context.attempt}")
    if (settings.ROOT / "marks").read_text().count("snoozer") == 1:
        raise schedd.Snooze(0.01)


@task
def hang():
    write("hanging")
    time.sleep(600)


@task
def crash():
    os._exit(3)


@task
def enqueue_another():
    return mark.enqueue("nested").id


@task
def outlast_database():
    write("waiting")
    while not (settings.ROOT / "go").exists():
        time.sleep(0.02)
    return {"done": True}


@task
def return_a_set():
    write("a set")
    return {1}


@task(takes_context=True)
def spill(context):
    token = os.environ["TOKEN"]
    if context.attempt == 1:
        raise ConnectionError({"url": f"https://example.org/?key={token}"})
    return {"sent": [f"Bearer {token}"]}


def undecorated():
    write("undecorated")
