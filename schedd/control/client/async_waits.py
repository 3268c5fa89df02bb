"""Any number of waits for runs, under asyncio, on a few connections.

A *poll* is one request that the daemon answers once any of its runs has ended. The rest of them
then go into a later poll. When every connection is taken, a poll is given up for a larger one.
"""

import asyncio
import copy
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from itertools import islice
from typing import Any

from schedd.control.client import queue
from schedd.control.client.queue import Report
from schedd.control.session import Session

Found = dict[int, Report | None]
Poll = asyncio.Task[Found]
WithSession = Callable[[Callable[[Session], Awaitable[Found]]], Coroutine[Any, Any, Found]]

_MOST_POLLS = 8
_RUNS_A_POLL = 1000
_MERGE_AFTER = 0.005
_ROTATE_AFTER = 0.1  # when the polls are full too, so that the runs take turns


class _Wait:
    def __init__(self, ids: range) -> None:
        self.ids = ids
        self.found: Found = {}
        self.error: BaseException | None = None
        self.is_over = asyncio.Event()


class WaitPool:
    """Shares a few polls among all the waits of one event loop."""

    def __init__(self, with_session: WithSession) -> None:
        self._with_session = with_session
        self._waits: dict[int, list[_Wait]] = {}  # by run
        self._unasked: dict[int, None] = {}  # runs in no poll, oldest first
        self._polls: dict[Poll, list[int]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def reports(self, ids: range, deadline: float) -> list[Report | None]:
        """Wait for the runs' reports. None is one that has not ended in time, or is not shown."""
        wait, left = _Wait(ids), deadline - time.monotonic()
        if left <= 0:
            return [None] * len(ids)
        for run in ids:
            if run not in self._waits:
                self._unasked[run] = None
            self._waits.setdefault(run, []).append(wait)
        try:
            self._ask()
            async with asyncio.timeout(None if left == math.inf else left):
                await wait.is_over.wait()
        except TimeoutError:
            pass
        finally:
            self._forget(wait)
        if wait.error:
            raise copy.copy(wait.error)
        return list(map(wait.found.get, ids))

    def _forget(self, wait: _Wait) -> None:
        for run in wait.ids:
            if wait in self._waits.get(run, ()):
                self._waits[run].remove(wait)
                if not self._waits[run]:
                    del self._waits[run]
                    self._unasked.pop(run, None)
        if not self._waits:
            for poll in self._polls:
                poll.cancel()
            self._stop_timer()

    def _ask(self) -> None:
        while self._unasked and len(self._polls) < _MOST_POLLS:
            ids = list(islice(self._unasked, _RUNS_A_POLL))
            for run in ids:
                del self._unasked[run]
            poll = asyncio.create_task(self._with_session(partial(queue.any_ended, ids=ids)))
            self._polls[poll] = ids
            poll.add_done_callback(self._take)
        if not self._unasked:
            self._stop_timer()
        # A worker cancels the timers of a run that ends, and this one may serve other runs too.
        elif self._timer is None or self._timer.cancelled():
            can_merge = min(map(len, self._polls.values())) < _RUNS_A_POLL
            delay = _MERGE_AFTER if can_merge else _ROTATE_AFTER
            self._timer = asyncio.get_running_loop().call_later(delay, self._cancel_smallest)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _cancel_smallest(self) -> None:
        """Cancel the smallest poll, or the oldest of those, so that its runs join a larger one."""
        self._timer = None
        if self._polls:
            min(self._polls, key=lambda poll: len(self._polls[poll])).cancel()

    def _take(self, poll: Poll) -> None:
        """Give a poll's results to their waits, and ask again for the rest of its runs."""
        error = None if poll.cancelled() else poll.exception()
        found = {} if poll.cancelled() or error else poll.result()
        for run in self._polls.pop(poll):
            if error or run in found:
                self._unasked.pop(run, None)
                for place, wait in enumerate(self._waits.pop(run, ())):
                    # Each caller may change what it is given.
                    wait.found[run] = copy.deepcopy(found.get(run)) if place else found.get(run)
                    wait.error = wait.error or error
                    if error or len(wait.found) == len(wait.ids):
                        wait.is_over.set()
            elif run in self._waits:
                self._unasked[run] = None
        self._ask()
