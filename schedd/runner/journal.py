"""What a runner leaves on disk, so that its death loses no start and no result.

One JSON array, [kind, payload], a line:

    boot     [version, boot id]                                 the first line
    opening  [at, [Gate, ...]]                                  written before the gates open
    ended    [AttemptResult, ...]
    stored   [run, ...]
"""

import json
import os
from contextlib import suppress
from typing import Any

from schedd.runner.protocol import VERSION, AttemptResult, Live, Snapshot, Start
from schedd.system import space
from schedd.system.processes import boot_id
from schedd.system.wire import frame

Folder = str | os.PathLike[str]
# job, lock, pid, pid_start, runs, is_condition. Version 1 lacks the last.
Gate = tuple[str, str | None, int, int, list[int], bool]

_SUFFIX = ".journal"
_COMPACT_AT = 1 << 20
_GROWTH = 4  # times what a rewrite has kept, so that little of the writing is copying
_ALWAYS_FITS = 4096  # bytes of a line


def journal_path(folder: Folder, runner_id: str) -> str:
    return os.path.join(folder, runner_id + _SUFFIX)


def socket_path(folder: Folder, runner_id: str) -> str:
    return os.path.join(folder, runner_id + ".socket")


def runner_ids(folder: Folder) -> list[str]:
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    return sorted(name.removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX))


def read_journal(folder: Folder, runner_id: str) -> Snapshot:
    """What a runner, living or dead, has started and not been told is stored."""
    state = _State()
    version, boot = VERSION, None
    with suppress(FileNotFoundError), open(journal_path(folder, runner_id), "rb") as lines:
        for line in lines:
            try:
                kind, payload = json.loads(line)
            except (ValueError, TypeError):
                continue  # a partial line, so the gates that it names never opened
            if kind == "boot":
                version, boot = payload
            elif kind == "opening":
                state.open(*payload)
            elif kind == "ended":
                state.end([AttemptResult(*fields) for fields in payload])
            elif kind == "stored":
                state.forget(payload)
    return Snapshot(version, state.live(), list(state.results.values()), boot == boot_id())


def forget_runner(folder: Folder, runner_id: str) -> None:
    journal = journal_path(folder, runner_id)
    for path in (socket_path(folder, runner_id), journal + ".new", journal):
        with suppress(FileNotFoundError):
            os.unlink(path)


class _State:
    def __init__(self) -> None:
        self.opened: dict[int, tuple[float, Gate]] = {}
        self.results: dict[int, AttemptResult] = {}

    def open(self, at: float, gates: list[Gate]) -> None:
        for gate in gates:
            self.opened.update(dict.fromkeys(gate[4], (at, gate)))
            self.forget(gate[4])  # an earlier attempt's result

    def end(self, results: list[AttemptResult]) -> None:
        for result in results:
            self.opened.pop(result.run, None)
            self.results[result.run] = result

    def forget(self, runs: list[int]) -> None:
        for run in self.results.keys() & runs:
            del self.results[run]

    def live(self) -> list[Live]:
        return [
            Live(Start(run, at, pid, pid_start, *rest), job, lock)
            for run, (at, (job, lock, pid, pid_start, _, *rest)) in self.opened.items()
        ]


class Journal:
    """Writes a journal. A failed write sets `error`, and the next one rewrites the file."""

    def __init__(self, path: str) -> None:
        self.error: OSError | None = None
        self._path = path
        self._state = _State()
        self._descriptor: int | None = None
        self._size = 0
        self._size_for_starts = self._size_for_results = 0  # what each allows before a rewrite
        self.rewrite()

    def snapshot(self) -> Snapshot:
        return Snapshot(VERSION, self._state.live(), list(self._state.results.values()), True)

    def opening(self, at: float, gates: list[Gate]) -> None:
        self._state.open(at, gates)
        self._append(_line("opening", (at, gates)))

    def ended(self, results: list[AttemptResult]) -> bytes:
        """Record results. Returns the line for the daemon, with any values that did not fit."""
        self._state.end(results)
        line = _line("ended", results)
        self._append(self._fitted(results, line))
        return line

    def stored(self, runs: list[int]) -> None:
        self._state.forget(runs)
        self._append(_line("stored", runs))

    def compact(self) -> None:
        if not self._state.results:
            self._size_for_results = 0
        if not self.error and self._size > self._size_for_starts + self._size_for_results:
            self.rewrite()

    def rewrite(self) -> None:
        lines = [_line("boot", (VERSION, boot_id()))]
        for run, (at, gate) in self._state.opened.items():
            lines.append(_line("opening", (at, [(*gate[:4], [run], *gate[5:])])))
        results = list(self._state.results.values())
        starts, ended = b"".join(lines), self._fitted(results, _line("ended", results))
        self.close()
        draft = self._path + ".new"
        try:
            self._descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            _write_all(self._descriptor, starts + ended)
            os.rename(draft, self._path)
        except OSError as error:
            self._fail(error)
            with suppress(OSError):  # it may hold the last of the disk's space
                os.unlink(draft)
        else:
            self.error, self._size = None, len(starts) + len(ended)
            self._size_for_starts = _COMPACT_AT + (1 + _GROWTH) * len(starts)
            self._size_for_results = (1 + _GROWTH) * len(ended)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _fitted(self, results: list[AttemptResult], line: bytes) -> bytes:
        """The line for these results, less their values if those would take the disk's reserve."""
        if len(line) > _ALWAYS_FITS:
            with suppress(OSError):  # the write will say what is wrong
                if space.disk_of(os.path.dirname(self._path)).spare(space.FOR_EXTRAS) < len(line):
                    return _line("ended", [*map(_without_long_value, results)])
        return line

    def _append(self, line: bytes) -> None:
        if self._descriptor is None:
            return self.rewrite()
        try:
            _write_all(self._descriptor, line)
        except OSError as error:
            with suppress(OSError):  # the torn line may hold the space that a rewrite needs
                os.ftruncate(self._descriptor, self._size)
            self._fail(error)
        else:
            self._size += len(line)

    def _fail(self, error: OSError) -> None:
        self.error = error
        self.close()


def _without_long_value(ended: AttemptResult) -> AttemptResult:
    if len(ended.result or "") <= space.SHORT_TEXT:
        return ended
    return ended._replace(result=None, reason=ended.reason or space.RESULT_NOT_KEPT)


def _line(kind: str, payload: Any) -> bytes:
    return frame((kind, payload))


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
