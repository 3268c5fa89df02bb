"""Entrypoints that use Django's database and are no tasks."""

from asgiref.sync import sync_to_async
from django.db import transaction

from site_.tasks import session

AT_IMPORT = session()


def function(run):
    if run.data == "leave open":
        transaction.atomic().__enter__()
    return [AT_IMPORT, session()]


async def coroutine(run):
    return [AT_IMPORT, await sync_to_async(session)()]


def generator(run):
    yield
    return [AT_IMPORT, session()]
