"""The runner's event loop: descriptors, timers and callbacks, in one thread."""

import heapq
import select
import time
from collections import deque
from collections.abc import Callable

Action = Callable[[], object]

_EVENTS_A_TURN = 64
_CALLBACK_SECONDS_A_TURN = 0.005
_LONGEST_SLEEP = 86400 * 20  # epoll counts milliseconds in 31 bits


class Alarm:
    __slots__ = ("action", "at")

    def __init__(self, at: float, action: Action) -> None:
        self.at = at
        self.action: Action | None = action

    def __lt__(self, other: "Alarm") -> bool:
        return self.at < other.at

    def cancel(self) -> None:
        self.action = None


class Loop:
    def __init__(self) -> None:
        # Called before every action, so that gates never wait behind more than one.
        self.before_action: Action = lambda: None
        self._epoll = select.epoll()
        self._watchers: dict[int, Action] = {}
        self._alarms: list[Alarm] = []
        self._purge_at = 64
        self._callbacks: deque[Action] = deque()

    def watch(self, descriptor: int, action: Action, *, writing: bool = False) -> None:
        events = select.EPOLLIN | (select.EPOLLOUT if writing else 0)
        change = self._epoll.modify if descriptor in self._watchers else self._epoll.register
        change(descriptor, events)
        self._watchers[descriptor] = action

    def unwatch(self, descriptor: int) -> None:
        if self._watchers.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def soon(self, action: Action) -> None:
        self._callbacks.append(action)

    def later(self, seconds: float, action: Action) -> Alarm:
        """Call `action` after a delay. Even with none, the alarms that are due now come first."""
        if len(self._alarms) > self._purge_at:
            self._alarms = sorted(alarm for alarm in self._alarms if alarm.action)
            self._purge_at = 64 + 2 * len(self._alarms)
        alarm = Alarm(time.monotonic() + max(0, seconds), action)
        heapq.heappush(self._alarms, alarm)
        return alarm

    def turn(self) -> None:
        for descriptor, _ in self._epoll.poll(self._poll_timeout(), _EVENTS_A_TURN):
            self.before_action()
            if watcher := self._watchers.get(descriptor):
                watcher()
        now = time.monotonic()
        while self._alarms and self._alarms[0].at <= now:
            alarm = heapq.heappop(self._alarms)
            self.before_action()
            if alarm.action:
                alarm.action()
        until = time.monotonic() + _CALLBACK_SECONDS_A_TURN
        while self._callbacks and time.monotonic() < until:
            self.before_action()
            self._callbacks.popleft()()

    def close(self) -> None:
        self._epoll.close()

    def _poll_timeout(self) -> float | None:
        if self._callbacks:
            return 0
        while self._alarms and not self._alarms[0].action:
            heapq.heappop(self._alarms)
        if not self._alarms:
            return None
        return min(max(0, self._alarms[0].at - time.monotonic()), _LONGEST_SLEEP)
