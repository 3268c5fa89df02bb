"""caller.py MODULE COUNT: print the seconds that each call of the module's `round_trip` takes."""

import json
import random
import sys
import time
from importlib import import_module

WARM_UP = 20


def main(module, count):
    round_trip = import_module(module).round_trip
    pauses, seconds = random.Random(0), []
    for number in range(WARM_UP + int(count)):
        time.sleep(pauses.uniform(0, 0.002))  # or the calls would keep step with a polling worker
        began = time.perf_counter()
        result = round_trip(number)
        seconds.append(time.perf_counter() - began)
        if result != number + 1:
            sys.exit(f"{number} + 1 came back as {result!r}")
    print(json.dumps(seconds[WARM_UP:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
