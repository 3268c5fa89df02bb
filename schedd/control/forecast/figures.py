"""Adding a forecast up. Hours that are alike are added up once."""

import heapq
import math
from bisect import bisect, bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from schedd.control.forecast.memo import Interval
from schedd.control.forecast.tracks import Forecast
from schedd.schedule.listing import HOUR

MOST_PEAKS = 10
_SHORTEST_GAP = 1.0


class Peak(NamedTuple):
    time: int  # a whole second
    runs: int
    jobs: list[str]


class Hour(NamedTuple):
    starts: int
    most_at_once: int
    going_at_end: int
    peaks: list[tuple[int, int]]  # seconds into it, with their starts
    gaps: list[tuple[float, float]]  # in which nothing runs


@dataclass
class Tally:
    """One job's events of one kind, with one cause."""

    first: float
    count: int = 0
    longest: float = 0.0  # of its waits


@dataclass
class _Sums:
    """The totals of one interval."""

    starts: Counter[int] = field(default_factory=Counter)  # by second
    changes: Counter[float] = field(default_factory=Counter)  # in the number of processes
    tallies: dict[tuple[int, str, str], Tally] = field(default_factory=dict)


class Figures:
    """The totals, peaks and gaps of a forecast."""

    def __init__(self, forecast: Forecast) -> None:
        self.forecast = forecast
        self._sums = cache(_sums)

    @cached_property
    def hours(self) -> list[Hour]:
        tracks, add_up = self.forecast.tracks, cache(self._add_up)
        columns = zip(*(track.hours for track in tracks), strict=True)
        hours, going = [], 0
        for intervals in columns if tracks else [()] * len(self.forecast.hours):
            hours.append(add_up(going, intervals))
            going = hours[-1].going_at_end
        return hours

    def _add_up(self, going: int, intervals: tuple[Interval, ...]) -> Hour:
        starts: dict[int, int] = defaultdict(int)
        changes: dict[float, int] = defaultdict(int)
        for track, interval in zip(self.forecast.tracks, intervals, strict=True):
            if (sums := self._sums(interval)).changes:
                weight = len(track.equivalents)
                for second, count in sums.starts.items():
                    starts[second] += weight * count
                for time, change in sums.changes.items():
                    changes[time] += weight * change
        most, gaps, quiet_since = going, [], 0.0
        for time, change in sorted(changes.items()):
            if not going and (time - quiet_since >= _SHORTEST_GAP or not quiet_since):
                gaps.append((quiet_since, time))
            going, quiet_since = going + change, time
            most = max(most, going)
        if not going:
            gaps.append((quiet_since, HOUR))
        peaks = heapq.nsmallest(MOST_PEAKS, starts.items(), key=_fullest_first)
        return Hour(sum(starts.values()), most, going, peaks, gaps)

    def peaks(self, most: int = MOST_PEAKS) -> list[Peak]:
        """The seconds with the most starts, and of equal ones the earliest."""
        forecast = self.forecast
        hours = zip(forecast.hours, self.hours, strict=True)
        seconds = ((start + second, runs) for start, hour in hours for second, runs in hour.peaks)
        found = heapq.nsmallest(most, seconds, key=_fullest_first)
        return [Peak(time, runs, self._starting_at(time)) for time, runs in found]

    def _starting_at(self, time: int) -> list[str]:
        hour, second = divmod(time - self.forecast.hours[0], HOUR)
        names: set[str] = set()
        for track in self.forecast.tracks:
            if second in self._sums(interval := track.hours[hour]).starts:
                for at, event in interval.events():
                    if event.kind == "start" and int(at) == second:
                        names.update(group[event.job] for group in track.equivalents)
        return sorted(names)

    def gaps(self) -> Iterator[tuple[float, float]]:
        """The intervals in which nothing runs, in order."""
        forecast = self.forecast
        since = until = forecast.scenario.now
        for start, hour in zip(forecast.hours, self.hours, strict=True):
            for first, end in hour.gaps:
                if start + first > until:
                    if until > since:
                        yield since, until
                    since = start + first
                until = max(since, min(start + end, forecast.until))
        if until > since:
            yield since, until

    def spans(
        self, names: Collection[str], stride: float, since: float = 0, until: float = math.inf
    ) -> dict[str, list[tuple[float, float]]]:
        """The coming runs of these jobs. Of those within one `stride`, only the first and last."""
        found: dict[str, list[tuple[float, float]]] = defaultdict(list)
        edges, forecast = cache(_edges), self.forecast
        for track in forecast.tracks:
            for place, equivalents in enumerate(zip(*track.equivalents, strict=True)):
                if not (wanted := [name for name in equivalents if name in names]):
                    continue
                starts, ends = list[float](), list[float]()
                for hour, interval in zip(forecast.hours, track.hours, strict=True):
                    begun, ended = edges(interval).get(place) or ([], [])
                    if hour + HOUR < since:  # so only the runs that outlast this hour matter
                        of_earlier = min(len(ended), len(starts))
                        del starts[:of_earlier]
                        begun, ended = begun[len(ended) - of_earlier :], []
                    if begun or ended:
                        starts += [hour + time for time in begun]
                        ends += [hour + time for time in ended]
                ends += [forecast.until] * (len(starts) - len(ends))
                spans, index = [], max(bisect(starts, -math.inf), bisect_left(ends, since))
                while index < len(starts) and starts[index] <= until:
                    spans.append((starts[index], ends[index]))
                    index = max(index + 1, bisect(starts, starts[index] + stride) - 1)
                for name in wanted:
                    found[name] += spans
        return found

    @cached_property
    def tallies(self) -> dict[tuple[str, str, str], Tally]:
        """By job, kind and cause. The kinds are "start", "wait", "skip" and "stopped"."""
        found: dict[tuple[str, str, str], Tally] = {}
        for track in self.forecast.tracks:
            first_hours = dict(zip(track.hours[::-1], self.forecast.hours[::-1], strict=True))
            for interval, times in Counter(track.hours).items():
                for (job, kind, cause), part in self._sums(interval).tallies.items():
                    first = first_hours[interval] + part.first
                    for names in track.equivalents:
                        tally = found.setdefault((names[job], kind, cause), Tally(first))
                        tally.first = min(tally.first, first)
                        tally.count += times * part.count
                        tally.longest = max(tally.longest, part.longest)
        return found


def _fullest_first(second: tuple[int, int]) -> tuple[int, int]:
    return -second[1], second[0]


def _edges(interval: Interval) -> dict[int, tuple[list[float], list[float]]]:
    """By job, its starts and its ends. A run from before the forecast began infinitely long ago."""
    edges: dict[int, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for time, event in interval.events():
        if event.kind in ("going", "is_open"):
            edges[event.job][0].insert(0, -math.inf)
        elif event.kind != "skip":
            edges[event.job][event.kind not in ("start", "opens")].append(time)
    return edges


def _sums(interval: Interval) -> _Sums:
    sums = _Sums()
    for time, event in interval.events():
        _, kind, job, cause, amount, late = event
        if change := event.change:
            sums.changes[time] += change
        if kind == "start":
            sums.starts[int(time)] += 1
        if kind in ("start", "opens"):
            sums.tallies.setdefault((job, "start", ""), Tally(time)).count += 1
            if cause:
                tally = sums.tallies.setdefault((job, "wait", cause), Tally(time - amount))
                tally.count, tally.longest = tally.count + 1, max(tally.longest, amount)
        elif kind in ("skip", "stopped"):
            sums.tallies.setdefault((job, kind, cause), Tally(time - late)).count += int(amount)
    return sums
