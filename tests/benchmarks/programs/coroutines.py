"""The work that every queue is given."""

import asyncio


async def work(seconds):
    if seconds:
        await asyncio.sleep(seconds)


async def for_schedd(run):
    await work(run.data)
