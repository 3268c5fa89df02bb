"""The runs of files of steps. No runner sees them, so their attempts are taken from the history."""

import math
from dataclasses import dataclass, field

from tests.simulation.host import instant
from tests.simulation.model.common import ACTS, APPEARS, ROUNDING


@dataclass(eq=False)
class Head:
    """In place of a Process."""

    host: object
    job: str
    run: int
    attempt: int
    slot: int | None
    began: float
    started: float
    ends: float = math.inf
    outcome: str = ""
    result: object = None
    spec: dict = field(default_factory=dict)
    stopped_at = None
    is_head, is_condition, is_unwatched = True, False, False


class HeadRules:
    """A part of HostModel."""

    def true_time(self, text, exact=()):
        """A time in a report that has come since the last check, without its rounding if it can."""
        at = instant(text) - self.host.offset
        nearest = min((self.now, self.world.now, *exact), key=lambda it: abs(it - at))
        return min(max(self.now, nearest if abs(nearest - at) < ROUNDING else at), self.world.now)

    def expect_heads(self, records, exact):
        """Returns the attempts that are new."""
        new = []
        for record in records:
            if not any("steps" in keys for keys in self.files_seen[record["job"]]):
                continue
            for attempt in record["attempts"]:
                key = record["id"], attempt["number"]
                if key in self.launched or not attempt["started"]:
                    continue
                head = self.heads.get(key)
                if is_new := head is None:
                    times = self.true_time(attempt["started"], exact), instant(attempt["started"])
                    head = Head(self.host, record["job"], *key, self.slot_in(record), *times)
                    new.append(self.heads.setdefault(key, head))
                end = attempt["finished"] and self.true_time(attempt["finished"], exact)
                # A report of a stopped daemon shows what the next one is going to do.
                is_foreseen = not self.host.is_up and end == self.world.now
                is_foreseen &= not any(
                    it["job"] == head.job and it["started"] == attempt["finished"] for it in records
                )
                has_ended = end and not head.outcome and not is_foreseen
                is_instant = is_new and has_ended and end == head.began
                if is_new:
                    self.expect(
                        head.began, APPEARS + (0.1 if is_instant else 0.2), self._start, head
                    )
                if has_ended:
                    head.outcome, head.result = attempt["state"], record["result"]
                    order = APPEARS + 0.1 if is_instant else ACTS + 0.1
                    self.expect(end, order, self.on_head_end, head)
        return new

    def on_head_end(self, head):
        run = self.runs[head.run]
        head.ends, run.ended, run.states = self.now, self.now, {head.outcome}
        self.alive.remove(head)
        self._open[run] = None
        self._follow_result(self.job(run.job), run)
