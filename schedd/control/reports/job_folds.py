"""The list of jobs, with each folder and each file's instances folded into one row."""

from collections import defaultdict
from typing import Any

from schedd.control.reports.jobs import choose_matching, summaries
from schedd.control.reports.runs import run_reports
from schedd.control.reports.view import View
from schedd.store import reader

_WORST_FIRST = (
    *("broken", "failing", "overdue", "held_back", "approval"),
    *("paused", "running", "disabled"),
)
_RUNS_OF_A_JOB = 3


def folded_page(
    view: View, inside: str, match: str, only: str | None, offset: int, limit: int
) -> dict[str, Any]:
    """A page of the fold `inside`, such as "sales/" or "sync@". A filter shows jobs unfolded."""
    view.follow_files()
    names = reader.names_in_order(view.database, choose_matching(view, only, [match]), inside)
    if only == "running":
        names += _running_without_file(view, inside, match)
        shown = [_running_row(view, name) for name in names[offset:][:limit]]
        return {"total": len(names), "has_folds": False, "rows": shown}
    folds = {} if match or only else _folds(names, inside)
    fold_of = {name: fold for fold, members in folds.items() for name in members}
    rows = list(dict.fromkeys(map(fold_of.get, names, names)))
    page = rows[offset:][:limit]
    stored = reader.named(view.database, [name for name in page if name not in folds])
    jobs = {job["name"]: job for job in summaries(view, stored, in_words=True)}
    return {
        "total": len(rows),
        "has_folds": bool(folds),
        "rows": [jobs.get(name) or _fold(view, name, folds[name]) for name in page],
    }


def _running_without_file(view: View, inside: str, match: str) -> list[str]:
    """The running jobs that have no file, such as that of `schedd at` or a removed one."""
    defined = reader.names_in_order(view.database, choose_matching(view, "running", [""]))
    others = sorted(view.running.keys() - defined)
    return [name for name in others if name.startswith(inside) and match.lower() in name.lower()]


def _running_row(view: View, name: str) -> dict[str, Any]:
    going = [run for run in view.going(name, _RUNS_OF_A_JOB) if run.state == "running"]
    longest = sorted(going, key=lambda run: run.started or 0)[:_RUNS_OF_A_JOB]
    return {"name": name, "running": view.running[name], "runs": run_reports(view, longest)}


def _folds(names: list[str], inside: str) -> dict[str, list[str]]:
    """The folds that lie directly inside, with their members. One job alone needs none."""
    found = defaultdict(list)
    for name in () if inside.endswith("@") else names:
        if end := name.find("/", len(inside)) + 1 or name.find("@", len(inside)) + 1:
            found[name[:end]].append(name)
    return {fold: members for fold, members in found.items() if len(members) > 1}


def _fold(view: View, fold: str, members: list[str]) -> dict[str, Any]:
    """A fold's row. A file of steps counts as one job, in each state that a step of it is in."""
    inside, files = set(members), view.steps_of_files
    file_of = {step: file for file in files.keys() & inside for step in files[file]}
    jobs = inside - file_of.keys()
    found = reader.conditions_under(view.database, fold) | {
        "held_back": {*view.held_back},
        "approval": {each.job for each in view.approvals},
        "running": {*view.running},
    }
    found["disabled"] &= jobs
    counts = {kind: len({file_of.get(it, it) for it in found[kind] & inside}) for kind in found}
    tally = [(kind, counts[kind]) for kind in _WORST_FIRST if counts[kind]]
    # A folder is not disabled while any job of it is not.
    states = [kind for kind, count in tally if kind != "disabled" or count == len(jobs)]
    well = "ok" if reader.has_results_under(view.database, fold) else "new"
    return {"fold": fold, "jobs": len(jobs), "state": [*states, well][0], "tally": tally}
