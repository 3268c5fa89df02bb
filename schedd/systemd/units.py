"""A unit's files, and its settings as they stand after all its drop-ins."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from schedd.config.problems import ConfigError
from schedd.config.tomlfile import read_text
from schedd.config.trust import distrust
from schedd.errors import NotFound, ScheddError
from schedd.systemd import specifiers, syntax
from schedd.systemd.host import SEARCH_PATH, Systemd, shown_words
from schedd.systemd.syntax import Setting, Unmatched

T = TypeVar("T")

SWITCH_FILE = "zz-moved-to-schedd.conf"  # a drop-in, named so that it is read last
_NAME = re.compile(r"[\w:.\\-]+(@[\w:.@\\-]*)?\.[a-z]+", re.ASCII)
_OFF_BY_DEFAULT = re.compile(
    r"(Private|Protect|Restrict)\w+|NoNewPrivileges|LockPersonality|MemoryDenyWriteExecute"
    r"|DynamicUser|RemainAfterExit|RemoveIPC|WakeSystem|On\w+Change|DeferReactivation"
)
# Of the keys that a job can carry over, those that are not in the [Timer] or [Service] section.
_SECTIONS = {
    "Unit": r"(Condition|Assert|StartLimit)\w+|Description|Documentation|DefaultDependencies"
    "|After|Before|Wants|Requires|Conflicts|PartOf|CollectMode|RefuseManualStart",
    "Install": "WantedBy|RequiredBy|Also|Alias|DefaultInstance",
}


class LeftOut(ScheddError):
    """There is nothing to import. That is an error only if the unit was asked for by name."""


class Unit:
    """A unit's settings. It remembers which have been read, so that `left` can name the others."""

    def __init__(self, name: str, paths: list[str], folders: Sequence[str]) -> None:
        self.name = name
        self.paths = [
            it for it in paths if os.path.basename(it) != SWITCH_FILE and not _is_masked(it)
        ]
        self.kind = specifiers.parts(name)[2]
        self.settings: list[Setting] = []
        self.ignored: list[str] = []  # the places of lines that systemd passes over
        self._taken: set[Setting] = set()
        for path in self.paths:
            for setting in syntax.settings(path, _read(path)):
                self._add(setting)
        for key in ("Wants", "Requires", "Upholds"):
            for link in _in_folders(name, key.lower(), "*", folders):
                self._add(Setting("Unit", key, os.path.basename(link), link))

    def _add(self, setting: Setting) -> None:
        if setting.key and setting.section in (*_SECTIONS, self.kind.title()):
            self.settings.append(setting)
        else:
            self.ignored.append(setting.where)

    def _is_in_place(self, setting: Setting) -> bool:
        """Whether it is in the section where its key belongs. Elsewhere it has no effect."""
        others = (name for name, keys in _SECTIONS.items() if re.fullmatch(keys, setting.key))
        return setting.section == next(others, self.kind.title())

    @property
    def content(self) -> list[tuple[str, ...]]:
        """Its settings without their files and lines, for comparing units."""
        return [setting[:3] for setting in self.settings]

    def take(self, keys: str, *, can_reset: bool = True) -> list[Setting]:
        """Return the settings whose keys match, after the last empty one among them."""
        found: list[Setting] = []
        for setting in self.settings:
            if re.fullmatch(keys, setting.key) and self._is_in_place(setting):
                self._taken.add(setting)
                if setting.value:
                    found.append(setting)
                elif can_reset:
                    found.clear()
        return found

    def each(self, keys: str, read: Callable[[str], T]) -> list[T]:
        return [self.read(setting, read) for setting in self.take(keys)]

    def last(self, keys: str, read: Callable[[str], T]) -> T | None:
        found = self.take(keys)
        return self.read(found[-1], read) if found else None

    def text(self, key: str) -> str | None:
        return self.last(key, self.expand)

    def is_on(self, key: str) -> bool:
        return bool(self.last(key, syntax.boolean))

    def words(self, keys: str, *, can_reset: bool = True) -> list[str]:
        def split(value: str) -> list[str]:
            # A backslash in the name of a unit is part of that name.
            typed = syntax.words(value) if can_reset else value.split()
            return [self.expand(word) for word in typed]

        found = self.take(keys, can_reset=can_reset)
        return [word for setting in found for word in self.read(setting, split)]

    def read(self, setting: Setting, read: Callable[[str], T]) -> T:
        with self.reading(setting):
            return read(setting.value)

    @contextmanager
    def reading(self, setting: Setting) -> Iterator[None]:
        """Turn a ValueError into Unmatched, which leaves the setting to systemd."""
        try:
            yield
        except ValueError as error:
            raise Unmatched(f"{setting.key}= ({setting.where}: {error})") from None

    def expand(self, text: str) -> str:
        return specifiers.expand(text, self.name, os.path.realpath(self.paths[0]))

    def left(self) -> list[str]:
        """Name the settings that nobody has asked for, apart from switches that are left off.

        An empty value counts: that of CapabilityBoundingSet= takes away every capability.
        """
        latest = {it.key: it.value.lower() for it in self.settings if it not in self._taken}
        return [
            f"{key}="
            for key, value in latest.items()
            if not (value in syntax.NO and _OFF_BY_DEFAULT.fullmatch(key))
        ]


def installed(systemd: Systemd, name: str) -> Unit:
    """Return the unit as this host has it. A running systemd knows best which files are its."""
    _check_name(name)
    if not systemd.is_running:
        return in_folders(name, SEARCH_PATH)
    facts = systemd.show(
        name, "Id", "LoadState", "FragmentPath", "DropInPaths", "NeedDaemonReload", "Transient"
    )
    if facts["LoadState"] == "not-found":
        raise NotFound(f"this host's systemd has no {name}")
    if facts["LoadState"] == "masked":
        raise LeftOut(f"{name} is masked")
    if facts["LoadState"] != "loaded":
        raise ScheddError(f"systemd cannot load {name}: see systemctl status {name}")
    if facts["Transient"] == "yes":
        raise LeftOut(f"{name} is transient, so it ends with this boot and could not be restored")
    paths = [facts["FragmentPath"], *shown_words(facts["DropInPaths"])]
    if facts["NeedDaemonReload"] == "yes":
        raise ScheddError(f"{name} has changed since systemd read it: run systemctl daemon-reload")
    return Unit(facts["Id"], [path for path in paths if path], SEARCH_PATH)


def in_folders(name: str, folders: Sequence[str]) -> Unit:
    _check_name(name)
    files = (f"{folder}/{file}" for file in _own_names(name) for folder in folders)
    if not (path := next(filter(os.path.lexists, files), None)):
        where = folders[0] if len(folders) == 1 else "systemd's folders"
        raise NotFound(f"there is no {name} in {where}")
    if _is_masked(path):
        raise LeftOut(f"{name} is masked, or its file is empty")
    return Unit(name, [path, *_in_folders(name, "d", "*.conf", folders)], folders)


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ScheddError(f'"{name}" is not the name of a unit')


def _own_names(name: str) -> list[str]:
    """The name, and that of its template."""
    prefix, instance, kind = specifiers.parts(name)
    return [name, f"{prefix}@.{kind}"] if instance else [name]


def _in_folders(name: str, suffix: str, pattern: str, folders: Sequence[str]) -> list[str]:
    """Return the files of NAME.d and the like. Of those with one name, the most specific wins."""
    prefix, _, kind = specifiers.parts(name)
    families = [f"{prefix[: dash.end()]}.{kind}" for dash in re.finditer("-", prefix)]
    owners = [(it, owner) for it in folders for owner in (*_own_names(name), *families[::-1])]
    found: dict[str, str] = {}
    for folder, owner in (*owners, *((folder, kind) for folder in folders)):
        for path in glob.glob(f"{glob.escape(f'{folder}/{owner}.{suffix}')}/{pattern}"):
            found.setdefault(os.path.basename(path), path)
    return [found[file] for file in sorted(found)]


def _is_masked(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path) and os.path.getsize(path) == 0


def _read(path: str) -> str:
    if reason := distrust(path):
        raise ScheddError(f"{path} is not trusted: {reason}")
    try:
        return read_text(path, check_trust=False)
    except ConfigError as error:
        raise ScheddError(f"{path}: {'; '.join(error.problems)}") from None
