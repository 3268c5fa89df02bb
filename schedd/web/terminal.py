"""A log's lines as a terminal leaves them: whole, in colour, and a meter at its last value.

The log has control codes spelled out, so what is read here is text such as `\\x1b[31m`. No code can
move the cursor to another line, or give text the colour of its background.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

_SEQUENCE = re.compile(r"\\x1b(?:\[([0-?]*)([@-\[\]-~])|\(B)")
_RETURN = r"\r"
_COLOURS = ("", "red", "green", "yellow", "blue", "magenta", "cyan", "")
_NOT_LETTERS = re.compile(r"[\W\d_]+")
_PERCENTAGE = re.compile(r"\d ?%")
_EXTENDED = {"5": 1, "2": 3}  # how many numbers follow for a colour of 256, and for an RGB one

_Pieces = dict[int, str]  # by the index of their entries


class Style(NamedTuple):
    colour: str = ""
    is_bold: bool = False

    @property
    def classes(self) -> str:
        return f"{self.colour} bold".strip() if self.is_bold else self.colour


def rendered(entries: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each whole line with its `spans`, which are pairs of CSS classes and text.

    Its `entries` are the indexes of those that it was joined from.
    """
    styles: dict[object, Style] = {}
    for line, pieces in _whole_lines(entries):
        style = styles.get(_source(line), Style())
        spans: list[tuple[str, str]] = []
        for frame in _frames("".join(pieces.values())):
            drawn, style = _spans(frame, style)
            spans = drawn or spans
        styles[_source(line)] = style
        yield line | {"spans": spans, "entries": pieces.keys()}


def _source(entry: dict[str, Any]) -> object:
    return entry["run"], entry["stream"]


def _whole_lines(entries: Iterable[dict[str, Any]]) -> list[tuple[dict[str, Any], _Pieces]]:
    """The first entry of each line, and the text of all its entries."""
    lines: list[tuple[dict[str, Any], _Pieces]] = []
    unfinished: dict[object, _Pieces] = {}
    for index, entry in enumerate(entries):
        if entry["stream"] == "schedd":  # the next attempt begins lines of its own
            for stream in ("out", "err"):
                unfinished.pop((entry["run"], stream), None)
        if (pieces := unfinished.pop(_source(entry), None)) is None:
            lines.append((entry, pieces := {}))
        pieces[index] = entry["text"]
        if entry["continued"]:
            unfinished[_source(entry)] = pieces
    return lines


def _frames(text: str) -> list[str]:
    """What was drawn between carriage returns, if the line is a meter.

    A job may also print a backslash and an r, as in C:\\reports or in JSON, and that must stay.
    """
    text = text.removesuffix(_RETURN)
    frames = text.split(_RETURN)
    if len(frames) == 1:
        return frames
    plain = [_SEQUENCE.sub("", frame) for frame in frames]
    if any(frame.startswith(r"\n") for frame in plain):
        return [text]
    words = [_NOT_LETTERS.sub("", frame) for frame in plain if frame]
    is_meter = (
        not plain[0]
        or any(map(_PERCENTAGE.search, plain[:-1]))
        or any(a == b == words[0] for a, b in pairwise(words))
    )
    return frames if is_meter else [text]


def _spans(text: str, style: Style) -> tuple[list[tuple[str, str]], Style]:
    spans, start = [], 0
    for sequence in _SEQUENCE.finditer(text):
        spans.append((style.classes, text[start : sequence.start()]))
        start = sequence.end()
        if sequence[2] == "m":
            style = _restyled(style, sequence[1])
    spans.append((style.classes, text[start:]))
    return [span for span in spans if span[1]], style


def _restyled(style: Style, parameters: str) -> Style:
    codes = (code.lstrip("0") for code in parameters.split(";"))
    for code in codes:
        if not code:
            style = Style()
        elif code in ("1", "22"):
            style = style._replace(is_bold=code == "1")
        elif re.fullmatch("[39][0-7]", code):
            style = style._replace(colour=_COLOURS[int(code[1])])
        elif code in ("38", "39"):
            style = style._replace(colour="")
        if code in ("38", "48"):
            for _ in range(_EXTENDED.get(next(codes, ""), 0)):
                next(codes, "")
    return style
