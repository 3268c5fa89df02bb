"""A backfill from a job's page. The daemon counts its slots, and the user confirms that count."""

from typing import Any

from flask import Blueprint, g, redirect, request, url_for
from flask.typing import ResponseReturnValue

from schedd.text import plural
from schedd.web import slot_display
from schedd.web.access import Outcome
from schedd.web.channel import BackendClient, Refusal
from schedd.web.forms import Once
from schedd.web.pages.common import show

_FORBIDDEN = 403


def add_routes(routes: Blueprint, channel: BackendClient) -> None:
    once = Once()

    def count_or_add(job: str, fields: dict[str, str], confirmed: str) -> dict[str, Any]:
        asked = {**fields, "job": job, "all": bool(fields["all"])}
        reply: dict[str, Any] = channel.ask("backfill", **asked, dry_run=True)
        if reply["count"] and str(reply["count"]) == confirmed:
            reply = channel.ask("backfill", **asked)
        reply.pop("slots", None)
        return reply

    @routes.post("/jobs/<path:job>/backfill")
    def backfill(job: str) -> ResponseReturnValue:
        fields = {name: request.form.get(name, "").strip() for name in ("start", "end", "all")}
        confirmed, mark = request.form.get("count", ""), request.form.get("once")
        values = {"job": job, "fields": fields, "confirmed": confirmed, "slots": slot_display}
        try:
            if confirmed and mark:
                key = g.csrf, mark, job, confirmed, *fields.values()
                reply = once.carry_out(hash(key), lambda: count_or_add(job, fields, confirmed))
            else:
                reply = count_or_add(job, fields, confirmed)
        except Refusal as refusal:
            if refusal.status == _FORBIDDEN:
                raise
            return show(channel, "backfill.html", problem=str(refusal), **values), refusal.status
        if reply["first"] is None:
            return show(channel, "backfill.html", reply=reply, **values)
        page = url_for("pages.job", job=job)
        if g.session:
            g.session.leave(page.removeprefix(request.script_root), Outcome(_begun(reply)))
        return redirect(page, 303)


def _begun(reply: dict[str, Any]) -> str:
    text = f"Backfilling {plural(reply['count'], 'slot')}, from run #{reply['first']} on."
    return f"{text} They wait until the job is resumed." if reply["paused"] else text
