"""Faults that last: `schedd status` shows them, and the log has the start and the end of each."""

from schedd.engine.api import Engine


class Faults:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.by_source: dict[str, str] = {}

    def set(self, source: str, fault: str | None) -> None:
        before = self.by_source.pop(source, None)
        if fault:
            self.by_source[source] = fault
            if fault != before:
                self._engine.log("error", fault)
        elif before:
            self._engine.log("info", "fault is over", fault=before)

    def forget(self, source: str) -> None:
        """For a source that is gone, and so has not recovered."""
        self.by_source.pop(source, None)
