"""The API's description, generated from the operations' parameters and the types of the replies."""

from collections.abc import Sequence
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    TypedDict,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from schedd import __version__
from schedd.control.parameters import LONGEST_TEXT, Parameter
from schedd.web.operations import OPERATIONS, WebOperation

Schema = dict[str, Any]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


class Error(TypedDict):
    error: str


def description() -> Schema:
    schemas: dict[str, Schema] = {}
    return {
        "openapi": "3.1.0",
        "info": {"title": "schedd", "version": __version__},
        "security": [{"token": []}],
        "paths": {
            f"/api{operation.path}": _described(name, operation, schemas)
            for name, operation in OPERATIONS.items()
            if operation.path
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _described(name: str, operation: WebOperation, schemas: dict[str, Schema]) -> Schema:
    parameters, body, required = [], {}, []
    for key, parameter in operation.parameters.items():
        schema = _argument(parameter, schemas)
        is_in_path = f"{{{key}}}" in operation.path
        if operation.is_control and not is_in_path:
            body[key] = schema
            required += [key] * parameter.is_required
        else:
            where = {"in": "path" if is_in_path else "query", "required": parameter.is_required}
            parameters.append({"name": key, **where, "schema": schema})
    described = {
        "operationId": name,
        "summary": operation.summary,
        "parameters": parameters,
        "responses": {
            "200": _json(_schema(operation.reply, schemas), "Done."),
            "default": _json(_schema(Error, schemas), "Refused or failed, with the cause."),
        },
    }
    if operation.is_control:
        described["description"] = "Needs --allow-control."
    if body:
        schema = _record(body, required) | {"additionalProperties": False}
        described["requestBody"] = _json(schema, "The arguments.") | {"required": bool(required)}
    return {"post" if operation.is_control else "get": described}


def _argument(parameter: Parameter, schemas: dict[str, Schema]) -> Schema:
    schema = _schema(parameter.kind, schemas) | parameter.rules
    if schema.pop("time", None):
        schema["type"] = ["string", "number"]
        schema["description"] = f"{schema.get('description', '')} ISO 8601, or a Unix time."
    if parameter.kind is str:
        schema["maxLength"] = LONGEST_TEXT
    if not parameter.is_required and parameter.default is not None:
        schema["default"] = parameter.default
    return schema


def _schema(hint: Any, schemas: dict[str, Schema]) -> Schema:
    """The JSON Schema of a type. Each TypedDict that it holds is added to `schemas`."""
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if hint in (Any, object):
        return {}
    if origin is Annotated:
        rules = {key: rule for about in parts[1:] for key, rule in about.schema.items()}
        return _schema(parts[0], schemas) | rules
    if origin is NotRequired:
        return _schema(parts[0], schemas)
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(part, schemas) for part in parts]}
    if origin is Literal:
        return {"enum": list(parts)}
    if origin in (list, Sequence):
        return {"type": "array", "items": _schema(parts[0] if parts else Any, schemas)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(parts[1], schemas)}
    if not is_typeddict(hint):
        return {"type": _TYPES[NoneType if hint is None else hint]}
    if hint.__name__ not in schemas:
        schemas[hint.__name__] = {}  # it may hold itself
        fields = get_type_hints(hint, include_extras=True)
        schemas[hint.__name__] = _record(
            {name: _schema(field, schemas) for name, field in fields.items()},
            [name for name in fields if name in hint.__required_keys__],
        )
    return {"$ref": f"#/components/schemas/{hint.__name__}"}


def _record(properties: dict[str, Schema], required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required}


def _json(schema: Schema, meaning: str) -> Schema:
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}
