"""The pages."""

from typing import Any

from flask import Blueprint, g, redirect, render_template, request
from flask.typing import ResponseReturnValue

from schedd.web import charts
from schedd.web.channel import BackendClient, Refusal
from schedd.web.history import FILTERS, destination, page_of_runs, query
from schedd.web.operations import JOBS_A_PAGE

_RUNS_A_PAGE = 50
_RUNS_ON_A_JOB_PAGE = 20
_CHARTED_RUNS = 60
_LINES_A_PAGE = 1000
_LINES_ON_A_JOB_PAGE = 50


def page_routes(channel: BackendClient) -> Blueprint:
    routes, ask = Blueprint("pages", __name__), channel.ask

    def show(template: str, report: dict[str, Any] | None = None, /, **values: object) -> str:
        """Every page tells how the daemon stands. A `report` that has this spares the question."""
        report = report or ask("daemon")
        is_refresh = "X-Refresh" in request.headers  # which may be another tab's
        g.outcome = g.session.take(request.path) if g.session and not is_refresh else None
        return render_template(template, daemon=report["daemon"], faults=report["faults"], **values)

    def put_starts_for_slots(jobs: list[dict[str, Any]]) -> None:
        if names := [job["name"] for job in jobs if job["next"]]:
            starts = ask("starts", jobs=names)
            for job in jobs:
                job["next"] = starts.get(job["name"], job["next"])

    def flow_of(run: dict[str, object]) -> Any:
        try:
            return run["flow"] and ask("flow", flow=str(run["id"]))
        except Refusal as refusal:
            if refusal.status != 404:  # a flow may be pruned before some of its runs
                raise
            return None

    @routes.get("/")
    def overview() -> str:
        page = ask("jobs", limit=JOBS_A_PAGE, **query("match", "only", "offset"))
        put_starts_for_slots(page["jobs"])
        status = ask("status")
        return show("overview.html", status, status=status, page=page)

    @routes.get("/timeline")
    def timeline() -> str:
        page = ask("timeline", **query("hours", "match", "offset"))
        return show("timeline.html", page=page, axis=charts.Axis(page))

    @routes.get("/runs")
    def runs() -> ResponseReturnValue:
        filters = query(*FILTERS)
        try:
            if wanted := query("to")["to"]:
                return redirect(destination(channel, wanted, filters), 303)
            return show("runs.html", history=page_of_runs(channel, _RUNS_A_PAGE, filters))
        except Refusal as refusal:
            if refusal.status not in (400, 404):
                raise
            return show("runs.html", problem=str(refusal)), refusal.status

    @routes.get("/jobs/<job:job>")
    def job(job: str) -> str:
        report = ask("job", job=job)
        put_starts_for_slots([report])
        ended = ask("runs", job=job, state="succeeded,failed,timed_out", limit=_CHARTED_RUNS)
        timed = [run for run in reversed(ended) if run["duration"] is not None]
        return show(
            "job.html",
            report,
            job=report,
            timed=timed,
            pace=charts.pace(timed),
            log=ask("job_log", job=job, lines=_LINES_ON_A_JOB_PAGE),
            history=page_of_runs(channel, _RUNS_ON_A_JOB_PAGE, {"job": job}),
        )

    @routes.get("/runs/<int:run>")
    def run(run: int) -> str:
        # In this order, a run that is shown as ended has its whole log.
        report = ask("run", run=run)
        log = ask("run_log", run=run, lines=_LINES_A_PAGE, **query("stderr", "skip"))
        flow = flow_of(report)
        return show(
            "run.html",
            run=report,
            flow=flow,
            log=log,
            lines_a_page=_LINES_A_PAGE,
            is_defined=ask("is_defined", job=(flow or report)["job"]),
            no_file=not log["lines"] and ask("no_file_notice", job=report["job"]),
        )

    return routes
