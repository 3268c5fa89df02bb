"""Text for a terminal: escaped, fitted to its width, and coloured only where that is wanted.

Everything that reaches the terminal through here is passed through `printable` first.
"""

import os
import sys
import unicodedata
from collections.abc import Container, Iterable, Sequence

import click

from schedd.text import from_iso, printable, printable_lines, wall_time

Cell = str | tuple[str, str | None]  # text, or text and its colour

_GAP = 2
_ELLIPSIS = "..."
_NARROWEST = 10  # no column shrinks below this
_COMFORTABLE = 16  # kept for the elastic column, and for the remarks if possible
_ROOMY = 24  # a cell up to this wide always counts towards its column's width
_WIDEST_LABEL = 24  # a longer name does not push the other lines to the right


def columns() -> int:
    if os.environ.get("COLUMNS", "").isdecimal():
        return max(40, int(os.environ["COLUMNS"]))
    return max(40, os.get_terminal_size().columns or 80) if sys.stdout.isatty() else 80


def paint(text: str, colour: str | None) -> str:
    """Colour the text. `click.echo` undoes that if it writes to anything but a terminal."""
    if not (colour and text) or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return click.style(text, bold=True) if colour == "bold" else click.style(text, fg=colour)


def width(text: str) -> int:
    """How many columns of a terminal the text takes."""
    return len(text) if text.isascii() else sum(map(_char_width, text))


def _char_width(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


def _head(text: str, space: int) -> str:
    for index, char in enumerate(text):
        if (space := space - _char_width(char)) < 0:
            return text[:index]
    return text


def clip(text: str, space: int) -> str:
    return text if width(text) <= space else _head(text, space - len(_ELLIPSIS)) + _ELLIPSIS


def wrap(text: str, first: str = "", rest: str | None = None, most: int = 100) -> list[str]:
    """Break text at spaces. `first` and `rest` start the lines, and must be printable."""
    rest = " " * width(first) if rest is None else rest
    lines: list[str] = []
    text = printable(text)
    while text:
        start = rest if lines else first
        space = max(_NARROWEST, columns() - width(start))
        line = clip(text, space) if len(lines) == most - 1 else _head(text, space)
        if len(lines) < most - 1 and line != text:
            line = text[: len(line) + 1].rpartition(" ")[0] or line
        lines.append(start + line)
        text = text[len(line) :].lstrip(" ") if len(lines) < most else ""
    return lines


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    right: Container[int] = (),
    elastic: int | None = None,
    indent: int = 0,
) -> list[str]:
    """Lines that fit the terminal. Columns with nothing in them are left out.

    The `elastic` column is cut short to make room. Elsewhere, a cell that is too wide for its
    column pushes the rest of its row down a line, so that names stay whole. The last column is
    for remarks, which move to a line of their own when they must.
    """
    body = [list(map(_escaped, row)) for row in rows]
    if not body:
        return []
    sizes = [sorted(size for _, _, size in column) for column in zip(*body, strict=True)]
    needs = [column[-1] for column in sizes]
    if sum(needs) + _GAP * len(needs) > columns():  # a few long cells must not crowd every row
        needs = [
            min(column[-1], max(_ROOMY, column[(len(column) - 1) * 9 // 10])) for column in sizes
        ]
    if header:
        needs = [size and max(size, len(title)) for size, title in zip(needs, header, strict=True)]
        body.insert(0, [(title, "bold", len(title)) for title in header])
    total = columns()
    widths = _fit(needs, total - indent, elastic)
    shown = [(index, size, index in right) for index, size in enumerate(widths) if size]
    remark_start = indent + sum(size + _GAP for _, size, _ in shown)

    lines = []
    for row in body:
        line, start = " " * indent, indent
        for index, size, is_right in shown:
            text, colour, used = row[index]
            if used > size and index == elastic:
                used = width(text := clip(text, size))
            elif used > size:
                lines.append(line + paint(clip(text, total - start), colour))
                line, text, used = " " * start, "", 0
            text, padding = paint(text, colour), " " * (size - used)
            line += f"{padding}{text}  " if is_right else f"{text}{padding}  "
            start += size + _GAP
        text, colour, used = row[-1]
        fits = remark_start + used <= total
        lines.append((line + paint(text, colour) if fits and needs[-1] else line).rstrip(" "))
        if used and not fits and not (header and row is body[0]):
            lines.append(" " * (indent + 4) + paint(clip(text, total - indent - 4), colour))
    return lines


def _fit(needs: list[int], space: int, elastic: int | None) -> list[int]:
    """The widths of all columns but the last."""
    *widths, remark = needs
    space -= _GAP * (sum(map(bool, widths)) - 1)
    if elastic is not None:
        excess = sum(widths) + (remark and _GAP + min(remark, _COMFORTABLE)) - space
        widths[elastic] = min(widths[elastic], max(_COMFORTABLE, widths[elastic] - excess))
    while sum(widths) > space and max(widths) > _NARROWEST:
        widths[widths.index(max(widths))] -= 1
    return widths


def _escaped(cell: Cell) -> tuple[str, str | None, int]:
    text, colour = (cell, None) if isinstance(cell, str) else cell
    text = printable(text[:1000])
    return text, colour, width(text)


class Labels:
    """Prefixes of one width, which mark each line of output with the job or step it is from."""

    def __init__(self, names: Iterable[str]) -> None:
        self._width = min(max(map(len, names), default=0), _WIDEST_LABEL)

    def __call__(self, name: str) -> str:
        return f"{printable(name):<{self._width}} | "


def clock(moment: str) -> str:
    """An ISO 8601 time as the host's clock shows it."""
    return wall_time(from_iso(moment))


def show(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))


def warn(text: str) -> None:
    click.echo(printable_lines(f"warning: {text}"), err=True)
