"""Which jobs are in force, given their files and their last good versions.

The daemon, the reports and `check` all load jobs through this. A file is known by its name less
".toml", and may define any number of jobs.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from schedd import __version__
from schedd.config import folder
from schedd.config.job import Job
from schedd.config.problems import ConfigError
from schedd.config.relations import relation_problems
from schedd.config.settings import Settings
from schedd.config.trust import TrustCache, distrust
from schedd.model import Definition
from schedd.system.files import is_being_written, signature

# Raise this when a file that was valid is refused, or means something else: stored jobs are then
# read again.
_RULES_REVISION = 2

BEING_WRITTEN = "a program has it open for writing, so it is not read until that closes it"
_NO_SLOTS = "\n  The schedule of the version in force is refused, so the job has no slots."


class Reading(NamedTuple):
    """What one look at a file found: its jobs, or why it is refused."""

    path: str
    signature: str = ""
    jobs: Sequence[Job] = ()
    error: ConfigError | None = None

    @property
    def is_unfinished(self) -> bool:
        return self.error is not None and self.error.problems == [BEING_WRITTEN]


def refusal(path: str, problem: str) -> Reading:
    return Reading(path, error=ConfigError(path, [problem]))


def read_file(path: str, settings: Settings, trust: TrustCache | None) -> Reading:
    """Read a job file. With no `trust` it is a draft, which is judged by its content alone."""
    from schedd.config.load import load_jobs

    before = signature(path)
    if trust is not None and is_being_written(path):
        return refusal(path, BEING_WRITTEN)
    try:
        # The file may be root's own in a sticky folder, where anyone can add links to it.
        if trust is not None and (reason := _distrust_folder(path.rpartition("/")[0], trust)):
            raise ConfigError(path, [f"not trusted: {reason}"])
        jobs = load_jobs(path, settings, check_trust=trust is not None, cache=trust)
        reading = Reading(path, before, jobs)
    except ConfigError as error:
        reading = Reading(path, before, error=error)
    return reading if trust is None or signature(path) == before else refusal(path, BEING_WRITTEN)


def _distrust_folder(path: str, trust: TrustCache) -> str | None:
    if (key := ("folder", path)) not in trust:
        trust[key] = distrust(path, cache=trust)
    reason: str | None = trust[key]
    return reason


def refused_names(jobs_folder: str, listing: folder.Listing) -> list[Reading]:
    """The files that are refused whatever they hold."""
    return [refusal(f"{jobs_folder}/{file}.toml", why) for file, why in listing.clashes.items()]


def fingerprint(jobs_folder: str, settings: Settings) -> str:
    """All that decides which keys a file comes to, besides the file."""
    meaning = settings.defaults, sorted(settings.channels), settings.cluster is not None
    return json.dumps([__version__, _RULES_REVISION, meaning, jobs_folder])


class Loader:
    """Each job has a definition, and so has a broken file that never defined one."""

    def __init__(self, stored: Iterable[Definition] = ()) -> None:
        self.definitions: dict[str, Definition] = {}
        self.jobs: dict[str, Job] = {}  # those in force
        self.files: dict[str, list[str]] = {}  # the names of each one's definitions
        self.errors: dict[str, str] = {}
        self.conflicts: dict[str, str] = {}
        self.related: set[str] = set()  # the jobs that are `is_related`
        # What each name had before it was last touched. Whoever follows the changes empties it.
        self.before: dict[str, tuple[Definition | None, Job | None]] = {}
        self._refused: dict[str, Reading] = {}  # valid files that want a name which another has
        self._relations_are_stale = True
        for each in stored:
            job = Job(each.name, each.path, json.loads(each.keys)) if each.keys else None
            self.files.setdefault(folder.stem(each.path), []).append(each.name)
            self._index(each.name, each, job)
            if each.conflict:
                self.conflicts[each.name] = each.conflict

    def file_of(self, name: str) -> str:
        """The file that defines a job, or else the one of its name."""
        return folder.stem(self.definitions[name].path) if name in self.definitions else name

    def is_current(self, file: str, path: str) -> bool:
        """Whether the file is as it was read. A broken one may be mended from outside, by chmod."""
        if file not in self.files:
            return False
        known = self.definitions[self.files[file][0]]
        return not known.error and known.signature == signature(path)

    def gone(self, listing: folder.Listing) -> set[str]:
        return self.files.keys() - listing.files.keys() - listing.clashes.keys()

    def load_folder(self, jobs_folder: str, settings: Settings, now: float, *, all_: bool) -> None:
        """Follow a whole folder at once, reading `all_` its files or those that have changed."""
        listing = folder.scan(jobs_folder)
        trust: TrustCache = {}
        for file in self.gone(listing):
            self.remove(file)
        for reading in refused_names(jobs_folder, listing):
            self.apply(reading, now)
        for file, path in listing.files.items():
            if all_ or not self.is_current(file, path):
                self.apply(read_file(path, settings, trust), now)

    def apply(self, reading: Reading, now: float) -> None:
        """Put a file in force whole. If it is refused, its jobs keep their last good versions."""
        file = folder.stem(reading.path)
        self._refused.pop(file, None)
        self._reclaim_name(file, now)
        error = reading.error or self._name_error(file, reading)
        names = [] if error else [job.name for job in reading.jobs]
        if error:
            for name in self.files.get(file, ()):
                if last_good := self.jobs.get(name):
                    names.append(name)
                    if error.disables and not last_good.step_of:  # flows that have begun go on
                        values = last_good.values | {"enabled": False}
                        last_good = Job(name, last_good.path, values)
                    self._keep(last_good, reading, str(error), now)
        else:
            for job in reading.jobs:
                self._define(job, reading, None, now)
        if error and not names:
            names = [file]
            self._set(
                file, Definition(file, reading.path, reading.signature, now, error=str(error))
            )
        for name in set(self.files.pop(file, ())).difference(names):
            self._set(name, None)
        if names:
            self.files[file] = names

    def remove(self, file: str) -> None:
        self._refused.pop(file, None)
        for name in self.files.pop(file, ()):
            self._set(name, None)

    def review(self, names: Iterable[str], now: float) -> None:
        """Work these jobs' schedules out afresh, since the zones or the rules have changed."""
        for name in self.jobs.keys() & names:
            known = self.definitions[name]
            job = Job(name, self.jobs[name].path, self.jobs[name].values)
            self._set(name, known, job)
            if problem := job.schedule_problem:
                error = known.error or f"{known.path}: {problem}"
                self._keep(job, Reading(known.path, known.signature), error, now)

    def settle(self, now: float) -> bool:
        """Check the jobs against each other after a round of changes. False if there is no need."""
        for file, reading in sorted(self._refused.items()):
            if not any(self._other_file(file, job.name) for job in reading.jobs):
                self.apply(reading, now)
        if not self._relations_are_stale:
            return False
        involved = {name: self.jobs[name] for name in self.related}
        parents = {parent for job in involved.values() for parent in job.depends_on}
        if parents <= self.jobs.keys():
            involved |= {name: self.jobs[name] for name in parents}
        else:  # any name may be the one that was meant
            involved = self.jobs
        before, self.conflicts = self.conflicts, relation_problems(involved)
        for name in before.keys() | self.conflicts.keys():
            if (conflict := self.conflicts.get(name)) != before.get(name):
                changed = replace(self.definitions[name], conflict=conflict)
                self._set(name, changed, self.jobs.get(name))
        self._relations_are_stale = False
        return True

    def _other_file(self, file: str, name: str) -> str | None:
        """The path of another file that has this name for one of its jobs, or for itself."""
        is_anothers = name in self.definitions and self.file_of(name) != file
        return self.definitions[name].path if is_anothers else None

    def _name_error(self, file: str, reading: Reading) -> ConfigError | None:
        problems, seen = [], set()
        for job in reading.jobs:
            if other := self._other_file(file, job.name):
                self._refused[file] = reading
                problems.append(_taken(job.name, other))
            elif job.name in seen:
                problems.append(f'it defines the job "{job.name}" twice')
            elif job.name != file and (problem := folder.name_problem(job.name)):
                problems.append(f'"{job.name}": {problem}')
            seen.add(job.name)
        return ConfigError(reading.path, problems) if problems else None

    def _reclaim_name(self, file: str, now: float) -> None:
        """A file has first call on its own name. Another that defined such a job becomes broken."""
        if not (path := self._other_file(file, file)):
            return
        other, known = folder.stem(path), self.definitions[file]
        names = self.files[other]
        if not known.error:
            self._refused[other] = Reading(path, known.signature, [self.jobs[n] for n in names])
        wanted = self._refused.get(other)
        names.remove(file)
        self._set(file, None)
        self.apply(refusal(path, _taken(file, f"{file}.toml")), now)
        if wanted:
            self._refused[other] = wanted

    def _keep(self, job: Job, reading: Reading, error: str, now: float) -> None:
        if problem := job.schedule_problem:
            error = error.partition(_NO_SLOTS)[0]
            error += _NO_SLOTS + ("" if problem in error else f" {problem}")
        self._define(job, reading, error, now)

    def _define(self, job: Job, reading: Reading, error: str | None, now: float) -> None:
        name, since = job.name, now
        if job == self.jobs.get(name):
            job, since = self.jobs[name], self.definitions[name].since
        keys, conflict = json.dumps(job.values), self.conflicts.get(name)
        definition = Definition(name, reading.path, reading.signature, since, keys, error, conflict)
        self._set(name, definition, job)

    def _set(self, name: str, definition: Definition | None, job: Job | None = None) -> None:
        old_job = self.jobs.get(name)
        self.before.setdefault(name, (self.definitions.get(name), old_job))
        self._relations_are_stale |= job is not old_job and bool(self.related)
        self.errors.pop(name, None)
        self.related.discard(name)
        if job is None:
            self.jobs.pop(name, None)
            self.conflicts.pop(name, None)
        if definition is None:
            self.definitions.pop(name, None)
        else:
            self._index(name, definition, job)
        self._relations_are_stale |= job is not old_job and bool(self.related)

    def _index(self, name: str, definition: Definition, job: Job | None) -> None:
        self.definitions[name] = definition
        if definition.error:
            self.errors[name] = definition.error
        if job is not None:
            self.jobs[name] = job
            if job.is_related:
                self.related.add(name)


def _taken(name: str, path: str) -> str:
    return f'the name "{name}" belongs to {os.path.basename(path)}: rename one of the two jobs'
