"""A run's page."""

from typing import Any

from flask import Blueprint

from schedd.web.channel import BackendClient, Refusal
from schedd.web.history import query
from schedd.web.pages.common import show

_LINES_A_PAGE = 1000


def add_routes(routes: Blueprint, channel: BackendClient) -> None:
    def flow_of(run: dict[str, object]) -> Any:
        try:
            return run["flow"] and channel.ask("flow", flow=str(run["id"]))
        except Refusal as refusal:
            if refusal.status != 404:  # a flow may be pruned before some of its runs
                raise
            return None

    @routes.get("/runs/<int:run>")
    def run(run: int) -> str:
        # In this order, a run that is shown as ended has its whole log.
        report = channel.ask("run", run=run)
        log = channel.ask("run_log", run=run, lines=_LINES_A_PAGE, **query("stderr", "skip"))
        flow = flow_of(report)
        return show(
            channel,
            "run.html",
            run=report,
            flow=flow,
            log=log,
            lines_a_page=_LINES_A_PAGE,
            is_defined=channel.ask("is_defined", job=(flow or report)["job"]),
            no_file=not log["lines"] and channel.ask("no_file_notice", job=report["job"]),
        )
