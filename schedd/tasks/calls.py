"""A call of a task as the data of a run: {"task": NAME, "args": [...], "kwargs": {...}}."""

from inspect import BoundArguments, Parameter, Signature
from typing import Any

from schedd.config.data import encode_data
from schedd.errors import CannotRun, InvalidRequest
from schedd.tasks import codec

_FORM = '{"task": "module.function", "args": [], "kwargs": {}}'


def write(
    name: str, signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any], is_unique: bool
) -> str:
    """Encode a call as JSON text.

    Raises TypeError as a call would, or InvalidRequest for a value that cannot be encoded.

    Arguments go by name where they can, so a deploy may reorder parameters. For a run that is
    compared with others, defaults are spelled out: a call is equal with or without them.
    """
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}(): {error}") from None
    given, listed, named = bound.arguments, list[Any](), dict[str, Any]()
    has_rest = any(signature.parameters[it].kind is Parameter.VAR_POSITIONAL for it in given)

    def encode(value: object, label: str) -> Any:
        try:
            return codec.encode(value, label, sort=is_unique)
        except ValueError as error:
            raise InvalidRequest(f"{name}: the argument {error}.") from None

    fills_defaults = is_unique
    for label, parameter in signature.parameters.items():
        kind = parameter.kind
        if kind is Parameter.VAR_POSITIONAL:
            listed += encode(list(given.get(label, ())), label)
        elif kind is Parameter.VAR_KEYWORD:
            named |= {key: encode(it, key) for key, it in given.get(label, {}).items()}
        elif label in given or (fills_defaults and _is_sendable(parameter.default)):
            value = encode(given.get(label, parameter.default), label)
            if kind is Parameter.POSITIONAL_ONLY or (has_rest and kind < Parameter.KEYWORD_ONLY):
                listed.append(value)
            else:
                named[label] = value
        elif kind is Parameter.POSITIONAL_ONLY:  # no later default may take its place
            fills_defaults = False
    # Both are always there, or those in the job's own `data` would show through.
    return encode_data({"task": name, "args": listed, "kwargs": named})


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


def read(data: dict[str, Any], signature: Signature) -> BoundArguments:
    """Decode a call's arguments. Raises CannotRun if they do not fit the signature."""
    name, args, kwargs = data["task"], data.get("args", []), data.get("kwargs", {})
    if type(args) is not list or type(kwargs) is not dict:
        raise CannotRun(f'"args" must be a list and "kwargs" a table, as in {_FORM}')
    try:
        return signature.bind(
            *codec.decode(args), **{key: codec.decode(it) for key, it in kwargs.items()}
        )
    except (TypeError, ValueError) as error:
        raise CannotRun(f"the arguments do not fit {name}: {error}") from None
