"""The list of jobs, with a summary of each."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from schedd.control.access import Access
from schedd.control.reports.registry import served
from schedd.control.reports.view import LARGEST, View, bounded, moment, open_view
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.model import LETTERS, failure_text, overdue_text
from schedd.store import lookup, reader
from schedd.store.reader import JobRow
from schedd.text import printable, to_utf8

if TYPE_CHECKING:
    from schedd.control.reports import types
    from schedd.schedule import Schedule

FILTERS = tuple(reader.CONDITIONS)
_STATE_OF = {letter: state for state, letter in LETTERS.items()}


@served(Access.VIEWER)
def list_jobs(
    instance: Instance,
    *,
    match: str | Sequence[str] = "",
    only: str | None = None,
    offset: int = 0,
    limit: int | None = None,
    in_words: bool = False,
) -> types.JobPage:
    """The jobs whose names hold `match` and that pass one of FILTERS, in order of name.

    `match` may be a pattern, or several. The steps of a file follow it, in its order.

    `in_words` adds each schedule in words, at the cost of parsing it.
    """
    if only is not None and only not in FILTERS:
        raise ScheddError(f'There is no filter "{printable(only)}": use {", ".join(FILTERS)}.')
    typed = [match] if isinstance(match, str) else match
    words = [to_utf8(word) for word in typed] or [""]
    with open_view(instance) as view:
        faults = view.follow_files()
        choice = choose_matching(view, only, words)
        most = LARGEST if limit is None else bounded(limit)
        rows = reader.jobs(view.database, choice, bounded(offset), most)
        is_all = not offset and limit is None
        return {
            "total": len(rows) if is_all else reader.count_jobs(view.database, choice),
            "daemon_running": view.is_current,
            "daemon_state": view.daemon["state"],
            "drained": view.drain is not None,
            "faults": faults,
            "jobs": list(summaries(view, rows, in_words)),
        }


def choose_matching(view: View, only: str | None, words: list[str]) -> reader.Choice:
    from schedd.config import patterns
    from schedd.control.reports.job_choice import jobs_to_match

    choice = reader.Choice(only, known=view.running) if only == "running" else view.choose(only)
    if len(words) == 1 and not patterns.is_pattern(words[0]):
        return choice._replace(match=words[0])
    jobs, found = jobs_to_match(view), set()
    for word in words:
        # Text that a name holds goes before a pattern, as an exact name does elsewhere.
        named = [name for name in jobs if word.lower() in name.lower()]
        for name in named or patterns.matching(word, jobs):
            found.update([name, *view.steps_of_files.get(name, ())])
    return choice._replace(among=found)


def summaries(view: View, rows: Iterable[JobRow], in_words: bool) -> Iterator[types.Job]:
    recovered = {run.id: run.started or run.finished for run in view.active if run.state in LETTERS}
    slot_time = cache(moment)  # many jobs share a slot
    approvals = Counter({each.job: each.runs for each in view.approvals})
    for row in rows:
        keys = json.loads(row.keys or "{}")
        steps = keys.get("steps") or []
        recent = [_STATE_OF[letter] for letter in row.recent or ""]
        last_time = recovered.get(row.last_run or 0, row.last_time)
        is_stale = _has_stale_slot(view, row)
        timetable = _timetable(row, keys) if in_words or is_stale else None
        slot = _slot_after(view.now, row, timetable) if is_stale else row.next_slot
        summary: types.Job = {
            "name": row.name,
            "description": keys.get("description"),
            "schedule": "; ".join(keys.get("schedule") or ()) or None,
            "depends_on": keys.get("depends_on") or [],
            "watch": keys.get("watch") or [],
            "webhook": "webhook" in keys,
            "enabled": row.keys is not None and keys.get("enabled") is not False,
            "next": slot_time(_next_slot(view, row, keys, slot)),
            "last_state": recent[-1] if recent else None,
            "last_run": row.last_run or None,
            "last_time": moment(last_time),
            "recent": recent,
            "running": view.running.get(row.name, 0),
            "waiting": view.waiting.get(row.name, 0),
            "paused": row.paused_at is not None,
            "failing": bool(row.trouble),
            "overdue": bool(row.overdue),
            "trouble": _trouble(row, view.now),
            "error": row.error,
            "steps": steps,
            "step_of": keys.get("step_of"),
            "held_back": view.held_back.get(row.name),
            "approvals": approvals.get(row.name, 0) + sum(map(approvals.__getitem__, steps)),
        }
        if in_words:
            summary["in_words"] = _in_words(timetable, keys) if timetable else None
        yield summary


def _trouble(row: JobRow, now: float) -> str | None:
    texts = [failure_text(row.trouble, row.trouble_line)] if row.trouble else []
    texts += [overdue_text(row.succeeded_at or 0.0, now)] if row.overdue else []
    return "; ".join(texts) or None


def _has_stale_slot(view: View, row: JobRow) -> bool:
    return not view.is_current or bool(view.drain and (row.next_slot or view.now) < view.now)


def _slot_after(now: float, row: JobRow, timetable: Schedule | None) -> int | None:
    return timetable.with_counted(row.next_slot or 0).next_after(now) if timetable else None


def _next_slot(view: View, row: JobRow, keys: dict[str, Any], slot: int | None) -> int | None:
    if row.paused_at is not None or keys.get("enabled") is False:
        return None
    if view.waiting.get(row.name) and "boot" in str(keys.get("schedule")).lower():
        after_boot = lookup.boot_run_due(view.database, row.name, view.now)
        slot = min(filter(None, (slot, after_boot)), default=None)
    return slot


def _in_words(timetable: Schedule, keys: dict[str, Any]) -> str:
    from schedd.config.zones import host_zone

    is_named = keys.get("timezone") or timetable.zone is not host_zone()
    return timetable.describe() + (f" ({timetable.zone})" if is_named else "")


def _timetable(row: JobRow, keys: dict[str, Any]) -> Schedule | None:
    from schedd.config.job import Job

    return Job(row.name, row.path, keys).timetable
