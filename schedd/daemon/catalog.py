"""The loader's jobs, as the database keeps them and the engine is told of them."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from schedd.config.job import Job
from schedd.config.loader import Loader
from schedd.config.settings import Settings
from schedd.engine.api import Engine
from schedd.model import Definition
from schedd.store import definitions
from schedd.store.database import Database


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.loader = Loader(definitions.every(database))
        self.changes: dict[str, str] = {}  # job -> "added", "changed" or "removed"; to be emptied
        self.enqueuers = {
            job.name: job.enqueue_users for job in self.loader.jobs.values() if job.enqueue_users
        }
        # Each name in `operators`, with the number of jobs that have it.
        self.operators = Counter(
            name for job in self.loader.jobs.values() for name in job.operators
        )
        self.zones = {job.timezone for job in self.loader.jobs.values() if job.timezone}
        self._unreported = set(self.loader.errors)  # broken before this daemon started

    @property
    def errors(self) -> dict[str, str]:
        """Each broken file's, once. All its jobs have the same one in their definitions."""
        errors = self.loader.errors
        return {name: error for name, error in errors.items() if self._stands_for_file(name)}

    def _stands_for_file(self, name: str) -> bool:
        job = self.loader.jobs.get(name)
        if job and job.instance:
            return name == self.loader.files[self.loader.file_of(name)][0]
        return not (job and job.step_of)

    @property
    def conflicts(self) -> dict[str, str]:
        return self.loader.conflicts

    def stored_jobs(self) -> Iterator[Job]:
        return iter(self.loader.jobs.values())

    def publish(self, engine: Engine, settings: Settings) -> None:
        """Check the jobs against each other, and publish all that the loader has changed."""
        relations_changed = self.loader.settle(engine.now)
        self.publish_part(engine, settings, math.inf)
        if relations_changed:
            engine.relate(self.loader.related, self.loader.conflicts)

    def publish_part(self, engine: Engine, settings: Settings, until: float) -> bool:
        """Store what the loader has changed, and tell the engine, which hears of it only here.

        It stops at the monotonic time `until`, but never between a job and its steps. Returns
        whether it got to the end.
        """
        loader = self.loader
        if settings != engine.settings:
            engine.configure(settings)
        before, loader.before = loader.before, {}
        for done, (name, (old, old_job)) in enumerate(before.items()):
            if done and ":" not in name and time.monotonic() > until:
                loader.before = dict(islice(before.items(), done, None))
                return False
            new, job = loader.definitions.get(name), loader.jobs.get(name)
            if job is None and old_job is not None:
                engine.undefine(name)
            elif new is not None and job is not None and job is not old_job:
                engine.define(job)
                if not old or new.since != old.since:  # its file may have been read a turn ago
                    new = loader.definitions[name] = replace(new, since=engine.now)
            self._store(name, old, new, job != old_job, engine.now)
            self._note_change(name, old, old_job)
            if new is not None:
                self._log_problems(engine, old, new)
        return True

    def _store(
        self, name: str, old: Definition | None, new: Definition | None, differs: bool, now: float
    ) -> None:
        if new is None:
            definitions.remove(self._database, name, now)
        elif new != old:
            if old and differs:
                definitions.archive(self._database, name, now)
            definitions.put(self._database, new)

    def _note_change(self, name: str, old: Definition | None, old_job: Job | None) -> None:
        job = self.loader.jobs.get(name)
        if old and name not in self.loader.definitions:
            self.changes[name] = "removed"
        elif job != old_job:
            self.changes[name] = "changed" if old_job else "added"
        self.enqueuers.pop(name, None)
        if job is not None and job.enqueue_users:
            self.enqueuers[name] = job.enqueue_users
        self.operators.update(job.operators if job else ())
        for entry in old_job.operators if old_job else ():
            self.operators[entry] -= 1
            if not self.operators[entry]:
                del self.operators[entry]
        if job is not None and job.timezone:
            self.zones.add(job.timezone)

    def _log_problems(self, engine: Engine, old: Definition | None, new: Definition) -> None:
        name, job = new.name, self.loader.jobs.get(new.name)
        if job and job.step_of:  # its head has the same error
            return
        is_known = old and (old.error, old.signature) == (new.error, new.signature)
        if new.error and (not is_known or name in self._unreported) and self._stands_for_file(name):
            self._unreported.discard(name)
            in_force = "its last good version" if job else "nothing"
            in_force += ", without its schedule" if job and job.schedule_problem else ""
            engine.log("error", "job file is broken", job=name, error=new.error, in_force=in_force)
        if new.conflict and new.conflict != (old and old.conflict):
            engine.log("error", "job file is broken", job=name, error=new.conflict)
