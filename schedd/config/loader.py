"""Which jobs are in force, given their files and their last good versions.

The daemon, the reports and `check` all load jobs through this. A file may define any number of
jobs, all with the prefix of its sub-folder.
"""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from schedd import __version__
from schedd.config import folder, parents
from schedd.config.job import Job
from schedd.config.names import name_problem
from schedd.config.problems import ConfigError
from schedd.config.relations import relation_problems
from schedd.config.settings import Settings
from schedd.config.sources import (
    BEING_WRITTEN,
    Guard,
    Sources,
    distrust_folder_of,
    is_up_to_date,
    stamp,
    unstamp,
)
from schedd.config.trust import TrustCache
from schedd.model import Definition
from schedd.system.files import is_being_written, signature

# Raise this when a file that was valid is refused, or means something else: stored jobs are then
# read again.
_RULES_REVISION = 3

_NO_SLOTS = "\n  The schedule of the version in force is refused, so the job has no slots."


class Reading(NamedTuple):
    """The result of reading one file: its jobs, or why it is refused."""

    path: str
    signature: str = ""
    jobs: Sequence[Job] = ()
    error: ConfigError | None = None
    prefix: str = ""

    @property
    def file(self) -> str:
        return self.prefix + folder.stem(self.path)

    @property
    def is_unfinished(self) -> bool:
        return self.error is not None and self.error.problems == [BEING_WRITTEN]


def refusal(path: str, problem: str, prefix: str = "") -> Reading:
    return Reading(path, error=ConfigError(path, [problem]), prefix=prefix)


def read_file(
    path: str,
    settings: Settings,
    trust: TrustCache | None,
    prefix: str = "",
    guard: Guard | None = None,
    seconds: float | None = None,
) -> Reading:
    """Read a job file. With no `trust` it is a draft, which is judged by its content alone."""
    from schedd.config.job_file import load_jobs

    before, sources = signature(path), Sources(trust, guard, seconds)
    if trust is not None and is_being_written(path):
        return refusal(path, BEING_WRITTEN, prefix)
    jobs, error = [], None
    try:
        if trust is not None and (reason := distrust_folder_of(path, trust)):
            raise ConfigError(path, [f"not trusted: {reason}"])
        is_installed = trust is not None
        jobs = load_jobs(
            path, settings, check_trust=is_installed, cache=trust, prefix=prefix, sources=sources
        )
    except ConfigError as caught:
        error = caught
    if trust is not None and signature(path) != before:
        return refusal(path, BEING_WRITTEN, prefix)
    return Reading(path, stamp(before, sources.signatures, len(jobs) or 1), jobs, error, prefix)


def refused_names(jobs_folder: str, listing: folder.Listing) -> list[Reading]:
    """The files that are refused whatever they hold."""
    return [
        refusal(f"{jobs_folder}/{file}.toml", why, folder.prefix_of(file))
        for file, why in listing.clashes.items()
    ]


def fingerprint(jobs_folder: str, settings: Settings) -> str:
    """Everything besides a file itself that affects its jobs. If this changes, read all again."""
    meaning = settings.defaults, sorted(settings.channels), settings.cluster is not None
    return json.dumps([__version__, _RULES_REVISION, meaning, jobs_folder])


class Loader:
    """The jobs in force. Each has a definition, as does a broken file that never defined a job."""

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
            job = Job(each.name, each.path, _values(each.keys)) if each.keys else None
            self.files.setdefault(_file(each), []).append(each.name)
            self._index(each.name, each, job)
            if each.conflict:
                self.conflicts[each.name] = each.conflict

    def file_of(self, name: str) -> str:
        """The file that defines a job, or else the one of its name."""
        return _file(self.definitions[name]) if name in self.definitions else name

    def stamp_of(self, file: str) -> str | None:
        """Its stamp when it was read. A broken file has none, since chmod may mend it."""
        if not (names := self.files.get(file)) or (known := self.definitions[names[0]]).error:
            return None
        # A file's jobs are stored a part at a time, and a daemon may have died between two.
        is_whole = unstamp(known.signature)[2] == len(names) and all(
            self.definitions[name].signature == known.signature for name in names
        )
        return known.signature if is_whole else None

    def is_current(self, file: str, path: str, trust: TrustCache) -> bool:
        """Whether the file is unchanged since it was read."""
        return bool((known := self.stamp_of(file)) and is_up_to_date(path, known, trust))

    def gone(self, listing: folder.Listing) -> set[str]:
        unlisted = self.files.keys() - listing.files.keys() - listing.clashes.keys()
        return {file for file in unlisted if not file.startswith(tuple(listing.unread))}

    def refusals(self, jobs_folder: str, listing: folder.Listing) -> Iterator[Reading]:
        """For the files with a bad name, and the known ones in a folder that cannot be read."""
        yield from refused_names(jobs_folder, listing)
        for prefix, why in listing.unread.items():
            for file in [file for file in self.files if file.startswith(prefix)]:
                path = f"{jobs_folder}/{file}.toml"
                yield refusal(path, f"cannot be read: {why}", folder.prefix_of(file))

    def load_folder(self, jobs_folder: str, settings: Settings, now: float, *, all_: bool) -> None:
        """Load a whole folder at once, reading `all_` its files or those that have changed."""
        listing = folder.scan(jobs_folder)
        trust: TrustCache = {}
        for file in self.gone(listing):
            self.remove(file)
        for reading in self.refusals(jobs_folder, listing):
            self.apply(reading, now)
        for file, path in listing.files.items():
            if all_ or not self.is_current(file, path, trust):
                self.apply(read_file(path, settings, trust, folder.prefix_of(file)), now)

    def apply(self, reading: Reading, now: float) -> None:
        """Put a file in force whole. If it is refused, its jobs keep their last good versions."""
        file = reading.file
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
            instances_of = cache(self._instances_of) if len(names) > 1 else self._instances_of
            for job in reading.jobs:
                job = parents.resolved(job, self.definitions, instances_of)
                self._define(job, reading, None, now)
        if error and not names:
            names = [file]
            self._set(
                file, Definition(file, reading.path, reading.signature, now, error=str(error))
            )
        kept = set(names)
        for name in self.files.pop(file, ()):
            if name not in kept:
                self._set(name, None)
        if names:
            self.files[names[0] if names[0] == file else file] = names  # one string, not two

    def remove(self, file: str) -> None:
        self._refused.pop(file, None)
        for name in self.files.pop(file, ()):
            self._set(name, None)

    def review(self, names: Iterable[str], now: float) -> None:
        """Parse these jobs' schedules again, after the zones or the rules have changed."""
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
        self.resolve_parents(now)
        involved = {name: self.jobs[name] for name in self.related}
        followed = {parent for job in involved.values() for parent in job.depends_on}
        if followed <= self.jobs.keys():
            involved |= {name: self.jobs[name] for name in followed}
        else:  # any name may be the one that was meant
            involved = self.jobs
        before, self.conflicts = self.conflicts, relation_problems(involved)
        for name in before.keys() | self.conflicts.keys():
            if (conflict := self.conflicts.get(name)) != before.get(name):
                changed = replace(self.definitions[name], conflict=conflict)
                self._set(name, changed, self.jobs.get(name))
        self._relations_are_stale = False
        return True

    def resolve_parents(self, now: float) -> None:
        """Resolve each `depends_on` again, after jobs or instances have come or gone."""
        instances_of = cache(self._instances_of)
        for name in sorted(self.related) if self._relations_are_stale else ():
            job, known = self.jobs[name], self.definitions[name]
            if (resolved := parents.resolved(job, self.definitions, instances_of)) is not job:
                self._define(resolved, Reading(known.path, known.signature), known.error, now)

    def _instances_of(self, file: str) -> list[str]:
        jobs = filter(None, map(self.jobs.get, self.files.get(file, ())))
        return sorted(
            job.name for job in jobs if job.instance and job.name == f"{file}@{job.instance}"
        )

    def _other_file(self, file: str, name: str) -> str | None:
        """The path of another file that has this name for one of its jobs, or for itself."""
        is_anothers = name in self.definitions and self.file_of(name) != file
        return self.definitions[name].path if is_anothers else None

    def _name_error(self, file: str, reading: Reading) -> ConfigError | None:
        problems, seen = [], set()
        more = len(reading.jobs) - len(self.files.get(file, ()))
        if len(reading.jobs) > 1 and more > 0 and len(self.jobs) + more > folder.MAX_JOBS:
            problems.append(folder.TOO_MANY.format(folder.MAX_JOBS))
        for job in reading.jobs:
            if other := self._other_file(file, job.name):
                self._refused[file] = reading
                problems.append(_taken(job.name, other))
            elif job.name in seen:
                problems.append(f'it defines the job "{job.name}" twice')
            elif job.name != file and (problem := name_problem(job.name)):
                problems.append(f'"{job.name}": {problem}')
            seen.add(job.name)
        return ConfigError(reading.path, problems) if problems else None

    def _reclaim_name(self, file: str, now: float) -> None:
        """Give a file its own name. Another file that defined a job of that name becomes broken."""
        if not (path := self._other_file(file, file)):
            return
        other, known, prefix = self.file_of(file), self.definitions[file], folder.prefix_of(file)
        names = self.files[other]
        if not known.error:
            jobs = [self.jobs[name] for name in names]
            self._refused[other] = Reading(path, known.signature, jobs, prefix=prefix)
        wanted = self._refused.get(other)
        names.remove(file)
        self._set(file, None)
        self.apply(refusal(path, _taken(file, f"{file}.toml"), prefix), now)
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
            known = self.definitions[name]
            job, since, keys = self.jobs[name], known.since, known.keys
        else:
            keys = json.dumps(job.values)
        conflict = self.conflicts.get(name)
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


def _values(keys: str) -> dict[str, Any]:
    """All jobs share one string for each key's name."""
    return {sys.intern(name): value for name, value in json.loads(keys).items()}


def _file(definition: Definition) -> str:
    return folder.prefix_of(definition.name) + folder.stem(definition.path)


def _taken(name: str, path: str) -> str:
    return f'the name "{name}" belongs to {os.path.basename(path)}: rename one of the two jobs'
