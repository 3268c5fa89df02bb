"""Which job files an import adds, and which timers a switch would turn off.

A comment in each file names its timer, with a digest of what the two units said.
"""

import re
from dataclasses import dataclass, field

from schedd.config.folder import scan
from schedd.config.job_kinds import ON_CALENDAR
from schedd.config.settings import load_settings
from schedd.config.write import NewJobFile
from schedd.errors import ScheddError
from schedd.instance import Instance
from schedd.switch import drafts, jobfile
from schedd.switch.moves import Move, Record
from schedd.systemd import installed, jobs, sources, times
from schedd.systemd.cron import CronFallbacks
from schedd.systemd.installed import Original, Timers
from schedd.systemd.sources import Pair, Source
from schedd.systemd.units import LeftOut

MARK = re.compile(r"^# import-timers (\S+) (\w+):", re.MULTILINE)


@dataclass
class Outcome:
    """What the import does with one timer."""

    timer: str
    job: str | None = None
    draft: NewJobFile | None = None  # None if the job is there already
    unmatched: list[str] = field(default_factory=list)  # why the job starts the service
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    move: Move | None = None  # if this host's systemd has the timer, and it is not switched yet
    is_free: bool = False  # nothing else on this host does its work


class Plan:
    def __init__(self, instance: Instance, timers: Timers, *, switching: bool) -> None:
        self.outcomes: list[Outcome] = []
        self._instance, self._timers, self._switching = instance, timers, switching
        self._systemd = timers.systemd
        self._settings = load_settings(instance)
        listing = scan(instance.jobs)
        self._names = {*listing.files, *listing.clashes}
        texts = dict(jobfile.texts(listing.files))
        marks = ((name, MARK.search(text)) for name, text in texts.items())
        self._earlier = {mark[1]: (name, mark[2]) for name, mark in marks if mark}
        self._cron = CronFallbacks({listing.files[name]: text for name, text in texts.items()})

    def add(self, source: Source) -> None:
        outcome = Outcome(source.name)
        try:
            if source.name.endswith("@.timer"):
                raise LeftOut("it is a template: name each instance that you want")
            is_one_of_hosts = source.folder is None and not source.is_named
            if is_one_of_hosts and source.name not in (*self._systemd.timers, *self._earlier):
                raise LeftOut("it is neither active nor enabled")
            pair = sources.read(source, self._systemd)
            outcome.timer = pair.timer.name
            if any(outcome.timer == other.timer for other in self.outcomes):
                return
            self._plan(outcome, source, pair)
        except ScheddError as error:
            cause = drafts.cause_of(error)
            if isinstance(error, LeftOut) and not source.is_named:
                outcome.warnings.append(f"left out: {cause}")
            else:
                outcome.error = cause
        self.outcomes.append(outcome)

    def _plan(self, outcome: Outcome, source: Source, pair: Pair) -> None:
        name, systemd = pair.timer.name, self._systemd
        table, notes, outcome.unmatched = jobs.translate(*pair, systemd, self._settings)
        is_installed = source.folder is None or sources.hosts_own(systemd, name)
        is_switched = is_installed and self._timers.is_off(name)
        obstacles = list(self._cron.obstacles(pair, systemd_is_running=systemd.is_running))
        is_copy = source.folder and is_installed
        if is_copy and sources.read(Source(name), systemd).content != pair.content:
            obstacles.append(f"this host has a {name} of its own, which differs from this one")
        if is_switched and not self._is_in_record(name):
            obstacles.append(f"another instance has switched it: see {installed.drop_in(name)}")

        if name in self._earlier:
            outcome.job, digest = self._earlier[name]
            if digest != jobfile.digest(pair.content):
                obstacles.append(
                    f'its units have changed since "{outcome.job}" was imported. To import them '
                    "again, remove that job"
                )
        else:
            if outcome.unmatched:
                notes += self._starter_warnings(pair)
            notes += drafts.user_warnings(table.get("user"))
            notes += drafts.defaults_warnings(table, self._settings)
            is_held = bool(is_installed or obstacles)
            self._draft(outcome, pair, table, notes, is_held=is_held)
            outcome.warnings += notes

        if obstacles and self._switching:
            outcome.error = f"not switched: {'; '.join(obstacles)}"
        elif obstacles:
            outcome.warnings += obstacles
        elif is_installed and not is_switched:
            outcome.move = self._move(outcome.job or "", pair, table)
        else:
            outcome.is_free = True

    def _is_in_record(self, timer: str) -> bool:
        moves = Record(self._instance, self._timers.name).moves.values()
        return any(move.location == timer for move in moves)

    def _starter_warnings(self, pair: Pair) -> list[str]:
        name = pair.service.name
        own = sources.hosts_own(self._systemd, name)
        if own and own.content != pair.service.content:
            raise ScheddError(f"the job would have to start {name}, and this host's is another one")
        if not self._systemd.is_running:
            return [f"systemd is not running here, and runs will fail until it can start {name}"]
        return [] if own else [f"this host has no {name}, and runs will fail until it is installed"]

    def _draft(
        self,
        outcome: Outcome,
        pair: Pair,
        table: dict[str, object],
        notes: list[str],
        *,
        is_held: bool,
    ) -> None:
        stem = pair.timer.name.removesuffix(".timer").replace(":", "-")
        names = (name for name in (stem, f"{stem}-timer") if name not in self._names)
        if not (name := next(names, None)):
            raise ScheddError(f'there are jobs named "{stem}" and "{stem}-timer" already')
        remarks = [starting_remark(outcome.unmatched)] * bool(outcome.unmatched) + notes
        mark = f"import-timers {pair.timer.name} {jobfile.digest(pair.content)}"
        outcome.draft = drafts.imported_job(
            self._instance, name, table, self._settings, mark=mark, remarks=remarks, is_held=is_held
        )
        outcome.job = name
        self._names.add(name)

    def _move(self, job: str, pair: Pair, table: dict[str, object]) -> Move:
        timer, service = pair
        keys = {setting.key for setting in timer.take(times.TRIGGERS)}
        before = Original(
            service.name,
            [*timer.paths, *service.paths],
            installed.own_links(timer.name),
            self._systemd.is_active(timer.name),
            timer.is_on("Persistent"),
            counts_from_boot=bool(keys & {"OnBootSec", "OnStartupSec", "OnActiveSec"}),
            counts_from_run=bool(keys & {"OnUnitActiveSec", "OnUnitInactiveSec"}),
        )
        events = table["on_calendar"] or []
        events = events if isinstance(events, list) else [events]
        schedule = {"schedule": [f"{ON_CALENDAR}{event}" for event in events]}
        return Move(job, timer.paths[0], timer.name, before.key, schedule)


def starting_remark(unmatched: list[str]) -> str:
    return f"the job starts the service, since only systemd has {', '.join(unmatched)}"
