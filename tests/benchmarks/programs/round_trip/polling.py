"""Waiting for a result that a peer cannot announce. Their own waits sleep for 10 ms or more."""

import time


def poll(look):
    """The first value from `look` that is not None."""
    while (value := look()) is None:
        time.sleep(0.0001)
    return value
