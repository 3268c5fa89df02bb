"""Read many files as the daemon would, and say all that is wrong with them."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Self

from schedd.config import folder
from schedd.config.defaults import settings_in
from schedd.config.folder import DEFAULTS
from schedd.config.instances import label
from schedd.config.job import Job
from schedd.config.loader import Loader, Reading, read_file, refused_names
from schedd.config.problems import ConfigError
from schedd.config.relations import listed
from schedd.config.settings import Settings, load_settings, read_settings
from schedd.config.sources import Sources, unstamp
from schedd.config.trust import TrustCache
from schedd.instance import Instance

Level = Literal["error", "warning"]


class Finding(NamedTuple):
    level: Level
    file: str
    message: str


def findings_about(problems: Iterable[tuple[Job, Level, str]]) -> Iterator[Finding]:
    """A finding for each distinct problem, which names the instances and steps that have it."""
    jobs: dict[Finding, list[Job]] = {}
    for job, level, message in problems:
        jobs.setdefault(Finding(level, job.path, message), []).append(job)
    for finding, those in jobs.items():
        instances = list(dict.fromkeys(job.instance for job in those if job.instance))
        steps = list(dict.fromkeys(job.short_name for job in those if job.step_of))
        where = label(instances) if instances else ""
        if steps:
            where += f"[steps.{steps[0]}] " if len(steps) == 1 else f"steps {listed(steps)}: "
        yield finding._replace(message=where + finding.message)


def parts_of(instance: Instance, path: str) -> tuple[str, str | None]:
    """A checkout's folder of jobs, and the schedd.toml beside that if it is a whole jobs.d."""
    if os.path.isdir(inner := f"{path}/{instance.jobs.name}") and not os.path.lexists(
        f"{path}/{DEFAULTS}"
    ):
        path = inner
    above, name = os.path.split(path)
    settings = f"{above}/{instance.settings_file.name}"
    return path, settings if name == instance.jobs.name and os.path.lexists(settings) else None


class Survey:
    def __init__(self, instance: Instance, settings: Settings) -> None:
        self.instance = instance
        self.settings = settings
        self.jobs: list[Job] = []  # only those with no error
        self.findings: list[Finding] = []
        self._readings: dict[str, Reading] = {}  # by path
        self._folders: set[str] = set()  # those that were read whole
        self._errors: set[Finding] = set()  # to report broken defaults once, not for each file
        self._trust: TrustCache = {}

    @classmethod
    def of_folder(cls, instance: Instance, path: str) -> Self:
        """The jobs of a checkout, under its own settings if it has any. Raises ConfigError."""
        jobs, settings_file = parts_of(instance, os.path.abspath(path))
        if settings_file in (None, str(instance.settings_file)):
            survey = cls(instance, load_settings(instance))
        else:
            survey = cls(instance, read_settings(str(settings_file), check_trust=False))
        survey.add_folder(jobs)
        survey.check_relations()
        return survey

    def add_folder(self, path: str) -> bool:
        """Returns whether it has a job file, valid or not."""
        prefix = folder.prefix_at(self.instance, path)
        root = folder.root_of(path, prefix[:-1]) if prefix else path
        listing = folder.scan(path, prefix=prefix)
        self._folders.add(path)
        for inner, each in listing.folders.items():
            try:
                settings_in(each, inner.count("/"), self.settings, Sources(self._trust_in(root)))
            except ConfigError as error:
                self._add_error(error)
        for file, each in listing.files.items():
            self._read(each, folder.prefix_of(file), root)
        for reading in refused_names(root, listing):
            self._add(reading)
        for inner, why in listing.unread.items():
            self.findings.append(Finding("warning", root + f"/{inner}"[:-1], f"not read: {why}"))
        used = {it for each in self._readings.values() for it in unstamp(each.signature)[1]}
        used = set(map(os.path.realpath, used))
        for each in listing.ignored:
            if os.path.realpath(each) not in used:
                self.findings.append(Finding("warning", each, f"ignored: {_why_ignored(each)}"))
        return bool(listing.files or listing.clashes)

    def add_file(self, path: str) -> None:
        prefix = folder.prefix_at(self.instance, os.path.dirname(path))
        if prefix and folder.is_defaults(path):
            self.add_folder(os.path.dirname(path))
        else:
            self._read(path, prefix, folder.root_of(path, prefix))

    def check_relations(self) -> None:
        """Judge these jobs against each other, their neighbours and the instance's."""
        paths = {job.path for job in self.jobs if job.is_related or job.name != self._file_of(job)}
        if not paths:
            return
        related = [job for job in self.jobs if job.path in paths]
        loader = self._loader_around(related)
        wrong: list[tuple[Job, Level, str]] = []
        refusals = {}
        for job in related:
            error = loader.errors.get(loader.files[self._file_of(job)][0], "")
            if problem := error.removeprefix(f"{job.path}:").strip():
                refusals[job.path] = Finding("error", job.path, problem)
            elif conflict := loader.conflicts.get(job.name):
                wrong.append((job, "error", conflict))
        self.findings += [*refusals.values(), *findings_about(wrong)]
        refused = refusals.keys() | {job.path for job, _, _ in wrong}
        jobs = (job for job in self.jobs if job.path not in refused)
        self.jobs = [_with_full_names(job, loader) for job in jobs]

    def _loader_around(self, related: list[Job]) -> Loader:
        """A loader with these jobs, and all the jobs that they could depend on."""
        installed = str(self.instance.jobs)
        roots = {folder.root_of(job.path, job.name) for job in related}
        # Another jobs.d takes the place of the instance's. Any other folder adds to it.
        is_whole = all(it in self._folders and it.endswith("/jobs.d") for it in roots)
        others = Survey(self.instance, self.settings)
        for root in () if is_whole else (installed, *sorted(roots - {installed})):
            if root not in self._folders:
                with contextlib.suppress(OSError):
                    others.add_folder(root)
        followed = defaultdict(set)  # by the stem of each file that they could be of
        for parent in {parent for job in related for parent in job.depends_on}:
            last = parent.rpartition("/")[2]
            for file in folder.other_files(last):
                followed[file].add(last)
        readings = [*others._readings.values(), *self._readings.values()]
        files = {reading.file for reading in readings}
        loader = Loader()
        for reading in readings:
            # A broken file may have a last good version: jobs that depend on it get no error.
            inner = (reading.prefix + it for it in followed.get(folder.stem(reading.path), ()))
            jobs = reading.jobs or [
                Job(name, reading.path, {}) for name in (reading.file, *set(inner) - files)
            ]
            loader.apply(Reading(reading.path, jobs=jobs, prefix=reading.prefix), 0)
        loader.settle(0)
        return loader

    def _file_of(self, job: Job) -> str:
        return self._readings[job.path].file

    def _trust_in(self, root: str) -> TrustCache | None:
        """None outside jobs.d: permissions there do not matter, since installing sets them."""
        return self._trust if root == str(self.instance.jobs) else None

    def _read(self, path: str, prefix: str, root: str) -> None:
        if path not in self._readings:
            self._add(read_file(path, self.settings, self._trust_in(root), prefix))

    def _add(self, reading: Reading) -> None:
        self._readings[reading.path] = reading
        self.jobs += reading.jobs
        if reading.error:
            self._add_error(reading.error)

    def _add_error(self, error: ConfigError) -> None:
        found = [Finding("error", error.path, problem) for problem in error.problems]
        self.findings += [finding for finding in found if finding not in self._errors]
        self._errors.update(found)


def _with_full_names(job: Job, loader: Loader) -> Job:
    resolved = loader.jobs.get(job.name, job)
    return resolved if job.depends_on and resolved.path == job.path else job


def _why_ignored(path: str) -> str:
    if not os.path.isdir(path):
        return "a job file's name ends in .toml"
    if os.path.lexists(f"{path}/{DEFAULTS}"):
        return "it leads back to a folder that it is in"
    return f"a sub-folder is read only if it holds {DEFAULTS}, which may be empty"
