"""Reading some runs' lines from any place in a log, forwards or backwards.

The rotated files count as one text, in which a *position* is an offset. A position holds only
while the log is open. A *place* names one in a way that outlasts rotation.
"""

import os
import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterator
from functools import cached_property
from itertools import accumulate

from schedd.runner.logread import STAMP_SIZE, LogLine, open_newer, parse_line, stamped

PLACE = r"[0-9a-f]{1,32}-[0-9a-f]{1,8}-[0-9]{1,15}"

_BLOCK = 1 << 17  # more than the longest line that schedd writes
_HEAD = re.compile(rb"\d{4}-\S+ (\d{1,19}) (out|err|schedd)\+? ")
_RUN = re.compile(rb" (\d{1,19}) (?:out|err|schedd)")
_START = re.compile(r"started \(attempt (\d+), ")
_FEW_RUNS = 4
_MOST_REMEMBERED = 100

Found = tuple[int, LogLine]  # with its position

# For runs with much behind them in their log: the place of their end, and that of the log's end
# at the time. A page that refreshes itself then has only what is new to look through.
_known_ends: dict[tuple[str, int], tuple[str, str]] = {}


class OpenLog:
    """A log as it was when it was opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._files = open_newer(os.fspath(path), None)
        sizes = (os.fstat(file.fileno()).st_size for file in self._files)
        self._starts = [0, *accumulate(sizes)]
        self.size = self._starts[-1]
        self._names: dict[int, str] = {}

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _file_at(self, position: int) -> int:
        return min(bisect_right(self._starts, position), len(self._files)) - 1

    def _read(self, index: int, start: int, end: int) -> bytes:
        return os.pread(self._files[index].fileno(), end - start, start - self._starts[index])

    def _name(self, index: int) -> str:
        """Identify a file by its inode and its first timestamp, since inodes are reused."""
        if index not in self._names:
            descriptor = self._files[index].fileno()
            checksum = zlib.crc32(os.pread(descriptor, STAMP_SIZE, 0))
            self._names[index] = f"{os.fstat(descriptor).st_ino:x}-{checksum:x}"
        return self._names[index]

    def place(self, position: int) -> str:
        index = self._file_at(position)
        return f"{self._name(index)}-{position - self._starts[index]}"

    def position(self, place: str) -> int | None:
        """None if the place is gone, or is not the start of a line."""
        name, _, offset = place.rpartition("-")
        for index in range(len(self._files)):
            if self._name(index) == name:
                at = self._starts[index] + int(offset)
                return at if not int(offset) or self._read(index, at - 1, at) == b"\n" else None
        return None

    def forwards(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        """Blocks of whole lines, each with its position."""
        while start < end:
            index = self._file_at(start)
            stop = min(start + _BLOCK, self._starts[index + 1], end)
            block = self._read(index, start, stop)
            whole = block.rfind(b"\n") + 1
            yield start, block[:whole]
            start = start + whole if whole else stop

    def backwards(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        while start < end:
            index = self._file_at(end - 1)
            least = max(start, self._starts[index])
            begin = max(end - _BLOCK, least)
            block = self._read(index, begin, end)
            partial = block.find(b"\n", 0, -1) + 1 if begin > least else 0
            end = begin + partial
            yield end, block[partial : block.rfind(b"\n") + 1]

    def before(self, instant: float) -> int:
        """A position shortly before the lines of that time, if the clock was never set back."""

        def next_line(number: int) -> tuple[int, bytes]:
            start, block = next(self.forwards(number * _BLOCK, self.size))
            partial = block.find(b"\n") + 1
            return start + partial, block[partial : partial + STAMP_SIZE]

        blocks = range(1, self.size // _BLOCK)
        count = bisect_left(blocks, True, key=lambda it: not stamped(next_line(it)[1]) < instant)
        return next_line(count)[0] if count else 0


class RunLines:
    """The lines of some runs in a log. `runs` is hashable, and none is older than `since`."""

    def __init__(self, log: OpenLog, runs: Container[int], since: float) -> None:
        self.log, self._runs, self._since = log, runs, since

    @cached_property
    def start(self) -> int:
        """The position of the first line."""
        guess = self.log.before(self._since)
        position, line = next(self.forwards(guess, self.log.size), (self.log.size, None))
        if not guess or (line and (attempt_of(line) == 1 or line.text.startswith("checking"))):
            return position
        return next(self.forwards(0, guess), (position, None))[0]

    @cached_property
    def end(self) -> int:
        """A position soon after the last line. A process may write long after its run has ended."""
        log = self.log
        if self.start == log.size:
            return log.size
        key = log.place(self.start), hash(self._runs)
        known, searched = map(log.position, places) if (places := _known_ends.get(key)) else (0, 0)
        if not (known and searched):
            known = searched = self.start
        blocks = log.backwards(searched, log.size)
        end = next((at + len(block) for at, block in blocks if self._may_hold(block)), known)
        if log.size - end > 8 * _BLOCK:
            if len(_known_ends) >= _MOST_REMEMBERED:
                _known_ends.clear()
            _known_ends[key] = log.place(end), log.place(log.size)
        return end

    def forwards(self, start: int, end: int, stream: str = "") -> Iterator[Found]:
        for position, block in self.log.forwards(start, end):
            yield from self.within(position, block, stream)

    def backwards(self, start: int, end: int, stream: str = "") -> Iterator[Found]:
        for position, block in self.log.backwards(start, end):
            yield from self.within(position, block, stream, reversed)

    def within(
        self,
        position: int,
        block: bytes,
        stream: str = "",
        order: Callable[[list[tuple[int, bytes]]], Iterator[tuple[int, bytes]]] = iter,
    ) -> Iterator[Found]:
        if self._may_hold(block, wanted := stream.encode()):
            lines = block.split(b"\n")[:-1]
            positions = accumulate((len(line) + 1 for line in lines), initial=position)
            for at, line in order([*zip(positions, lines, strict=False)]):
                head = _HEAD.match(line)
                if head and int(head[1]) in self._runs and wanted in (b"", head[2]):
                    yield at, parse_line(line)

    def text_of(self, block: bytes) -> list[bytes]:
        """The runs' lines as the file has them."""
        lines = block.splitlines(keepends=True) if self._may_hold(block) else []
        return [it for it in lines if (head := _HEAD.match(it)) and int(head[1]) in self._runs]

    def _may_hold(self, block: bytes, stream: bytes = b"") -> bool:
        runs = self._runs
        if isinstance(runs, frozenset) and len(runs) <= _FEW_RUNS:  # rfind is quicker than `in`
            return any(block.rfind(b" %d %s" % (run, stream)) >= 0 for run in runs)
        return stream in block and any(int(it) in runs for it in set(_RUN.findall(block)))

    def attempt(self, number: int, last: int, reach: int | None = None) -> tuple[int, int]:
        """Where an attempt of the one run begins and ends. `last` is the number of its latest.

        With `reach`, only so many bytes at the run's end count.
        """
        start = self.start if reach is None else max(self.start, self.end - reach)
        if number == last == 1:
            return start, self.end
        if number == 1 and reach is None and (span := self._first_attempt()):
            return span
        begin, end, following = None, self.end, last + 1
        for position, line in self.backwards(start, self.end, "schedd"):
            if (found := attempt_of(line)) is None:
                continue
            if found < number:
                return end if begin is None else begin, end
            if found > number:
                end, following = position, found
            else:
                begin = position
        if begin is not None:
            return begin if number > 1 else start, end
        # Its first line is gone. What comes before the next attempt's is the rest of it.
        return start if following == number + 1 else end, end

    def _first_attempt(self) -> tuple[int, int] | None:
        """Found from the start, which spares reading the later ones. None if that is gone."""
        begun = ((at, attempt_of(it)) for at, it in self.forwards(self.start, self.end, "schedd"))
        numbered = ((at, number) for at, number in begun if number is not None)
        if next(numbered, (0, 0))[1] != 1:
            return None
        return self.start, next((at for at, number in numbered if number > 1), self.end)


def attempt_of(line: LogLine) -> int | None:
    """The attempt that begins with this line."""
    start = line.stream == "schedd" and _START.match(line.text)
    return int(start[1]) if start else None
