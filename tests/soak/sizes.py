"""`make test-all` runs these proofs in miniature, and `make soak` in full.

SCHEDD_SOAK says how many times the usual amount of work a full run does.
"""

import os

_TIMES = float(os.environ.get("SCHEDD_SOAK") or 0)
IS_FULL = _TIMES > 0
PATIENCE = 1800 if IS_FULL else 120


def size(short, full):
    return full if IS_FULL else short


def amount(short, full):
    """A size that grows with the length of the run."""
    return max(short, round(full * _TIMES))


def total(home, job, kind):
    rows = home.rows("SELECT count FROM totals WHERE job = ? AND kind = ?", job, kind)
    return rows[0][0] if rows else 0
