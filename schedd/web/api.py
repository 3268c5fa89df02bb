"""What programs call: the JSON API, /healthz and /metrics."""

import json
import time
from functools import lru_cache, partial
from typing import Any

from flask import Blueprint, Response, jsonify, request

from schedd.web import openapi
from schedd.web.channel import BackendClient, Refusal
from schedd.web.job_urls import rule_for
from schedd.web.metrics import exposition
from schedd.web.operations import OPERATIONS


def api_routes(channel: BackendClient) -> Blueprint:
    routes = Blueprint("api", __name__)

    @lru_cache(1)
    def is_up_in(second: int) -> bool:
        """Anyone can ask for /healthz, so an answer serves for the rest of its second."""
        return bool(channel.ask("is_up"))

    def call(name: str, /, **named: str) -> Response:
        given: Any = request.args.to_dict()
        if request.method == "POST":
            body = parse_json(request.get_data() or "{}", "The body")
            if not isinstance(body, dict):
                raise Refusal(400, 'The body must be a JSON object, such as {"data": 1}.')
            given |= body
        return jsonify(channel.ask(name, **given | named))

    for name, operation in OPERATIONS.items():
        if operation.path:
            rule = "/api" + rule_for(operation.path)
            method = "POST" if operation.is_control else "GET"
            routes.add_url_rule(rule, name, partial(call, name), methods=[method])

    @routes.get("/api/openapi.json")
    def description() -> Response:
        return jsonify(openapi.description())

    @routes.get("/healthz")
    def healthz() -> tuple[Response, int]:
        is_up = is_up_in(int(time.monotonic()))
        return jsonify(ok=is_up), 200 if is_up else 503

    @routes.get("/metrics")
    def metrics() -> Response:
        parts = exposition(channel.ask("is_up"), **channel.ask("figures"))
        body = [part.encode() for part in parts]  # to join them would copy megabytes twice
        return Response(body, content_type="text/plain; version=0.0.4; charset=utf-8")

    return routes


def parse_json(text: str | bytes, what: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        raise Refusal(400, f"{what} is not valid JSON: {error}") from None
