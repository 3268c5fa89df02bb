"""The API's description. Its paths come from OPERATIONS, and the shapes of the replies are here."""

from schedd import __version__
from schedd.control.reports import STATES
from schedd.web.operations import OPERATIONS, Operation, Schema

_TEXT, _COUNT, _NUMBER, _FLAG, _TABLE = (
    {"type": name} for name in ("string", "integer", "number", "boolean", "object")
)
_TIME = {"type": "string", "format": "date-time"}
_STATE = {"type": "string", "enum": STATES}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _maybe(kind: Schema, names: str) -> dict[str, Schema]:
    return _each({"anyOf": [kind, {"type": "null"}]}, names)


def _each(kind: Schema, names: str) -> dict[str, Schema]:
    return dict.fromkeys(names.split(), kind)


def _record(optional: dict[str, Schema] | None = None, /, **fields: Schema) -> Schema:
    return {"type": "object", "properties": fields | (optional or {}), "required": list(fields)}


_JOB = {
    "name": _TEXT,
    **_maybe(_TEXT, "description schedule in_words trouble error"),
    **_maybe(_TIME, "next last_time"),
    **_maybe(_STATE, "last_state"),
    **_maybe(_COUNT, "last_run"),
    **_each(_FLAG, "enabled paused overdue"),
    **_each(_COUNT, "running waiting"),
    "depends_on": _list(_TEXT),
    "recent": _list(_STATE),
}
_CLUSTER = _record(
    name=_TEXT,
    connected=_FLAG,
    hosts=_list(_record(name=_TEXT, last_contact=_TIME, is_alive=_FLAG, version=_TEXT)),
    **_each(_list(_TEXT), "differing warnings"),
)
_SCHEMAS = {
    "Error": _record(error=_TEXT),
    "Daemon": _record(
        {"cluster": _CLUSTER},
        state=_TEXT,
        running=_FLAG,
        **_maybe(_COUNT, "pid"),
        **_maybe(_TEXT, "version"),
        **_maybe(_TIME, "since last_seen"),
        **_maybe(_FLAG, "stopped_cleanly"),
    ),
    "Status": _record(
        ok=_FLAG,
        instance=_TEXT,
        daemon=_ref("Daemon"),
        faults=_list(_TEXT),
        counts=_record(**_each(_COUNT, "jobs broken failing overdue paused running waiting")),
        **_each(_list(_record(job=_TEXT, reason=_TEXT)), "broken failing overdue paused"),
        deliveries=_list(_record(job=_TEXT, waiting=_COUNT, **_maybe(_TEXT, "error"))),
        running=_list(_ref("Run")),
        queues=_list(_record(job=_TEXT, waiting=_COUNT, **_maybe(_TEXT, "held_by"))),
        next=_list(_record(job=_TEXT, time=_TIME)),
    ),
    "Job": _record(**_JOB),
    "JobPage": _record(
        total=_COUNT, daemon_running=_FLAG, faults=_list(_TEXT), jobs=_list(_ref("Job"))
    ),
    "JobDetail": _record(
        **_JOB,
        **_maybe(_TEXT, "file pause_reason held_by"),
        **_maybe(_TIME, "paused_at"),
        **_maybe(_ref("Run"), "last_success last_failure"),
        **_each(_TABLE, "keys totals"),
        **_each(_list(_TEXT), "parents_awaited children faults"),
        **_each(_list(_ref("Run")), "running_runs runs"),
        log=_TEXT,
        failures_in_a_row=_COUNT,
        daemon=_ref("Daemon"),
    ),
    "Run": _record(
        {"data": {}},
        **_each(_COUNT, "id attempt count"),
        **_each(_TEXT, "job trigger host"),
        **_maybe(_TIME, "slot last_slot created due started finished"),
        **_maybe(_TEXT, "reason waited_for key"),
        **_maybe(_NUMBER, "duration cpu"),
        **_maybe(_COUNT, "exit_code memory priority"),
        **_each({}, "result progress"),
        state=_STATE,
    ),
    "Runs": _list(_ref("Run")),
    "Log": _record(
        lines=_list(
            _record(
                **_maybe(_TIME, "time"),
                **_maybe(_COUNT, "run"),
                **_each(_TEXT, "stream text"),
                continued=_FLAG,
            )
        ),
        truncated=_FLAG,
    ),
    "Added": _record(id=_COUNT, added=_FLAG),
    "Changed": _record(changed=_FLAG),
    "Cancelled": _record(waiting=_COUNT, running=_list(_COUNT)),
    "Retried": _record(retried=_COUNT),
}


def _json(schema: Schema, meaning: str) -> Schema:
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}


def _described(name: str, operation: Operation) -> Schema:
    parameters, body = [], {}
    for key, rules in operation.arguments.items():
        schema = {rule: value for rule, value in rules.items() if value is not None}
        if f"{{{key}}}" in operation.path:
            parameters.append({"name": key, "in": "path", "required": True, "schema": schema})
        elif operation.is_control:
            body[key] = schema
        else:
            parameters.append({"name": key, "in": "query", "schema": schema})
    described = {
        "operationId": name,
        "summary": operation.summary,
        "parameters": parameters,
        "responses": {
            "200": _json(_ref(operation.reply), "Done."),
            "default": _json(_ref("Error"), "Refused or failed, with the cause."),
        },
    }
    if operation.is_control:
        described["description"] = "Needs --allow-control."
    if body:
        described["requestBody"] = _json(
            _record(body) | {"additionalProperties": False}, "May be left out."
        )
    return {"post" if operation.is_control else "get": described}


def description() -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {"title": "schedd", "version": __version__},
        "security": [{"token": []}],
        "paths": {
            f"/api{operation.path}": _described(name, operation)
            for name, operation in OPERATIONS.items()
            if operation.path
        },
        "components": {
            "schemas": _SCHEMAS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
