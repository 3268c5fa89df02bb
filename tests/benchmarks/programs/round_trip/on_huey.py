import os

from huey import RedisHuey, SqliteHuey
from polling import poll

REDIS = os.environ.get("REDIS")
if REDIS:
    huey = RedisHuey(url=REDIS, blocking=True, notify_result=True)
else:
    huey = SqliteHuey(filename="huey.db", fsync=True)


@huey.task()
def add(a, b):
    return a + b


def round_trip(number):
    # Without `preserve`, reading a result deletes it, which is one more sync.
    handle = add(number, 1)
    if REDIS:
        return handle.get(blocking=True, timeout=60, preserve=True)
    return poll(lambda: handle.get(preserve=True))
