"""The timeline's page."""

from flask import Blueprint

from schedd.web import charts
from schedd.web.channel import BackendClient
from schedd.web.history import query
from schedd.web.pages.common import show


def add_routes(routes: Blueprint, channel: BackendClient) -> None:
    @routes.get("/timeline")
    def timeline() -> str:
        chosen = query("hours", "match", "offset", "at", "reach", "moment")
        page = channel.ask("timeline", **chosen)
        return show(channel, "timeline.html", page=page, axis=charts.Axis(page))
