"""A job's page."""

from flask import Blueprint

from schedd.web import charts, slot_display
from schedd.web.channel import BackendClient
from schedd.web.history import page_of_runs, query
from schedd.web.pages.common import put_starts_for_slots, show

_RUNS_ON_A_JOB_PAGE = 20
_CHARTED_RUNS = 60
_LINES_ON_A_JOB_PAGE = 50


def add_routes(routes: Blueprint, channel: BackendClient) -> None:
    @routes.get("/jobs/<job:job>")
    def job(job: str) -> str:
        report = channel.ask("job", job=job)
        put_starts_for_slots(channel, [report])
        ended = channel.ask(
            "runs", job=job, state="succeeded,failed,timed_out", limit=_CHARTED_RUNS
        )
        timed = [run for run in reversed(ended) if run["duration"] is not None]
        chosen = query("upto", "first", "last")
        grid = channel.ask("slots", job=job, **chosen) if report["schedule"] else None
        return show(
            channel,
            "job.html",
            report,
            job=report,
            timed=timed,
            results=charts.results(timed),
            figure=charts.figure,
            grid=grid,
            slots=slot_display,
            pace=charts.pace(timed),
            log=channel.ask("job_log", job=job, lines=_LINES_ON_A_JOB_PAGE),
            history=page_of_runs(channel, _RUNS_ON_A_JOB_PAGE, {"job": job}),
        )
