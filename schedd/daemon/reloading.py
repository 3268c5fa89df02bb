"""Keeping the catalog and the settings in step with the disk, a few files a turn."""

import os
import time
from collections.abc import Generator
from itertools import islice

from schedd.config import folder
from schedd.config.loader import fingerprint, refusal
from schedd.config.problems import ConfigError
from schedd.config.settings import Settings, load_settings
from schedd.config.sources import BEING_WRITTEN
from schedd.config.trust import TrustCache, distrust
from schedd.config.zones import forget_zones, zone_files
from schedd.daemon.catalog import Catalog
from schedd.daemon.inotify import EVERYTHING, FOLDER, Tag, Watcher
from schedd.daemon.loop import NEVER, Task
from schedd.daemon.slow_files import POLL_SECONDS, SlowFiles
from schedd.engine.api import Engine
from schedd.errors import Unavailable
from schedd.instance import Instance
from schedd.store.database import Database
from schedd.system.files import is_being_written, signature
from schedd.system.shortage import RETRY_SECONDS, lacks_descriptors

_FILES_A_TURN = 200
_TURN_SECONDS = 0.02
_WRITER_POLL = 0.05
_WRITER_PATIENCE = 2.0  # a file that stays open for longer is reported
# Editors and deploys take a file away before they put the new one there.
_REMOVAL_PATIENCE = 0.3
_POLL_SECONDS = 1.0
_CHANGES_LOGGED = 20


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
        self._slow = SlowFiles(instance)
        self._awaited: set[str] = set()  # the files that wait for a helper's answer
        self._unwatched: set[Tag] = set()  # those that wait only to have their sources watched
        self._unread: dict[str, str] = {}  # the sub-folders that could not be listed, and why
        self.settings_error: str | None = None
        self.folder_error: str | None = None
        self.listeners: list[dict[str, str]] = []  # each is told of every change
        self.is_busy = True
        self._read_everything = False
        self._is_certain = True  # at start and on request, nothing is taken to be half done
        self._pending: dict[Tag, float] = {EVERYTHING: 0.0}  # the monotonic time to look at each
        self._next_check = self._turn_ends = 0.0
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
        """A request that names a job must find a file that was written just before it."""
        loader = self._loader
        if name not in loader.definitions:
            for file in folder.other_files(name):  # it may be a new step or instance
                self._read_now(file, is_known=False)
        if name not in loader.definitions or self._pending or self.is_busy:
            self._read_now(loader.file_of(name), is_known=name in loader.definitions)
        if name in loader.before and loader.before[name][1] is not loader.jobs.get(name):
            self._settle()

    def _read_now(self, file: str, *, is_known: bool) -> None:
        has_changed = file in self._pending
        # A change to a folder's defaults is not put down to its files until they are all listed.
        may_have_changed = "/" in file and (self.is_busy or EVERYTHING in self._pending)
        if (has_changed or may_have_changed or not is_known) and not folder.stem_problem(file):
            if lacks_descriptors():
                raise Unavailable(
                    "The daemon has too many open files to read the job's. Try again."
                )
            self._pending.pop(file, None)
            earlier = len(self._loader.before)
            self._look_at(file, {}, is_certain=not is_known, wait=True, if_changed=not has_changed)
            if has_changed or len(self._loader.before) != earlier:
                self._settle()

    def next_look(self) -> float:
        return min(self._pending.values(), default=NEVER)

    def on_change(self) -> None:
        for tag, filename, is_new in self.watcher.changes():
            if tag is FOLDER:
                is_toml = filename.lower().endswith(".toml")
                if not (is_toml or os.path.islink(f"{self._jobs}/{filename}")):  # to a sub-folder
                    continue
                tag = folder.job_name(filename) or EVERYTHING
            self._unwatched.discard(tag)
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
            self._turn_ends = now + _TURN_SECONDS
            if self.watcher.is_partial:
                self._pending.setdefault(EVERYTHING, now + _POLL_SECONDS)
            due = list(
                islice((tag for tag, at in self._pending.items() if at <= now), _FILES_A_TURN)
            )
            self.is_busy = bool(due or self._awaited)
            trust: TrustCache = {}
            for tag in due:
                del self._pending[tag]
                if isinstance(tag, str):
                    self._look_at(tag, trust, is_certain=False, if_changed=tag in self._unwatched)
                else:
                    yield from self._rescan()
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

    def _look_at(
        self,
        file: str,
        trust: TrustCache,
        *,
        is_certain: bool,
        if_changed: bool,
        wait: bool = False,
    ) -> None:
        self._awaited.discard(file)
        self._unwatched.discard(file)
        if not self._can_reach_folder(file, wait):
            return
        paths = folder.files_of(self._instance, file)
        is_new = file not in self._loader.files
        if not paths:
            self._open_since.pop(file, None)
        is_hidden = self.folder_error or file.startswith(tuple(self._unread))
        if self._stays_missing(file, not (paths or is_new or is_hidden)):
            self._loader.remove(file)
        elif len(paths) > 1 or (paths and is_new and len(self._loader.files) >= folder.MAX_JOBS):
            self._later(EVERYTHING, 0)  # the listing says what is wrong
        elif paths:
            path = paths[0]
            if os.path.islink(path):
                if (obstacle := self._slow.obstacle(path, wait=wait)) is None:
                    self._await(file)
                    return
                if not self._follow_link(file, path, obstacle):
                    return
            if not (if_changed and self._is_current(file, path, trust)):
                self._read(file, path, trust, is_certain, wait)

    def _can_reach_folder(self, file: str, wait: bool) -> bool:
        """If not, the file will be looked at again."""
        obstacle = self._slow.obstacle(self._jobs, wait=wait)
        if obstacle:
            self._retry_folder_later(obstacle)
        elif obstacle == "" and (prefix := folder.prefix_of(file)):
            obstacle = self._slow.obstacle(f"{self._jobs}/{prefix}{folder.DEFAULTS}", wait=wait)
            if obstacle:
                self._later(EVERYTHING, _POLL_SECONDS)
        if obstacle is None:
            self._await(file)
        return obstacle == ""

    def _is_current(self, file: str, path: str, trust: TrustCache) -> bool:
        """If it is, the files that it names are watched from now on."""
        named = [it for it in self._loader.sources_of(file) if not folder.is_defaults(it)]
        if any(self._slow.obstacle(source) != "" for source in named):
            return False
        for source in named:
            self.watcher.follow(source, file)
        return self._loader.is_current(file, path, trust)

    def _await(self, file: str) -> None:
        self._awaited.add(file)
        self._later(file, POLL_SECONDS)

    def _reach(self, path: str) -> Generator[float, None, str]:
        """Returns why the path must not be touched, or nothing."""
        while (obstacle := self._slow.obstacle(path)) is None:
            yield time.monotonic() + POLL_SECONDS
        return obstacle

    def _follow_link(self, file: str, path: str, obstacle: str) -> bool:
        """Returns whether the file can be read."""
        if obstacle:
            self._loader.apply(
                refusal(path, f"cannot be read: {obstacle}", folder.prefix_of(file)),
                self._engine.now,
            )
            self._later(file, _POLL_SECONDS)
        else:
            self.watcher.follow(path, file)
        return not obstacle

    def _read(
        self, file: str, path: str, trust: TrustCache, is_certain: bool, wait: bool = False
    ) -> None:
        reading = self._slow.read(path, folder.prefix_of(file), self._settings, trust, wait=wait)
        if reading is None:
            self._await(file)
        elif not self._waits_for_writer(file, reading.is_unfinished, is_certain):
            self._loader.apply(reading, self._engine.now)
            self._watch_sources(file)

    def _watch_sources(self, file: str) -> None:
        for source, known in self._loader.sources_of(file).items():
            if (obstacle := self._slow.obstacle(source)) != "":
                self._unwatched.add(file)
                self._later(file, _POLL_SECONDS if obstacle else _WRITER_POLL)
                return
            if not folder.is_defaults(source):  # those are watched with their folder
                self.watcher.follow(source, file)
            if signature(source) != known:  # it changed before it was watched
                self._later(file, _WRITER_POLL)

    def _publish(self) -> Task:
        """One file may have more jobs than a turn can store."""
        while not self._catalog.publish_part(
            self._engine, self._settings, time.monotonic() + _TURN_SECONDS
        ):
            self.is_busy = True
            yield None

    def _pace(self) -> Task:
        """End the turn if it has gone on for long enough."""
        if time.monotonic() > self._turn_ends:
            yield from self._publish()
            yield None
            yield from _wait_for_descriptors()
            self._turn_ends = time.monotonic() + _TURN_SECONDS

    def _rescan(self) -> Task:
        is_certain, self._is_certain = self._is_certain, False
        read_everything, self._read_everything = self._read_everything, False
        yield from self._read_settings(is_certain)
        facts: dict[str, object] = {"fingerprint": fingerprint(self._jobs, self._settings)}
        if obstacle := (yield from self._reach(self._jobs)):
            self._retry_folder_later(obstacle)
        else:
            self.watcher.watch_jobs_folder(self._jobs)
            host = [os.uname().nodename, os.environ.get("TZ"), distrust(self._jobs)]
            facts["host_fingerprint"] = host
        zones, known = self._watch_zones(), self._database.fact("zone_files", {})
        is_outdated = any(zones[path] != known[path] for path in zones.keys() & known)
        is_outdated |= any(self._database.fact(name) != value for name, value in facts.items())
        if is_outdated:
            forget_zones()
        earlier = dict(self._loader.jobs) if is_outdated else {}
        if not obstacle:
            yield from self._read_folder(is_certain, is_outdated or read_everything)
        for name, job in earlier.items():
            if self._loader.jobs.get(name) is job:
                self._loader.review([name], self._engine.now)
                yield from self._pace()
        if is_outdated and not self.folder_error:
            for name, value in (facts | {"zone_files": zones}).items():
                self._database.set_fact(name, value)

    def _read_folder(self, is_certain: bool, read_everything: bool) -> Task:
        loader, jobs = self._loader, self._jobs
        try:
            listing = yield from self._list()
        except OSError as error:
            self._set_folder_error(f"cannot read {jobs}: {error.strerror}")
            return
        self.folder_error = None
        for file in loader.gone(listing):
            if is_certain:
                loader.remove(file)
                yield from self._pace()
            else:
                self._later(file, 0)
        for reading in loader.refusals(jobs, listing):
            loader.apply(reading, self._engine.now)
        trust: TrustCache = {}
        for file, path in listing.files.items():
            is_link = path in listing.links
            if is_link and not self._follow_link(file, path, (yield from self._reach(path))):
                continue
            if read_everything or not self._is_current(file, path, trust):
                self._read(file, path, trust, is_certain)
            if time.monotonic() > self._turn_ends:
                yield from self._pace()

    def _list(self) -> Generator[float, None, folder.Listing]:
        """List jobs.d, and watch each sub-folder before it is listed. Raises OSError."""
        obstacles: dict[str, str | None] = {}  # by the path of each one's defaults

        def enter(path: str, prefix: str) -> str:
            if (defaults := f"{path}/{folder.DEFAULTS}") not in obstacles:
                obstacles[defaults] = self._slow.obstacle(defaults)
            if (obstacle := obstacles[defaults]) == "":
                self.watcher.watch_subfolder(path, prefix)
            return "its mount has yet to answer" if obstacle is None else obstacle

        listing = folder.scan(self._jobs, enter)
        while awaited := [path for path, obstacle in obstacles.items() if obstacle is None]:
            for path in awaited:
                obstacles[path] = yield from self._reach(path)
            listing = folder.scan(self._jobs, enter)
        if any(obstacles.values()):  # no event will tell that a mount answers again
            self._later(EVERYTHING, _POLL_SECONDS)
        for prefix, why in listing.unread.items() - self._unread.items():
            self._engine.log("warning", "a sub-folder is unreadable", folder=prefix, error=why)
        self._unread = listing.unread
        return listing

    def _retry_folder_later(self, obstacle: str) -> None:
        """No event will tell that its mount answers again."""
        self._set_folder_error(f"cannot read {self._jobs}: {obstacle}")
        self._later(EVERYTHING, _POLL_SECONDS)

    def _set_folder_error(self, error: str) -> None:
        if error != self.folder_error:
            self._engine.log("error", "jobs.d is unreadable", error=error)
        self.folder_error = error

    def _read_settings(self, is_certain: bool) -> Task:
        path = str(self._instance.settings_file)
        if obstacle := (yield from self._reach(path)):
            self._set_settings(self._settings, f"{path}: cannot be read: {obstacle}")
            self._later(EVERYTHING, _POLL_SECONDS)
            return
        self.watcher.follow(path, EVERYTHING)
        is_missing = bool(self._settings.values) and not (is_certain or os.path.lexists(path))
        if not self._stays_missing(EVERYTHING, is_missing) and is_missing:
            return
        is_open = is_being_written(path)
        if self._waits_for_writer(EVERYTHING, is_open, is_certain):
            return
        try:
            if is_open:
                raise ConfigError(path, [BEING_WRITTEN])
            self._set_settings(load_settings(self._instance), None)
        except ConfigError as problem:
            self._set_settings(self._settings, str(problem))

    def _set_settings(self, settings: Settings, error: str | None) -> None:
        if error and error != self.settings_error:
            self._engine.log("error", "settings are broken; the last good ones hold", error=error)
        if settings != self._settings:
            self._engine.log("info", "settings changed")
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
        # A broken file may be fixed by a change to a folder above.
        if self._loader.errors and self._slow.obstacle(self._jobs) == "":
            self.watcher.follow(self._jobs, EVERYTHING)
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
