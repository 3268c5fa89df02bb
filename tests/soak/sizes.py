"""`make test-all` runs these proofs in miniature, and `make soak` in full."""

import os

IS_FULL = bool(os.environ.get("SCHEDD_SOAK"))
PATIENCE = 1800 if IS_FULL else 120


def size(short, full):
    return full if IS_FULL else short


def total(home, job, kind):
    rows = home.rows("SELECT count FROM totals WHERE job = ? AND kind = ?", job, kind)
    return rows[0][0] if rows else 0
