"""The Flask application: its guards, its error pages, and all that it needs from the disk."""

import importlib
import os
import re
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlencode
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import (
    Flask,
    Response,
    abort,
    g,
    jsonify,
    make_response,
    redirect,
    render_template,
    request,
)
from flask.json.provider import DefaultJSONProvider
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from schedd.web import display, job_urls
from schedd.web.access import ROOT, Access, Outcome, bearer_token
from schedd.web.api import api_routes
from schedd.web.channel import BackendClient, Refusal
from schedd.web.forms import form_routes, typed
from schedd.web.hooks import DELIVER, hook_routes
from schedd.web.pages import page_routes
from schedd.web.pages.common import controls_to_offer

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_NOT_SENT = "Your session had ended, so nothing was done. Your text is kept: send it again."
_FILE_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

# The libraries import these at first use, when Python may be out of the HTTP user's reach.
_LATE_IMPORTS = (
    "encodings.idna",
    "encodings.utf_8_sig",
    "encodings.unicode_escape",
    "jinja2.debug",
)


class _Json(DefaultJSONProvider):
    sort_keys = False


class _App(Flask):
    def wsgi_app(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Take a session's root off the path. It is then `request.script_root`."""
        if root := ROOT.match(environ["PATH_INFO"]):
            environ["SCRIPT_NAME"] = root[0]
            environ["PATH_INFO"] = environ["PATH_INFO"][root.end() :]
        job_urls.mark_end_of_name(environ)
        return super().wsgi_app(environ, start_response)


def build_app(channel: BackendClient, access: Access, allow_control: bool) -> Flask:
    app = _App(__name__, static_folder=None)
    app.json = _Json(app)
    app.config["MAX_FORM_MEMORY_SIZE"] = None  # the server limits the whole body
    app.url_map.converters["job"] = job_urls.LastInPath
    app.register_blueprint(api_routes(channel))
    app.register_blueprint(page_routes(channel))
    app.register_blueprint(form_routes(channel))
    app.register_blueprint(hook_routes(channel))
    _guard(app, access)
    app.register_error_handler(Refusal, lambda refusal: _error(refusal.status, str(refusal)))
    app.register_error_handler(HTTPException, _http_error)
    app.register_error_handler(RecursionError, lambda _: _error(400, "data is nested too deeply"))

    display.install(app.jinja_env)
    app.jinja_env.globals.update(is_read_only=not allow_control, hostname=os.uname().nodename)
    app.context_processor(lambda: controls_to_offer(allow_control))
    for template in app.jinja_env.list_templates():
        app.jinja_env.get_template(template)
    for module in _LATE_IMPORTS:
        importlib.import_module(module)
    files = {path.name: path.read_bytes() for path in Path(app.root_path, "static").iterdir()}

    @app.get("/static/<name>")
    def static(name: str) -> Response:
        return Response(files.get(name) or abort(404), mimetype=_FILE_TYPES[Path(name).suffix])

    return app


def _guard(app: Flask, access: Access) -> None:
    @app.before_request
    def check() -> None:
        access.note_credential(request)
        if request.endpoint not in ("api.healthz", DELIVER):
            access.check_source(request)
            # A logout is checked where it is carried out, since a session that has ended may ask.
            if request.endpoint not in ("login", "login_by_link", "logout", "static"):
                g.visitor = access.admit(request)
                g.session = g.visitor.session
                g.csrf = g.session.csrf if g.session else ""

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        if response.status_code == 401:
            response.headers["WWW-Authenticate"] = 'Bearer realm="schedd"'
        return response

    @app.route("/login", methods=["GET", "POST"])
    def login() -> ResponseReturnValue:
        target = request.args.get("next", "/")
        if not re.fullmatch(r"/(?!/)[!-\[\]-~]*", target):  # browsers read \ as /
            target = "/"
        if request.method != "POST":
            return render_template("login.html", target=target, finds_session=True)
        outcome = Outcome(_NOT_SENT, is_refusal=True, typed=typed()) if typed() else None
        try:
            return access.log_in(request, target, outcome)
        except Refusal as refusal:
            return _login_again(target, str(refusal))

    @app.route("/login/<code>", methods=["GET", "POST"])
    def login_by_link(code: str) -> ResponseReturnValue:
        """Only the form uses the link up, so a chat's preview or a prefetch does no harm."""
        try:
            if request.method == "POST":
                return access.use_link(request, code)
            return render_template("link.html", user=access.user_of_link(code))
        except Refusal as refusal:
            return _login_again("/", str(refusal))

    @app.post("/logout")
    def logout() -> Response:
        response = make_response(redirect(f"{request.script_root}/login", 303))
        access.log_out(request, response)
        return response


def _login_again(target: str, problem: str) -> ResponseReturnValue:
    return render_template("login.html", target=target, problem=problem, typed=typed()), 401


def _http_error(error: HTTPException) -> Response:
    response = make_response(_error(error.code or 500, error.description or error.name))
    response.headers.extend(it for it in error.get_headers() if it[0] != "Content-Type")
    return response


def _error(status: int, problem: str) -> ResponseReturnValue:
    if request.path.startswith(("/api/", "/hooks/")) or request.path in ("/metrics", "/healthz"):
        return jsonify(error=problem), status
    if status == 401 and bearer_token(request) is None:
        root = request.script_root
        wanted = request.environ["REQUEST_URI"].removeprefix(root)
        if request.path == "/logout":
            wanted = "/"
        elif request.method == "POST":  # a form's address is that of its page, and an action
            page = wanted.rpartition("/")[0] or "/"
            return _login_again(page, "Your session has ended, so nothing was done.")
        query = "" if wanted == "/" else f"?{urlencode({'next': wanted})}"
        return redirect(f"{root}/login{query}", 303)
    return render_template("error.html", title=HTTPStatus(status).phrase, problem=problem), status
