"""callers.py QUEUE CALLERS EACH: print the seconds that so many processes take to enqueue.

QUEUE is "huey", or the home of a schedd.
"""

import multiprocessing
import sys
import time

queue, callers, each = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def nothing(data):
    pass


def connect():
    if queue == "huey":
        from huey import SqliteHuey

        return SqliteHuey(filename="huey.db", fsync=True, timeout=60).task()(nothing)
    import schedd

    client = schedd.Client(home=queue)
    return lambda data: client.enqueue("nothing", data)


def call():
    with one_at_a_time:  # the first makes huey's tables
        enqueue = connect()
        enqueue(None)
    together.wait()
    for number in range(each):
        enqueue({"n": number})
    together.wait()


forking = multiprocessing.get_context("fork")
one_at_a_time, together = forking.Lock(), forking.Barrier(callers + 1, timeout=120)
for _ in range(callers):
    forking.Process(target=call, daemon=True).start()
together.wait()
began = time.perf_counter()
together.wait()
print(time.perf_counter() - began)
