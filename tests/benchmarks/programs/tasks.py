"""The Python jobs."""

import time


def probe():
    """Like probe.c, with the file `starts` of the current folder."""
    now = time.time()
    with open("starts", "a") as file:
        file.write(f"tick {now}\n")


def nothing(run):
    pass


def item(run):
    with open("each", "a") as file:
        file.write(f"item {time.time()}\n")
    return run.data
