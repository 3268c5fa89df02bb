"""Runs as a table, each with a remark."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from schedd import text
from schedd.cli.tables import Cell, clock, table
from schedd.model import failure_text
from schedd.text import relative, seconds_since

COLOURS = {
    "succeeded": "green",
    "running": "cyan",
    **dict.fromkeys(("failed", "timed_out", "lost", "missed"), "red"),
    **dict.fromkeys(("skipped", "cancelled", "held_back"), "yellow"),
}


def runs_table(
    runs: Sequence[Mapping[str, Any]], second: str, indent: int = 0, *, is_dated: bool = False
) -> list[str]:
    header = (
        "RUN",
        "FLOW",
        second.upper(),
        "WHEN",
        "STATE",
        "TOOK",
        "CPU",
        "MEMORY",
        "HOST",
        "NOTE",
    )
    with_host = len({run["host"] for run in runs}) > 1
    rows = (_row(run, second, is_dated, with_host) for run in runs)
    return table(header, rows, right=(0, 1, 5, 6, 7), indent=indent)


def _row(run: Mapping[str, Any], second: str, is_dated: bool, with_host: bool) -> list[Cell]:
    when = run["started"] or run["last_slot"] or _own_slot(run) or run["created"]
    took = seconds_since(run["started"]) if run["state"] == "running" else run["duration"]
    return [
        str(run["id"]),
        str(run["flow"] or ""),
        run[second],
        clock(when) if when and is_dated else relative(when),
        (run["state"], COLOURS.get(run["state"])),
        "" if took is None else text.duration(max(0, took)),
        "" if run["cpu"] is None else text.duration(run["cpu"]),
        "" if run["memory"] is None else text.size(run["memory"]),
        run["host"] if with_host else "",
        remark(run),
    ]


def _own_slot(run: Mapping[str, Any]) -> str | None:
    return run["slot"] if run["trigger"] in ("schedule", "catch_up") else None


def remark(run: Mapping[str, Any]) -> str:
    parts = [text.plural(run["count"], "slot")] if run["count"] > 1 else []
    if label := run["task"] or run["label"]:
        parts.append(label)
    if run["slot"] and run["trigger"] in ("backfill", "manual"):
        parts.append(f"slot {clock(run['slot'])}")
    if run["by"] and run["trigger"] != "enqueue":
        parts.append(f"by {run['by']}")
    if run["item"] is not None:
        parts.append(f"item {run['item']}")
    if run["activity"]:
        parts.append(run["activity"])
    if run["waiting_for"]:
        parts.append(f"for {run['waiting_for']}")
    elif run["attempt"] > 1:
        parts.append(f"attempt {run['attempt']}")
    if run["state"] == "running" and run["progress"] is not None:
        parts.append(f"progress: {value_text(run['progress'])}")
    if run["reason"]:
        reason = failure_text(run["reason"], run["last_line"])
        parts.append(f"stopping: {run['reason']}" if run["state"] == "running" else reason)
    elif run["result"] is not None:
        parts.append(f"result: {value_text(run['result'])}")
    return ", ".join(parts)


def value_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
