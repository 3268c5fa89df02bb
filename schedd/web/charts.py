"""The arithmetic of the charts. Positions are percentages, so that they fit any width."""

import math
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from flask import request
from markupsafe import Markup

from schedd.web.display import SIGNS, clock

_TICK_SECONDS = (900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400, 2 * 86400)
_MOST_TICKS = 8
_NARROWEST = 0.35
_SIGNED = SIGNS.keys() - {"succeeded"}
_PACE_SECONDS = 600


class Axis:
    def __init__(self, timeline: dict[str, Any]) -> None:
        self._since: float = timeline["since"]
        self._length: float = timeline["until"] - self._since

    def x(self, instant: float) -> float:
        return round(min(max((instant - self._since) / self._length, 0), 1) * 100, 2)

    def ticks(self) -> Iterator[tuple[float, str]]:
        """At round times of the host's clock."""
        step = next(step for step in _TICK_SECONDS if self._length / step <= _MOST_TICKS + 0.01)
        first = int(self._since) // 900 * 900 + 900
        for instant in range(first, int(self._since + self._length), 900):
            local = time.localtime(instant)
            if (instant + local.tm_gmtoff) % step == 0:
                form = "%H:%M" if local.tm_hour or local.tm_min else "%a %d"
                yield self.x(instant), time.strftime(form, local)

    def marks(self, marks: list[list[Any]]) -> Markup:
        """Not in the template, as there may be thousands. They hold nothing that a user wrote."""
        shapes = []
        for start, end, state, run, count, level in sorted(marks, key=lambda m: m[2] in _SIGNED):
            x, y = self.x(start), 10 + 23 * level
            width = max(self.x(end) - x, _NARROWEST)
            what = "due" if not run else f"{count} runs {state}" if count > 1 else f"#{run} {state}"
            until = f" to {clock(int(end))}" if end - start >= 1 else ""
            shape = (
                f"<title>{what}: {clock(int(start))}{until}</title>"
                f'<rect x="{x}%" width="{width:.2f}%" y="{y}" height="12" rx="2"/>'
            )
            if state in _SIGNED:
                shape += (
                    f'<text class="sign" x="{x + width / 2:.2f}%" y="{y - 1}">{SIGNS[state]}</text>'
                )
            link = f' href="{request.script_root}/runs/{run}" tabindex="-1"' if run else ""
            shapes.append(f'<a class="{state}"{link}>{shape}</a>')
        return Markup("".join(shapes))


def pace(runs: list[dict[str, Any]]) -> float | None:
    """Runs a second, over those of these that ended lately. Time with none to run is left out."""
    spans = sorted(
        (_instant(run["started"]), _instant(run["finished"]), _ready(run))
        for run in runs
        if _instant(run["finished"]) > time.time() - _PACE_SECONDS
    )
    busy, until = 0.0, -math.inf
    for started, finished, ready in spans:
        begins = until if ready <= until else max(started, until)
        until = max(finished, until)
        busy += until - begins
    return len(spans) / busy if len(spans) > 1 and busy > 0 else None


def _ready(run: dict[str, Any]) -> float:
    return max(map(_instant, filter(None, (run["created"], run["due"]))), default=math.inf)


def _instant(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
