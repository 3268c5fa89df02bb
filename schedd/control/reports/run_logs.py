"""A run's output: a part of it, a search through it, and all of it a piece at a time.

That of a file of steps is in the logs of the runs of its flow.
"""

from __future__ import annotations

import heapq
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice, repeat, starmap
from typing import TYPE_CHECKING, NamedTuple, TypedDict, TypeVar

from schedd.control.reports.runs import find_run
from schedd.control.reports.view import open_view
from schedd.instance import Instance
from schedd.model import Step
from schedd.runner.logplaces import OpenLog, RunLines
from schedd.runner.logread import LogLine, instant_of
from schedd.store import flow_lookup
from schedd.store.database import Database

if TYPE_CHECKING:
    from schedd.control.reports import types

T = TypeVar("T")

MOST_CHARACTERS = 2**21
_LINES_BEFORE = 100  # shown before the line that is asked for
_LAST_LINES, _LAST_ERRORS = 8, 4
_ERRORS_REACH = 2**23  # how far before a failure's end its stderr is looked for
_MOST_HITS = 100
_AROUND_A_HIT = 120  # characters
_SEARCH_SECONDS = 2.0
_PIECE = 2**20
_BATCHES = (16, 256, 1024, 4096)  # lines
_IDS_A_LOOKUP = 1024
_SLACK = 2.0  # seconds by which a line's time may be before its run's
_ESCAPE_CODE = re.compile(r"\\x1b\[[0-?]*[@-\[\]-~]")


class Part(TypedDict):
    lines: list[types.LogEntry]
    earlier: str | None  # the place where the part begins, if it has lines before it
    later: str | None  # of the next line
    marked: int | None  # the index of the line that was asked for
    is_gone: bool  # the place that was asked for has been rotated out


class Hit(TypedDict):
    line: types.LogEntry  # without its text
    place: str
    texts: tuple[str, str, str]  # before the match, the match, and after it


class Cursor(NamedTuple):
    """Where a search or a download goes on."""

    job: str | None = None
    place: str | None = None


class Source(NamedTuple):
    job: str
    runs: frozenset[int] | None  # None for a step with too many to list
    finished: float


@dataclass(frozen=True)
class _RunsOfStep:
    """Looks up only the ids near those that the log is read at."""

    flow: int
    job: str
    database: Database = field(compare=False)
    _found: dict[int, set[int]] = field(default_factory=dict, compare=False)

    def __contains__(self, run: object) -> bool:
        assert isinstance(run, int)
        if (first := run - run % _IDS_A_LOOKUP) not in self._found:
            ids = range(first, first + _IDS_A_LOOKUP)
            self._found[first] = flow_lookup.runs_of_step(self.database, self.flow, self.job, ids)
        return run in self._found[first]


class RunLog:
    """The lines that one run, or the steps of its flow, have in their jobs' logs."""

    def __init__(self, instance: Instance, run_id: int) -> None:
        self._instance = instance
        with open_view(instance) as view:
            self._run = run = view.current(find_run(view, run_id))
            flow = view.flow(run.flow)
            node = flow.nodes.get(run.job) if flow else None
            self.has_steps = bool(node and node.members)
            # A try of `only_if` writes to the log too, and so does a snooze. Neither is an attempt.
            is_tried = run.attempt or run.reason_code
            self._sources = [Source(run.job, frozenset([run.id]), 0)] if is_tried else []
            if flow and node and node.members:
                steps = view.steps(flow)
                self._sources = [
                    Source(name, _listed_runs(view.database, steps[name]), end)
                    for name in node.members
                    if (end := flow_lookup.ended_by(view.database, flow.id, name)) is not None
                ]

    @contextmanager
    def _open(self, source: Source) -> Iterator[RunLines]:
        since = self._run.created - _SLACK
        with closing(OpenLog(self._instance.job_log(source.job))) as log:
            if source.runs is not None:
                yield RunLines(log, source.runs, since)
                return
            with open_view(self._instance, ask=False) as view:  # which has each run of `log`
                runs = _RunsOfStep(self._run.flow or 0, source.job, view.database)
                yield RunLines(log, runs, since)

    def _span(self, lines: RunLines, attempt: int | None) -> tuple[int, int]:
        if attempt is None or self.has_steps:
            return lines.start, lines.end
        return lines.attempt(attempt, self._run.attempt)

    def _entry(self, source: Source, line: LogLine) -> types.LogEntry:
        return log_entry(line, source.job if self.has_steps else None)

    def part(
        self,
        count: int,
        stream: str = "",
        attempt: int | None = None,
        *,
        after: str | None = None,
        before: str | None = None,
        around: str | None = None,
        from_start: bool = False,
    ) -> Part:
        """Up to `count` lines, by default the last. It is not for a file of steps."""
        part = Part(lines=[], earlier=None, later=None, marked=None, is_gone=False)
        for source in self._sources[:1]:
            with self._open(source) as lines:
                start, end = self._span(lines, attempt)
                place = after or before or around
                at = lines.log.position(place) if place else None
                if place and at is None:
                    part["is_gone"] = from_start = True
                elif at is not None:
                    at = min(max(at, start), end)
                if from_start or after:
                    found = _within_limits(lines.forwards(at or start, end, stream), count)
                else:
                    most = min(count // 2, _LINES_BEFORE) if around else count
                    stop = end if at is None else at
                    found = _within_limits(lines.backwards(start, stop, stream), most)[::-1]
                    if around:
                        part["marked"] = len(found)
                        found += _within_limits(
                            lines.forwards(stop, end, stream), count - len(found)
                        )
                part["lines"] = [self._entry(source, line) for _, line in found]
                if found and any(lines.backwards(start, found[0][0], stream)):
                    part["earlier"] = lines.log.place(found[0][0])
                if found and (place or from_start):
                    for position, _ in islice(lines.forwards(found[-1][0], end, stream), 1, 2):
                        part["later"] = lines.log.place(position)
        return part

    def end_of_steps(self, count: int, stream: str = "") -> types.Log:
        """The last lines of the steps' logs, merged."""
        kept: list[tuple[float, int, int, Source, LogLine]] = []
        latest_first = sorted(enumerate(self._sources), key=lambda it: -it[1].finished)
        for order, source in latest_first:
            if len(kept) > count and source.finished + _SLACK < kept[-1][0]:
                break
            with self._open(source) as lines:
                last = islice(lines.backwards(lines.start, lines.end, stream), count + 1)
                kept += [(instant_of(line), order, at, source, line) for at, line in last]
            if len(kept) > count:
                kept = sorted(kept, reverse=True)[: count + 1]
        kept.sort(reverse=True)
        shown = _within_limits((it[-2:] for it in kept), count)
        return {"lines": [*starmap(self._entry, shown[::-1])], "truncated": len(shown) < len(kept)}

    def after(self, skip: int, count: int, stream: str = "") -> types.Log:
        """The lines that follow the first `skip`. Those of steps are merged."""
        each = (self._in_batches(source, stream) for source in self._sources)
        merged = heapq.merge(*each, key=lambda it: instant_of(it[1]))
        found = [*islice(merged, skip, skip + count + 1)]
        shown = _within_limits(found, count)
        return {"lines": [*starmap(self._entry, shown)], "truncated": len(shown) < len(found)}

    def _in_batches(self, source: Source, stream: str) -> Iterator[tuple[Source, LogLine]]:
        """Read a log with no file left open between batches, since a flow may have very many."""
        place = None
        for size in chain(_BATCHES, repeat(_BATCHES[-1])):
            with self._open(source) as lines:
                start = (place and lines.log.position(place)) or lines.start
                batch = [*islice(lines.forwards(start, lines.end, stream), size + 1)]
                place = lines.log.place(batch.pop()[0]) if len(batch) > size else None
            yield from ((source, line) for _, line in batch)
            if place is None:
                return

    def last_lines(self, attempt: int) -> list[list[types.LogEntry]]:
        """An attempt's last lines, preceded by its last lines of stderr if those are earlier."""
        for source in self._sources[:1]:
            with self._open(source) as lines:
                start, end = lines.attempt(attempt, self._run.attempt, _ERRORS_REACH)
                output = (it for it in lines.backwards(start, end) if it[1].stream != "schedd")
                last, errors = [*islice(output, _LAST_LINES)], []
                if last and all(line.stream != "err" for _, line in last):
                    errors = [*islice(lines.backwards(start, last[-1][0], "err"), _LAST_ERRORS)]
                groups = filter(None, (errors, last))
                return [[self._entry(source, line) for _, line in it[::-1]] for it in groups]
        return []

    def _from(self, cursor: Cursor) -> Iterator[tuple[Source, RunLines, int | None]]:
        """Each log with the position to read on from, or None if that has been rotated out."""
        jobs = [source.job for source in self._sources]
        for source in self._sources[jobs.index(cursor.job) if cursor.job in jobs else 0 :]:
            with self._open(source) as lines:
                place = cursor.place if source.job == cursor.job else None
                yield source, lines, lines.log.position(place) if place else lines.start

    def search(
        self, text: str, stream: str, attempt: int | None, cursor: Cursor
    ) -> tuple[list[Hit], Cursor | None]:
        """The next lines that hold the text in any case, as many as are found in a short time."""
        hits: list[Hit] = []
        deadline = time.monotonic() + _SEARCH_SECONDS
        for source, lines, resumed in self._from(cursor):
            start, end = self._span(lines, attempt)
            search = _Search(text)
            for position, block in lines.log.forwards(max(start, resumed or 0), end):
                for at, line in (
                    lines.within(position, block, stream) if search.may_find(block) else ()
                ):
                    if texts := search.match(line):
                        if len(hits) == _MOST_HITS:
                            return hits, Cursor(source.job, lines.log.place(at))
                        entry = self._entry(source, line._replace(text=""))
                        hits.append({"line": entry, "place": lines.log.place(at), "texts": texts})
                if block and time.monotonic() > deadline:
                    return hits, Cursor(source.job, lines.log.place(position + len(block)))
        return hits, None

    def piece(self, cursor: Cursor) -> tuple[str, Cursor | None]:
        """The next piece of a download, as the files have it. Steps come one after another."""
        text = bytearray()
        for source, lines, start in self._from(cursor):
            label = f"{source.job.rpartition(':')[2]} | ".encode() * self.has_steps
            if start is None:
                text += label + b"[lines were rotated out of the log during the download]\n"
            for position, block in lines.log.forwards(start or 0, lines.log.size):
                if len(text) >= _PIECE:
                    following = Cursor(source.job, lines.log.place(position))
                    return text.decode(errors="replace"), following
                text += label.join([b"", *lines.text_of(block)])
        return text.decode(errors="replace"), None


class _Search:
    """Finds text as it is shown: also across colour codes, and across the pieces of a line."""

    def __init__(self, text: str) -> None:
        self._lower, self._pattern = text.lower(), re.compile(re.escape(text), re.IGNORECASE)
        self._unfinished: dict[tuple[int, str], str] = {}

    def may_find(self, block: bytes) -> bool:
        if self._unfinished or (b"+" in block and (b" out+ " in block or b" err+ " in block)):
            return True
        text = block.decode(errors="replace").lower()
        return self._lower in text or ("\\" in text and self._lower in _ESCAPE_CODE.sub("", text))

    def match(self, line: LogLine) -> tuple[str, str, str] | None:
        if line.stream == "schedd":  # an attempt has ended, maybe in the middle of a line
            self._unfinished = {k: v for k, v in self._unfinished.items() if k[0] != line.run}
        text = self._unfinished.pop((line.run, line.stream), "") + _ESCAPE_CODE.sub("", line.text)
        if not line.end:  # too little to match by itself
            kept = max(0, len(text) - len(self._lower) + 1)
            self._unfinished[line.run, line.stream] = text[kept:]
        if not (found := self._pattern.search(text) or self._pattern.search(line.text)):
            return None
        before, after = found.string[: found.start()], found.string[found.end() :]
        return (
            "…" * (len(before) > _AROUND_A_HIT) + before[-_AROUND_A_HIT:],
            found[0],
            after[:_AROUND_A_HIT] + "…" * (len(after) > _AROUND_A_HIT),
        )


def _listed_runs(database: Database, step: Step) -> frozenset[int] | None:
    if step.items > _IDS_A_LOOKUP:
        return None
    return frozenset(flow_lookup.runs_of_step(database, step.flow, step.job))


def _within_limits(found: Iterable[tuple[T, LogLine]], count: int) -> list[tuple[T, LogLine]]:
    """The first `count` lines, or as many as fit in MOST_CHARACTERS."""
    kept, size = [], 0
    for each in islice(found, count):
        if (size := size + len(each[1].text)) > MOST_CHARACTERS:
            break
        kept.append(each)
    return kept


def log_entry(line: LogLine, step: str | None = None) -> types.LogEntry:
    entry: types.LogEntry = {
        "time": line.time or None,
        "run": line.run or None,
        "stream": line.stream,
        "text": line.text,
        "continued": not line.end,
    }
    if step:
        entry["job"] = step
    return entry
