"""The page of all jobs' history, and the one that confirms a retry or a cancel of it."""

from flask import Blueprint, redirect
from flask.typing import ResponseReturnValue

from schedd.web.channel import BackendClient, Refusal
from schedd.web.history import FILTERS, destination, filtered, page_of_runs, query, states_for
from schedd.web.pages.common import show

_RUNS_A_PAGE = 50


def add_routes(routes: Blueprint, channel: BackendClient) -> None:
    @routes.get("/runs")
    def runs() -> ResponseReturnValue:
        filters = query(*FILTERS)
        try:
            if wanted := query("to")["to"]:
                return redirect(destination(channel, wanted, filters), 303)
            history = page_of_runs(channel, _RUNS_A_PAGE, filters)
            shown = {run["state"] for run in history["runs"]}
            history["offers"] = {
                action: filtered(f"/runs/{action}")
                for action in ("retry", "cancel")
                if shown.intersection(states_for(action))
            }
            return show(channel, "runs.html", history=history)
        except Refusal as refusal:
            if refusal.status not in (400, 404):
                raise
            return show(channel, "runs.html", problem=str(refusal)), refusal.status

    @routes.get("/runs/<any(retry, cancel):action>")
    def confirm(action: str) -> str:
        if not (states := states_for(action)):
            raise Refusal(400, f"There is nothing to {action} among runs in these states.")
        filters, back = query(*FILTERS), filtered("/runs")
        chosen = channel.ask("count_runs", state=",".join(states), **filters)
        return show(
            channel, "confirm.html", action=action, chosen=chosen, filters=filters, back=back
        )
