"""Keeping the catalog and the settings in step with the disk, a few files a turn."""

import os
import time
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import islice
from typing import TypeVar

from schedd.config import folder
from schedd.config.loader import fingerprint
from schedd.config.settings import Settings, load_settings
from schedd.config.trust import TrustCache
from schedd.config.zones import forget_zones, zone_files
from schedd.daemon.catalog import Catalog
from schedd.daemon.disk import Disk, FileFound, Wanted
from schedd.daemon.inotify import EVERYTHING, FOLDER, Change, Tag, Watcher
from schedd.daemon.loop import NEVER, Task
from schedd.daemon.slow_files import POLL_SECONDS, SlowFiles
from schedd.engine.api import Engine
from schedd.errors import Unavailable
from schedd.instance import Instance
from schedd.store.database import Database
from schedd.system.files import signature
from schedd.system.shortage import RETRY_SECONDS, lacks_descriptors

T = TypeVar("T")

_FILES_A_TURN = 200
_TURN_SECONDS = 0.02
_FIRST_TURN_SECONDS = 0.1  # each turn costs a sync, and at first there is no job to make late
_WRITER_POLL = 0.05
_WRITER_PATIENCE = 2.0  # a file that stays open for longer is reported
# Editors and deploys take a file away before they put the new one there.
_REMOVAL_PATIENCE = 0.3
_POLL_SECONDS = 1.0
_CHANGES_LOGGED = 20
_RESCAN = object()  # the key of its tasks


def first_settings(instance: Instance, database: Database) -> Settings:
    """Without a last good version to fall back on, jobs might run without their [defaults]."""
    stored = database.fact("settings")
    return load_settings(instance) if stored is None else Settings(stored)


class Reloader:
    def __init__(
        self, instance: Instance, database: Database, catalog: Catalog, engine: Engine
    ) -> None:
        self._instance, self._database = instance, database
        self._catalog, self._loader, self._engine = catalog, catalog.loader, engine
        self._jobs = str(instance.jobs)
        self._settings = first_settings(instance, database)
        self.watcher = Watcher()
        self._slow = SlowFiles(instance, self.watcher, self._note)
        # The files that wait for a helper's answer, and whether each is known to have changed.
        self._awaited: dict[str, bool] = {}
        self._overtaken: set[str] = set()  # those looked at while a rescan waited for a helper
        self._unread: dict[str, str] = {}  # the sub-folders that could not be listed, and why
        self.settings_error: str | None = None
        self.folder_error: str | None = None
        self.listeners: list[dict[str, str]] = []  # each is told of every change
        self.is_busy = True
        self._read_everything = self._is_rescanning = False
        self._is_certain = True  # at start and on request, nothing is taken to be half done
        self._pending: dict[Tag, float] = {EVERYTHING: 0.0}  # the monotonic time to look at each
        self._next_check = self._turn_ends = 0.0
        self._turn_seconds = _TURN_SECONDS if self._loader.definitions else _FIRST_TURN_SECONDS
        self._zone_count = len(catalog.zones)
        self._missing_since: dict[Tag, float] = {}
        self._open_since: dict[Tag, float] = {}

    def close(self) -> None:
        self.watcher.close()
        self._slow.close()

    def reload(self) -> None:
        self._pending[EVERYTHING] = 0.0
        self._read_everything = self._is_certain = self.is_busy = True

    def read_now(self, name: str) -> None:
        """A request that names a job must find a file that was written just before it.

        A file that takes a helper is only asked for: see `wait_for_files`.
        """
        loader = self._loader
        if name not in loader.definitions:
            for file in folder.other_files(name):  # it may be a new step or instance
                self._read_now(file, is_known=False)
        if name not in loader.definitions or self._pending or self.is_busy:
            self._read_now(loader.file_of(name), is_known=name in loader.definitions)
        if name in loader.before and loader.before[name][1] is not loader.jobs.get(name):
            self._settle()

    def may_be_behind(self, name: object) -> bool:
        """Whether a request should first `wait_for_files`, given any job that it names."""
        if self._slow.has_helpers:
            self.on_change()
        is_unknown = isinstance(name, str) and name not in self._loader.definitions
        return is_unknown or self.is_busy or bool(self._pending)

    def wait_for_files(self, names: list[str]) -> Task:
        """Do `read_now` for these jobs, and wait for any of their files that a helper has."""
        for name in names:
            self.read_now(name)
        files = {
            it for name in names for it in (self._loader.file_of(name), *folder.other_files(name))
        }
        while files := files & self._awaited.keys():
            yield time.monotonic() + POLL_SECONDS
            for file in files & self._awaited.keys():  # `work` may be busy with a rescan
                self._read_now(file, is_known=file in self._loader.files)

    def _read_now(self, file: str, *, is_known: bool) -> None:
        has_changed = file in self._pending
        # A change to a folder's defaults is not put down to its files until they are all listed.
        may_have_changed = "/" in file and (self._is_rescanning or EVERYTHING in self._pending)
        if (has_changed or may_have_changed or not is_known) and not folder.stem_problem(file):
            if lacks_descriptors():
                raise Unavailable(
                    "The daemon has too many open files to read the job's. Try again."
                )
            self._pending.pop(file, None)
            earlier = len(self._loader.before)
            self._look_at(file, {}, is_certain=not is_known, if_changed=not has_changed)
            if has_changed or len(self._loader.before) != earlier:
                self._settle()

    def next_look(self) -> float:
        return min(self._pending.values(), default=NEVER)

    def on_change(self) -> None:
        self._note(self.watcher.changes())

    def _note(self, changes: Iterable[Change]) -> None:
        for tag, filename, is_new in changes:
            if tag is FOLDER:
                is_toml = filename.lower().endswith(".toml")
                if not (is_toml or self._slow.may_be_link(f"{self._jobs}/{filename}")):
                    continue
                tag = folder.job_name(filename) or EVERYTHING
            self._slow.forget(tag)
            if isinstance(tag, str) and tag in self._awaited:
                self._awaited[tag] = True
            # A new file is announced before its writer can be seen to have it open.
            self._pending[tag] = time.monotonic() + _WRITER_POLL if is_new else 0.0

    def work(self) -> Task:
        while True:
            if not self._pending and not self.watcher.is_partial:
                self.is_busy = False
                yield NEVER
                continue
            yield from _wait_for_descriptors()
            now = time.monotonic()
            self._turn_ends = now + self._turn_seconds
            if self.watcher.is_partial:
                self._pending.setdefault(EVERYTHING, now + _POLL_SECONDS)
            due = list(
                islice((tag for tag, at in self._pending.items() if at <= now), _FILES_A_TURN)
            )
            self.is_busy = bool(due) or any(self._awaited.values())
            trust: TrustCache = {}
            for tag in due:
                del self._pending[tag]
                if isinstance(tag, str):
                    self._look_at(tag, trust, is_certain=False, if_changed=False)
                else:
                    self._is_rescanning = True
                    yield from self._rescan()
                    self._is_rescanning, self._turn_seconds = False, _TURN_SECONDS
                    break
                if time.monotonic() > self._turn_ends:
                    break
            # Settling looks at every member of a pool, so in a flood of changes it must be rare.
            if now < self._next_check and self.next_look() <= now:
                yield from self._publish()
            elif due or self._catalog.changes:
                self._loader.resolve_parents(self._engine.now)
                yield from self._publish()
                self._settle()
            yield None if due else self.next_look()

    def _later(self, tag: Tag, delay: float) -> None:
        self._pending[tag] = time.monotonic() + delay

    def _stays_missing(self, tag: Tag, is_missing: bool) -> bool:
        if is_missing:
            now = time.monotonic()
            patient_until = self._missing_since.setdefault(tag, now) + _REMOVAL_PATIENCE
            if now < patient_until:
                self._pending[tag] = patient_until
                return False
        self._missing_since.pop(tag, None)
        return is_missing

    def _waits_for_writer(self, tag: Tag, is_open: bool, is_certain: bool) -> bool:
        """Look again at a file that is open for writing. True while it is too early to say so."""
        if not is_open:
            self._open_since.pop(tag, None)
            return False
        now = time.monotonic()
        is_recent = now < self._open_since.setdefault(tag, now) + _WRITER_PATIENCE
        self._later(tag, _WRITER_POLL if is_recent else _POLL_SECONDS)
        return is_recent and not is_certain

    def _look_at(self, file: str, trust: TrustCache, *, is_certain: bool, if_changed: bool) -> None:
        wanted = Wanted(file, self._loader.stamp_of(file) if if_changed else None)
        task = partial(Disk.files, wanted=[wanted], settings=self._settings)
        if (answer := self._slow.ask(file, task, trust)) is None:
            self._awaited.setdefault(file, not if_changed)
            self._later(file, POLL_SECONDS)
            return
        self._awaited.pop(file, None)
        if self._is_rescanning:
            self._overtaken.add(file)
        paths, is_new = answer[0].paths, file not in self._loader.files
        if paths is None:
            self._pending.setdefault(EVERYTHING, 0.0)  # which says what is wrong
            return
        if not paths:
            self._open_since.pop(file, None)
        is_hidden = self.folder_error or file.startswith(tuple(self._unread))
        if self._stays_missing(file, not (paths or is_new or is_hidden)):
            self._loader.remove(file)
        elif len(paths) > 1 or (paths and is_new and len(self._loader.files) >= folder.MAX_JOBS):
            self._later(EVERYTHING, 0)  # the listing says what is wrong
        else:
            self._apply(answer[0], is_certain)

    def _apply(self, found: FileFound, is_certain: bool) -> None:
        file, _, reading, is_blocked = found
        if reading and not self._waits_for_writer(file, reading.is_unfinished, is_certain):
            self._loader.apply(reading, self._engine.now)
        if is_blocked:  # no event will tell that its mount answers again
            self._later(file, _POLL_SECONDS)

    def _ask(self, task: Callable[[Disk], T], trust: TrustCache) -> Generator[float, None, T]:
        while (answer := self._slow.ask(_RESCAN, task, trust)) is None:
            yield time.monotonic() + POLL_SECONDS
        return answer

    def _publish(self) -> Task:
        """One file may have more jobs than a turn can store."""
        while not self._catalog.publish_part(
            self._engine, self._settings, time.monotonic() + self._turn_seconds
        ):
            self.is_busy = True
            yield None

    def _pace(self) -> Task:
        """End the turn if it has gone on for long enough."""
        if time.monotonic() > self._turn_ends:
            yield from self._publish()
            yield None
            yield from _wait_for_descriptors()
            self._turn_ends = time.monotonic() + self._turn_seconds

    def _rescan(self) -> Task:
        is_certain, self._is_certain = self._is_certain, False
        read_everything, self._read_everything = self._read_everything, False
        yield from self._read_settings(is_certain)
        facts: dict[str, object] = {"fingerprint": fingerprint(self._jobs, self._settings)}
        self._overtaken.clear()
        found = yield from self._ask(Disk.folder, {})
        if found.is_blocked:  # no event will tell that a mount answers again
            self._later(EVERYTHING, _POLL_SECONDS)
        if found.listing or not found.is_blocked:
            facts["host_fingerprint"] = [os.uname().nodename, os.environ.get("TZ"), found.distrust]
        zones, known = self._watch_zones(), self._database.fact("zone_files", {})
        is_outdated = any(zones[path] != known[path] for path in zones.keys() & known)
        is_outdated |= any(self._database.fact(name) != value for name, value in facts.items())
        if is_outdated:
            forget_zones()
        earlier = dict(self._loader.jobs) if is_outdated else {}
        if found.listing:
            yield from self._read_folder(found.listing, is_certain, is_outdated or read_everything)
        else:
            self._set_folder_error(f"cannot read {self._jobs}: {found.error}")
        for name, job in earlier.items():
            if self._loader.jobs.get(name) is job:
                self._loader.review([name], self._engine.now)
                yield from self._pace()
        if is_outdated and not self.folder_error:
            for name, value in (facts | {"zone_files": zones}).items():
                self._database.set_fact(name, value)

    def _read_folder(
        self, listing: folder.Listing, is_certain: bool, read_everything: bool
    ) -> Task:
        loader, jobs = self._loader, self._jobs
        for prefix, why in listing.unread.items() - self._unread.items():
            self._engine.log("warning", "a sub-folder is unreadable", folder=prefix, error=why)
        self._unread, self.folder_error = listing.unread, None
        for file in loader.gone(listing):
            if is_certain and file not in self._overtaken:
                loader.remove(file)
                yield from self._pace()
            else:
                self._later(file, 0)
        for reading in loader.refusals(jobs, listing):
            loader.apply(reading, self._engine.now)
        trust: TrustCache = {}
        batch: list[Wanted] = []
        rest = (
            Wanted(
                file, None if read_everything else loader.stamp_of(file), it, it in listing.links
            )
            for file, it in listing.files.items()
        )
        while batch := [*batch, *islice(rest, _FILES_A_TURN - len(batch))]:
            self._overtaken.clear()
            task = partial(Disk.files, wanted=batch, settings=self._settings)
            for found in (answer := (yield from self._ask(task, trust))):
                if found.paths is None:
                    self._read_everything |= read_everything
                    self._later(EVERYTHING, 0)
                elif found.file not in self._overtaken:
                    self._apply(found, is_certain)
                elif read_everything:
                    self._later(found.file, 0)
            batch = batch[len(answer) :]
            yield from self._pace()

    def _set_folder_error(self, error: str) -> None:
        if error != self.folder_error:
            self._engine.log("error", "jobs.d is unreadable", error=error)
        self.folder_error = error

    def _read_settings(self, is_certain: bool) -> Task:
        found = yield from self._ask(Disk.settings, {})
        if found.is_blocked:
            self._later(EVERYTHING, _POLL_SECONDS)
        is_missing = found.is_missing and bool(self._settings.values) and not is_certain
        if not self._stays_missing(EVERYTHING, is_missing) and is_missing:
            return
        if not self._waits_for_writer(EVERYTHING, found.is_open, is_certain):
            self._set_settings(found.settings or self._settings, found.error)

    def _set_settings(self, settings: Settings, error: str | None) -> None:
        if error and error != self.settings_error:
            self._engine.log("error", "settings are broken; the last good ones hold", error=error)
        if settings != self._settings:
            self._engine.log("info", "settings changed")
            for file in self._awaited:
                self._slow.forget(file)
        self._settings, self.settings_error = settings, error
        for fact, value in (("settings", settings.values), ("settings_error", error)):
            if self._database.fact(fact) != value:
                self._database.set_fact(fact, value)

    def _watch_zones(self) -> dict[str, str]:
        """Returns the signature of each file that holds the rules of a zone in use."""
        paths = zone_files(self._catalog.zones)
        for path in paths:
            self.watcher.follow(path, EVERYTHING)
        return {path: signature(path) for path in paths}

    def _settle(self) -> None:
        engine, changes = self._engine, self._catalog.changes
        self._catalog.publish_part(engine, self._settings, NEVER)
        began = time.monotonic()
        self._catalog.publish(engine, self._settings)
        self._next_check = began + 10 * (time.monotonic() - began)
        if self._zone_count != len(self._catalog.zones):
            self._zone_count = len(self._catalog.zones)
            known = self._database.fact("zone_files", {})
            self._database.set_fact("zone_files", self._watch_zones() | known)
        if len(changes) > _CHANGES_LOGGED:
            engine.log("info", "jobs changed", count=len(changes))
        else:
            for name, change in changes.items():
                engine.log("info", f"job {change}", job=name)
        for listener in self.listeners:
            listener.update(changes)
        changes.clear()


def _wait_for_descriptors() -> Task:
    """Without any, a valid file or time zone would look broken."""
    while lacks_descriptors():
        yield time.monotonic() + RETRY_SECONDS
