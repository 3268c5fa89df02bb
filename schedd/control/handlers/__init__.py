"""The control operations. `control/operation.py` says how one is defined."""

from schedd.control.handlers.adding import enqueue, trigger
from schedd.control.handlers.approving import approve
from schedd.control.handlers.backfilling import backfill
from schedd.control.handlers.cancelling import cancel
from schedd.control.handlers.draining import drain, undrain
from schedd.control.handlers.events import deliver
from schedd.control.handlers.holding import hold
from schedd.control.handlers.one_off import run_at
from schedd.control.handlers.pausing import pause, resume
from schedd.control.handlers.retrying import retry, retry_runs
from schedd.control.handlers.waiting import (
    get_runs,
    wait,
    wait_for_any,
    wait_for_flows,
    wait_for_reports,
)
from schedd.control.operation import OPERATIONS

__all__ = [
    "OPERATIONS",
    "approve",
    "backfill",
    "cancel",
    "deliver",
    "drain",
    "enqueue",
    "get_runs",
    "hold",
    "pause",
    "resume",
    "retry",
    "retry_runs",
    "run_at",
    "trigger",
    "undrain",
    "wait",
    "wait_for_any",
    "wait_for_flows",
    "wait_for_reports",
]
