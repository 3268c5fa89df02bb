"""One job in full, for `schedd status JOB`."""

from collections.abc import Iterator, Mapping
from typing import Any

from schedd.cli.listing import condition, next_slot, recent_marks
from schedd.cli.run_table import runs_table
from schedd.cli.tables import clock, paint, wrap
from schedd.control.reports.job_detail import as_typed
from schedd.text import plural, printable, relative

_MOST_RUNNING = 10
_MOST_STEPS = 30
_LONGEST_VALUE = 8  # lines


def job_lines(job: Mapping[str, Any], options: str) -> Iterator[str]:
    words, colour = condition(job)
    if job["file"] is None:
        words, colour = ("built in" if job["name"][0] == "@" else "removed"), None
    elif not words and job["backfill"] and job["backfill"]["failed"]:
        words, colour = "ok, but a backfill has failed", "yellow"
    name = paint(printable(job["name"]), "bold")
    yield f"{name}: {paint(words, colour) if words else paint('ok', 'green')}"
    yield from wrap(" ".join((job["description"] or "").split()), most=_LONGEST_VALUE)
    if job["error"]:
        in_force = "Its last good version is in force" if job["keys"] else "Nothing is in force"
        yield from ("", paint(f"The file is broken. {in_force}.", "red"))
        yield from (f"  {printable(line)}" for line in job["error"].split("\n"))
    keys = [
        (key, as_typed(key, value)) for key, value in job["keys"].items() if key != "description"
    ]
    facts = [(label, text) for label, text in _facts(job) if text]
    margin = max(len(label) for label, _ in facts + keys)
    for group in filter(None, (facts, keys)):
        yield ""
        for label, text in group:
            for index, line in enumerate(text.strip("\n").split("\n")[:_LONGEST_VALUE]):
                yield from wrap(line, f"  {'' if index else label:{margin}}  ", most=_LONGEST_VALUE)
    if job["flow"]:
        from schedd.cli.flow_tree import flow_lines

        yield from ("", *flow_lines(job["flow"], options, _MOST_STEPS))
    if runs := job["running_runs"][:_MOST_RUNNING] + job["runs"]:
        yield from ("", *runs_table(runs, "trigger", indent=2))


def _facts(job: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    failures = job["failures_in_a_row"]
    again = f" ({failures} failed runs in a row)" if failures > 1 else ""
    yield "trouble", job["trouble"] and job["trouble"] + again
    yield "held back", job["held_back"] and job["held_back"].removeprefix("held back: ")
    yield "paused", job["paused"] and f"{relative(job['paused_at'])} ({job['pause_reason']})"
    yield "next", job["next"] and f"{next_slot(job['next'])}, at {clock(job['next'])}"
    held = f", for {job['held_by']}" if job["held_by"] else ""
    yield "waiting", f"{job['waiting']:,}{held}" if job["waiting"] else None
    yield "awaits", job["awaits"]
    if job["backfill"]:
        yield from _backfill(job["backfill"])
    yield "step of", job["step_of"]
    yield "steps", ", ".join(it.removeprefix(f"{job['name']}:") for it in job["steps"])
    yield "followed by", ", ".join(job["children"])
    for kind in ("success", "failure"):
        run = job[f"last_{kind}"]
        yield f"last {kind}", run and f"{relative(run['finished'])}, run {run['id']}"
    yield "recent", recent_marks(job["recent"])
    yield "in all", ", ".join(f"{n:,} {state}" for state, n in job["totals"].items() if n)
    yield "file", job["file"]
    yield "log", None if job["steps"] else job["log"]


def _backfill(backfill: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if backfill["going"] or backfill["waiting"]:
        parts = [f"{backfill['ended']:,} of {plural(backfill['slots'], 'slot')} ended"]
        parts += [f"{backfill[it]:,} {it}" for it in ("going", "waiting") if backfill[it]]
        parts += [f"next {clock(backfill['next'])}"] if backfill["next"] else []
        yield "backfill", ", ".join(parts)
    lines = [f"{clock(it['slot'])}, run {it['run']}" for it in backfill["failed_slots"]]
    del lines[_LONGEST_VALUE - 1 :]
    if rest := backfill["failed"] - len(lines):
        lines.append(f"and {rest:,} more")
    yield "backfill failed", "\n".join(lines)
