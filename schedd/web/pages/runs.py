"""The page of all jobs' history."""

from flask import Blueprint, redirect
from flask.typing import ResponseReturnValue

from schedd.web.channel import BackendClient, Refusal
from schedd.web.history import FILTERS, destination, page_of_runs, query
from schedd.web.pages.common import show

_RUNS_A_PAGE = 50


def add_routes(routes: Blueprint, channel: BackendClient) -> None:
    @routes.get("/runs")
    def runs() -> ResponseReturnValue:
        filters = query(*FILTERS)
        try:
            if wanted := query("to")["to"]:
                return redirect(destination(channel, wanted, filters), 303)
            return show(channel, "runs.html", history=page_of_runs(channel, _RUNS_A_PAGE, filters))
        except Refusal as refusal:
            if refusal.status not in (400, 404):
                raise
            return show(channel, "runs.html", problem=str(refusal)), refusal.status
