"""Keeping job files that could hold up the loop off it: those on other mounts, and large ones.

A task of `Disk` is first tried in the loop. When it comes to such a file, a helper does it again
from the start, so the loop never touches a mount that might hang.
"""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from schedd.config.trust import TrustCache
from schedd.config.zones import forget_zones
from schedd.daemon.disk import LARGE_FILES, Disk, NeedsHelper
from schedd.daemon.inotify import Change, Watcher, Watches
from schedd.instance import Instance
from schedd.system.helpers import LIMIT, Call, Helpers
from schedd.system.mounts import Mounts

T = TypeVar("T")

POLL_SECONDS = 0.005  # how soon to ask again for what has no answer yet
_PROBE_SECONDS = 2.0
_PROBE_PAUSE = 0.5
_SUSPICIOUS_SECONDS = 0.1  # a task that takes longer has its mounts probed


@dataclass
class _Handed:
    """A task that a helper has."""

    mounts: dict[str, str]  # those that it may touch, each with a path that leads there
    events_seen: int
    began: float
    answer: tuple[Any, Exception | None] | None = None


class SlowFiles:
    def __init__(
        self, instance: Instance, watcher: Watcher, on_missed: Callable[[list[Change]], None]
    ) -> None:
        self._instance, self._watcher, self._on_missed = instance, watcher, on_missed
        self._mounts = Mounts(instance.state)
        self._helpers = Helpers(shared=[watcher.fileno()])
        self._handed: dict[object, _Handed] = {}
        self._dead: dict[str, str] = {}  # mount -> what to say of it
        self._probes: dict[str, tuple[str, float]] = {}  # mount -> a path, and when it is due
        self.has_helpers = False

    def close(self) -> None:
        self._helpers.close()
        self._mounts.close()

    def ask(self, key: object, task: Callable[[Disk], T], trust: TrustCache) -> T | None:
        """Returns None while a helper has the task: ask again soon, with the same key."""
        if self.has_helpers:
            self._helpers.process()
            for mount in list(self._dead):
                self._probe(mount, self._probes[mount][0])
        handed, mounts = self._handed.pop(key, None), {}
        try:
            if handed and not handed.mounts.keys() & self._dead:
                if handed.answer is None:
                    self._keep_waiting(key, handed)
                    return None
                value, error = handed.answer
                if not error:
                    mounts = handed.mounts
                    answer: T = self._accept(handed, *value)
                    return answer
                self._give_up(handed, error)
            return task(Disk(self._instance, self._mounts, self._watcher, trust, self._dead))
        except NeedsHelper as need:
            self._hand_over(key, task, mounts | {need.mount: need.path})
            return None

    def may_be_link(self, path: str) -> bool:
        """On a mount that the loop must not touch, any entry may be one."""
        return bool(self._mounts.unsafe_mount(os.path.dirname(path))) or os.path.islink(path)

    def forget(self, key: object) -> None:
        """Drop a task whose answer would be out of date."""
        self._handed.pop(key, None)

    def _hand_over(self, key: object, task: Callable[[Disk], Any], mounts: dict[str, str]) -> None:
        handed = self._handed[key] = _Handed(mounts, self._watcher.events_seen, time.monotonic())
        watches = Watches(self._watcher.descriptor)
        arguments = task, self._instance, watches, dict(self._dead), set(mounts)
        call = Call(_do, arguments, "the reading of it", lane=[*mounts][-1])
        self._helpers.submit(call, LIMIT, lambda *answer: setattr(handed, "answer", answer))
        self._helpers.process()
        self.has_helpers = True

    def _keep_waiting(self, key: object, handed: _Handed) -> None:
        self._handed[key] = handed
        if time.monotonic() > handed.began + _SUSPICIOUS_SECONDS:
            for mount in handed.mounts.keys() - {LARGE_FILES}:
                self._probe(mount, handed.mounts[mount])

    def _accept(self, handed: _Handed, answer: Any, watches: Watches) -> Any:
        if isinstance(answer, NeedsHelper):
            raise answer
        self._on_missed(self._watcher.adopt(watches, handed.events_seen))
        return answer

    def _give_up(self, handed: _Handed, error: Exception) -> None:
        """A mount may answer probes and nothing else, so it is left alone for a while."""
        mount, path = [*handed.mounts.items()][-1]
        is_late = mount != LARGE_FILES and time.monotonic() >= handed.began + LIMIT
        self._dead[mount] = _no_answer(mount) if is_late else str(error)
        self._probes[mount] = path, time.monotonic() + LIMIT

    def _probe(self, mount: str, path: str) -> None:
        if time.monotonic() >= self._probes.get(mount, ("", 0))[1]:
            self._probes[mount] = path, math.inf
            call = Call(_touch, (path,), mount, lane=f"probes of {mount}")
            self._helpers.submit(call, _PROBE_SECONDS, partial(self._on_probe, mount, path))
            self._helpers.process()

    def _on_probe(self, mount: str, path: str, _: None, error: Exception | None) -> None:
        if self._probes[mount][1] == math.inf:  # or it has been given up since
            self._probes[mount] = path, time.monotonic() + _PROBE_PAUSE
            if error:
                self._dead[mount] = _no_answer(mount)
            else:
                self._dead.pop(mount, None)


def _no_answer(mount: str) -> str:
    return f"the mount {mount} does not answer"


def _touch(path: str) -> None:
    """An error is an answer too. The second call is one that no cache can answer."""
    with suppress(OSError):
        os.stat(path)
        os.statvfs(path)


_mounts_of_helper = cache(Mounts)


def _do(
    task: Callable[[Disk], object],
    instance: Instance,
    watches: Watches,
    dead: dict[str, str],
    passable: set[str],
) -> tuple[object, Watches]:
    forget_zones()  # the helper may have outlived an update of tzdata
    disk = Disk(instance, _mounts_of_helper(instance.state), watches, {}, dead, passable)
    try:
        return task(disk), watches
    except NeedsHelper as need:
        return need, watches
