"""One message for many jobs: an alert waits a moment for others of its kind to the same channel.

The message is stored at once, and each further job is written into it in the transaction that has
that job's result. So a crash loses nothing: the next daemon sends what has been gathered.
"""

from dataclasses import dataclass
from typing import Protocol

from schedd.model import RunRecord
from schedd.notify.message import Message

EVENTS = ("failure", "recovery", "overdue", "slow", "held", "silent")
QUIET_SECONDS = 3.0  # a message goes once no job has joined it for this long
LONGEST_SECONDS = 30.0
MOST_JOBS = 400  # their names must fit in one environment variable
_LONGEST_REASON = 200


class Messages(Protocol):
    @property
    def now(self) -> float: ...

    def add_held(self, data: object) -> int: ...

    def get(self, run: int) -> RunRecord | None: ...

    def set_data(self, run: RunRecord, data: object) -> None: ...

    def wake_at(self, at: float) -> None: ...


@dataclass
class _Group:
    run: int
    first: Message
    reasons: dict[str, str]  # by job, the first included
    opened: float
    due: float
    is_stored: bool = True


class Grouper:
    def __init__(self, runs: Messages) -> None:
        self._runs = runs
        self._open: dict[str, list[_Group]] = {}  # by channel, oldest first

    def add(self, channel: str, message: Message, reason: str) -> None:
        """`reason` is the line for the job in a list of several."""
        now, groups = self._runs.now, self._open.setdefault(channel, [])
        reason = reason[:_LONGEST_REASON] + "…" * (len(reason) > _LONGEST_REASON)
        if group := self._group_for(groups, message):
            group.reasons[message.job], group.is_stored = reason, False
            group.due = min(now + QUIET_SECONDS, group.opened + LONGEST_SECONDS)
        else:
            run = self._runs.add_held(data_of(channel, message))
            groups.append(_Group(run, message, {message.job: reason}, now, now + QUIET_SECONDS))

    def advance(self) -> list[tuple[str, int]]:
        """Store who has joined. Returns the messages that may go now, each with its channel."""
        now, closed = self._runs.now, []
        for channel, groups in list(self._open.items()):
            for group in groups:
                if not group.is_stored and (run := self._runs.get(group.run)):
                    message = group.first._replace(jobs=list(group.reasons.items()))
                    self._runs.set_data(run, data_of(channel, message))
                group.is_stored = True
            # A message that is due takes the older ones along, which keeps each job's in order.
            due = [it for it in groups if not it.opened <= now < it.due]
            for _ in range(groups.index(due[-1]) + 1 if due else 0):
                closed.append((channel, groups.pop(0).run))
            if groups:
                self._runs.wake_at(min(group.due for group in groups))
            else:
                del self._open[channel]
        return closed

    def _group_for(self, groups: list[_Group], message: Message) -> _Group | None:
        """The newest of its kind, unless the message would pass an earlier one of the same job."""
        for group in reversed(groups):
            if message.job in group.reasons:
                return None
            if group.first.event == message.event:
                run = self._runs.get(group.run)
                is_open = run is not None and run.state == "pending"  # it may be cancelled
                return group if is_open and len(group.reasons) < MOST_JOBS else None
        return None


def data_of(channel: str, message: Message) -> dict[str, object]:
    return {"channel": channel, "message": message._asdict()}
