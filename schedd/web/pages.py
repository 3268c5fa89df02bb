"""The pages, and the forms on them."""

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from schedd.lifecycle import FINAL
from schedd.web import charts
from schedd.web.api import parse_json
from schedd.web.channel import BackendClient, Refusal
from schedd.web.operations import JOBS_A_PAGE

_RUNS_A_PAGE = 20
_CHARTED_RUNS = 60
_LINES_ON_A_JOB_PAGE = 50


def _query(*names: str) -> dict[str, str]:
    return {name: request.args.get(name, "").strip() for name in names}


def page_routes(channel: BackendClient) -> Blueprint:
    routes, ask = Blueprint("pages", __name__), channel.ask

    def history(job: str | None) -> dict[str, object]:
        # Unless asked for, waiting runs are left out: a long queue would bury what has happened.
        state = request.args.get("state") or ",".join(("running", *FINAL))
        runs = ask("runs", job=job, state=state, limit=_RUNS_A_PAGE + 1, **_query("before"))
        return {"runs": runs[:_RUNS_A_PAGE], "has_older": len(runs) > _RUNS_A_PAGE}

    def flow_of(run: dict[str, object]) -> object:
        try:
            return run["flow"] and ask("flow", flow=str(run["id"]))
        except Refusal as refusal:
            if refusal.status != 404:  # a flow may be pruned before some of its runs
                raise
            return None

    @routes.get("/")
    def overview() -> str:
        page = ask("jobs", limit=JOBS_A_PAGE, **_query("match", "only", "offset"))
        return render_template("overview.html", status=ask("status"), page=page)

    @routes.get("/timeline")
    def timeline() -> str:
        page = ask("timeline", **_query("hours", "match", "offset"))
        return render_template(
            "timeline.html", page=page, axis=charts.Axis(page), is_up=ask("is_up")
        )

    @routes.get("/runs")
    def runs() -> str:
        return render_template("runs.html", **history(None))

    @routes.get("/jobs/<job:job>")
    def job(job: str) -> str:
        report = ask("job", job=job)
        ended = ask("runs", job=job, state="succeeded,failed,timed_out", limit=_CHARTED_RUNS)
        timed = [run for run in reversed(ended) if run["duration"] is not None]
        return render_template(
            "job.html",
            job=report,
            timed=timed,
            pace=charts.pace(timed),
            log=ask("job_log", job=job, lines=_LINES_ON_A_JOB_PAGE),
            **history(job),
        )

    @routes.get("/runs/<int:run>")
    def run(run: int) -> str:
        # In this order, a run that is shown as ended has its whole log.
        report = ask("run", run=run)
        log = ask("run_log", run=run)
        return render_template("run.html", run=report, flow=flow_of(report), log=log)

    @routes.post("/jobs/<path:job>/<action>")
    def steer_job(job: str, action: str) -> ResponseReturnValue:
        if action not in ("trigger", "enqueue", "pause", "resume", "cancel", "retry"):
            abort(404)
        text = request.form.get("data", "").strip()
        reply = ask(action, job=job, **{"data": parse_json(text, "The data")} if text else {})
        after = url_for(".run", run=reply["id"]) if "id" in reply else url_for(".job", job=job)
        return redirect(after, 303)

    @routes.post("/undrain")
    def undrain() -> ResponseReturnValue:
        ask("undrain")
        return redirect(url_for(".overview"), 303)

    @routes.post("/runs/<int:run>/<any(approve, cancel, retry):action>")
    def steer_run(run: int, action: str) -> ResponseReturnValue:
        ask(f"{action}_run", run=run)
        return redirect(url_for(".run", run=run), 303)

    return routes
