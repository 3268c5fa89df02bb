"""A page of the history, as the address's query chooses it."""

import re
from typing import Any
from urllib.parse import urlencode

from flask import request

from schedd.control.handlers.retrying import RETRIABLE
from schedd.lifecycle import FINAL
from schedd.web.channel import BackendClient
from schedd.web.display import here

FILTERS = ("job", "folder", "since", "until")

# Unless asked for, waiting runs are left out: a long queue would bury what has happened.
_BEGUN = ",".join(("running", *FINAL))
_STATES_TAKEN = {"retry": RETRIABLE, "cancel": ("waiting", "running")}


def query(*names: str) -> dict[str, str]:
    return {name: request.args.get(name, "").strip() for name in names}


def states_for(action: str) -> list[str]:
    """Those of the states on show that a "retry" or a "cancel" takes."""
    shown = (request.args.get("state") or _BEGUN).split(",")
    return [state for state in _STATES_TAKEN[action] if state in shown]


def filtered(path: str) -> str:
    """An address with this one's filters."""
    kept = {name: value for name, value in query(*FILTERS, "state").items() if value}
    return f"{request.script_root}{path}?{urlencode(kept)}".removesuffix("?")


def _ask(channel: BackendClient, **arguments: object) -> list[dict[str, Any]]:
    state = request.args.get("state") or _BEGUN
    runs: list[dict[str, Any]] = channel.ask("runs", state=state, **arguments)
    return runs


def page_of_runs(channel: BackendClient, size: int, filters: dict[str, str]) -> dict[str, Any]:
    """The runs, with the `before` of the older page and the `after` of the newer, if any."""
    before, after = query("before", "after").values()
    if after and len(runs := _ask(channel, limit=size + 1, after=after, **filters)) > size:
        runs = runs[1:]
        has_older = _ask(channel, limit=1, before=runs[-1]["id"], **filters)
        return {"runs": runs, "older": has_older and runs[-1]["id"], "newer": runs[0]["id"]}
    runs = _ask(channel, limit=size + 1, before=before, **filters)
    newest = runs[0]["id"] if runs else 0
    has_newer = before and _ask(channel, limit=1, after=newest, **filters)
    older = runs[size - 1]["id"] if len(runs) > size else None
    return {"runs": runs[:size], "older": older, "newer": newest if has_newer else None}


def destination(channel: BackendClient, wanted: str, filters: dict[str, str]) -> str:
    """The address of a run, or of a page that opens with the last run to begin by a time."""
    if number := re.fullmatch(r"#?([0-9]{1,18})", wanted):
        return f"{request.script_root}/runs/{channel.ask('run', run=number[1])['id']}"
    runs = _ask(channel, limit=1, **filters | {"since": "", "until": wanted})
    return here(to="", after="", before=runs[0]["id"] + 1 if runs else 1)
