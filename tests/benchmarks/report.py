"""Tables of figures, each row with its goals."""

import math
import statistics
import subprocess
import sys
import traceback
from typing import NamedTuple

from tests.benchmarks.supplies import Missing


class Ratio(NamedTuple):
    """schedd's figure over a peer's, or over the best peer's, is to be within `bound`."""

    bound: float
    peer: str = ""
    at_least: bool = False
    shown_only: tuple = ()  # peers that are never the best

    def __str__(self):
        return f"{'≥' if self.at_least else '≤'} {self.bound:g} × {self.peer or 'best peer'}"

    def judge(self, ours, peers):
        figures = [
            figure
            for name, figure in peers.items()
            if self.peer in ("", name) and name not in self.shown_only
        ]
        if not figures:
            return None, None
        ratio = ours / (max if self.at_least else min)(figures)
        return ratio, ratio >= self.bound if self.at_least else ratio <= self.bound


class Limit(NamedTuple):
    bound: float

    def __str__(self):
        return f"≤ {self.bound:g}" if self.bound else "0"

    def judge(self, ours, peers):
        return None, ours <= self.bound


class Floor(NamedTuple):
    bound: float

    def __str__(self):
        return f"≥ {self.bound:g}"

    def judge(self, ours, peers):
        return None, ours >= self.bound


class Table:
    """`goals` maps a measure to its goals, which apply to the first column."""

    def __init__(self, title, note, goals=None):
        self.title, self.note, self.goals = title, note, goals or {}
        self.columns, self.problems = {}, []
        self.has_failed = False

    def fill(self, column, measure, *arguments, rounds=1):
        """Add the medians of what `measure` returns, or a note on why there are none."""
        print(f"{self.title}: {column}", file=sys.stderr)
        figures = self.columns.setdefault(column, {})
        try:
            figures |= medians([measure(*arguments) for _ in range(rounds)])
        except Missing as how:
            self.problems.append(f"{column} was not measured. To enable it: `{how}`")
        except Exception as error:
            traceback.print_exc()
            said = error.stderr[-400:] if isinstance(error, subprocess.CalledProcessError) else ""
            self.problems.append(" ".join(f"{column} failed: {error} {said}".split()))
            self.has_failed = True

    def rows(self):
        subject = next(iter(self.columns))
        for measure in dict.fromkeys(name for column in self.columns.values() for name in column):
            figures = {name: c[measure] for name, c in self.columns.items() if measure in c}
            peers = {name: figure for name, figure in figures.items() if name != subject}
            goals = []
            for goal in self.goals.get(measure, []) if subject in figures else []:
                ratio, met = goal.judge(figures[subject], peers)
                goals.append({"goal": str(goal), "ratio": ratio, "met": met})
            yield {"measure": measure, "figures": figures, "goals": goals}

    def as_json(self):
        return {"title": self.title, "rows": list(self.rows()), "problems": self.problems}

    def __str__(self):
        verdicts = ["Ratio", "Goal", "Met"] if self.goals else []
        lines = [["", *self.columns, *verdicts]]
        lines.append(["---", *["--:"] * len(self.columns), *["---"] * len(verdicts)])
        for row in self.rows():
            cells = [row["measure"], *(number(row["figures"].get(c)) for c in self.columns)]
            if verdicts:
                goals, words = row["goals"], {True: "yes", False: "**no**", None: "unknown"}
                cells.append("; ".join(number(goal["ratio"]) for goal in goals).strip("; "))
                cells.append("; ".join(goal["goal"] for goal in goals))
                cells.append("; ".join(words[goal["met"]] for goal in goals))
            lines.append(cells)
        grid = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        return "\n\n".join([f"### {self.title}", self.note, grid, *self.problems]) + "\n"


def medians(rounds):
    """A count of dropped runs is summed, since a median would hide a bad round."""
    return {
        name: (sum if name.startswith("dropped") else statistics.median)(r[name] for r in rounds)
        for name in rounds[0]
    }


def percentile(samples, rank):
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def number(figure):
    if figure is None:
        return ""
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"
