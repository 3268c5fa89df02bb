"""Whether the daemon answers, found out so that a frozen one holds up no more than one question."""

import math
import threading
import time

from schedd.control.reports.view import Report, ask_daemon
from schedd.instance import Instance

_PAUSE = 0.2


class Liveness:
    def __init__(self, instance: Instance) -> None:
        self._instance, self._asking = instance, threading.Lock()
        self._report: Report = {"state": "down"}
        self._asked_at = -math.inf

    def report(self) -> Report:
        """The daemon's account of itself. Callers that come together share one question."""
        now = time.monotonic()
        with self._asking:
            if self._asked_at < now and not is_frozen(self._report):
                self._asked_at, self._report = time.monotonic(), ask_daemon(self._instance)
                if is_frozen(self._report):
                    threading.Thread(target=self._await_answer, daemon=True).start()
            return self._report

    def _await_answer(self) -> None:
        try:
            while is_frozen(report := ask_daemon(self._instance)):
                time.sleep(_PAUSE)
        except Exception:  # the next caller meets the cause itself
            report = {"state": "down"}
        with self._asking:
            self._report, self._asked_at = report, -math.inf


def is_frozen(report: Report) -> bool:
    return bool(report["state"] == "unresponsive")
