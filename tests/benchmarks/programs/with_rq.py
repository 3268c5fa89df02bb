"""with_rq.py PORT COUNT [MODULE]: print the seconds in which two workers drain the queue.

The module is imported before the workers start, and otherwise by each job's own process.
"""

import importlib
import os
import sys
import time

from redis import Redis
from rq import Queue, Worker

port, count = map(int, sys.argv[1:3])
for module in sys.argv[3:]:
    importlib.import_module(module)
queue = Queue(connection=Redis("127.0.0.1", port))
queue.enqueue_many([Queue.prepare_data("heavy.nothing") for _ in range(count)])
began = time.perf_counter()
for _ in range(2):
    if not os.fork():
        Worker(["default"], connection=Redis("127.0.0.1", port)).work(
            burst=True, logging_level="ERROR"
        )
        os._exit(0)
os.wait(), os.wait()
took = time.perf_counter() - began
assert queue.finished_job_registry.count == count
print(took)
