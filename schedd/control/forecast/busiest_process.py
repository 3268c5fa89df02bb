"""The process that answers one question of `busiest.py`."""

import gc
import os
import pickle
import sys


def main(*paths: str) -> None:
    gc.disable()  # it makes many objects, and ends soon
    os.nice(10)  # pages come first
    sys.path += paths
    from schedd.control.forecast.busiest import find

    pickle.dump(find(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)
