"""The first page: trouble, and then every job."""

from flask import Blueprint

from schedd.web.channel import BackendClient
from schedd.web.history import query
from schedd.web.pages.common import put_starts_for_slots, show


def add_routes(routes: Blueprint, channel: BackendClient) -> None:
    @routes.get("/")
    def overview() -> str:
        status, page = channel.ask("overview", **query("inside", "match", "only", "offset"))
        put_starts_for_slots(channel, [row for row in page["rows"] if "next" in row])
        return show(channel, "overview.html", status, status=status, page=page)
