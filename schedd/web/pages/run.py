"""A run's page."""

from typing import Any

from flask import Blueprint, request

from schedd.lifecycle import FAILED
from schedd.web import graph
from schedd.web.channel import BackendClient, Refusal
from schedd.web.pages import run_log
from schedd.web.pages.common import show

_MOST_ACTIONS = 20

Report = dict[str, Any]


def add_routes(routes: Blueprint, channel: BackendClient) -> None:
    routes.add_app_template_global(graph.drawn, "flow_graph")
    routes.add_app_template_global(run_log.log_link)
    routes.add_app_template_test(lambda value, check: check(value), "passing")
    run_log.add_download(routes, channel)

    @routes.get("/runs/<int:run>")
    def run(run: int) -> str:
        # In this order, a run that is shown as ended has its whole log.
        report = channel.ask("run", run=run)
        flow = _flow_of(channel, report)
        steps = [it for it in flow["steps"] if it["step_of"] == report["job"]] if flow else []
        log = run_log.part_of_log(channel, run, bool(steps))
        actions = channel.ask("run_actions", run=run, limit=_MOST_ACTIONS + 1)
        return show(
            channel,
            "run.html",
            run=report,
            flow=flow,
            has_steps=bool(steps),
            again=flow and _what_runs_again(channel, run),
            failure=_failure(channel, report, steps),
            actions=actions[:_MOST_ACTIONS],
            has_more_actions=len(actions) > _MOST_ACTIONS,
            log=log,
            found=run_log.search(channel, run),
            is_defined=channel.ask("is_defined", job=(flow or report)["job"]),
            no_file=not log["lines"] and channel.ask("no_file_notice", job=report["job"]),
        )


def _flow_of(channel: BackendClient, run: Report) -> Any:
    return run["flow"] and _unless_pruned(channel, "flow", flow=str(run["id"]))


def _unless_pruned(channel: BackendClient, operation: str, **arguments: object) -> Any:
    """A flow may be pruned before some of its runs, and a run before its flow."""
    try:
        return channel.ask(operation, **arguments)
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        return None


def _failure(channel: BackendClient, run: Report, steps: list[Report]) -> Report | None:
    """The last lines of the run if its latest attempt failed, or else of its first failed step."""
    for step in steps:
        items = step["items"]["failed"] if step["items"] else []
        for failed in (it for it in (*items, step) if it["state"] in FAILED and it["run"]):
            its_run = _unless_pruned(channel, "run", run=failed["run"])
            return its_run and _failure(channel, its_run, [])
    attempt = run["attempts"][-1] if run["attempts"] and not steps else None
    if not attempt or attempt["state"] not in FAILED:
        return None
    groups = channel.ask("last_lines", run=run["id"], attempt=max(attempt["number"], 1))
    return {"run": run, "attempt": attempt["number"], "groups": groups} if groups else None


def _what_runs_again(channel: BackendClient, run: int) -> Report | None:
    """The daemon's own answer to carrying the flow on, from a dry run."""
    if not (wanted := request.args.get("again")):
        return None
    step = wanted.removeprefix("from:") if wanted.startswith("from:") else None
    try:
        reply = channel.ask("retry_run", run=run, from_step=step, dry_run=True)
    except Refusal as refusal:
        return {"step": step, "steps": [], "refusal": str(refusal)}
    return {"step": step, "steps": [it for flow in reply.get("flows", ()) for it in flow["steps"]]}
