"""Which pings are sent, and when.

Healthchecks may ignore a check's sixth ping in a minute, and raises an alarm for a start that has
no end. So a start is sent only if its end will fit too, and of the other ends only the last is
sure to go.
"""

import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from schedd.lifecycle import WAITING
from schedd.model import RunRecord
from schedd.notify.lanes import Deliveries, Lanes

MOST_PINGS = 5
WINDOW_SECONDS = 61.0  # a minute by the monitor's clock too
STALE_SECONDS = 30.0

_OUTCOMES = {
    "failed": "run {} failed",
    "timed_out": "run {} timed out",
    "lost": "run {} was lost",
    "cancelled": "run {} was cancelled",
    "missed": "a slot was missed",
    "skipped": "run {} was skipped",
}


@dataclass(eq=False)
class _Ping:
    event: str
    about: int | None  # the job's run
    outcome: str
    created: float
    is_paired: bool = False  # an end whose start is sent, or is still to be
    delivery: int | None = None  # its own run, once it is stored
    is_in_lane: bool = False
    has_failed: bool = False


def outcome_of(run: RunRecord) -> str:
    """What went wrong, from the run's state alone: its reason can hold the job's own words."""
    if run.reason_code == "overlap":
        return "slots were skipped, as an earlier run is in the way"
    text = _OUTCOMES.get(run.state, "run {} failed").format(run.id)
    return (
        f"{text}: exit status {run.exit_code}" if run.state == "failed" and run.exit_code else text
    )


class Pacer:
    """Each job's pings go in order. Jobs that have the same URL share its limit."""

    def __init__(self, runs: Deliveries, url_of: Callable[[str], str]) -> None:
        self._runs, self._url_of = runs, url_of
        self._lanes = Lanes(runs, self._earliest, self._on_attempt, self._on_end)
        self._pending: dict[str, list[_Ping]] = {}
        self._job_of: dict[int, str] = {}  # by delivery
        self._sent: dict[str, list[float]] = {}  # by URL
        self._started: dict[str, set[int]] = {}  # by job: the runs whose start awaits an end
        self._changed: set[str] = set()

    def note(self, job: str, event: str, run: RunRecord) -> None:
        """Add a ping for this event of a run, unless it is a start whose end would not fit."""
        pending, started = self._pending.setdefault(job, []), self._started.setdefault(job, set())
        self._changed.add(job)
        outcome = outcome_of(run) if event == "failure" else ""
        ping = _Ping(event, run.id, outcome, self._runs.now, is_paired=run.id in started)
        if event != "start":
            started.discard(run.id)
        elif self._spare(job) >= 2:
            started.add(run.id)
        else:
            return
        pending.append(ping)
        self._drop_outdated(job)

    def awaiting_end(self) -> set[int]:
        """The runs that have a start ping and no end ping yet."""
        return set().union(*self._started.values())

    def advance(self) -> dict[str, dict[str, Any] | None]:
        """Queue and release what can go. Returns what to remember of each job that changed."""
        for job in self._changed:
            for ping in self._pending.get(job, ()):
                if ping.delivery is None:
                    ping.delivery = self._runs.add_held(_data(job, ping))
                    self._job_of[ping.delivery] = job
            self._offer(job)
        self._lanes.advance()
        changed, self._changed = self._changed, set()
        return {job: self._saved_state(job) for job in changed}

    def remember(self, job: str, saved: dict[str, Any]) -> None:
        """Take back what `advance` returned to an earlier daemon."""
        url = self._url_of(job)
        self._started[job] = set(saved["started"])
        self._sent[url] = sorted({*self._recent(url), *saved["sent"]})
        self._changed.add(job)

    def adopt(self, delivery: int, data: dict[str, Any], has_failed: bool) -> None:
        """Take over a ping that an earlier daemon queued. Call for the oldest first."""
        job, is_paired = data["job"], data.get("is_paired", False)
        ping = _Ping(data["event"], data.get("run"), "", self._runs.now, is_paired, delivery)
        ping.has_failed = has_failed
        self._pending.setdefault(job, []).append(ping)
        self._job_of[delivery] = job
        self._changed.add(job)
        self._drop_outdated(job)

    def forget(self, runs: Iterable[int]) -> None:
        """Stop awaiting the end of these runs."""
        for job, started in self._started.items():
            if not started.isdisjoint(runs):
                started.difference_update(runs)
                self._changed.add(job)

    def _saved_state(self, job: str) -> dict[str, Any] | None:
        started, sent = sorted(self._started.get(job, ())), self._recent(self._url_of(job))
        if not started:
            self._started.pop(job, None)
        return {"started": started, "sent": sent} if started or sent else None

    def _recent(self, url: str) -> list[float]:
        now = self._runs.now
        return [at for at in self._sent.get(url, ()) if now - WINDOW_SECONDS < at <= now]

    def _spare(self, job: str) -> int:
        """How many more pings fit in this minute, after those that wait and the ends owed."""
        promised = len(self._pending[job]) + len(self._started.get(job, ()))
        return MOST_PINGS - len(self._recent(self._url_of(job))) - promised

    def _drop_outdated(self, job: str) -> None:
        """Cancel the pings that later ones have made pointless. The last one always stays."""
        pending = self._pending[job]
        for ping in pending[:-1]:
            later = pending[pending.index(ping) + 1 :]
            is_stale = ping.has_failed or self._runs.now - ping.created > STALE_SECONDS
            if ping.event == "start":
                is_outdated = is_stale
            else:
                is_replaced = any(other.event != "start" for other in later)
                is_outdated = is_replaced and not ping.is_paired
                is_outdated &= is_stale or self._spare(job) < 0
            if is_outdated and self._withdraw(ping):
                pending.remove(ping)
                if ping.event == "start":
                    self._started.get(job, set()).discard(ping.about or 0)
                    for other in later:
                        other.is_paired &= other.about != ping.about

    def _withdraw(self, ping: _Ping) -> bool:
        """Cancel the ping's delivery. Returns False if that has begun."""
        if ping.delivery is None:
            return True
        run = self._runs.get(ping.delivery)
        if run is None or run.state not in WAITING:
            return False
        self._runs.cancel(run, "a newer ping replaces it")
        if not ping.is_in_lane:
            del self._job_of[run.id]
        return True

    def _offer(self, job: str) -> None:
        """Put the job's first ping in its server's lane."""
        if not (pending := self._pending.get(job)):
            self._pending.pop(job, None)
        elif not pending[0].is_in_lane and pending[0].delivery is not None:
            pending[0].is_in_lane = True
            server = self._url_of(job).partition("://")[2].partition("/")[0]
            self._lanes.add(server.rpartition("@")[2], pending[0].delivery)

    def _earliest(self, delivery: int) -> float:
        recent = self._recent(self._url_of(self._job_of[delivery]))
        return recent[-MOST_PINGS] + WINDOW_SECONDS if len(recent) >= MOST_PINGS else 0.0

    def _on_attempt(self, delivery: int) -> None:
        job, run = self._job_of[delivery], self._runs.get(delivery)
        if url := self._url_of(job):
            self._sent[url] = [*self._recent(url), self._runs.now]
        self._changed.add(job)
        pending = self._pending.get(job)
        if run and run.state in WAITING and pending and pending[0].delivery == delivery:
            pending[0].has_failed = True
            self._drop_outdated(job)
            self._offer(job)

    def _on_end(self, delivery: int) -> None:
        job = self._job_of.pop(delivery)
        self._pending[job] = [it for it in self._pending.get(job, ()) if it.delivery != delivery]
        self._changed.add(job)
        self._drop_outdated(job)
        self._offer(job)


def _data(job: str, ping: _Ping) -> dict[str, object]:
    rid = uuid.uuid5(uuid.NAMESPACE_URL, f"schedd://{os.uname().nodename}/{job}/{ping.about}")
    data = {"job": job, "event": ping.event, "run": ping.about, "is_paired": ping.is_paired}
    return {**data, "rid": str(rid), "outcome": ping.outcome}
