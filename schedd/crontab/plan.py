"""Which job files an import adds.

A comment in each file marks the entry that it came from. So the entry is known again after its
job is edited or renamed, and whether the crontab is read from its file or from a pipe.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from schedd.config.folder import MAX_JOBS, scan
from schedd.config.settings import load_settings
from schedd.config.write import NewJobFile
from schedd.crontab import jobs
from schedd.crontab.host import Cron
from schedd.crontab.installed import Crontabs, Matcher, Original
from schedd.crontab.lines import Entry, Mistake, read_lines
from schedd.crontab.naming import Names
from schedd.crontab.sources import STDIN, Source
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.switch import drafts, jobfile
from schedd.switch.jobfile import digest
from schedd.switch.moves import Move
from schedd.system.scope import SYSTEMD_MARK

_MARK = re.compile(r"^# import-crontab (\w+)-(\w+)-(\w+)", re.MULTILINE)


class Mark(NamedTuple):
    """The three digests in an imported job's comment."""

    source: str
    entry: str
    variables: str


class Outcome(NamedTuple):
    """What the import does with one line."""

    source: Source
    line: int
    job: str | None = None
    draft: NewJobFile | None = None  # None if the job is there already
    error: str | None = None
    move: Move | None = None  # if cron still runs the entry
    is_free: bool = False  # cron has neither the entry nor one with its command


class Plan:
    def __init__(self, instance: Instance, cron: Cron) -> None:
        self.outcomes: list[Outcome] = []
        self.warnings: dict[str, str] = {}  # text -> where it first applied
        self._instance, self._is_debian = instance, cron.is_debian
        self._settings = load_settings(instance)
        self._inherited = cron.variables
        listing = scan(instance.jobs)
        self._capacity = MAX_JOBS - len(listing.files)
        self._names = Names([*listing.files, *listing.clashes])
        # Earlier imports, until an entry claims them: (entry, variables) -> job -> source.
        self._earlier: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        self._moves: dict[str, str] = {}  # job -> the switch that turned it on
        for name, text in jobfile.texts(listing.files):
            if match := _MARK.search(text):
                self._earlier[match[2], match[3]][name] = match[1]
            if move := jobfile.move_of(text):
                self._moves[name] = move
        self._warned_of: set[tuple[str, str]] = set()

    def add(self, sources: list[Source], *, switching: bool = False) -> None:
        """Plan an outcome for each entry, and warn of earlier imports whose entry has gone."""
        lines = [(source, line) for source in sources for line in self._read(source)]
        entries = [(source, line) for source, line in lines if isinstance(line, Entry)]
        matcher = Matcher(Crontabs(self._is_debian), sources, switching)
        originals = matcher.match(entries)
        known = [
            None if entry.move else self._claim(_mark(source, entry), original, matcher.turned_off)
            for (source, entry), original in zip(entries, originals, strict=True)
        ]
        found = zip(known, originals, strict=True)
        unclaimed: dict[tuple[str, str], list[str]] = defaultdict(list)
        for (entry, _), names in self._earlier.items():
            for name, origin in names.items():
                unclaimed[origin, entry].append(name)
        for source, line in lines:
            if isinstance(line, Mistake):
                self.outcomes.append(Outcome(source, line.line, error=line.cause))
                continue
            job, original = next(found)
            others = [] if job else unclaimed[_mark(source, line)[:2]]
            if line.move:
                outcome = Outcome(source, line.line, others.pop() if others else None)
            elif job:
                outcome = Outcome(source, line.line, job)
            elif others:
                cause = f'it was imported as "{others.pop()}" with other variables'
                outcome = Outcome(source, line.line, error=f"{cause}. Edit or remove that job")
            else:
                outcome = self._new(source, line, is_held=original is not None)
            if outcome.job and original:
                outcome = _with_move(outcome, outcome.job, original)
            elif outcome.job and not line.move and (like := matcher.similar(line)):
                text = f"cron also runs this command, in {like.location}, line {like.entry.line}"
                self.warnings.setdefault(text, f"{source.path}, line {line.line}")
            elif not line.move:
                outcome = outcome._replace(is_free=True)
            self.outcomes.append(outcome)
        paths = {digest(source[:2]): source.path for source in sources if source.path != STDIN}
        for (origin, _), left in unclaimed.items():
            for name in left if origin in paths else ():
                text = f'"{name}" came from an entry that has changed or gone: edit or remove it'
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

    def _claim(
        self, mark: Mark, original: Original | None, turned_off: dict[str, str]
    ) -> str | None:
        """Return the job that an earlier import made of this entry, if there is one.

        Each job is returned only once, since cron runs both of two identical entries.
        """
        names = self._earlier.get(mark[1:], {})
        locations = {name: turned_off.get(self._moves.get(name, "")) for name in names}
        free = [name for name, location in locations.items() if location is None]
        # A job that was switched also matches a copy of its entry, and one that was typed again.
        switched = [it for it in names if not original or locations[it] == original.location]
        if name := next(iter(free + switched), None):
            del names[name]
        return name

    def _new(self, source: Source, entry: Entry, is_held: bool) -> Outcome:
        mark = _mark(source, entry)
        try:
            if self._capacity <= 0:
                raise ScheddError(f"there would be more than {MAX_JOBS:,} jobs")
            table = jobs.table_for(entry, self._inherited, self._settings)
            name = self._names.new(entry.command)
            comment = f"import-crontab {'-'.join(mark)}"
            draft = drafts.imported_job(
                self._instance, name, table, self._settings, mark=comment, is_held=is_held
            )
        except ScheddError as error:
            return Outcome(source, entry.line, error=drafts.cause_of(error))
        self._capacity -= 1
        if entry.stdin is not None:
            text = f'the command of "{name}" ends at a %, and the rest is its input, as under cron'
            self.warnings[text] = f"{source.path}, line {entry.line}"
        if SYSTEMD_MARK in entry.command and os.path.isdir(SYSTEMD_MARK):
            text = f'"{name}" may leave its work to a timer while systemd runs: see import-timers'
            self.warnings[text] = f"{source.path}, line {entry.line}"
        if (entry.user, mark.variables) not in self._warned_of:
            self._warned_of.add((entry.user, mark.variables))
            for text in jobs.warnings(entry, table, self._settings, self._is_debian):
                self.warnings.setdefault(text, f"{source.path}, line {entry.line}")
        return Outcome(source, entry.line, name, draft)


def _with_move(outcome: Outcome, job: str, original: Original) -> Outcome:
    try:
        times = jobs.times_of(original.entry)
    except (ScheddError, ValueError) as error:
        return outcome._replace(error=f"{original.location}: {error}")
    return outcome._replace(
        move=Move(job, outcome.source.path, original.location, original.key, times)
    )


def _mark(source: Source, entry: Entry) -> Mark:
    return Mark(digest(source[:2]), entry.identity, digest(entry.variables))
