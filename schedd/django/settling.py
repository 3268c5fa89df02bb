"""Adding to an entry what only schedd knows, such as a timeout, a cancel or a retry to come."""

import json

from schedd.django.link import Report
from schedd.django.models import Attempt, Entry, State
from schedd.lifecycle import FINAL
from schedd.text import from_iso

OTHER_CAUSE = "schedd.errors.ScheddError"


def padded(attempts: list[Attempt], count: int) -> list[Attempt]:
    """Add the attempts that never got as far as the task, as when the settings did not load."""
    missing = range(count - len(attempts))
    return attempts + [
        Attempt(worker="", started=None, exception=None, traceback="") for _ in missing
    ]


def follow(entry: Entry, report: Report) -> bool:
    """Bring an entry that has not succeeded up to date with its run. True if that has ended."""
    state = report["state"]
    attempts = padded(entry.tries, max((it["number"] for it in report["attempts"]), default=0))
    for known in report["attempts"]:
        attempt = attempts[known["number"] - 1]
        attempt["started"] = attempt["started"] or _instant(known["started"])
        if not attempt["exception"] and known["state"] in FINAL and known["state"] != "succeeded":
            attempt["exception"] = _exception(known)
            attempt["traceback"] = known["reason"] or known["state"]
    entry.attempts = json.dumps(attempts)
    if state not in FINAL:
        entry.state = State.RUNNING if state == "running" else State.SENT
        return False
    entry.changed = _instant(report["finished"])
    if state == "succeeded":  # and the worker could not reach the database to say so
        entry.state, entry.result = State.SUCCEEDED, report["result"] or "null"
    else:
        entry.state = State.FAILED
        entry.reason = (report["reason"] or state) if state == "cancelled" or not attempts else ""
    return True


def settle(entry: Entry, report: Report) -> None:
    """As `follow`, and store the end of the run, unless a retry has begun since."""
    unchanged = entry.row.filter(state=entry.state, attempts=entry.attempts)
    if follow(entry, report):
        fields = ("state", "attempts", "changed", "result", "reason")
        unchanged.update(**{field: getattr(entry, field) for field in fields})


def _exception(attempt: Report) -> str:
    if name := attempt["exception"]:
        return str(name) if "." in name else f"builtins.{name}"
    return "builtins.TimeoutError" if attempt["state"] == "timed_out" else OTHER_CAUSE


def _instant(text: str | None) -> float | None:
    return from_iso(text) if text else None
