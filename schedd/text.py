"""Values as people read them, for messages, tables and pages."""

import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, tzinfo

_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_LONGEST_QUOTE = 80


def printable(text: str) -> str:
    """Spell out control and invisible characters, so that text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    """As `printable`, but line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))


def shortened(text: str) -> str:
    """Cut text that is too long to quote in a message."""
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."


def to_utf8(text: str) -> str:
    """Put "?" for each lone surrogate, which SQLite refuses. Undecodable bytes become those."""
    return text.encode(errors="replace").decode()


def is_utf8(text: str) -> bool:
    return text.isascii() or to_utf8(text) == text


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the nearest known word, or nothing."""
    import difflib

    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f' Did you mean "{by_lower_case[nearest[0]]}"?' if nearest else ""


def respelling(word: str, known: Iterable[str]) -> str:
    """A stricter `suggestion`, for likely typing mistakes: it offers no "args" for "tags"."""
    import difflib

    word = word[:100].lower()
    by_lower_case = {name.lower(): name for name in known}
    nearest = [
        name for name in by_lower_case if sorted(name) == sorted(word) and name[0] == word[0]
    ]
    nearest += difflib.get_close_matches(word, by_lower_case, n=1, cutoff=0.8)
    return f' Did you mean "{by_lower_case[nearest[0]]}"?' if nearest else ""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def abridged(names: Sequence[str], most: int) -> str:
    """The first `most` names and a count of the rest: "a, b and 3 more"."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def duration(seconds: float) -> str:
    """The two largest units: 12ms, 1.5s, 4m10s, 2d3h."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 10:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    rest = round(seconds)
    parts: list[tuple[int, str]] = []
    for unit, length in _TIME_UNITS:
        count, rest = divmod(rest, length)
        if count or parts:
            parts.append((count, unit))
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def size(count: float) -> str:
    """A number of bytes, such as 512B, 1.25MB or 3.0GB."""
    for unit in ("B", "kB", "MB"):
        if count < 999.5:  # more would be rounded to 1e+03
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:.1f}GB"


def to_datetime(instant: float, zone: tzinfo | None = None) -> datetime:
    """An instant in a zone, the host's by default. It works after 2038 with a 32-bit time_t too."""
    try:
        return datetime.fromtimestamp(instant, zone or UTC).astimezone(zone)
    except OverflowError:  # the C library cannot give the host's offset then either
        since_epoch = timedelta(seconds=instant)
        return (datetime(1970, 1, 1, tzinfo=UTC) + since_epoch).astimezone(zone or UTC)


def iso(instant: float, zone: tzinfo | None = None) -> str:
    """ISO 8601 with an offset, in the host's zone unless one is given."""
    precision = "seconds" if instant == int(instant) else "milliseconds"
    return to_datetime(instant, zone).isoformat(timespec=precision)


def from_iso(moment: str) -> float:
    """The Unix time of an ISO 8601 time."""
    return datetime.fromisoformat(moment).timestamp()


def seconds_since(moment: str) -> float:
    """How long ago an ISO 8601 time was. It is negative for one to come."""
    return time.time() - from_iso(moment)


def relative(moment: str | None) -> str:
    """An ISO 8601 time as "in 5m" or "2h10m ago"."""
    if moment is None:
        return ""
    age = seconds_since(moment)
    amount = duration(max(1, round(abs(age))))
    return f"{amount} ago" if age >= 0 else f"in {amount}"


def wall_time(instant: float, zone: tzinfo | None = None) -> str:
    """Such as Mon 2027-03-01 02:30:00 CET, in the host's zone unless one is given."""
    return f"{to_datetime(instant, zone):%a %Y-%m-%d %H:%M:%S %Z}"
