"""Readiness, status and the watchdog, for a daemon that systemd started."""

import os
import time

from sdnotify import SystemdNotifier

from schedd.daemon.loop import NEVER
from schedd.text import printable

_RESEND_SECONDS = 0.2


class Systemd:
    def __init__(self) -> None:
        self.is_listening = "NOTIFY_SOCKET" in os.environ
        is_watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        interval = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6 if is_watched else 0
        self._feed_every = interval / 2
        self._next_feed = 0.0 if interval else NEVER
        self._status = ""
        self._unsent: dict[str, str] = {}  # the latest message of each kind, oldest first

    def notify(self, *lines: str) -> None:
        if self.is_listening:
            kind = lines[0].partition("=")[0]
            self._unsent.pop(kind, None)
            self._unsent[kind] = "\n".join(lines)
            self._send()

    def _send(self) -> None:
        for kind, message in list(self._unsent.items()):
            # sdnotify neither reconnects nor gives up on a full socket, and it sends Latin-1: so
            # a new socket each time, which does not block, and UTF-8 bytes disguised as Latin-1.
            try:
                notifier = SystemdNotifier(debug=True)
                with notifier.socket:
                    notifier.socket.setblocking(False)
                    notifier.notify(message.encode().decode("latin-1"))
            except BlockingIOError:
                return  # systemd is busy, and would kill a daemon whose READY it never heard
            except (OSError, IndexError):
                pass  # nobody is there, or NOTIFY_SOCKET is empty
            del self._unsent[kind]

    def set_status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self.notify(f"STATUS={printable(status)[:500]}")

    def feed_watchdog(self) -> float:
        """Call on every turn of the loop. Returns the monotonic time by which to call again."""
        if (now := time.monotonic()) >= self._next_feed:
            self._next_feed = now + self._feed_every
            self.notify("WATCHDOG=1")
        self._send()
        return min(self._next_feed, now + _RESEND_SECONDS if self._unsent else NEVER)
