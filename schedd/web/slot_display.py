"""How the grid of a job's slots is shown."""

from collections import Counter
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

from schedd.control.reports.slot_states import STATES
from schedd.web import display

Cell = dict[str, Any]

SIGNS = display.SIGNS | {
    "flow_failed": "✕",
    "unrecorded": "?",
    "daemon_down": "!",
    "elsewhere": "→",
    "made_good": "↻",
    "due": "",
    **dict.fromkeys(("not_due", "no_job", "pruned"), "·"),
}
WORDS = {state: state.replace("_", " ") for state in STATES} | {
    "flow_failed": "with a flow that did not succeed",
    "unrecorded": "missing, with no record of a success",
    "daemon_down": "not run, as the daemon is down",
    "elsewhere": "on another host",
    "made_good": "made good later",
    "due": "to come",
    "not_due": "not due at the time",
    "no_job": "when the job did not exist",
    "pruned": "older than the history",
}


def wall(moment: str, form: str) -> str:
    """By the offset that the moment comes with, which is the job's."""
    return datetime.fromisoformat(moment).strftime(form)


def tally(cell: Cell) -> str:
    return ", ".join(f"{count:,} {WORDS[state]}" for state, count in cell["counts"].items())


def totals(rows: list[Cell]) -> list[tuple[str, int]]:
    counts = sum((Counter(row["counts"]) for row in rows), Counter[str]())
    return [(state, counts[state]) for state in STATES if counts[state]]


def title(cell: Cell) -> str:
    since, until = cell["since"], cell["until"]
    text = f"{wall(since, '%a %F %T')} {cell['zone']}"
    if since == until:
        return text
    return f"{text} to {wall(until, '%T' if since[:10] == until[:10] else '%a %F %T')}"


def labelled(parts: list[Cell]) -> list[tuple[Cell, str]]:
    """Each with as much of its time as tells it from the others."""
    moments = [datetime.fromisoformat(part["since"]) for part in parts]
    days, minutes = {it.date() for it in moments}, {it.replace(second=0) for it in moments}
    form = "%T" if len(minutes) < len(parts) else "%H:%M"
    if len(days) > 1:
        form = "%a %d" if len(days) == len(parts) else f"%a %d {form}"
    changes = len(days) < len(parts) and len({part["zone"] for part in parts}) > 1
    return [
        (part, moment.strftime(form) + f" {part['zone']}" * changes)
        for part, moment in zip(parts, moments, strict=True)
    ]


def cells(row: Cell, base: str, by_month: bool, choice: Cell | None) -> Markup:
    """Not in the template, as there are hundreds. Tab reaches each through its row's link."""
    columns, base = [], escape(base)
    for number, column in enumerate(row["columns"], by_month):
        links = []
        for cell in column:
            first, last, state = cell["first"], cell["last"], next(iter(cell["counts"]))
            is_chosen = choice and choice["first"] <= last and first <= choice["last"]
            current = ' aria-current="true"' if is_chosen else ""
            links.append(  # with the sign hidden, a screen reader names it by its title
                f'<a class="slot {state}"{current} tabindex="-1"'
                f' href="{base!s}first={first}&amp;last={last}#choice"'
                f' title="{escape(title(cell))}: {tally(cell)}">'
                f'<span aria-hidden="true">{SIGNS[state]}</span></a>'
            )
        columns.append(f'<span data-column="{number}">{"".join(links)}</span>')
    return Markup("".join(columns))
