"""The forms that steer. Each acts once, and leads to a page that says what came of it."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from flask import Blueprint, abort, g, redirect, request, url_for
from flask.typing import ResponseReturnValue

from schedd.control.reports.steps import listed
from schedd.text import plural
from schedd.web.access import Outcome
from schedd.web.api import parse_json
from schedd.web.channel import BackendClient, Refusal
from schedd.web.history import filtered, states_for

_MOST_REMEMBERED = 1000
_FIELDS = ("data", "reason")


def typed() -> dict[str, str]:
    """What the user has typed into the form that was sent."""
    fields = {name: request.form.get(name, "").replace("\r\n", "\n") for name in _FIELDS}
    return {name: text for name, text in fields.items() if text.strip()}


def _given(name: str) -> dict[str, str]:
    return {name: request.form[name]} if name in request.form else {}


class Once:
    """A double click sends a form twice. The second gets the reply to the first."""

    def __init__(self) -> None:
        self._replies: dict[object, Future[Any]] = {}
        self._lock = threading.Lock()

    def carry_out(self, key: object, act: Callable[[], Any]) -> Any:
        own: Future[Any] = Future()
        with self._lock:
            reply = self._replies.setdefault(key, own)
            if len(self._replies) > _MOST_REMEMBERED:
                del self._replies[next(iter(self._replies))]
        if reply is own:
            try:
                own.set_result(act())
            except Exception as error:
                own.set_exception(error)
                with self._lock:
                    self._replies.pop(key, None)
        return reply.result()


def form_routes(channel: BackendClient) -> Blueprint:
    routes, once = Blueprint("forms", __name__), Once()

    def steer(operation: str, page: str, **target: object) -> ResponseReturnValue:
        fields = typed()

        def act() -> Any:
            arguments: dict[str, object] = dict(fields)
            if "data" in fields:
                arguments["data"] = parse_json(fields["data"], "The data")
            return channel.ask(operation, **target, **arguments)

        try:
            if mark := request.form.get("once"):
                reply = once.carry_out(
                    hash((g.csrf, mark, request.full_path, *fields.items())), act
                )
            else:
                reply = act()
        except Refusal as refusal:
            if not g.session:
                raise
            outcome = Outcome(str(refusal), is_refusal=True, typed=fields)
        else:
            outcome = Outcome(_done(operation.partition("_")[0], reply, fields) + _left_out(reply))
            page = url_for("pages.run", run=reply["id"]) if "id" in reply else page
        if g.session:
            g.session.leave(page.removeprefix(request.script_root).partition("?")[0], outcome)
        return redirect(page, 303)

    @routes.post("/jobs/<path:job>/<action>")
    def steer_job(job: str, action: str) -> ResponseReturnValue:
        if action not in ("trigger", "enqueue", "pause", "resume", "cancel", "retry"):
            abort(404)
        return steer(action, url_for("pages.job", job=job), job=job)

    @routes.post("/runs/<int:run>/<any(approve, cancel, retry):action>")
    def steer_run(run: int, action: str) -> ResponseReturnValue:
        page = url_for("pages.run", run=request.args.get("back", run, type=int))
        return steer(f"{action}_run", page, run=run, **_given("from_step"))

    @routes.post("/flows/<int:flow>/approve")
    def approve_step(flow: int) -> ResponseReturnValue:
        page = url_for("pages.run", run=request.args.get("back", flow, type=int))
        return steer("approve", page, job=request.args.get("step", ""), in_flow=flow)

    @routes.post("/undrain")
    def undrain() -> ResponseReturnValue:
        return steer("undrain", url_for("pages.overview"))

    @routes.post("/runs/<any(cancel, retry):action>")
    def steer_counted(action: str) -> ResponseReturnValue:
        """The form has the ids that were counted. The filter is not applied again."""
        ids = request.form.get("runs", "").split(",")
        if not all(re.fullmatch("[0-9]{1,18}", run) for run in ids):
            raise Refusal(400, '"runs" must be ids, with commas between.')
        is_for_queue = action == "cancel" and "running" not in states_for(action)
        more = {"only_waiting": True} if is_for_queue else {}
        return steer(f"{action}_counted", filtered("/runs"), runs=[*map(int, ids)], **more)

    return routes


def _done(action: str, reply: dict[str, Any], fields: dict[str, str]) -> str:
    match action:
        case "trigger":
            return f"Added run #{reply['id']}."
        case "enqueue":
            return f"Added run #{reply['id']} to the queue."
        case "pause" if reply["changed"]:
            return "Paused the job. What is running goes on."
        case "pause":
            return "Saved the reason." if fields else "The job was paused already."
        case "resume":
            return "Resumed the job." if reply["changed"] else "The job was not paused."
        case "undrain":
            return "Ended the drain." if reply["changed"] else "The host was not drained."
        case "approve":
            return f"Approved {', '.join(run['job'] for run in reply['approved']) or 'nothing'}."
        case "retry":
            return _retried(reply)
    return _cancelled(reply)


def _left_out(reply: dict[str, Any]) -> str:
    if not (count := reply.get("passed_over")):
        return ""
    return f" Passed over {plural(count, 'run')} that had moved on or could not be taken."


def _retried(reply: dict[str, Any]) -> str:
    flows = reply.get("flow_count", 0)
    runs = reply["retried"] - flows
    said = [f"Retrying {plural(runs, 'run')}."] * bool(runs)
    said += [f"Carrying on {plural(flows, 'flow')}."] * bool(flows)
    if flows == 1 and (steps := [it for flow in reply["flows"] for it in flow["steps"]]):
        said.append(f"To run again: {listed(steps)}.")
    return " ".join([*(said or ["There was nothing to retry."]), *reply.get("left", ())])


def _cancelled(reply: dict[str, Any]) -> str:
    counts = (
        ("Cancelled {}.", reply["waiting"], "waiting run"),
        ("Told {} to stop.", len(reply["running"]), "running run"),
        ("Stopped {}.", len(reply.get("flows", ())), "flow"),
    )
    said = [words.format(plural(count, noun)) for words, count, noun in counts if count]
    return " ".join(said) or "There was nothing to cancel."
