"""Read many files as the daemon would, and say all that is wrong with them."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from schedd.config.folder import head_name, scan, stem
from schedd.config.job import Job
from schedd.config.loader import Loader, Reading, read_file, refused_names
from schedd.config.relations import listed
from schedd.config.settings import Settings
from schedd.config.trust import TrustCache
from schedd.instance import Instance

Level = Literal["error", "warning"]


class Finding(NamedTuple):
    level: Level
    file: str
    message: str


def findings_about(problems: Iterable[tuple[Job, Level, str]]) -> Iterator[Finding]:
    """Name the steps that each problem is of. What several have from one default is told once."""
    steps: dict[Finding, list[str]] = {}
    for job, level, message in problems:
        names = steps.setdefault(Finding(level, job.path, message), [])
        names += [job.short_name] if job.step_of else []
    for finding, names in steps.items():
        where = f"[steps.{names[0]}] " if len(names) == 1 else f"steps {listed(names)}: "
        yield finding._replace(message=where + finding.message) if names else finding


class Survey:
    def __init__(self, instance: Instance, settings: Settings) -> None:
        self.instance = instance
        self.settings = settings
        self.jobs: list[Job] = []  # only those with no error
        self.findings: list[Finding] = []
        self._readings: dict[str, Reading] = {}  # by path
        self._folders: set[str] = set()  # those that were read whole
        self._trust: TrustCache = {}

    def add_folder(self, folder: str) -> None:
        listing = scan(folder)
        self._folders.add(folder)
        for path in listing.files.values():
            self.add_file(path)
        for reading in refused_names(folder, listing):
            self._add(reading)
        for entry in listing.ignored:
            is_folder = os.path.isdir(path := f"{folder}/{entry}")
            why = "subfolders are not read" if is_folder else "a job file's name ends in .toml"
            self.findings.append(Finding("warning", path, f"ignored: {why}"))

    def add_file(self, path: str) -> None:
        # A draft elsewhere is judged by its content: its permissions change when it is installed.
        is_installed = os.path.dirname(path) == str(self.instance.jobs)
        if path not in self._readings:
            self._add(read_file(path, self.settings, self._trust if is_installed else None))

    def check_relations(self) -> None:
        """Judge these jobs against each other, their neighbours and the instance's."""
        related = [job for job in self.jobs if job.is_related or job.name != stem(job.path)]
        if not related:
            return
        others = Survey(self.instance, self.settings)
        folders = {os.path.dirname(job.path) for job in related} - {str(self.instance.jobs)}
        for folder in (str(self.instance.jobs), *sorted(folders)):
            if folder not in self._folders:
                with contextlib.suppress(OSError):
                    others.add_folder(folder)
        loader = Loader()
        readings = [*others._readings.values(), *self._readings.values()]
        files = {stem(reading.path) for reading in readings}
        followed_steps = defaultdict(set)
        for job in related:
            for parent in set(job.depends_on) - files:
                followed_steps[head_name(parent)].add(parent)
        for reading in readings:
            # A broken file may have a last good version: jobs that depend on it are not to blame.
            file = stem(reading.path)
            jobs = reading.jobs or [
                Job(it, reading.path, {}) for it in (file, *followed_steps[file])
            ]
            loader.apply(Reading(reading.path, jobs=jobs), 0)
        loader.settle(0)
        wrong = {}
        for job in related:
            error = loader.errors.get(loader.files[stem(job.path)][0], "")
            problem = error.removeprefix(f"{job.path}:").strip() or loader.conflicts.get(job.name)
            if problem:
                wrong[job] = Finding("error", job.path, problem)
        refused = {job.path for job in wrong}
        self.jobs = [job for job in self.jobs if job.path not in refused]
        self.findings += dict.fromkeys(wrong.values())

    def _add(self, reading: Reading) -> None:
        self._readings[reading.path] = reading
        self.jobs += reading.jobs
        if reading.error:
            self.findings += [Finding("error", reading.path, it) for it in reading.error.problems]
