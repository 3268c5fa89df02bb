"""Schedules that count from the boot or from the end of a run, and have no times of their own."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from schedd.schedule.errors import ScheduleError, quoted
from schedd.schedule.moments import SECONDS, UNITS
from schedd.schedule.zones import DAY

_LONGEST = 3660 * DAY
_BOOT = r"(?:the |each |every )?(?:re)?boot(?:ing)?"
_RUN = r"(?:each|every|the last|last|the previous) run"
_DELAY = re.compile(rf"(.*?) ?\bafter (?:({_BOOT})|{_RUN})")
_MENTION = re.compile(rf"\b(?:after|at|on) (?:{_BOOT}|{_RUN})\b")
_JOINT = re.compile(r"(?:(?<=boot)|(?<=run))(?:,? and|,)(?: then)? ")
_AMOUNT = re.compile(r"(\d{1,9}) ?([a-z]+) ?", re.ASCII)


class Delay(NamedTuple):
    since: Literal["boot", "run"]
    seconds: int


def read_delays(text: str) -> list[Delay]:
    """Read the waits in a text. There are none if it is some other kind of schedule."""
    if text == "@reboot":
        return [Delay("boot", 0)]
    return list(map(_read, _JOINT.split(text))) if _MENTION.search(text) else []


def by_origin(delays: Iterable[Delay]) -> dict[str, int]:
    found: dict[str, int] = {}
    for since, seconds in delays:
        if found.setdefault(since, seconds) != seconds:
            raise ScheduleError(f"it gives two times to wait after a {since}; expected one.")
    return found


def _read(text: str) -> Delay:
    if not ((match := _DELAY.fullmatch(text)) and match[1]):
        raise ScheduleError(
            'expected "15m after each run", "5m after boot" or "@reboot", with no other clause. '
            'To keep it to some days or hours, leave the others out with the "except" key.'
        )
    seconds = _seconds(match[1])
    if not (0 if match[2] else 1) <= seconds <= _LONGEST:
        raise ScheduleError("expected a wait from 1 second to 10 years.")
    return Delay("boot" if match[2] else "run", seconds)


def _seconds(text: str) -> int:
    amounts = [(int(n), SECONDS.get(UNITS.get(unit, ""), 0)) for n, unit in _AMOUNT.findall(text)]
    sizes = [size for _, size in amounts]
    if _AMOUNT.sub("", text) or not all(sizes) or sizes != sorted(set(sizes), reverse=True):
        raise ScheduleError(
            'expected a wait in whole seconds, minutes, hours, days or weeks, such as "90s" or '
            f'"1h 30m", before "after", but found {quoted(text)}.'
        )
    return sum(count * size for count, size in amounts)
