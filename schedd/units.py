"""Durations and sizes as people type them. A ValueError says what was expected."""

import re

DURATION = 'a duration such as "90s", "1h30m" or "2 days", or a number of seconds'
SIZE = 'a size such as "10MB" or "1.5GiB", or a number of bytes'

_SECONDS = {
    unit: seconds
    for seconds, units in (
        (0.001, "ms msec millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w wk week weeks"),
    )
    for unit in units.split()
}
_LONGEST = 100 * 365.25 * 86400

# A bare K, M, G or T is a power of 1024, as it is to systemd and Docker.
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}
_LARGEST = 2**60

_AMOUNT = re.compile(r"(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})\s*([A-Za-z]*)\s*")


def _amounts(text: str) -> list[tuple[float, str]]:
    """Split "1h 30m" into numbers and units. Empty if anything else is in the text."""
    text = text.strip()
    found = []
    position = 0
    while match := _AMOUNT.match(text, position):
        found.append((float(match[1]), match[2]))
        position = match.end()
    return found if position == len(text) else []


def parse_duration(value: object) -> float:
    """Seconds, from zero to 100 years."""
    if isinstance(value, str):
        match _amounts(value):
            case [(seconds, "")]:
                value = seconds
            case amounts if any(unit == "M" for _, unit in amounts):
                raise ValueError('expected "m" for minutes, or days: "M" could mean months')
            case amounts if amounts and all(unit.lower() in _SECONDS for _, unit in amounts):
                value = sum(count * _SECONDS[unit.lower()] for count, unit in amounts)
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
        raise ValueError(f"expected {DURATION}")
    if value > _LONGEST:
        raise ValueError("expected a duration of at most 100 years")
    return float(value)


def parse_size(value: object) -> int:
    """Bytes."""
    if isinstance(value, str):
        match _amounts(value):
            case [(count, unit)] if unit.lower() in _BYTES:
                value = count * _BYTES[unit.lower()]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= _LARGEST:
        raise ValueError(f"expected {SIZE}")
    return round(value)
