"""Which version of each job file is in force: the file as it stands, or its last good one."""

import json
import os
from collections.abc import Iterator

from schedd.config.job import Job
from schedd.config.load import load_job
from schedd.config.problems import ConfigError
from schedd.config.relations import relation_problems
from schedd.config.trust import TrustCache, distrust
from schedd.daemon.watcher import is_being_written
from schedd.engine import roster
from schedd.engine.state import Engine
from schedd.model import Definition
from schedd.runner.files import signature
from schedd.store import definitions
from schedd.store.database import Database


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.signatures: dict[str, str] = {}  # of every known file, good or broken
        self.errors: dict[str, str] = {}
        self.conflicts: dict[str, str] = {}
        self.changes: dict[str, str] = {}  # job -> "added", "changed" or "removed"; to be emptied
        self.enqueuers: dict[str, list[str]] = {}
        self._related: set[str] = set()
        self._unreported: set[str] = set()  # broken before this daemon started
        self._relations_are_stale = True

    def stored_jobs(self) -> Iterator[Job]:
        for stored in definitions.every(self._database):
            name = stored.name
            self.signatures[name] = stored.signature
            if stored.error:
                self.errors[name] = stored.error
                self._unreported.add(name)
            if stored.conflict:
                self.conflicts[name] = stored.conflict
            if stored.keys:
                job = Job(name, stored.path, json.loads(stored.keys))
                self._index(name, job)
                yield job

    def read(self, engine: Engine, name: str, path: str, trust: TrustCache, replan: bool) -> bool:
        """Put a file in force. Returns False if it cannot be read yet: someone is writing it."""
        before = signature(path)
        if is_being_written(path):
            return False
        error = None
        job: Job | None
        try:
            # The file may be root's own in a sticky folder, where anyone can add links to it.
            if reason := distrust(os.path.dirname(path), cache=trust):
                raise ConfigError(path, [f"not trusted: {reason}"])
            job = load_job(path, engine.settings, cache=trust)
        except ConfigError as problem:
            error, job = str(problem), None
            if entry := engine.jobs.get(name):
                switched_off = {"enabled": False} if problem.disables else {}
                job = Job(name, entry.job.path, entry.job.values | switched_off)
        if signature(path) != before:
            return False
        self._keep(engine, Definition(name, path, before, engine.now, error=error), job, replan)
        return True

    def refuse(self, engine: Engine, name: str, path: str, error: str) -> None:
        entry = engine.jobs.get(name)
        definition = Definition(name, path, "", engine.now, error=error)
        self._keep(engine, definition, entry.job if entry else None, replan=False)

    def remove(self, engine: Engine, name: str) -> None:
        if self.signatures.pop(name, None) is None:
            return
        definitions.remove(self._database, name, engine.now)
        self.errors.pop(name, None)
        self.conflicts.pop(name, None)
        self._index(name, None)
        self.changes[name] = "removed"
        if name in engine.jobs:
            roster.undefine(engine, name)

    def relate(self, engine: Engine) -> None:
        """Call after a round of changes, to check the jobs against each other."""
        if not self._relations_are_stale:
            return
        self._relations_are_stale = False
        involved = {name: engine.jobs[name].job for name in self._related}
        parents = {parent for job in involved.values() for parent in job.depends_on}
        if parents <= engine.jobs.keys():
            involved |= {name: engine.jobs[name].job for name in parents}
        else:  # any name may be the one that was meant
            involved = {name: entry.job for name, entry in engine.jobs.items()}
        before, self.conflicts = self.conflicts, relation_problems(involved)
        for name in before.keys() | self.conflicts.keys():
            if (conflict := self.conflicts.get(name)) != before.get(name):
                definitions.set_conflict(self._database, name, conflict)
                if conflict:
                    engine.log("error", "job file is broken", job=name, error=conflict)
        roster.relate(engine, self._related, self.conflicts)

    def _keep(self, engine: Engine, new: Definition, job: Job | None, replan: bool) -> None:
        name, entry = new.name, engine.jobs.get(new.name)
        old = definitions.get(self._database, name) if name in self.signatures else None
        new.conflict = self.conflicts.get(name)
        if job is not None:
            new.keys = json.dumps(job.values)
            if entry and entry.job == job and old:
                new.since = old.since
            else:
                if old:
                    definitions.archive(self._database, name, engine.now)
                self.changes[name] = "changed" if entry else "added"
                replan = True
            if replan:
                roster.define(engine, job)
                self._index(name, job)
        if new != old:
            definitions.put(self._database, new)
        self.signatures[name] = new.signature
        if new.error is None:
            self.errors.pop(name, None)
        else:
            self.errors[name] = new.error
            is_known = old and (old.error, old.signature) == (new.error, new.signature)
            if not is_known or name in self._unreported:
                self._unreported.discard(name)
                in_force = "its last good version" if job else "nothing"
                engine.log(
                    "error", "job file is broken", job=name, error=new.error, in_force=in_force
                )

    def _index(self, name: str, job: Job | None) -> None:
        self._relations_are_stale |= bool(self._related)
        self._related.discard(name)
        self.enqueuers.pop(name, None)
        if job is not None and (job.depends_on or job.spread):
            self._related.add(name)
            self._relations_are_stale = True
        if job is not None and job.enqueue_users:
            self.enqueuers[name] = job.enqueue_users
