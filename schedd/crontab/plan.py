"""Which job files an import adds.

A comment in each file marks the entry that it came from. So the entry is known again after its
job is edited or renamed, and whether the crontab is read from its file or from a pipe.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from schedd.config.folder import MAX_JOBS, scan
from schedd.config.problems import ConfigError
from schedd.config.settings import load_settings
from schedd.config.tomlfile import read_text
from schedd.config.write import Draft, draft_job
from schedd.crontab import jobs
from schedd.crontab.lines import Entry, Mistake, read_lines
from schedd.crontab.naming import Names
from schedd.crontab.sources import STDIN, Source
from schedd.errors import ScheddError
from schedd.instance import Instance

_MARK = re.compile(r"^# import-crontab (\w+)-(\w+)-(\w+)", re.MULTILINE)


class Mark(NamedTuple):
    source: str
    entry: str
    variables: str


class Outcome(NamedTuple):
    source: Source
    line: int
    job: str | None = None
    draft: Draft | None = None  # None if the job is there already
    error: str | None = None


class Plan:
    def __init__(self, instance: Instance, is_debian: bool) -> None:
        self.outcomes: list[Outcome] = []
        self.warnings: dict[str, str] = {}  # text -> where it first applied
        self._folder, self._is_debian = instance.jobs, is_debian
        self._settings = load_settings(instance)
        self._inherited = jobs.host_variables()
        listing = scan(instance.jobs)
        self._room = MAX_JOBS - len(listing.files)
        self._names = Names([*listing.files, *listing.clashes])
        # Earlier imports, until an entry claims them: (entry, variables) -> job -> source.
        self._earlier: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for name, mark in _marks(listing.files):
            self._earlier[mark[1:]][name] = mark.source
        self._cautioned: set[tuple[str, str]] = set()

    def add(self, sources: list[Source]) -> None:
        lines = [
            (source, line, _mark(source, line) if isinstance(line, Entry) else None)
            for source in sources
            for line in self._read(source)
        ]
        known = [mark and self._claim(mark) for _, _, mark in lines]
        unclaimed = {
            (origin, entry): name
            for (entry, _), names in self._earlier.items()
            for name, origin in names.items()
        }
        for (source, line, mark), name in zip(lines, known, strict=True):
            if isinstance(line, Mistake):
                outcome = Outcome(source, line.line, error=line.cause)
            elif name:
                outcome = Outcome(source, line.line, name)
            elif mark and (old := unclaimed.pop(mark[:2], None)):
                cause = f'it was imported as "{old}" with other variables. Edit or remove that job'
                outcome = Outcome(source, line.line, error=cause)
            else:
                outcome = self._new(source, line)
            self.outcomes.append(outcome)
        paths = {_digest(source[:2]): source.path for source in sources if source.path != STDIN}
        for (origin, _), name in unclaimed.items():
            if origin in paths:
                text = f'"{name}" came from an entry that has changed or gone, and it still runs'
                self.warnings[text] = paths[origin]

    def _read(self, source: Source) -> Sequence[Entry | Mistake]:
        lines = list(read_lines(source, self._is_debian))
        entries = [line for line in lines if isinstance(line, Entry)]
        if not lines:
            self.warnings[f"{source.path} has no entries"] = "nothing to import"
        if source.user and entries and all(map(jobs.starts_with_user, entries)):
            cause = "each command starts with the name of a user: add --system-format"
            return [Mistake(entries[0].line, cause)]
        return lines

    def _claim(self, mark: Mark) -> str | None:
        """Cron runs an entry that is there twice, twice: so one job answers for one entry."""
        if not (names := self._earlier.get(mark[1:])):
            return None
        name = next(iter(names))
        del names[name]
        return name

    def _new(self, source: Source, entry: Entry) -> Outcome:
        mark = _mark(source, entry)
        try:
            if self._room <= 0:
                raise ScheddError(f"there would be more than {MAX_JOBS:,} jobs")
            table = jobs.table_for(entry, self._inherited, self._settings)
            name = self._names.new(entry.command)
            comment = f"import-crontab {'-'.join(mark)}: keep this line, or it is imported again"
            draft = draft_job(name, f"{self._folder}/{name}.toml", table, self._settings, comment)
        except ScheddError as error:
            cause = "; ".join(error.problems) if isinstance(error, ConfigError) else str(error)
            return Outcome(source, entry.line, error=cause)
        self._room -= 1
        if entry.schedule == "@reboot":
            text = "@reboot jobs run again if schedd is yet to start for the first time since boot"
            self.warnings.setdefault(text, f"{source.path}, line {entry.line}")
        if (entry.user, mark.variables) not in self._cautioned:
            self._cautioned.add((entry.user, mark.variables))
            for text in jobs.cautions(entry, table, self._settings, self._is_debian):
                self.warnings.setdefault(text, f"{source.path}, line {entry.line}")
        return Outcome(source, entry.line, name, draft)


def _mark(source: Source, entry: Entry) -> Mark:
    schedule = re.sub(r"\b0+(?=\d)", "", entry.schedule.lower())
    what = schedule, entry.user, entry.command, entry.stdin
    return Mark(_digest(source[:2]), _digest(what), _digest(entry.variables))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _marks(files: dict[str, str]) -> Iterator[tuple[str, Mark]]:
    for name, path in files.items():
        with suppress(ConfigError):
            if match := _MARK.search(read_text(path, check_trust=False)):
                yield name, Mark(*match.groups())
