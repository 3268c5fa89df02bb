"""Reading a job's log, across its rotated files and as it grows."""

import heapq
import math
import os
import re
import time
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from functools import lru_cache, partial
from itertools import starmap
from typing import Any, BinaryIO, NamedTuple, Protocol

from schedd.system.logfile import MOST_KEPT, gap_marker

_LINE = re.compile(r"(\d{4}-\S+) (\d+) (out|err|schedd)(\+?) (.*)", re.DOTALL)
_STDERR = re.compile(rb"\d{4}-\S+ \d+ err\+? ")
_PLAIN = re.compile(r"[\w .:/|-]+")
STAMP_SIZE = len("2027-03-01T02:30:00.000+01:00")
_BLOCK = 1 << 18
_FOLLOW_SECONDS = 0.05
_TRIES = 20


class LogLine(NamedTuple):
    time: str  # ISO 8601
    run: int  # 0 in a line that schedd did not write
    stream: str  # "out", "err", or "schedd" for a start or an end
    text: str
    end: str  # what followed it in the job's output: a newline, or nothing
    raw: str  # as in the file, without the newline


class Selection(NamedTuple):
    """Which lines are wanted. One that schedd did not write has no time and no stream."""

    since: float = -math.inf
    until: float = math.inf
    pattern: re.Pattern[str] | None = None  # searched for in the text
    only_stderr: bool = False

    def apply(self, block: bytes) -> bytes:
        """Return the wanted lines of a block of whole lines."""
        if self == ALL:
            return block
        since, until, pattern, only_stderr = self
        if only_stderr and b" err" not in block:
            return b""
        is_plain = pattern and _PLAIN.fullmatch(pattern.pattern)  # so it is found in a block too
        if pattern and is_plain and not pattern.search(block.decode(errors="replace")):
            return b""
        lines = block.split(b"\n")[:-1]
        if since > -math.inf or until < math.inf:
            lines = [it for it in lines if since <= stamped(it[:STAMP_SIZE]) <= until]
        if only_stderr:
            lines = [it for it in lines if _STDERR.match(it)]
        if pattern:
            lines = [it for it in lines if pattern.search(parse_line(it).text)]
        return b"".join(line + b"\n" for line in lines)


ALL = Selection()


class LogFile(Protocol):
    def read(self, size: int, /) -> bytes: ...
    def seek(self, offset: int, whence: int = ..., /) -> int: ...
    def tell(self) -> int: ...
    def close(self) -> None: ...


class Log(Protocol):
    """A log whose files another process opens."""

    def open_newer(self, known: LogFile | None) -> list[LogFile]: ...


Source = str | os.PathLike[str] | Log


def read_log(
    path: Source,
    *,
    run: int | None = None,
    only: Selection = ALL,
    last: int | None = None,
    follow: Callable[[], bool] | None = None,
) -> Iterator[LogLine]:
    """The lines of a log, or of one run, or the last of either; then more while `follow()`."""
    for block in read_blocks(path, run=run, only=only, last=last, follow=follow):
        yield from map(parse_line, block.split(b"\n")[:-1])


def read_blocks(
    path: Source,
    *,
    run: int | None = None,
    only: Selection = ALL,
    last: int | None = None,
    follow: Callable[[], bool] | None = None,
) -> Iterator[bytes]:
    """What `read_log` gives, unparsed and many whole lines at a time."""
    with closing(_Reader(path, run, only, last)) as reader:
        for _ in _rounds(follow):
            yield from reader.blocks()


def read_merged(
    paths: Mapping[str, Source],
    *,
    runs: Container[int] | None = None,
    only: Selection = ALL,
    last: int | None = None,
    follow: Callable[[], bool] | None = None,
) -> Iterator[tuple[str, LogLine]]:
    """As `read_log`, for several logs in order of time. Each line comes with its log's key."""

    def lines(key: str, reader: _Reader) -> Iterator[tuple[str, LogLine]]:
        parsed = (parse_line(line) for block in reader.blocks() for line in block.split(b"\n")[:-1])
        return ((key, line) for line in parsed if runs is None or line.run in runs)

    with ExitStack() as stack:
        skip_to = last if runs is None else None
        readers = {
            key: stack.enter_context(closing(_Reader(path, None, only, skip_to)))
            for key, path in paths.items()
        }
        for _ in _rounds(follow):
            merged = heapq.merge(*starmap(lines, readers.items()), key=lambda it: instant_of(it[1]))
            yield from merged if last is None else deque(merged, last)
            last = None


def instant_of(line: LogLine) -> float:
    """The line's time, or 0 if it has none, so that a merge keeps it after the line before."""
    instant = stamped(line.time.encode())
    return 0 if math.isnan(instant) else instant


@lru_cache(16)
def stamped(stamp: bytes) -> float:
    try:
        return datetime.fromisoformat(stamp.decode()).timestamp()
    except ValueError:
        return math.nan


def _rounds(follow: Callable[[], bool] | None) -> Iterator[None]:
    """Yields whenever it is time to read, and once more after `follow` has said no."""
    while follow is not None and follow():
        yield
        time.sleep(_FOLLOW_SECONDS)
    yield


class _Reader:
    def __init__(self, path: Source, run: int | None, only: Selection, last: int | None) -> None:
        self._run, self._only = run, only
        self._open_newer: Callable[[Any], Sequence[LogFile]] = (
            partial(open_newer, os.fspath(path))
            if isinstance(path, str | os.PathLike)
            else path.open_newer
        )
        self._files = list(self._open_newer(None))
        if last is not None:
            _seek_last(self._files, self._wanted, last)

    def _wanted(self, block: bytes) -> bytes:
        return self._only.apply(_of_run(block, self._run))

    def blocks(self) -> Iterator[bytes]:
        """What has been added since the last call."""
        files = self._files
        # Asked before reading: a file that has a successor is complete.
        files += self._open_newer(files[-1] if files else None)
        while files:
            yield from filter(None, map(self._wanted, _blocks(files[0])))
            if len(files) == 1:
                break
            files.pop(0).close()
        if files:
            offset = files[0].tell()
            is_emptied = files[0].seek(0, os.SEEK_END) < offset  # by someone else
            files[0].seek(0 if is_emptied else offset)

    def close(self) -> None:
        for file in self._files:
            file.close()


def open_newer(path: str, known: BinaryIO | None) -> list[BinaryIO]:
    """The files that came after `known`, oldest first."""
    for _ in range(_TRIES):
        before = _newest_inodes(path)
        files = _walk(path, known)
        if _newest_inodes(path) == before:
            return files
        for file in files:  # rotated meanwhile, so they may be out of order
            file.close()
    return _walk(path, known)


def _newest_inodes(path: str) -> list[int]:
    inodes = []
    for name in (path, f"{path}.1"):
        with suppress(FileNotFoundError):
            inodes.append(os.stat(name).st_ino)
    return inodes


def _walk(path: str, known: BinaryIO | None) -> list[BinaryIO]:
    known_inode = known and os.fstat(known.fileno()).st_ino
    files: dict[int, BinaryIO] = {}
    age = missing = 0
    with ExitStack() as on_error:
        # A rotation moves files the way this walks, one at a time: it may show a file twice,
        # but hides none. It leaves one name free at most, unless it says otherwise.
        while missing < 2 or (age <= MOST_KEPT and os.path.lexists(gap_marker(path))):
            missing += 1
            with suppress(FileNotFoundError):
                file = on_error.enter_context(open(f"{path}.{age}" if age else path, "rb"))
                missing = 0
                inode = os.fstat(file.fileno()).st_ino
                if inode == known_inode or files.setdefault(inode, file) is not file:
                    file.close()
                if inode == known_inode:
                    break
            age += 1
        on_error.pop_all()
    return list(reversed(files.values()))


def _blocks(file: LogFile) -> Iterator[bytes]:
    """Whole lines from here on. One that is still being written is left for later."""
    while block := file.read(_BLOCK):
        end = block.rfind(b"\n") + 1
        if not end and len(block) == _BLOCK:
            yield block + b"\n"
            continue
        file.seek(end - len(block), os.SEEK_CUR)
        if not end:
            return
        yield block[:end]


def _of_run(block: bytes, run: int | None) -> bytes:
    if run is None:
        return block
    word = b" %d " % run
    first = block.find(word)
    if first < 0:
        return b""
    part = block[block.rfind(b"\n", 0, first) + 1 : block.find(b"\n", block.rfind(word))]
    lines = part.split(b"\n")
    return b"".join(line + b"\n" for line in lines if line.startswith(word, line.find(b" ")))


def _seek_last(files: list[LogFile], wanted: Callable[[bytes], bytes], count: int) -> None:
    """Leave the files so that reading on gives `count` wanted lines."""
    for file in files:
        file.seek(0, os.SEEK_END)
    for file in reversed(files):
        end = file.tell()
        while end and count:
            start = file.seek(max(0, end - _BLOCK))
            block = file.read(end - start)
            skipped = block.find(b"\n", 0, -1) + 1 if start else 0  # part of an earlier line
            block = block[skipped : block.rfind(b"\n") + 1]
            end = start + skipped
            if (found := wanted(block).count(b"\n")) < count:
                count -= found
                continue
            end += len(block)
            for line in reversed(block.split(b"\n")[:-1]):
                end -= len(line) + 1
                if not (count := count - bool(wanted(line + b"\n"))):
                    break
        file.seek(end)


def parse_line(line: bytes) -> LogLine:
    raw = line.decode(errors="replace")
    if not (match := _LINE.fullmatch(raw)):
        return LogLine("", 0, "schedd", raw, "\n", raw)
    stamp, run, stream, continued, text = match.groups()
    return LogLine(stamp, int(run), stream, text, "" if continued else "\n", raw)
