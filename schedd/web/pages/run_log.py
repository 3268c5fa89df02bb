"""The log on a run's page: the part that the address chooses, the search, and the download."""

import re
import threading
from collections.abc import Iterator
from typing import Any

from flask import Blueprint, Response, request, stream_with_context
from werkzeug.exceptions import ServiceUnavailable

from schedd.web.channel import BackendClient
from schedd.web.display import here
from schedd.web.history import query

_LINES_A_PAGE = 1000
_LINES_OF_STEPS = 300  # each step has a log of its own to open
_MOST_DOWNLOADS = 3  # each keeps one of the server's threads for as long as its client takes
_PLACES = ("after", "before", "around")


def log_link(anchor: str = "log", **changes: object) -> str:
    """This page's address, with no place in the log but that in `changes`."""
    nowhere = dict.fromkeys((*_PLACES, "skip", "job", "place", "again"), "")
    return f"{here(**nowhere | changes)}#{anchor}"


def part_of_log(channel: BackendClient, run: int, has_steps: bool) -> dict[str, Any]:
    log = _chosen_part(channel, run, has_steps)
    first = log["lines"][:1] if log["has_start"] and not log.get("is_gone") else []
    if request.args.get("stderr") or request.args.get("find"):  # which may find nothing
        first = channel.ask("run_log", run=run, lines=1, skip=0)["lines"]
    return log | {"lacks_start": any(line["stream"] != "schedd" for line in first)}


def _chosen_part(channel: BackendClient, run: int, has_steps: bool) -> dict[str, Any]:
    """The lines, with the addresses of the parts before and after them."""
    skip = request.args.get("skip")
    if has_steps:
        size = _LINES_A_PAGE if skip else _LINES_OF_STEPS
        log = channel.ask("run_log", run=run, lines=size, **query("stderr", "skip"))
        start, is_cut = int(skip or 0), log["truncated"]
        return {
            "lines": log["lines"],
            "is_end": not skip,
            "has_start": not start if skip else not is_cut,
            "earlier": start and log_link(skip=str(max(start - size, 0))),
            "later": skip and is_cut and log_link(skip=start + len(log["lines"])),
        }
    chosen = query("stderr", "attempt", *_PLACES)
    part: dict[str, Any] = channel.ask(
        "run_log_part", run=run, lines=_LINES_A_PAGE, from_start=bool(skip), **chosen
    )
    return part | {
        "is_end": not (skip or any(map(chosen.get, _PLACES))),
        "has_start": not part["earlier"],
        "earlier": part["earlier"] and log_link(before=part["earlier"]),
        "later": part["later"] and log_link(after=part["later"]),
    }


def search(channel: BackendClient, run: int) -> dict[str, Any] | None:
    """None when the page refreshes itself: it then keeps the hits that it has."""
    if not (text := request.args.get("find")) or "X-Refresh" in request.headers:
        return None
    chosen = query("stderr", "attempt") | {
        name: request.args.get(name) for name in ("job", "place")
    }
    hits, cursor = channel.ask("search_log", run=run, find=text, **chosen)
    return {"hits": hits, "more": cursor and log_link(job=cursor[0], place=cursor[1])}


def add_download(routes: Blueprint, channel: BackendClient) -> None:
    downloads = threading.BoundedSemaphore(_MOST_DOWNLOADS)

    @routes.get("/runs/<int:run>/log.txt")
    def download(run: int) -> Response:
        job = re.sub(r"[^\w.@-]+", "_", channel.ask("run", run=run)["job"], flags=re.ASCII)

        def pieces() -> Iterator[str]:
            cursor = [None, None]
            while cursor:
                text, cursor = channel.ask("log_piece", run=run, job=cursor[0], place=cursor[1])
                yield text

        response = Response(stream_with_context(pieces()), mimetype="text/plain")
        response.headers.set("Content-Disposition", "attachment", filename=f"{job}-{run}.log")
        if not downloads.acquire(blocking=False):
            response.close()
            busy = f"{_MOST_DOWNLOADS} logs are being downloaded, which is the most at once."
            raise ServiceUnavailable(f"{busy} Try again when one has ended.", retry_after=10)
        response.call_on_close(downloads.release)
        return response
