"""POST /hooks/JOB in the HTTP process, which knows no secret and passes the request on."""

import base64

from flask import Blueprint, Response, jsonify, request

from schedd.config.data import MAX_BYTES
from schedd.web.access import bearer_token
from schedd.web.channel import BackendClient, Refusal

DELIVER = "hooks.deliver"
_NAME_HEADERS = ("X-GitHub-Delivery", "X-Gitea-Delivery", "Idempotency-Key")


def hook_routes(channel: BackendClient) -> Blueprint:
    routes = Blueprint("hooks", __name__)

    @routes.post("/hooks/<path:job>")
    def deliver(job: str) -> Response:
        if len(body := request.get_data()) > MAX_BYTES:  # whatever the job, so it tells nothing
            raise Refusal(413, "The body is over the limit of 1 MiB.")
        status, reply, headers = channel.ask(
            DELIVER,
            job=job,
            body=base64.b64encode(body).decode(),
            signature=request.headers.get("X-Hub-Signature-256", ""),
            token=bearer_token(request) or "",
            name=next(filter(None, map(request.headers.get, _NAME_HEADERS)), ""),
            media_type=request.mimetype,
        )
        response = jsonify(reply)
        response.status_code = status
        response.headers.update(headers)
        return response

    return routes
