"""From what was typed to timers, each with the unit that it starts."""

import glob
import os
from contextlib import suppress
from typing import NamedTuple

from schedd.errors import NotFound, ScheddError
from schedd.systemd import specifiers, units
from schedd.systemd.host import SEARCH_PATH, Systemd
from schedd.systemd.units import LeftOut, Unit


class Source(NamedTuple):
    name: str  # the timer's
    folder: str | None = None  # None for one of this host's own
    is_named: bool = True  # and not merely one of many


class Pair(NamedTuple):
    timer: Unit
    service: Unit

    @property
    def content(self) -> list[list[tuple[str, ...]]]:
        return [self.timer.content, self.service.content]


def named(typed: str, systemd: Systemd) -> list[Source]:
    """Take the name of a timer, a template or a service, the file of one, or a folder."""
    has_type = typed.endswith((".timer", ".service"))
    if os.path.isdir(typed) and ("/" in typed or typed in (".", "..") or _timers_in(typed)):
        folder, names = os.path.abspath(typed), _timers_in(typed)
        if not names:
            raise NotFound(f"there is no timer in {folder}")
        return [Source(name, _unless_hosts(folder), is_named=False) for name in names]
    is_file = "/" in typed or (has_type and os.path.lexists(typed))
    place = os.path.dirname(os.path.abspath(typed)) if is_file else None
    name = os.path.basename(typed)
    if is_file and not has_type:
        raise ScheddError(f"{typed}: expected a folder, or a file whose name ends in .timer")
    name = f"{name.rpartition('.')[0] if has_type else name}.timer"
    if place and place.endswith("/systemd/user"):
        raise ScheddError(f"{typed} is a unit of a user's own systemd, which cannot be imported")
    if name.endswith("@.timer"):
        prefix = name.removesuffix(".timer")
        if not (names := [it for it in systemd.timers if it.startswith(prefix)]):
            raise ScheddError(f"{name} is a template: name an instance, as in {prefix}NAME.timer")
        return [Source(it, _unless_hosts(place)) for it in names]
    return [Source(name, _unless_hosts(place))]


def read(source: Source, systemd: Systemd) -> Pair:
    def find(name: str) -> Unit:
        if source.folder is None:
            return units.installed(systemd, name)
        try:
            return units.in_folders(name, [source.folder])
        except NotFound:
            if name != source.name:
                with suppress(NotFound):
                    return units.installed(systemd, name)
            raise

    timer = find(source.name)
    service = timer.text("Unit") or f"{timer.name.removesuffix('.timer')}.service"
    if "@." in service:
        prefix, instance, _ = specifiers.parts(timer.name)
        service = service.replace("@.", f"@{instance or prefix}.")
    return Pair(timer, find(service))


def hosts_own(systemd: Systemd, name: str) -> Unit | None:
    """Return this host's unit of that name, if it has one."""
    with suppress(NotFound, LeftOut):
        return units.installed(systemd, name)
    return None


def _timers_in(folder: str) -> list[str]:
    if os.path.abspath(folder).endswith("/systemd/user"):
        raise ScheddError(
            f"{folder} has the units of a user's own systemd: they cannot be imported"
        )
    return sorted(glob.glob("*.timer", root_dir=folder))


def _unless_hosts(folder: str | None) -> str | None:
    is_hosts = folder and os.path.realpath(folder) in map(os.path.realpath, SEARCH_PATH)
    return None if is_hosts else folder
