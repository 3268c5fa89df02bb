"""The arguments of an operation: read from its function's signature, and checked against it.

Values may come from any program and any permitted user, so none is trusted.
"""

import inspect
import re
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from schedd.errors import InvalidRequest
from schedd.text import is_utf8, printable, shortened, suggestion

MAX_JSON_INTEGER = 2**53 - 1  # the largest that every JSON parser reads exactly
LONGEST_TEXT = 1000


class About:
    """Goes in `Annotated`: what a value means, and any limits as JSON Schema names them."""

    def __init__(self, description: str = "", **rules: Any) -> None:
        self.schema = {"description": description, **rules} if description else rules


class Parameter(NamedTuple):
    name: str
    kind: type  # bool, int, float, str, list, or object for any value
    rules: dict[str, Any]
    default: Any

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    def check(self, value: Any) -> None:
        name, kind, rules, _ = self
        if kind is str:
            if type(value) is not str or len(value) > LONGEST_TEXT or not is_utf8(value):
                raise InvalidRequest(f'"{name}" must be text of up to {LONGEST_TEXT} characters.')
            if "enum" in rules and value not in rules["enum"]:
                raise InvalidRequest(f'"{name}" must be one of {", ".join(rules["enum"])}.')
            if "pattern" in rules and not re.fullmatch(rules["pattern"], value):
                meaning = rules.get("description", "")
                raise InvalidRequest(
                    f'"{printable(shortened(value))}" cannot be a {name}. {meaning}'.strip()
                )
        elif kind is int:
            least, most = (
                rules.get("minimum", -MAX_JSON_INTEGER),
                rules.get("maximum", MAX_JSON_INTEGER),
            )
            if type(value) is not int or not least <= value <= most:
                raise InvalidRequest(f'"{name}" must be a whole number from {least:,} to {most:,}.')
        elif kind is float:
            if type(value) not in (int, float) or not abs(value) <= MAX_JSON_INTEGER:
                raise InvalidRequest(f'"{name}" must be a number of seconds.')
        elif kind is not object and type(value) is not kind:
            expected = "true or false" if kind is bool else "a list"
            raise InvalidRequest(f'"{name}" must be {expected}.')
        elif "maxItems" in rules and len(value) > rules["maxItems"]:
            raise InvalidRequest(f'"{name}" can have at most {rules["maxItems"]:,} entries.')
        elif rules.get("items") == {"type": "integer"} and not all(
            type(item) is int and abs(item) <= MAX_JSON_INTEGER for item in value
        ):
            raise InvalidRequest(f'"{name}" must be a list of whole numbers.')


class Parameters(dict[str, Parameter]):
    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Parameters":
        """The function's keyword-only parameters."""
        return cls(
            (name, Parameter(name, *_kind_and_rules(it.annotation), it.default))
            for name, it in inspect.signature(function).parameters.items()
            if it.kind is it.KEYWORD_ONLY
        )

    def __init__(self, *items: Any) -> None:
        super().__init__(*items)
        self._required = {name for name, it in self.items() if it.is_required}

    def check(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments to call the function with. A null counts as not given."""
        arguments = {}
        for name, value in given.items():
            # Passing over an argument such as `dry_run` would do what was not asked for.
            if name not in self:
                hint = suggestion(name[:100], self)
                raise InvalidRequest(
                    f'"{printable(shortened(name))}" is not an argument of this call.{hint}'
                )
            if value is not None:
                self[name].check(value)
                arguments[name] = value
        if not arguments.keys() >= self._required:
            raise InvalidRequest(f'"{min(self._required - arguments.keys())}" is missing.')
        return arguments


def _kind_and_rules(annotation: Any) -> tuple[type, dict[str, Any]]:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        kind, rules = _kind_and_rules(parts[0])
        return kind, rules | {key: it for about in parts[1:] for key, it in about.schema.items()}
    if origin in (Union, UnionType):
        (only,) = set(parts) - {NoneType}
        return _kind_and_rules(only)
    return origin or annotation, {}
