"""The Python jobs."""

import time


def probe():
    """Like probe.c, with the file `starts` of the current folder."""
    now = time.time()
    with open("starts", "a") as file:
        file.write(f"tick {now}\n")


def nothing(run):
    pass
