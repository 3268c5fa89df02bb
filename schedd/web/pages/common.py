"""What several pages do alike."""

from typing import Any

from flask import g, render_template, request

from schedd.web.channel import BackendClient


def show(
    channel: BackendClient, template: str, report: dict[str, Any] | None = None, /, **values: object
) -> str:
    """Every page tells how the daemon stands. A `report` that has this spares the question."""
    report = report or channel.ask("daemon")
    is_refresh = "X-Refresh" in request.headers  # which may be another tab's
    g.outcome = g.session.take(request.path) if g.session and not is_refresh else None
    return render_template(template, daemon=report["daemon"], faults=report["faults"], **values)


def put_starts_for_slots(channel: BackendClient, jobs: list[dict[str, Any]]) -> None:
    if names := [job["name"] for job in jobs if job["next"]]:
        starts = channel.ask("starts", jobs=names)
        for job in jobs:
            job["next"] = starts.get(job["name"], job["next"])
