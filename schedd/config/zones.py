"""The host's time zone, and zones by name."""

import functools
import os
import re
import time
from collections.abc import Iterable
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import TZPATH, ZoneInfo, available_timezones

from schedd.text import suggestion


@functools.cache
def host_zone() -> tzinfo:
    """TZ, or else /etc/localtime."""
    name = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    try:
        if not name.startswith("/"):
            return ZoneInfo(name)
        # The link's target gives the zone a name to show.
        key = os.path.realpath(name).partition("/zoneinfo/")[2]
        with open(name, "rb") as file:
            return ZoneInfo.from_file(file, key=key or name)
    except (OSError, ValueError, KeyError):
        # No zone file, or a TZ such as "JST-9": take the offset that the C library makes of it.
        time.tzset()
        offset = time.localtime().tm_gmtoff
        return timezone(timedelta(seconds=offset)) if offset else UTC


def forget_zones() -> None:
    """Clear the cached zones, after the host's zone or tzdata may have changed."""
    ZoneInfo.clear_cache()
    host_zone.cache_clear()
    _names_by_lower_case.cache_clear()
    time.tzset()


def zone_files(names: Iterable[str]) -> list[str]:
    """Where the rules of the host's zone and of these are, and the index of all zones."""
    host = os.environ.get("TZ", "").removeprefix(":")
    wanted = sorted({"tzdata.zi", host, *names} - {"", "UTC"})
    folders = [folder for folder in TZPATH if os.path.isdir(folder)]
    return ["/etc/localtime", *(os.path.join(f, name) for f in folders for name in wanted)]


def named_zone(name: str | None) -> tzinfo:
    """The zone of a name that `zone_name` returned. None is the host's."""
    if name is None:
        return host_zone()
    return UTC if name == "UTC" else ZoneInfo(name)


def zone_name(text: str) -> str:
    """The IANA name that `text` spells in any letter case. A ValueError offers the nearest."""
    name = "_".join(text.split())[:100]
    try:
        named_zone(name)
    except (OSError, ValueError, KeyError):
        pass
    else:
        return name
    known = _names_by_lower_case()
    if name.lower() in known:
        return known[name.lower()]
    if len(known) == 1:
        raise ValueError("this host has no time zone database: install the tzdata package")
    expected = 'expected an IANA time zone such as "Europe/Berlin" or "UTC".'
    if re.search(r"[+-]\d", name):  # the nearest name, Etc/GMT+2, has the opposite sign
        raise ValueError(f"{expected} An offset does not say when the clocks change.")
    in_city = [zone for lower, zone in known.items() if lower.endswith(f"/{name.lower()}")]
    if in_city:
        raise ValueError(f'{expected} Did you mean "{min(in_city)}"?')
    raise ValueError(expected + suggestion(name, known.values()))


@functools.cache
def _names_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in {"UTC", *available_timezones()}}
