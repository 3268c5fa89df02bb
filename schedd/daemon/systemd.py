"""Readiness, status and the watchdog, for a daemon that systemd started."""

import os
import time

from sdnotify import SystemdNotifier

from schedd.daemon.loop import NEVER
from schedd.text import printable


class Systemd:
    def __init__(self) -> None:
        self.is_listening = "NOTIFY_SOCKET" in os.environ
        is_watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        interval = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6 if is_watched else 0
        self._feed_every = interval / 2
        self._next_feed = 0.0 if interval else NEVER
        self._status = ""

    def notify(self, *lines: str) -> None:
        if not self.is_listening:
            return
        # sdnotify neither reconnects nor gives up on a full socket, and it sends Latin-1: so a
        # new socket each time, which does not block, and UTF-8 bytes disguised as Latin-1.
        notifier = SystemdNotifier()
        if notifier.socket is not None:
            with notifier.socket:
                notifier.socket.setblocking(False)
                notifier.notify("\n".join(lines).encode().decode("latin-1"))

    def set_status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self.notify(f"STATUS={printable(status)[:500]}")

    def feed_watchdog(self) -> float:
        """Call on every turn of the loop. Returns the monotonic time by which to call again."""
        if (now := time.monotonic()) >= self._next_feed:
            self._next_feed = now + self._feed_every
            self.notify("WATCHDOG=1")
        return self._next_feed
