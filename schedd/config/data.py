"""A run's data: encoding it as JSON, checking its size and depth, and merging it with the job's."""

import json
import math
from typing import Any

from schedd.errors import InvalidRequest
from schedd.text import is_utf8

MAX_BYTES = 1024 * 1024
MAX_NESTING = 64
MAX_PER_KEY = 1_000_000
_LONGEST_LABEL = 1000

_TOO_DEEP = f"data is nested more than {MAX_NESTING} levels deep: flatten it"


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")
).encode
_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode


def encode_data(value: object) -> str:
    try:
        text = _encode(value)
    except RecursionError:
        raise InvalidRequest(_TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"data cannot be written as JSON: {error}") from None
    _check_size(text)
    if len(text) > 2 * MAX_NESTING:
        _check_nesting(text, value)
    return text


def check_data(text: str) -> None:
    """Refuse text that is not JSON, or is past the limits."""
    _check_size(text)
    try:
        value = _decode(text)
    except RecursionError:
        raise InvalidRequest(_TOO_DEEP) from None
    except ValueError as error:
        raise InvalidRequest(f"data is not valid JSON: {error}") from None
    if len(text) > 2 * MAX_NESTING:
        _check_nesting(text, value)


def _check_size(text: str) -> None:
    try:
        size = len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise InvalidRequest("data holds bytes that are not UTF-8: pass them as base64") from None
    if size > MAX_BYTES:
        raise InvalidRequest(
            f"data is {size:,} bytes, and the limit is 1 MiB: pass a path or an id in its place"
        )


def _check_nesting(text: str, value: object) -> None:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        return
    level: list[Any] = [value] if isinstance(value, dict | list | tuple) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list, tuple))
        ]
    if level:
        raise InvalidRequest(_TOO_DEEP)


def merge_data(job_data: str | None, run_data: str | None, *, is_call: bool = False) -> str | None:
    """Merge the two if both are tables. Otherwise the run's data replaces the job's.

    With `is_call`, a run that names its task gets none of the arguments in the job's data.
    """
    if job_data is None or run_data is None:
        return job_data if run_data is None else run_data
    if job_data.startswith("{") and run_data.lstrip().startswith("{"):
        usual, own = json.loads(job_data), json.loads(run_data)
        if is_call and "task" in own:
            usual = {name: it for name, it in usual.items() if name not in ("args", "kwargs")}
        merged = json.dumps(usual | own, ensure_ascii=False)
        # UTF-8 cannot hold a lone surrogate, so that becomes a JSON escape again.
        return merged.encode(errors="backslashreplace").decode()
    return run_data


def check_label(what: str, text: object) -> None:
    """Check a run's id, key or task name. `what` begins the error's sentence, as in "A key"."""
    if not (isinstance(text, str) and is_utf8(text) and 0 < len(text) <= _LONGEST_LABEL):
        raise InvalidRequest(f"{what} is UTF-8 text of 1 to {_LONGEST_LABEL:,} characters.")
