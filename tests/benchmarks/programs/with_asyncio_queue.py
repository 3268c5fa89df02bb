"""with_asyncio_queue.py PEER fill|drain PORT COUNT SECONDS AT_ONCE

`drain` is the worker. It prints the seconds that it took, and its peak memory in megabytes.
"""

import asyncio
import json
import re
import sys
import time
from pathlib import Path

from coroutines import work

peer, step = sys.argv[1:3]
port, count, seconds, at_once = map(json.loads, sys.argv[3:])


async def with_arq():
    from arq import Worker, create_pool, func
    from arq.connections import RedisSettings

    async def job(_, seconds):
        await work(seconds)

    pool = await create_pool(RedisSettings("127.0.0.1", port))
    if step == "fill":
        for done in range(0, count, 100):
            batch = range(min(100, count - done))
            await asyncio.gather(*(pool.enqueue_job("job", seconds) for _ in batch))
        return None
    jobs = [func(job, name="job")]
    worker = Worker(jobs, redis_pool=pool, max_jobs=at_once, poll_delay=0.005, burst=True)
    began = time.perf_counter()
    await worker.main()
    assert worker.jobs_complete == count
    return time.perf_counter() - began


async def with_bullmq():
    from bullmq import Queue, Worker

    options = {"connection": {"host": "127.0.0.1", "port": port}}
    if step == "fill":
        await Queue("work", options).addBulk([{"name": "job", "data": {"s": seconds}}] * count)
        return None
    completed, finished = [], asyncio.Event()

    async def job(given, _):
        await work(given.data["s"])

    def on_completed(*_):
        completed.append(time.perf_counter())
        if len(completed) == count:
            finished.set()

    began = time.perf_counter()
    worker = Worker("work", job, options | {"concurrency": at_once})
    worker.on("completed", on_completed)
    await finished.wait()
    await worker.close(force=True)
    return completed[-1] - began


took = asyncio.run({"arq": with_arq, "bullmq": with_bullmq}[peer]())
peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
print(json.dumps([took, int(peak) * 1024 / 1e6]))
