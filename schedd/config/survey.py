"""Read many files as the daemon would, and say all that is wrong with them."""

import contextlib
import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from schedd.config.folder import scan
from schedd.config.job import Job
from schedd.config.load import load_job
from schedd.config.problems import ConfigError
from schedd.config.relations import relation_problems
from schedd.config.settings import Settings
from schedd.config.trust import TrustCache
from schedd.instance import Instance


class Finding(NamedTuple):
    level: Literal["error", "warning"]
    file: str
    message: str


class Survey:
    def __init__(self, instance: Instance, settings: Settings) -> None:
        self.instance = instance
        self.settings = settings
        self.jobs: dict[str, Job] = {}  # by path; only those with no error
        self.findings: list[Finding] = []
        self._broken: dict[str, str] = {}  # job -> path
        self._folders: set[str] = set()  # those that were read whole
        self._trust: TrustCache = {}

    def add_folder(self, folder: str) -> None:
        listing = scan(folder)
        self._folders.add(folder)
        for path in listing.files.values():
            self.add_file(path)
        for name, problem in listing.clashes.items():
            self._refuse(f"{folder}/{name}.toml", [problem])
        for entry in listing.ignored:
            is_folder = os.path.isdir(path := f"{folder}/{entry}")
            why = "subfolders are not read" if is_folder else "a job file's name ends in .toml"
            self.findings.append(Finding("warning", path, f"ignored: {why}"))

    def add_file(self, path: str) -> None:
        # A draft elsewhere is judged by its content: its permissions change when it is installed.
        installed = os.path.dirname(path) == str(self.instance.jobs)
        try:
            self.jobs[path] = load_job(
                path, self.settings, check_trust=installed, cache=self._trust
            )
        except ConfigError as error:
            self._refuse(path, error.problems)

    def check_relations(self) -> None:
        """Judge depends_on and spread among these jobs, their neighbours and the instance's."""
        related = [job for job in self.jobs.values() if job.depends_on or job.spread]
        if not related:
            return
        others = Survey(self.instance, self.settings)
        folders = {os.path.dirname(job.path) for job in related} - {str(self.instance.jobs)}
        for folder in (str(self.instance.jobs), *sorted(folders)):
            if folder not in self._folders:
                with contextlib.suppress(OSError):
                    others.add_folder(folder)
        problems = relation_problems(others._by_name() | self._by_name())
        for job in related:
            if job.name in problems:
                del self.jobs[job.path]
                self._refuse(job.path, [problems[job.name]])

    def _by_name(self) -> dict[str, Job]:
        """A broken job still exists: those that depend on it are not to blame."""
        broken = {name: Job(name, path, {}) for name, path in self._broken.items()}
        return broken | {job.name: job for job in self.jobs.values()}

    def _refuse(self, path: str, problems: Sequence[str]) -> None:
        self._broken[os.path.splitext(os.path.basename(path))[0]] = path
        self.findings += [Finding("error", path, problem) for problem in problems]
