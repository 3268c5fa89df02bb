"""The arithmetic of the charts. Positions are percentages, so that they fit any width."""

import math
import time
from typing import Any

from flask import request
from markupsafe import Markup

from schedd.text import from_iso
from schedd.web.display import SIGNS, clock
from schedd.web.operations.timeline import LEAST_REACH, MOST_HOURS

_TICK_SECONDS = (
    5,
    15,
    30,
    60,
    120,
    300,
    600,
    900,
    1800,
    *(3600 * n for n in (1, 2, 3, 6, 12, 24, 48)),
)
_MOST_TICKS = 8
_OFFSET_GRAIN = 900  # zones and their changes are whole quarters of an hour
_ZOOM = 8
_NARROWEST = 0.35
_SIGNED = SIGNS.keys() - {"succeeded"}
_PACE_SECONDS = 600
_EXACT = "%a %H:%M:%S %Z"
_MOST_SERIES = 4
_LARGEST = 1e100  # beyond it, a result is no measurement, and may not fit a float


class Axis:
    def __init__(self, timeline: dict[str, Any]) -> None:
        self._since: float = timeline["since"]
        self._length: float = timeline["until"] - self._since
        self.centre, self.reach = round(self._since + self._length / 2), round(self._length / 2)

    def x(self, instant: float) -> float:
        return round(min(max((instant - self._since) / self._length, 0), 1) * 100, 2)

    def ticks(self) -> list[tuple[float, str]]:
        """At round times of the host's clock. If that changes on the way, each names its zone."""
        step = next(step for step in _TICK_SECONDS if self._length / step <= _MOST_TICKS + 0.01)
        grain, until = math.gcd(step, _OFFSET_GRAIN), int(self._since + self._length)
        changes = time.localtime(self._since).tm_gmtoff != time.localtime(until).tm_gmtoff
        of_day = ("%H:%M:%S" if step < 60 else "%H:%M") + " %Z" * changes
        ticks = []
        for instant in range(int(self._since) // grain * grain + grain, until, grain):
            local = time.localtime(instant)
            if (wall := instant + local.tm_gmtoff) % step == 0:
                label = time.strftime(of_day if wall % 86400 else "%a %d", local)
                ticks.append((self.x(instant), label))
        return ticks

    def parts(self) -> list[tuple[int, int]]:
        """The centre and the reach of each equal part that a click zooms to, while that can be."""
        if self.reach <= LEAST_REACH:
            return []
        part = self._length / _ZOOM
        reach = max(LEAST_REACH, math.ceil(part / 2))
        return [(round(self._since + part * (n + 0.5)), reach) for n in range(_ZOOM)]

    @property
    def wider(self) -> int:
        return min(self.reach * _ZOOM, MOST_HOURS * 3600)

    def marks(self, marks: list[list[Any]]) -> Markup:
        """Not in the template, as there may be thousands. They hold nothing that a user wrote."""
        shapes = []
        for start, end, state, run, count, level in sorted(marks, key=lambda m: m[2] in _SIGNED):
            x, y = self.x(start), 10 + 23 * level
            width = max(self.x(end) - x, _NARROWEST)
            which = f"{count} runs" if count > 1 else f"#{run}"
            what = f"{which} {state.replace('_', ' ')}" if run else "due"
            until = f" to {clock(int(end), _EXACT)}" if end - start >= 1 else ""
            if not run and self.x(end) == 100:  # the forecast may end there, and not the run
                until = ""
            shape = (
                f"<title>{what}: {clock(int(start), _EXACT)}{until}</title>"
                f'<rect x="{x}%" width="{width:.2f}%" y="{y}" height="12" rx="2"/>'
            )
            if state in _SIGNED:
                shape += (
                    f'<text class="sign" x="{x + width / 2:.2f}%" y="{y - 1}">{SIGNS[state]}</text>'
                )
            if run:
                link = f'href="{request.script_root}/runs/{run}" tabindex="-1"'
                shapes.append(f'<a class="{state}" {link}>{shape}</a>')
            else:
                shapes.append(f'<g class="{state}" role="img">{shape}</g>')
        return Markup("".join(shapes))


def results(runs: list[dict[str, Any]]) -> dict[str, list[tuple[int, float]]]:
    """The numbers that these runs returned, alone or in an object, each with its run's place.

    The names that the latest runs have come first.
    """
    series: dict[str, list[tuple[int, float]]] = {}
    for place, run in reversed(list(enumerate(runs))):
        result = run["result"]
        for name, value in (result if isinstance(result, dict) else {"result": result}).items():
            is_number = type(value) in (int, float) and abs(value) < _LARGEST
            if is_number and (name in series or len(series) < _MOST_SERIES):
                series.setdefault(name, []).insert(0, (place, value))
    return series


def figure(number: float) -> str:
    return f"{number:,.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:,.6g}"


def pace(runs: list[dict[str, Any]]) -> float | None:
    """Runs a second, over those of these that ended lately. Time with none to run is left out."""
    spans = sorted(
        (from_iso(run["started"]), from_iso(run["finished"]), _ready(run))
        for run in runs
        if from_iso(run["finished"]) > time.time() - _PACE_SECONDS
    )
    busy, until = 0.0, -math.inf
    for started, finished, ready in spans:
        begins = until if ready <= until else max(started, until)
        until = max(finished, until)
        busy += until - begins
    return len(spans) / busy if len(spans) > 1 and busy > 0 else None


def _ready(run: dict[str, Any]) -> float:
    return max(map(from_iso, filter(None, (run["created"], run["due"]))), default=math.inf)
