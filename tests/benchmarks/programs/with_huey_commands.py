"""with_huey_commands.py COUNT WORKERS UID COMMAND...: drain a queue, and print when that began."""

import os
import subprocess
import sys
import time

from huey import SqliteHuey

count, workers, uid = map(int, sys.argv[1:4])
huey = SqliteHuey(filename="huey.db", fsync=True)
identity = {"user": uid, "group": uid, "extra_groups": []} if uid else {}


@huey.task()
def run(command):
    subprocess.run(command, check=True, **identity)


for _ in range(count):
    run(sys.argv[4:])
huey.storage.close()
print(time.time(), flush=True)
for _ in range(workers):
    if os.fork() == 0:
        # What a consumer's worker does, less its logging.
        while task := huey.dequeue():
            huey.execute(task)
        os._exit(0)
for _ in range(workers):
    os.wait()
