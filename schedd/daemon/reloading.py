"""Keeping the catalog and the settings in step with the disk, a few files a turn."""

import json
import os
import time
from collections.abc import Iterator
from itertools import islice

from schedd import __version__
from schedd.config import folder
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings, load_settings
from schedd.config.trust import TrustCache, distrust
from schedd.config.zones import host_zone
from schedd.daemon.catalog import Catalog
from schedd.daemon.loop import NEVER, Task
from schedd.daemon.watcher import EVERYTHING, FOLDER, Watcher, is_being_written
from schedd.engine.state import Engine
from schedd.instance import Instance
from schedd.runner.files import signature
from schedd.store.database import Database

_FILES_A_TURN = 200
_WRITER_PATIENCE = 0.05
# Editors and deploys take a file away before they put the new one in its place.
_REMOVAL_PATIENCE = 0.3
_POLL_SECONDS = 1.0
_CHANGES_LOGGED = 20
_ZONE_FILES = ("/etc/localtime", "/usr/share/zoneinfo/tzdata.zi")


def first_settings(instance: Instance, database: Database) -> Settings:
    """Without a last good version to fall back on, jobs might run without their [defaults]."""
    stored = database.fact("settings")
    return load_settings(instance) if stored is None else Settings(stored)


class Reloader:
    def __init__(
        self, instance: Instance, database: Database, catalog: Catalog, engine: Engine
    ) -> None:
        self._instance, self._database = instance, database
        self._catalog, self._engine = catalog, engine
        self.watcher = Watcher()
        self.settings_error: str | None = None
        self.folder_error: str | None = None
        self.listeners: list[dict[str, str]] = []  # each is told of every change
        self.is_busy = True
        self._read_everything = False
        self._is_certain = True  # at start and on request, nothing is taken to be half done
        # Tag -> the monotonic time at which to look at it.
        self._pending: dict[str, float] = {EVERYTHING: 0.0}
        self._settle_after = 0.0
        self._missing_since: dict[str, float] = {}

    def reload(self) -> None:
        self._pending[EVERYTHING] = 0.0
        self._read_everything = self._is_certain = self.is_busy = True

    def read_now(self, name: str) -> None:
        """A request that names a job must find a file that was written just before it."""
        if name in self._pending or name not in self._catalog.signatures:
            self._pending.pop(name, None)
            if folder.name_problem(name) is None:
                self._look_at(name, {})
                self._settle()

    def next_look(self) -> float:
        return min(self._pending.values(), default=NEVER)

    def on_change(self) -> None:
        for tag, filename, is_new in self.watcher.changes():
            if tag == FOLDER:
                if not filename.lower().endswith(".toml") or filename.startswith((".", "#")):
                    continue
                tag = folder.job_name(filename) or EVERYTHING
            # A new file is announced before its writer can be seen to have it open.
            self._pending[tag] = time.monotonic() + _WRITER_PATIENCE if is_new else 0.0

    def work(self) -> Task:
        while True:
            if not self._pending and not self.watcher.is_partial:
                self.is_busy = False
                yield NEVER
                continue
            now = time.monotonic()
            if self.watcher.is_partial:
                self._pending.setdefault(EVERYTHING, now + _POLL_SECONDS)
            ripe = list(
                islice((tag for tag, at in self._pending.items() if at <= now), _FILES_A_TURN)
            )
            self.is_busy = bool(ripe)
            trust: TrustCache = {}
            for tag in ripe:
                del self._pending[tag]
                if tag != EVERYTHING:
                    self._look_at(tag, trust)
            if EVERYTHING in ripe:
                yield from self._rescan()
            # Settling looks at every member of a pool, so in a flood of changes it must be rare.
            is_flood = len(ripe) == _FILES_A_TURN and any(
                at <= now for at in self._pending.values()
            )
            if ripe and not (is_flood and now < self._settle_after):
                self._settle()
            yield None if ripe else self.next_look()

    def _later(self, tag: str, delay: float) -> None:
        self._pending[tag] = time.monotonic() + delay

    def _is_gone_for_good(self, tag: str, is_missing: bool) -> bool:
        if is_missing:
            now = time.monotonic()
            patient_until = self._missing_since.setdefault(tag, now) + _REMOVAL_PATIENCE
            if now < patient_until:
                self._pending[tag] = patient_until
                return False
        self._missing_since.pop(tag, None)
        return is_missing

    def _look_at(self, name: str, trust: TrustCache) -> None:
        paths = folder.files_of(self._instance, name)
        is_new = name not in self._catalog.signatures
        if self._is_gone_for_good(name, not (paths or is_new or self.folder_error)):
            self._catalog.remove(self._engine, name)
        elif len(paths) > 1 or (paths and is_new and len(self._engine.jobs) >= folder.MAX_JOBS):
            self._later(EVERYTHING, 0)  # the listing says what is wrong
        elif paths:
            if os.path.islink(paths[0]):
                self.watcher.follow(paths[0], name)
            self._read(name, paths[0], trust, replan=False)

    def _read(self, name: str, path: str, trust: TrustCache, *, replan: bool) -> None:
        if not self._catalog.read(self._engine, name, path, trust, replan):
            self._later(name, _WRITER_PATIENCE)

    def _rescan(self) -> Iterator[None]:
        engine, catalog, jobs = self._engine, self._catalog, str(self._instance.jobs)
        is_certain, self._is_certain = self._is_certain, False
        read_everything, self._read_everything = self._read_everything, False
        self.watcher.watch_jobs_folder(jobs)
        self._read_settings(is_certain)
        circumstances = self._circumstances()
        replan = circumstances != self._database.fact("circumstances")
        if replan:
            host_zone.cache_clear()
            time.tzset()
        try:
            listing = folder.scan(jobs)
            links = _links(jobs)
        except OSError as error:
            before, self.folder_error = self.folder_error, f"cannot read {jobs}: {error.strerror}"
            if self.folder_error != before:
                engine.log("error", "jobs.d is unreadable", error=self.folder_error)
            return
        self.folder_error = None
        for name in catalog.signatures.keys() - listing.files.keys() - listing.clashes.keys():
            if is_certain:
                catalog.remove(engine, name)
            else:
                self._later(name, 0)
        for name, why in listing.clashes.items():
            catalog.refuse(engine, name, f"{jobs}/{name}.toml", f"{jobs}: {why}")
        trust: TrustCache = {}
        effort = 0
        for name, path in listing.files.items():
            effort += 1
            if path in links:
                self.watcher.follow(path, name)
            is_stale = replan or read_everything or name in catalog.errors
            if is_stale or catalog.signatures.get(name) != signature(path):
                effort += 20
                self._read(name, path, trust, replan=replan)
            if effort > 40 * _FILES_A_TURN:
                effort = 0
                yield
        if replan:
            self._database.set_fact("circumstances", circumstances)

    def _read_settings(self, is_certain: bool) -> None:
        path = str(self._instance.settings_file)
        for watched in (path, *_ZONE_FILES):
            self.watcher.follow(watched, EVERYTHING)
        engine = self._engine
        is_missing = bool(engine.settings.values) and not (is_certain or os.path.lexists(path))
        if not self._is_gone_for_good(EVERYTHING, is_missing) and is_missing:
            return
        if is_being_written(path):
            self._later(EVERYTHING, _WRITER_PATIENCE)
            return
        error = None
        try:
            settings = load_settings(self._instance)
        except ConfigError as problem:
            settings, error = engine.settings, str(problem)
        if error and error != self.settings_error:
            engine.log("error", "settings are broken; the last good ones hold", error=error)
        self.settings_error = error
        if settings != engine.settings:
            engine.settings = settings
            engine.freed.update(dict.fromkeys(engine.waiters))  # a limit may have been raised
            engine.log("info", "settings changed")
        for fact, value in (("settings", settings.values), ("settings_error", error)):
            if self._database.fact(fact) != value:
                self._database.set_fact(fact, value)

    def _circumstances(self) -> str:
        """All that decides what a job file means, besides the file."""
        settings = self._engine.settings
        meaning = settings.defaults, sorted(settings.channels), settings.cluster is not None
        zone = os.environ.get("TZ"), *map(signature, _ZONE_FILES)
        place = os.uname().nodename, str(self._instance.jobs), distrust(self._instance.jobs)
        return json.dumps([__version__, meaning, zone, place])

    def _settle(self) -> None:
        engine, changes = self._engine, self._catalog.changes
        began = time.monotonic()
        self._catalog.relate(engine)
        self._settle_after = began + 10 * (time.monotonic() - began)
        if self._catalog.errors:  # the cure may be a change to a folder above
            self.watcher.follow(str(self._instance.jobs), EVERYTHING)
        if len(changes) > _CHANGES_LOGGED:
            engine.log("info", "jobs changed", count=len(changes))
        else:
            for name, change in changes.items():
                engine.log("info", f"job {change}", job=name)
        for listener in self.listeners:
            listener.update(changes)
        changes.clear()


def _links(jobs: str) -> set[str]:
    if not os.path.isdir(jobs):
        return set()
    with os.scandir(jobs) as entries:
        return {entry.path for entry in entries if entry.is_symlink()}
