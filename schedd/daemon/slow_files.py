"""Keeping job files that could hold up the loop off it: those on a dead mount, and large ones."""

import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from schedd.config.loader import Reading, read_file, refusal
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings
from schedd.config.trust import TrustCache
from schedd.config.zones import forget_zones
from schedd.instance import Instance
from schedd.system.files import signature
from schedd.system.helpers import LIMIT, Call, Helpers
from schedd.system.mounts import Mounts

POLL_SECONDS = 0.01  # how soon to ask again for what has no answer yet
_LARGE = 16 * 1024  # bytes; a megabyte of TOML takes a second to parse
_PROBE_SECONDS = 2.0
_TRUSTED_SECONDS = 0.5  # for so long after an answer, the loop may touch the mount itself
_REQUEST_SECONDS = 0.5


@dataclass
class _Call:
    began: float
    ended: float = math.inf
    value: Any = None
    error: Exception | None = None


class _NoAnswerYet(Exception):
    """From the mount of a file that a job file draws on."""


class _TooLarge(Exception):
    """Such a file is for a helper to read."""


class SlowFiles:
    """A method that returns None has asked a helper process: call it again soon.

    With `wait` it gives the helper a moment, for a request that cannot be put off.
    """

    def __init__(self, instance: Instance) -> None:
        self._mounts = Mounts(instance.state)
        self._helpers = Helpers()
        self._probes: dict[str, _Call] = {}  # by mount
        self._dead: set[str] = set()
        self._readings: dict[str, tuple[str, Settings, _Call]] = {}  # by path

    def close(self) -> None:
        self._helpers.close()
        self._mounts.close()

    def obstacle(self, path: str, *, wait: bool = False) -> str | None:
        """Why the loop must not touch this path. It is empty if the loop may."""
        if (mount := self._mounts.unsafe_mount(path)) is None:
            return ""
        probe = self._probes.get(mount)
        if probe is None or time.monotonic() > probe.ended + _TRUSTED_SECONDS:
            call = Call(_touch, (path,), mount, lane=mount)
            probe = self._probes[mount] = self._submit(call, _PROBE_SECONDS, mount)
        has_ended = self._has_ended(probe, wait and mount not in self._dead)
        if mount in self._dead:
            return f"the mount {mount} does not answer"
        return "" if has_ended else None

    def read(
        self, path: str, prefix: str, settings: Settings, trust: TrustCache, *, wait: bool = False
    ) -> Reading | None:
        """Read a job file that has no obstacle."""
        if path not in self._readings and not _is_large(path):
            try:
                return read_file(path, settings, trust, prefix, partial(self._guard, wait=wait))
            except _NoAnswerYet:
                return None
            except _TooLarge:
                pass
        version = signature(path), settings
        if path not in self._readings or self._readings[path][:2] != version:
            arguments = path, prefix, settings
            call = Call(_read_afresh, arguments, "the reading of it", lane="job files")
            self._readings[path] = *version, self._submit(call, LIMIT)
        if not self._has_ended(self._readings[path][2], wait):
            return None
        answer = self._readings.pop(path)[2]
        if answer.error:
            return refusal(path, f"cannot be read: {answer.error}", prefix)
        reading: Reading = answer.value
        return reading

    def _guard(self, source: str, wait: bool) -> None:
        if (obstacle := self.obstacle(source, wait=wait)) is None:
            raise _NoAnswerYet
        if obstacle:
            raise ConfigError(source, [f"cannot be read: {obstacle}"])
        if _is_large(source):
            raise _TooLarge

    def _submit(self, call: Call, seconds: float, mount: str | None = None) -> _Call:
        answer = _Call(time.monotonic())

        def done(value: Any, error: Exception | None) -> None:
            answer.ended, answer.value, answer.error = time.monotonic(), value, error
            if mount is not None:
                (self._dead.add if error else self._dead.discard)(mount)

        self._helpers.submit(call, seconds, done)
        return answer

    def _has_ended(self, call: _Call, wait: bool) -> bool:
        self._helpers.process()
        while wait and call.ended == math.inf and time.monotonic() < call.began + _REQUEST_SECONDS:
            time.sleep(0.001)
            self._helpers.process()
        return call.ended != math.inf


def _is_large(path: str) -> bool:
    try:
        return os.stat(path).st_size > _LARGE
    except OSError:
        return False


def _touch(path: str) -> None:
    """An error is an answer too. The second call is one that no cache can answer."""
    with suppress(OSError):
        os.stat(path)
        os.statvfs(path)


def _read_afresh(path: str, prefix: str, settings: Settings) -> Reading:
    forget_zones()  # the helper may have outlived an update of tzdata
    return read_file(path, settings, {}, prefix)
