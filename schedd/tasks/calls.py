"""A call of a task as the data of a run: {"task": NAME, "args": [...], "kwargs": {...}}."""

from functools import lru_cache
from inspect import BoundArguments, Parameter, Signature
from typing import Any, NamedTuple

from schedd.config.data import encode_data
from schedd.errors import CannotRun, InvalidRequest
from schedd.tasks import codec

_FORM = '{"task": "module.function", "args": [], "kwargs": {}}'
_SHAPES = 64


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Part(NamedTuple):
    """An argument, as the data holds it."""

    label: str  # for messages
    is_named: bool
    place: int | None  # among the call's values; None for a default
    default: object = None


class Binder:
    """Writes and reads the calls of one function.

    Matching a call to a signature is slow, so it is done once for each *shape*: how many arguments
    go by position, and the names of the others. Their places stand in for the values meanwhile.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self._parts = lru_cache(_SHAPES)(self._find_parts)
        self._places = lru_cache(_SHAPES)(self._find_places)

    def write(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], is_unique: bool
    ) -> str:
        """Encode a call as JSON text.

        Raises TypeError as a call would, or InvalidRequest for a value that cannot be encoded.

        Arguments go by name where they can, so a deploy may reorder parameters. For a run that is
        compared with others, defaults are spelled out: a call is equal with or without them.
        """
        try:
            parts = self._parts(is_unique, len(args), *kwargs)
        except TypeError as error:
            raise TypeError(f"{name}(): {error}") from None
        values, listed, named = (*args, *kwargs.values()), [], {}
        for label, is_named, place, default in parts:
            given = default if place is None else values[place]
            try:
                value = codec.encode(given, label, sort=is_unique)
            except ValueError as error:
                raise InvalidRequest(f"{name}: the argument {error}.") from None
            if is_named:
                named[label] = value
            else:
                listed.append(value)
        # Both are always there, or those in the job's own `data` would show through.
        return encode_data({"task": name, "args": listed, "kwargs": named})

    def read(self, data: dict[str, Any]) -> Arguments:
        """Decode a call's arguments. Raises CannotRun if they do not fit the signature."""
        name, args, kwargs = data["task"], data.get("args", []), data.get("kwargs", {})
        if type(args) is not list or type(kwargs) is not dict:
            raise CannotRun(f'"args" must be a list and "kwargs" a table, as in {_FORM}')
        try:
            values = codec.decode([*args, *kwargs.values()])
            listed, named = self._places(len(args), *kwargs)
        except (TypeError, ValueError) as error:
            raise CannotRun(f"the arguments do not fit {name}: {error}") from None
        by_name = {key: values[place] for key, place in named.items()} if named else {}
        return Arguments(tuple(map(values.__getitem__, listed)), by_name)

    def _bind(self, count: int, names: tuple[str, ...]) -> BoundArguments:
        return self.signature.bind(*range(count), **{it: n for n, it in enumerate(names, count)})

    def _find_places(self, count: int, *names: str) -> Arguments:
        bound = self._bind(count, names)
        return Arguments(bound.args, bound.kwargs)

    def _find_parts(self, fills_defaults: bool, count: int, *names: str) -> list[_Part]:
        given, parameters = self._bind(count, names).arguments, self.signature.parameters
        has_rest = any(parameters[it].kind is Parameter.VAR_POSITIONAL for it in given)
        parts = []
        for label, parameter in parameters.items():
            kind = parameter.kind
            if kind is Parameter.VAR_POSITIONAL:
                rest = enumerate(given.get(label, ()))
                parts += [_Part(f"{label}[{n}]", False, place) for n, place in rest]
            elif kind is Parameter.VAR_KEYWORD:
                parts += [_Part(key, True, place) for key, place in given.get(label, {}).items()]
            elif label in given or (fills_defaults and _is_sendable(parameter.default)):
                is_listed = kind is Parameter.POSITIONAL_ONLY or (
                    has_rest and kind < Parameter.KEYWORD_ONLY
                )
                parts.append(_Part(label, not is_listed, given.get(label), parameter.default))
            elif kind is Parameter.POSITIONAL_ONLY:  # no later default may take its place
                fills_defaults = False
        return parts


def _is_sendable(value: object) -> bool:
    try:
        codec.encode(value, "")
    except ValueError:
        return False
    return True


def task_named(data: object) -> str:
    if not (isinstance(data, dict) and isinstance(name := data.get("task"), str)):
        raise CannotRun(f"the run's data names no task: expected {_FORM}")
    return name
