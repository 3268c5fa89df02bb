"""Text for a terminal: escaped, fitted to its width, and coloured only where that is wanted.

Everything that reaches the terminal through here is passed through `printable` first.
"""

import os
import sys
import time
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache

import click

from schedd.text import duration, printable

Cell = str | tuple[str, str | None]  # text, or text and its colour

_GAP = 2
_ELLIPSIS = "..."
_NARROWEST = 10


def columns() -> int:
    if os.environ.get("COLUMNS", "").isdecimal():
        return max(40, int(os.environ["COLUMNS"]))
    return max(40, os.get_terminal_size().columns or 80) if sys.stdout.isatty() else 80


@cache
def _wants_colour() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str | None) -> str:
    """`click.echo` takes the colour out again if it writes to anything but a terminal."""
    if not (colour and text and _wants_colour()):
        return text
    return click.style(text, bold=True) if colour == "bold" else click.style(text, fg=colour)


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_char_width, text))


def _char_width(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


def _head(text: str, room: int) -> str:
    for index, char in enumerate(text):
        if (room := room - _char_width(char)) < 0:
            return text[:index]
    return text


def clip(text: str, room: int) -> str:
    return text if width(text) <= room else _head(text, room - len(_ELLIPSIS)) + _ELLIPSIS


def wrap(text: str, first: str = "", rest: str | None = None, most: int = 100) -> list[str]:
    """Break text at spaces. `first` and `rest` start the lines, and must be printable."""
    rest = " " * width(first) if rest is None else rest
    lines: list[str] = []
    text = printable(text)
    while text:
        start = rest if lines else first
        room = max(_NARROWEST, columns() - width(start))
        line = clip(text, room) if len(lines) == most - 1 else _head(text, room)
        if len(lines) < most - 1 and line != text:
            line = text[: len(line) + 1].rpartition(" ")[0] or line
        lines.append(start + line)
        text = text[len(line) :].lstrip(" ") if len(lines) < most else ""
    return lines


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    right: Iterable[int] = (),
    indent: int = 0,
) -> list[str]:
    """Lines that fit the terminal. The widest columns give way, and empty ones are left out.

    The last column is for remarks: one that does not fit goes on a line of its own.
    """
    body = [[_escaped(cell) for cell in row] for row in rows]
    if not body:
        return []
    widths = [max(size for _, _, size in column) for column in zip(*body, strict=True)]
    if header:
        widths = [
            size and max(size, len(title)) for size, title in zip(widths, header, strict=True)
        ]
        body.insert(0, [(title, "bold", len(title)) for title in header])
    *widths, remark_width = widths
    total = columns() - indent
    room = total - _GAP * (sum(map(bool, widths)) - 1)
    while sum(widths) > room and max(widths) > _NARROWEST:
        widths[widths.index(max(widths))] -= 1
    left = room - sum(widths) - _GAP
    shown = [(index, size, index in set(right)) for index, size in enumerate(widths) if size]

    lines = []
    for row in body:
        parts = []
        for index, size, is_right in shown:
            text, colour, used = row[index]
            if used > size:
                used = width(text := clip(text, size))
            text, padding = paint(text, colour), " " * (size - used)
            parts.append(padding + text if is_right else text + padding)
        text, colour, used = row[-1]
        if remark_width and used <= left:
            parts.append(paint(text, colour))
        lines.append((" " * indent + "  ".join(parts)).rstrip(" "))
        if remark_width and used > max(left, 0) and not (header and row is body[0]):
            lines.append(" " * (indent + 4) + paint(clip(text, total - 4), colour))
    return lines


def _escaped(cell: Cell) -> tuple[str, str | None, int]:
    text, colour = (cell, None) if isinstance(cell, str) else cell
    text = printable(text[:1000])
    return text, colour, width(text)


def seconds_since(moment: str) -> float:
    return time.time() - datetime.fromisoformat(moment).timestamp()


def relative(moment: str | None) -> str:
    """An ISO 8601 time as "in 5m" or "2h10m ago"."""
    if moment is None:
        return ""
    age = seconds_since(moment)
    amount = duration(max(1, round(abs(age))))
    return f"{amount} ago" if age >= 0 else f"in {amount}"


def show(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))


def warn(text: str) -> None:
    click.echo("\n".join(map(printable, f"warning: {text}".split("\n"))), err=True)
