"""How the templates show values."""

import json
import secrets
import time
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode

from flask import request
from jinja2 import Environment

from schedd import text
from schedd.control.reports.job_detail import as_typed
from schedd.system.escaping import escaped
from schedd.text import shortened
from schedd.web.operations import JOBS_A_PAGE
from schedd.web.terminal import rendered

# Each state has a sign as well as a colour.
SIGNS = {
    **dict.fromkeys(("succeeded", "ok"), "✓"),
    **dict.fromkeys(("failed", "failing"), "✕"),
    "missed": "!",
    "overdue": "◷",
    "broken": "⚠\ufe0e",  # as text, not as an emoji
    **dict.fromkeys(("cancelled", "disabled"), "–"),
    **dict.fromkeys(("waiting", "new"), "○"),
    "timed_out": "T",
    "lost": "?",
    "skipped": "»",
    "running": "►",
    **dict.fromkeys(("paused", "held_back"), "‖"),
    "approval": "?",
    "other_flow": "→",
}


def install(environment: Environment) -> None:
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.finalize = _as_text
    environment.globals.update(
        SIGNS=SIGNS,
        JOBS_A_PAGE=JOBS_A_PAGE,
        as_typed=as_typed,
        clock=clock,
        here=here,
        nonce=secrets.token_urlsafe,
        zone=lambda: clock(int(time.time()), "%Z"),
    )
    environment.filters.update(
        age=text.seconds_since,
        as_on_a_terminal=rendered,
        date=lambda moment: clock(text.from_iso(moment), "%a %F %T"),
        conditions=_conditions,
        duration=lambda seconds: text.duration(max(seconds, 0)),
        job_url=lambda name: f"{request.script_root}/jobs/{quote(name, safe='')}",
        json=lambda value, indent=None: json.dumps(value, ensure_ascii=False, indent=indent),
        local=lambda moment: clock(text.from_iso(moment), "%a %F %T %Z"),
        number="{:,}".format,
        plural=text.plural,
        relative=text.relative,
        short=shortened,
        size=text.size,
    )


def _as_text(value: object) -> object:
    """Jinja escapes HTML. This spells out control codes, and marks that would reorder a line."""
    if type(value) is not str or value.isprintable():
        return value
    return escaped(value.encode(errors="backslashreplace").decode())


def here(**changes: object) -> str:
    """This page's address with another query."""
    query = {name: value for name, value in (request.args.to_dict() | changes).items() if value}
    return f"{request.script_root}{quote(request.path)}?{urlencode(query)}".removesuffix("?")


@lru_cache(4096)
def clock(instant: float, form: str = "%a %H:%M:%S") -> str:
    return text.to_datetime(instant).strftime(form)


def _conditions(job: dict[str, Any]) -> list[str]:
    """The worst first."""
    found = {
        "broken": job["error"] and not job["step_of"],  # a step's file has it
        "failing": job["failing"],
        "overdue": job["overdue"],
        "held_back": job["held_back"],
        "approval": job["approvals"],
        "paused": job["paused"],
        "disabled": not job["enabled"] and not job["error"],
        "running": job["running"],
    }
    return [name for name, holds in found.items() if holds] or [_when_untroubled(job["recent"])]


def _when_untroubled(recent: list[str]) -> str:
    """A job whose recent runs were all skipped or cancelled has not shown that it is "ok"."""
    if "succeeded" in recent:
        return "ok"
    return recent[-1] if recent else "new"
