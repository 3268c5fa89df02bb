"""What several pages do alike."""

from typing import Any

from flask import g, render_template, request

from schedd.control.rights import Rights
from schedd.web.channel import BackendClient


def show(
    channel: BackendClient, template: str, report: dict[str, Any] | None = None, /, **values: object
) -> str:
    """Every page tells how the daemon stands. A `report` that has this spares the question."""
    report = report or channel.ask("daemon")
    is_refresh = "X-Refresh" in request.headers  # which may be another tab's
    g.outcome = g.session.take(request.path) if g.session and not is_refresh else None
    run = values.get("run")
    g.job_shown = run["job"] if isinstance(run, dict) else (request.view_args or {}).get("job")
    return render_template(template, daemon=report["daemon"], faults=report["faults"], **values)


def controls_to_offer(is_allowed: bool) -> dict[str, object]:
    """For the templates. `allow_control` covers the page's job, or else every job that it shows."""
    rights = g.visitor.rights if is_allowed and "visitor" in g else Rights("", ())
    controls_shown = rights.controls_all or (bool(rights.jobs) and not rights.sees_all)
    return {
        "allow_control": rights.controls(g.job_shown) if g.get("job_shown") else controls_shown,
        "may_steer": rights.controls,
        "may_steer_host": rights.controls_all,
    }


def put_starts_for_slots(channel: BackendClient, jobs: list[dict[str, Any]]) -> None:
    if names := [job["name"] for job in jobs if job["next"]]:
        starts = channel.ask("starts", jobs=names)
        for job in jobs:
            job["next"] = starts.get(job["name"], job["next"])
