"""The timeline's page."""

from flask import Blueprint, request

from schedd.web import charts
from schedd.web.channel import BackendClient
from schedd.web.history import query
from schedd.web.pages.common import show


def add_routes(routes: Blueprint, channel: BackendClient) -> None:
    @routes.get("/timeline")
    def timeline() -> str:
        chosen = query("hours", "match", "offset", "at", "reach", "moment")
        # Nobody waits for a refresh, so that is when the busiest moments of many jobs are found.
        is_patient = "X-Refresh" in request.headers or "busiest" in request.args
        page = channel.ask("timeline", **chosen, patient=is_patient)
        return show(channel, "timeline.html", page=page, axis=charts.Axis(page))
