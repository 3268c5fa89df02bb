"""The loader's jobs, as the database keeps them and the engine is told of them."""

from collections.abc import Iterator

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
        self.zones = {job.timezone for job in self.loader.jobs.values() if job.timezone}
        self._unreported = set(self.loader.errors)  # broken before this daemon started

    @property
    def errors(self) -> dict[str, str]:
        """Each broken file's, once. Its steps have the same one in their definitions."""
        jobs = self.loader.jobs
        return {
            name: error
            for name, error in self.loader.errors.items()
            if not (name in jobs and jobs[name].step_of)
        }

    @property
    def conflicts(self) -> dict[str, str]:
        return self.loader.conflicts

    def stored_jobs(self) -> Iterator[Job]:
        return iter(self.loader.jobs.values())

    def publish(self, engine: Engine, settings: Settings, *, settle: bool) -> None:
        """Store what the loader has changed, and tell the engine, which hears of it only here.

        With `settle`, the jobs are first checked against each other.
        """
        loader = self.loader
        if settings != engine.settings:
            engine.configure(settings)
        relations_changed = settle and loader.settle(engine.now)
        before, loader.before = loader.before, {}
        for name, (old, old_job) in before.items():
            new, job = loader.definitions.get(name), loader.jobs.get(name)
            if job is None and old_job is not None:
                engine.undefine(name)
            elif job is not None and job is not old_job:
                engine.define(job)
            self._store(name, old, new, job != old_job, engine.now)
            self._note_change(name, old, old_job)
            if new is not None:
                self._log_problems(engine, old, new)
        if relations_changed:
            engine.relate(loader.related, loader.conflicts)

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
        if job is not None and job.timezone:
            self.zones.add(job.timezone)

    def _log_problems(self, engine: Engine, old: Definition | None, new: Definition) -> None:
        name, job = new.name, self.loader.jobs.get(new.name)
        if job and job.step_of:  # its head has the same error
            return
        is_known = old and (old.error, old.signature) == (new.error, new.signature)
        if new.error and (not is_known or name in self._unreported):
            self._unreported.discard(name)
            in_force = "its last good version" if job else "nothing"
            in_force += ", without its schedule" if job and job.schedule_problem else ""
            engine.log("error", "job file is broken", job=name, error=new.error, in_force=in_force)
        if new.conflict and new.conflict != (old and old.conflict):
            engine.log("error", "job file is broken", job=name, error=new.conflict)
