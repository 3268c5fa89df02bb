"""Keeping secrets out of a job's output, results and reasons."""

import json
import sys
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from schedd.system.escaping import escaped

MASK = "***"
_SHORTEST_LINE = 8  # of a secret with several; shorter ones, such as "}", are no secret alone
_LONGEST_PIECE = 128  # a longer secret is sought in pieces, so that its length costs nothing
_MOST_SEARCHES = 64  # with more pieces than this, one pass with an index is quicker
_KEY_SIZE = 8
# These two bound the time to prepare a search.
_MOST_ESCAPED = 200  # with more lines than this, a line is sought escaped only within its secret
_LONGEST_ESCAPED_TWICE = 16_000
_DEEPEST = 64
_LONGEST_REASON = 500
_CHEAP_STEPS = 4000  # of about a microsecond each


class Secrets:
    def __init__(self, values: list[str]) -> None:
        self._search = _search_for(tuple(values)) if any(values) else None

    def __bool__(self) -> bool:
        return self._search is not None

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """What can be passed on, masked; and an end that may be the start of a secret."""
        if not self._search:
            return data, b""
        cut = self._search.start_of_unfinished(data)
        found = self._search.matches(data)
        spans = _joined(found)
        for start, end in spans[-_LONGEST_PIECE:]:
            if start < cut < end:
                # Hold a secret back whole. Of a long or endless one, hold the last piece.
                is_short = cut - start <= 2 * _LONGEST_PIECE
                cut = start if is_short else next(a for a, b in found if b > cut)
        return _masked(data[:cut], [span for span in spans if span[0] < cut]), data[cut:]

    def hide(self, data: bytes) -> bytes:
        if self._search and (found := self._search.matches(data)):
            return _masked(data, _joined(found))
        return data

    def hide_in_value(self, value: Any) -> Any:
        """Mask a value of JSON's types."""
        return self._hide_within(value, sys.maxsize) if self._search else value

    def reason(self, data: bytes) -> str:
        """Make `data` into one short, masked line."""
        text = self.hide(data).decode(errors="replace")
        return escaped(" ".join(text.split()))[:_LONGEST_REASON]

    def json(self, data: bytes) -> str | None:
        """Strict JSON text; None if `data` is not JSON, or is nested too deeply."""
        try:
            return self.strict_json(data)
        except ValueError:
            return None

    def strict_json(self, data: bytes) -> str:
        """As `json`, but raises ValueError with a cause that quotes nothing of `data`."""
        try:
            value = json.loads(data.decode())
            if self._search or data.count(b"[") + data.count(b"{") > _DEEPEST:
                value = self._hide_within(value, _DEEPEST)
            return _strict_json(value)
        except UnicodeDecodeError as error:
            raise ValueError(f"it is not UTF-8 at byte {error.start + 1}") from None
        except json.JSONDecodeError as error:
            what = "more follows the first value" if error.msg == "Extra data" else error.msg
            what = what[0].lower() + what[1:].removesuffix(" at")
            raise ValueError(f"{what} at line {error.lineno}, column {error.colno}") from None
        except RecursionError:
            raise ValueError(f"it is nested more than {_DEEPEST} deep") from None
        except ValueError:
            raise ValueError("it holds NaN, Infinity or a number that is too large") from None

    def is_cheap_json(self, data: bytes) -> bool:
        """Whether `json` takes no more than a few milliseconds."""
        steps = len(data) // 64 + sum(map(data.count, (b",", b":", b"[")))
        if self._search:
            steps = steps * (2 + self._search.passes // 8) + len(data) // 4
        return steps <= _CHEAP_STEPS

    def _hide_within(self, value: Any, depth: int) -> Any:
        if isinstance(value, dict | list) and not depth:
            raise RecursionError
        if isinstance(value, dict):
            return {
                self._hide_within(key, 0): self._hide_within(item, depth - 1)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._hide_within(item, depth - 1) for item in value]
        text = str(value).encode(errors="surrogatepass")
        hidden = self.hide(text)
        return value if hidden == text else hidden.decode(errors="replace")


_strict_json = json.JSONEncoder(allow_nan=False, check_circular=False).encode


class _Search:
    """Finds pieces of secrets, in a time that does not grow with their number."""

    def __init__(self, pieces: set[bytes]) -> None:
        self._pieces = pieces
        self._sorted = sorted(pieces)
        self._first_bytes = {piece[0] for piece in pieces}
        self._longest = max(map(len, pieces))
        self._sought = self._sorted
        self._lengths: dict[bytes, list[int]] = {}  # of the others, by first bytes, longest first
        if len(pieces) > _MOST_SEARCHES:
            self._sought = [piece for piece in pieces if len(piece) < _KEY_SIZE]
            for piece in sorted(pieces.difference(self._sought), key=len, reverse=True):
                lengths = self._lengths.setdefault(piece[:_KEY_SIZE], [])
                if len(piece) not in lengths[-1:]:
                    lengths.append(len(piece))
        self.passes = len(self._sought)

    def matches(self, data: bytes) -> list[tuple[int, int]]:
        """The start and end of each, in order."""
        found = []
        for piece in self._sought:
            start = data.find(piece)
            while start >= 0:
                found.append((start, start + len(piece)))
                start = data.find(piece, start + 1)
        if lengths := self._lengths:
            for start in [i for i in range(len(data)) if data[i : i + _KEY_SIZE] in lengths]:
                for length in lengths[data[start : start + _KEY_SIZE]]:
                    if (piece := data[start : start + length]) in self._pieces:
                        found.append((start, start + len(piece)))
                        break
        return sorted(found)

    def start_of_unfinished(self, data: bytes) -> int:
        """Where the longest end of `data` begins that more data could make into a piece."""
        for start in range(max(0, len(data) - self._longest + 1), len(data)):
            if data[start] in self._first_bytes:
                following = bisect_right(self._sorted, end := data[start:])
                if following < len(self._sorted) and self._sorted[following].startswith(end):
                    return start
        return len(data)


@lru_cache(16)
def _search_for(values: tuple[str, ...]) -> _Search:
    lines = (line.strip() for value in values for line in value.splitlines())
    wholes = {*values, *map(str.strip, values)}
    forms = wholes | {line for line in lines if len(line) >= _SHORTEST_LINE}
    to_escape = forms if len(forms) <= _MOST_ESCAPED else wholes
    once = {variant for form in to_escape for variant in _escaped_forms(form)} - forms
    # Twice, as when the repr of an exception holds the repr of its argument.
    short = (form for form in once if len(form) <= _LONGEST_ESCAPED_TWICE)
    twice = {variant for form in short for variant in _escaped_forms(form)}
    encoded = (form.encode(errors="surrogateescape") for form in forms | once | twice if form)
    return _Search({piece for form in encoded for piece in _pieces_of(form)})


def _escaped_forms(text: str) -> Iterator[str]:
    """How JSON, `repr` and a stream that is not UTF-8 write the text between their quotes."""
    if text.isascii() and text.isprintable() and not any(map(text.__contains__, "\\'\"")):
        return
    yield json.dumps(text)[1:-1]
    yield json.dumps(text, ensure_ascii=False)[1:-1]
    yield text.encode("ascii", "backslashreplace").decode()
    # Whether `repr` escapes a ' depends on what else is in the string: a " makes it do so.
    quoted = f'"{text}'
    for literal in (repr(quoted), ascii(quoted), repr(quoted.encode(errors="surrogateescape"))[1:]):
        yield literal[2:-1]
        yield literal[2:-1].replace("\\'", "'")


def _pieces_of(form: bytes) -> list[bytes]:
    """Cut a form into pieces that overlap, so that the whole of it becomes one mask."""
    if len(form) <= _LONGEST_PIECE:
        return [form]
    starts = range(0, len(form) - _LONGEST_PIECE, _LONGEST_PIECE - 1)
    return [*(form[start : start + _LONGEST_PIECE] for start in starts), form[-_LONGEST_PIECE:]]


def _joined(found: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merge matches that overlap."""
    spans: list[tuple[int, int]] = []
    for start, end in found:
        if not spans or start >= spans[-1][1]:
            spans.append((start, end))
        elif end > spans[-1][1]:
            spans[-1] = (spans[-1][0], end)
    return spans


def _masked(data: bytes, spans: list[tuple[int, int]]) -> bytes:
    pieces, position = [], 0
    for start, end in spans:
        pieces.append(data[position:start])
        position = end
    return MASK.encode().join([*pieces, data[position:]])


def one_line(reason: str) -> str:
    """Make a reason that holds no secret into one short, safe line."""
    return Secrets([]).reason(reason.encode(errors="replace"))
