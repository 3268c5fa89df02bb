"""with_huey.py MANY FEW: print the seconds taken by bulk enqueue, drain and single enqueue."""

import json
import sys
import time

from huey import SqliteHuey

many, few = map(int, sys.argv[1:])
huey = SqliteHuey(filename="huey.db", fsync=True)


@huey.task()
def nothing(data):
    pass


def enqueue(count):
    began = time.perf_counter()
    for number in range(count):
        nothing({"n": number})
    return time.perf_counter() - began


def drain():
    """What a consumer's worker does, less its logging. More workers only queue for the lock."""
    began = time.perf_counter()
    for _ in range(many):
        huey.execute(huey.dequeue())
    return time.perf_counter() - began


print(json.dumps([enqueue(many), drain(), enqueue(few)]))
