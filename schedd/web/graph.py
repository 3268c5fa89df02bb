"""A flow as a graph: one step a row, with the lines between them in lanes at the side.

Steps that follow the same steps share one line, so a wide flow needs few lanes and fits a phone.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, groupby, islice
from typing import Any, NamedTuple

from schedd.lifecycle import FAILED
from schedd.text import from_iso

STEPS_A_PAGE = 50
_AT_EACH_END = 3
_MOST_NOTABLE = 25
_MOST_LANES = 12
_LANE, _WIDEST, _MARGIN = 18, 72, 10  # in pixels
_NODE, _BEND, _BOTTOM = 22, 44, 4000  # from the top of a row, which cuts off what is too long

Step = dict[str, Any]
Line = frozenset[str]  # the steps that it comes from


@dataclass
class _Joints:
    """Where the lines are in one row."""

    lane: int = 0  # of the step
    comes_from: int | None = None
    goes_to: list[int] = field(default_factory=list)
    above: set[int] = field(default_factory=set)
    passing: set[int] = field(default_factory=set)
    below: set[int] = field(default_factory=set)


class Row(NamedTuple):
    number: int
    step: Step
    x: float
    path: str
    bar: tuple[float, float] | None  # its start and length, in per cent of the flow's time


class Fold(NamedTuple):
    """Stands for steps that are not shown."""

    number: int
    states: Counter[str]
    path: str


class Graph(NamedTuple):
    rows: list[Row | Fold]
    width: float
    lacks_lines: bool


def drawn(steps: list[Step], shown_from: int | None = None, wanted: tuple[str, ...] = ()) -> Graph:
    """A long flow shows its ends, what needs attention, `wanted`, and a page from `shown_from`."""
    parents = _parents(steps)
    by_name = {step["job"]: step for step in steps}
    steps = [by_name[name] for name in _in_order(parents)]
    joints, lacks_lines = _joints([step["job"] for step in steps], parents)
    lanes = 1 + max(max(it.lane, *it.below, 0) for it in joints)
    gap = min(_LANE, _WIDEST / lanes)
    xs = [round(_MARGIN + lane * gap, 1) for lane in range(lanes)]
    shown, bars = _shown(steps, shown_from, wanted), _Bars(steps)
    rows: list[Row | Fold] = []
    for is_shown, group in groupby(range(len(steps)), shown.__contains__):
        indexes = [*group]
        if is_shown or len(indexes) == 1:
            rows += [
                Row(i, steps[i], xs[joints[i].lane], _path(joints[i], xs), bars.of(steps[i]))
                for i in indexes
            ]
        else:
            through = sorted(joints[indexes[0]].above | joints[indexes[-1]].below)
            path = "".join(f"M{xs[lane]} 0V{_BOTTOM}" for lane in through)
            rows.append(Fold(indexes[0], Counter(steps[i]["state"] for i in indexes), path))
    return Graph(rows, xs[-1] + _MARGIN, lacks_lines)


def _parents(steps: list[Step]) -> dict[str, Line]:
    """A file of steps comes before its first steps, and what depends on it follows its last."""
    files = {step["job"]: step["step_of"] for step in steps}
    followed = {it for step in steps for it in step["after"] if files.get(it) == step["step_of"]}
    last: dict[str, list[str]] = {}
    for name, file in files.items():
        if file and name not in followed:
            last.setdefault(file, []).append(name)
    parents = {}
    for step in steps:
        file, after = step["step_of"], [it for it in step["after"] if it in files]
        found = {end for it in after for end in (last.get(it, [it]) if it != file else [it])}
        if file in files and not any(files[it] == file for it in after):
            found.add(file)
        parents[step["job"]] = frozenset(found)
    return parents


def _in_order(parents: dict[str, Line]) -> Iterator[str]:
    """Each after its parents, and as soon after them as can be, which keeps chains together."""
    children: dict[str, list[str]] = {name: [] for name in parents}
    for name, line in parents.items():
        for parent in line:
            children[parent].append(name)
    missing = {name: len(line) for name, line in parents.items()}
    ready = [name for name in reversed(parents) if not missing[name]]
    while ready:
        yield (name := ready.pop())
        for child in reversed(children[name]):
            missing[child] -= 1
            if not missing[child]:
                ready.append(child)
    yield from (name for name in parents if missing[name])


def _joints(order: list[str], parents: dict[str, Line]) -> tuple[list[_Joints], bool]:
    """Each row's joints, and whether some lines found no lane."""
    users = Counter(parents[name] for name in order)
    to_come, feeds = users.copy(), {name: list[Line]() for name in order}
    for line in users:
        for parent in line:
            feeds[parent].append(line)
    lanes: dict[Line, int] = {}
    undrawn: set[Line] = set()

    def free(*taken: int) -> int:
        return next(it for it in count() if it not in taken and it not in lanes.values())

    rows = []
    for name in order:
        line = parents[name]
        row = _Joints(comes_from=lanes.get(line), above={*lanes.values()})
        row.lane = lanes[line] if users[line] == 1 and line in lanes else free()
        to_come[line] -= 1
        if not to_come[line]:
            lanes.pop(line, None)
        row.passing = {*lanes.values()}
        for fed in feeds[name]:
            if fed not in lanes and (fed in undrawn or len(lanes) == _MOST_LANES):
                undrawn.add(fed)
                continue
            if fed not in lanes:
                # A line that gathers siblings leaves their lane free for the next of them.
                is_aside = row.lane in lanes.values() or (len(fed) > 1 and to_come[line])
                lanes[fed] = free(row.lane) if is_aside else row.lane
            row.goes_to.append(lanes[fed])
        row.below = {*lanes.values()}
        rows.append(row)
    return rows, bool(undrawn)


def _path(row: _Joints, xs: list[float]) -> str:
    x, parts = xs[row.lane], [f"M{xs[lane]} 0V{_BOTTOM}" for lane in sorted(row.passing)]
    if row.comes_from is not None:
        parts.append(f"M{xs[row.comes_from]} 0Q{xs[row.comes_from]} {_NODE - 8} {x} {_NODE}")
    parts += [f"M{x} {_NODE}Q{xs[it]} {_NODE + 8} {xs[it]} {_BEND}V{_BOTTOM}" for it in row.goes_to]
    return "".join(parts)


def _shown(steps: list[Step], start: int | None, wanted: tuple[str, ...]) -> set[int]:
    everything = range(len(steps))
    if len(steps) <= STEPS_A_PAGE:
        return {*everything}
    urgent = [i for i, it in enumerate(steps) if it["state"] in FAILED or it["awaits_approval"]]
    running = [i for i, it in enumerate(steps) if it["state"] == "running"]
    return {
        *everything[:_AT_EACH_END],
        *everything[-_AT_EACH_END:],
        *islice(urgent + running, _MOST_NOTABLE),
        *(i for i, it in enumerate(steps) if it["job"] in wanted),
        *(() if start is None else range(start, start + STEPS_A_PAGE)),
    }


class _Bars:
    def __init__(self, steps: list[Step]) -> None:
        now = time.time()
        self._spans = {
            it["job"]: (start := from_iso(it["started"]), start + it["duration"])
            if it["duration"] is not None
            else (from_iso(it["started"]), now)
            for it in steps
            if it["started"] and (it["duration"] is not None or it["state"] == "running")
        }
        self._start = min((start for start, _ in self._spans.values()), default=0)
        end = max((end for _, end in self._spans.values()), default=0)
        self._scale = 99 / max(end - self._start, 0.001)  # which leaves room for the shortest bar

    def of(self, step: Step) -> tuple[float, float] | None:
        if step["job"] not in self._spans:
            return None
        start, end = ((it - self._start) * self._scale for it in self._spans[step["job"]])
        return round(start, 2), round(max(end - start, 1), 2)
