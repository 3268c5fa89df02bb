"""The crontabs that this host's cron reads, and turning their entries off and on.

An entry is turned off by making a comment of its line, which leaves every other line running and
lets the crontab be edited meanwhile.
"""

import os
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from schedd.crontab import lines, sources
from schedd.crontab.lines import Entry
from schedd.crontab.sources import Source
from schedd.errors import ScheddError
from schedd.launch.accounts import look_up
from schedd.switch import files
from schedd.switch.moves import Move, State

# Where only root can read the spool, a user reaches their own crontab through the program.
OWN = "crontab -l"
_SYSTEM = ("/etc/crontab", "/etc/cron.d")
_SPOOLS = ("/var/spool/cron/crontabs", "/var/spool/cron/tabs", "/var/spool/cron")


class Original(NamedTuple):
    """An entry in one of the crontabs that cron reads."""

    location: str
    entry: Entry
    copies: int  # how many entries there are just like it, on or off

    @property
    def key(self) -> str:
        return f"{self.entry.identity}-{self.copies}"


class Crontabs:
    """Cron's side of a switch."""

    name = "cron"

    def __init__(self, is_debian: bool) -> None:
        self._is_debian = is_debian

    def locations(self) -> Iterator[str]:
        """Yield the crontabs that cron reads, as far as this user can see them."""
        spool = next(filter(os.path.isdir, _SPOOLS), None) if os.geteuid() == 0 else None
        for path in filter(os.path.exists, (*_SYSTEM, spool or "")):
            with suppress(OSError):
                yield from sources.files_in(path, self._is_debian, lambda warning: None)
        if os.geteuid() != 0 and shutil.which("crontab"):
            yield OWN

    def originals(self, locations: Iterable[str]) -> Iterator[Original]:
        """Yield the entries, whether on or off, of those crontabs that can be read."""
        for location in locations:
            with suppress(ScheddError):
                entries = self._entries(location, self.read(location))
                copies = Counter(entry.identity for entry in entries)
                yield from (Original(location, it, copies[it.identity]) for it in entries)

    def read(self, location: str) -> str:
        if location != OWN:
            return files.read(location) if os.path.exists(location) else ""
        done = subprocess.run(["crontab", "-l"], stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode and b"no crontab" not in done.stderr:
            raise ScheddError(done.stderr.decode(errors="replace").strip())
        return done.stdout.decode(errors="surrogateescape")

    def states(self, location: str, moves: list[Move]) -> dict[str, State]:
        text = self.read(location)
        on = {entry.identity for entry in self._entries(location, text) if not entry.move}
        off = {lines.split_move(line)[0] for line in lines.split(text)}
        return {
            move.id: "off"
            if move.id in off
            else "on"
            if _identity_and_copies(move)[0] in on
            else "gone"
            for move in moves
        }

    def turn_off(self, location: str, moves: list[Move]) -> None:
        before = self.read(location)
        texts, numbers = lines.split(before), defaultdict(list)
        for entry in self._entries(location, before):
            if not entry.move:
                numbers[entry.identity].append(entry.line - 1)
        for move in moves:
            if not (left := numbers[_identity_and_copies(move)[0]]):
                raise ScheddError(f'the entry of "{move.job}" was edited just now: try again')
            number = left.pop(0)
            texts[number] = lines.turned_off(texts[number], move.id)
        self._write(location, before, "".join(texts))

    def turn_on(self, location: str, moves: list[Move]) -> None:
        before = self.read(location)
        on = Counter(it.identity for it in self._entries(location, before) if not it.move)
        wanted = {move.id: _identity_and_copies(move) for move in moves}
        texts = lines.split(before)
        for number, text in enumerate(texts):
            move, rest = lines.split_move(text)
            if move in wanted:
                identity, copies = wanted[move]
                wanted[move] = identity, 0  # a move that was made twice has two lines
                # If someone has typed the entry again, a second one would run it twice.
                texts[number] = rest if on[identity] < copies else ""
                on[identity] += bool(texts[number])
        self._write(location, before, "".join(texts))

    def _entries(self, location: str, text: str) -> list[Entry]:
        user = look_up(None, None).name if location == OWN else sources.spool_user(location)
        found = lines.read_lines(Source(location, user, text), self._is_debian)
        return [entry for entry in found if isinstance(entry, Entry)]

    def _write(self, location: str, before: str, text: str) -> None:
        if text == before:
            return
        if location != OWN:
            files.replace(location, text, expected=before)
            if os.path.islink(location):  # cron looks again when the folder has changed
                os.utime(os.path.dirname(location))
            return
        typed = text.encode(errors="surrogateescape")
        done = subprocess.run(["crontab", "-"], input=typed, capture_output=True)
        if done.returncode:
            raise ScheddError(re.sub(r"\s+", " ", done.stderr.decode(errors="replace")).strip())


def _identity_and_copies(move: Move) -> tuple[str, int]:
    identity, _, copies = move.key.partition("-")
    return identity, int(copies)


class Matcher:
    """Finds the original of each imported entry. Each original is matched only once."""

    def __init__(self, crontabs: Crontabs, named: list[Source], switching: bool) -> None:
        installed = list(crontabs.locations())
        self._installed = set(map(os.path.realpath, installed))
        # A tree that is laid out as cron's may belong to a container's or a chroot's cron.
        others = [
            source.path
            for source in named
            if switching
            and os.path.realpath(source.path) not in self._installed
            and sources.is_safe_to_change(source)
        ]
        self._real = {location: os.path.realpath(location) for location in installed + others}
        self.turned_off: dict[str, str] = {}  # a move's id -> its location
        self._free: dict[str, list[Original]] = defaultdict(list)
        self._commands: dict[tuple[str, str | None], Original] = {}
        for original in crontabs.originals(self._real):
            entry = original.entry
            if entry.move:
                self.turned_off[entry.move] = original.location
                continue
            self._free[entry.identity].append(original)
            self._commands[entry.command, entry.stdin] = original

    def match(self, entries: list[tuple[Source, Entry]]) -> list[Original | None]:
        """Return the original of each entry, or None if this host's cron does not run it.

        An entry of an installed crontab is its own original, and copies take what is left.
        """
        found: list[Original | None] = [None] * len(entries)
        own = {path: os.path.realpath(path) for path in {source.path for source, _ in entries}}
        for wants_own in (True, False):
            for index, (source, entry) in enumerate(entries):
                if entry.move or (own[source.path] in self._installed) != wants_own:
                    continue
                free = self._free[entry.identity]
                fitting = [
                    each
                    for each in free
                    if self._real[each.location] == own[source.path]
                    or (not wants_own and self._real[each.location] in self._installed)
                ]
                if fitting:
                    same = (each for each in fitting if each.entry.variables == entry.variables)
                    found[index] = original = next(same, fitting[0])
                    free.remove(original)
        return found

    def similar(self, entry: Entry) -> Original | None:
        """Return an installed entry with the same command, at any time and as any user."""
        return self._commands.get((entry.command, entry.stdin))
