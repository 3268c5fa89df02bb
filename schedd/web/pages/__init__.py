"""The pages, one module each."""

from flask import Blueprint

from schedd.web.channel import BackendClient
from schedd.web.pages import backfill, job, overview, run, runs, timeline


def page_routes(channel: BackendClient) -> Blueprint:
    routes = Blueprint("pages", __name__)
    for page in (overview, timeline, runs, job, backfill, run):
        page.add_routes(routes, channel)
    return routes
