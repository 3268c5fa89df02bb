"""What became of each of a job's slots, at a cost that follows the days and not the slots.

A set of slots is an integer with a bit for each second. The slots of a time are those of the
definition that was in force then, as for `why`, and those of the present one, as for a backfill.
"""

import json
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from schedd.config.job import Job
from schedd.control.reports.view import View
from schedd.control.state.settings import stored_settings
from schedd.lifecycle import FINAL, shown_state
from schedd.schedule import Schedule
from schedd.schedule.listing import slot_bits
from schedd.schedule.times import span
from schedd.store import lookup, reader, sharing, slot_lookup
from schedd.store.slot_lookup import Span

# The worst first. Those that no run has are `why`'s answers, but for "made_good" and the next two.
STATES = (
    *("failed", "timed_out", "lost"),
    "flow_failed",  # its own run succeeded, and the flow that it began did not
    "missed",
    "unrecorded",  # it was due, its run is not in the history, and no success is on record
    *("daemon_down", "cancelled", "skipped", "running", "waiting", "elsewhere", "made_good"),
    *("succeeded", "due", "not_due", "no_job", "pruned"),
)
NEVER_DUE = {"not_due", "no_job", "pruned"}


class Slots(NamedTuple):
    """The slots of some interval, as sets of bits."""

    start: int  # the second that the lowest bit stands for
    by_state: dict[str, int]  # none is empty, and the worst is first
    present: int  # those that the present schedule has
    to_backfill: int

    @property
    def all(self) -> int:
        return reduce(or_, self.by_state.values(), 0)

    def between(self, first: int, last: int) -> "Slots":
        skipped = max(first - self.start, 0)
        mask = span(0, max(0, min(last + 1 - self.start, self.all.bit_length()) - skipped))
        cut = {state: bits >> skipped & mask for state, bits in self.by_state.items()}
        return Slots(
            self.start + skipped,
            {state: bits for state, bits in cut.items() if bits},
            self.present >> skipped & mask,
            self.to_backfill >> skipped & mask,
        )


class _Day(NamedTuple):
    """One day's slots, with a bit for each second from the first to the last."""

    first: int
    last: int
    due: int
    present: int

    def bits(self, since: float, until: float) -> int:
        """The seconds from `since` up to `until`."""
        a, b = (math.ceil(min(max(it, self.first), self.last + 1)) for it in (since, until))
        return span(a - self.first, b - self.first) if a < b else 0


class SlotHistory:
    def __init__(self, view: View, name: str) -> None:
        self._view, self._name = view, name
        self._versions = versions = reader.versions(view.database, name)
        self._job = cache(lambda keys: Job(name, "", json.loads(keys)))
        is_defined = versions and versions[-1].until == math.inf
        self.job: Job = self._job(versions[-1].keys if is_defined else "{}")

    def _in_force(self, since: float, until: float) -> Iterator[tuple[float, float, Schedule]]:
        for version in reversed(self._versions):
            if version.since < until and since < version.until:
                job = self._job(version.keys)
                if job.enabled and job.timetable:
                    yield version.since, version.until, job.timetable

    def previous(self, instant: int) -> int | None:
        """The last slot by then."""
        latest = (self.job.timetable and self.job.timetable.previous(instant)) or 0
        for since, until, timetable in self._in_force(latest, instant + 1):
            slot = timetable.previous(math.ceil(min(instant + 1, until)) - 1) or 0
            latest = max(latest, slot if slot >= since else 0)
        return latest or None

    def count(self, start: int, end: int) -> int:
        day = self._day(start, end)
        return (day.due | day.present).bit_count() if day else 0

    def _day(self, start: int, end: int) -> _Day | None:
        assert self.job.timetable is not None
        present, due = slot_bits(self.job.timetable, start, end), 0
        whole = _Day(start, end - 1, 0, 0)
        for since, until, timetable in self._in_force(start, end):
            bits = present if timetable is self.job.timetable else slot_bits(timetable, start, end)
            due |= bits and bits & whole.bits(since, until)
        if not (both := due | present):
            return None
        empty = lowest_bit(both)
        return _Day(start + empty, start + both.bit_length() - 1, due >> empty, present >> empty)

    def of_days(self, bounds: Iterable[tuple[int, int]]) -> list[Slots]:
        """The slots of each day that has any. A day is given by its start and end, in order."""
        days = [day for start, end in bounds if (day := self._day(start, end))]
        if not days:
            return []
        view, name = self._view, self._name
        asked = view.database, name, days[0].first, days[-1].last
        ended, on_record = slot_lookup.ended(*asked), slot_lookup.succeeded(*asked)
        going = [*self._going(ended, on_record), *slot_lookup.waiting(*asked)]
        away = [Span(it, it, "elsewhere") for it in sharing.claimants(view.database, name)]
        layers = (_by_day(days, it) for it in (going, on_record, *ended, away))
        state = reader.job_state(view.database, name)
        kept = stored_settings(view.database).history_max_age
        forgotten = min(view.now - kept, self._versions[0].since)
        cursor = state.cursor if state else view.now
        return [
            self._classify(day, records, cursor, forgotten)
            for day, *records in zip(days, *layers, strict=True)
        ]

    def _going(self, ended: slot_lookup.Ended, on_record: list[Span]) -> Iterator[Span]:
        """Yield the open slots. Any that have ended with no daemon are added to the arguments."""
        view = self._view
        flows = slot_lookup.going_flows(view.database, self._name)
        for number, slot in flows:
            flow = view.unstored.flows.get(number)
            if flow is None or flow.state == "running":
                yield Span(slot, slot, "running")
            else:
                own = lookup.by_id(view.database, number)
                fate: str = view.current(own).state if own else flow.state
                fate = "flow_failed" if fate == "succeeded" != flow.state else fate
                ended[not (own and own.slot)].append(Span(slot, slot, fate))
                on_record += [Span(slot, slot, fate)] * (fate == "succeeded")
        begun = dict(flows)
        for run in view.active:
            at = run.slot or run.as_of
            if run.job != self._name or not at or lookup.is_armed(run) or run.id in begun:
                continue
            if run.state in FINAL:
                ended[not run.slot].append(Span(at, at, run.state))
                on_record += [Span(at, at, run.state)] * (run.state == "succeeded")
            else:
                yield Span(at, at, shown_state(run.state))

    def _classify(
        self, day: _Day, records: list[dict[str, int]], cursor: float, forgotten: float
    ) -> Slots:
        """Give each slot the state of the first rule that covers it."""
        going, on_record, own, asked_for, away = records
        view, good = self._view, on_record.get("succeeded", 0)
        defined = reduce(or_, (day.bits(it.since, it.until) for it in self._versions), 0)
        passed = day.bits(0, math.floor(cursor) + 1)
        own_failures = reduce(or_, (it for state, it in own.items() if state != "succeeded"), 0)
        rules = (
            *going.items(),
            ("made_good", day.due & own_failures & good),
            ("succeeded", good),
            *((state, bits & day.due) for state, bits in own.items()),
            *asked_for.items(),
            *away.items(),
            ("due", day.bits(math.floor(view.now) + 1, math.inf) & day.due),
            ("unrecorded", day.due & passed),
            ("due" if view.is_current else "daemon_down", day.due),
            ("not_due", defined),
            ("pruned", day.bits(0, forgotten)),
            ("no_job", -1),
        )
        left, found = day.due | day.present, dict[str, int]()
        for state, bits in rules:
            if bits := bits & left:
                found[state], left = found.get(state, 0) | bits, left ^ bits
        taken = reduce(or_, going.values(), good)
        return Slots(
            day.first,
            {state: found[state] for state in STATES if state in found},
            day.present,
            day.present & passed & day.bits(0, math.floor(view.now) + 1) & ~taken,
        )


def lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def _by_day(days: Sequence[_Day], spans: Iterable[Span]) -> Iterator[dict[str, int]]:
    """For each day, the seconds that have each state. Where spans overlap, the last counts."""
    ends, parts = [day.last for day in days], [list[Span]() for _ in days]
    for each in spans:
        index = bisect_left(ends, each.first)
        while index < len(days) and days[index].first <= each.last:
            parts[index].append(each)
            index += 1
    for day, part in zip(days, parts, strict=True):
        marks = {state: bytes([STATES.index(state) + 1]) for state in {it.state for it in part}}
        seconds = bytearray(day.last + 1 - day.first if part else 0)  # the last one first
        for first, last, state, step in part:
            a = day.last - last if last <= day.last else (day.last - last) % step
            b = day.last + 1 - max(first, day.first)
            seconds[a:b:step] = marks[state] * len(range(a, b, step))
        yield {
            state: int(seconds.translate(b"0" * mark[0] + b"1".ljust(256 - mark[0], b"0")), 2)
            for state, mark in marks.items()
        }
