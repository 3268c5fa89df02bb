"""How an attempt ended, in words."""

import signal
from functools import lru_cache

from schedd.runner.protocol import AttemptResult

NOTE = "note: "  # begins a line of the log that advises the job's author
WORKER_EXITED = "the worker exited during the run"


@lru_cache(64)  # a warm worker writes these for every run
def start_line(attempt: int, pid: int) -> str:
    return f"started (attempt {attempt}, pid {pid})"


def condition_line(pid: int) -> str:
    return f"checking only_if (pid {pid})"


def is_beginning(line: str) -> bool:
    """Whether it is a `start_line` or a `condition_line`."""
    return line.startswith(("started (", "checking only_if ("))


def end_line(result: AttemptResult) -> str:
    if result.outcome == "unmet":
        return result.reason or ""
    took = result.finished - (result.started or result.finished)
    line = _outcome_after(result.outcome, round(took * 1000))
    if result.outcome == "snoozed":
        return f"{line}: it asks to run again in {float(result.result or 0):g}s"
    return f"{line}: {result.reason}" if result.reason else line


@lru_cache(64)
def _outcome_after(outcome: str, milliseconds: int) -> str:
    return f"{'failed' if outcome == 'bad_result' else outcome} after {milliseconds / 1000:.3f}s"


def exit_reason(status: int) -> str:
    """`status` is negative after a signal."""
    if status >= 0:
        return f"exit status {status}"
    known = -status in set(signal.Signals)
    return f"killed by {signal.Signals(-status).name if known else f'signal {-status}'}"


def out_of_memory(limit: int | None) -> str:
    if limit is None:
        return "killed: out of memory"
    units = (("GB", 10**9), ("GiB", 2**30), ("MB", 10**6), ("MiB", 2**20), ("kB", 10**3), ("B", 1))
    size = next(f"{limit // scale}{unit}" for unit, scale in units if limit % scale == 0)
    return f"killed: out of memory (limit {size})"


def timed_out(seconds: float) -> str:
    return f"still running at its timeout of {seconds:g}s"


def result_not_kept(cause: str | None) -> str:
    return f"the function returned, but its result is not kept: {cause}"


def worker_replaced(cause: str) -> str:
    return f"the worker is replaced, since {cause}"
