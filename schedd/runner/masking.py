"""Keeping secrets, and whatever else a job may send, out of what is stored and shown."""

import json
import re
from typing import Any

MASK = "***"
_SHORTEST_LINE = 8  # of a secret with several; shorter ones, such as "}", are no secret alone
_DEEPEST = 64
_LONGEST_REASON = 500

_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\udc80-\udcff]")
_PLAIN_ASCII = bytes([9, 10, *range(32, 127)])
_ESCAPES = {
    # Listing the characters that stay as they are halves the time that `translate` takes.
    **{code: chr(code) for code in _PLAIN_ASCII},
    **{code: f"\\x{code:02x}" for code in range(0x7F) if code not in _PLAIN_ASCII},
    **{code: f"\\u{code:04x}" for code in (*range(0x80, 0xA0), *range(0x2028, 0x202F))},
    **{code: f"\\u{code:04x}" for code in range(0x2066, 0x206A)},
    **{0xDC00 + byte: f"\\x{byte:02x}" for byte in range(0x80, 0x100)},
    0x7F: "\\x7f",
    0x0D: "\\r",
}


def escaped(text: str) -> str:
    """Spell out control codes, but for tab and newline, and bytes that were not UTF-8."""
    if text.isascii():
        unsafe = bool(text.encode().translate(None, _PLAIN_ASCII))
    else:
        unsafe = bool(_UNSAFE.search(text))
    return text.translate(_ESCAPES) if unsafe else text


class Secrets:
    def __init__(self, values: list[str]) -> None:
        lines = (line.strip() for value in values for line in value.splitlines())
        forms = {*values, *map(str.strip, values), *(x for x in lines if len(x) >= _SHORTEST_LINE)}
        encoded = (form.encode(errors="surrogateescape") for form in forms if form)
        self._forms = sorted(encoded, key=len, reverse=True)

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """What can be passed on, masked; and an end that may be the start of a secret."""
        if not self._forms:
            return data, b""
        cut = min(_start_of_unfinished(form, data) for form in self._forms)
        spans = self._spans(data)
        for start, end in spans:
            # Hold a secret back whole, unless it repeats without end.
            if start < cut < end and cut - start <= 2 * len(self._forms[0]):
                cut = start
        return _masked(data[:cut], [span for span in spans if span[0] < cut]), data[cut:]

    def hide(self, data: bytes) -> bytes:
        return _masked(data, self._spans(data))

    def reason(self, data: bytes) -> str:
        """One short, safe line."""
        text = self.hide(data).decode(errors="replace")
        return escaped(" ".join(text.split()))[:_LONGEST_REASON]

    def json(self, data: bytes) -> str | None:
        """Strict JSON text; None if `data` is not JSON, or is nested too deeply."""
        try:
            value = json.loads(data.decode())
            if self._forms or data.count(b"[") + data.count(b"{") > _DEEPEST:
                value = self._hide_within(value, _DEEPEST)
            return _strict_json(value)
        except (ValueError, RecursionError):
            return None

    def _hide_within(self, value: Any, depth: int) -> Any:
        if isinstance(value, dict | list) and not depth:
            raise ValueError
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

    def _spans(self, data: bytes) -> list[tuple[int, int]]:
        """Where secrets are, in order, with those that overlap joined."""
        found = []
        for form in self._forms:
            start = data.find(form)
            while start >= 0:
                found.append((start, start + len(form)))
                start = data.find(form, start + 1)
        spans: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if spans and start < spans[-1][1]:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        return spans


_strict_json = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def _start_of_unfinished(form: bytes, data: bytes) -> int:
    start = data.find(form[:1], max(0, len(data) - len(form) + 1))
    while start >= 0 and not form.startswith(data[start:]):
        start = data.find(form[:1], start + 1)
    return len(data) if start < 0 else start


def _masked(data: bytes, spans: list[tuple[int, int]]) -> bytes:
    pieces, position = [], 0
    for start, end in spans:
        pieces.append(data[position:start])
        position = end
    return MASK.encode().join([*pieces, data[position:]])
