"""A consistent view of an instance: its database, and whether a daemon keeps that current."""

import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from schedd.control.access import Access
from schedd.control.connection import Connection
from schedd.control.reports.registry import viewer
from schedd.control.reports.unstored import Unstored
from schedd.errors import DaemonDown, PermissionDenied, ScheddError
from schedd.instance import Instance
from schedd.lifecycle import ACTIVE, FINAL
from schedd.model import (
    ALWAYS,
    DELIVERIES,
    ONE_OFF,
    AttemptRecord,
    Drain,
    Flow,
    JobState,
    Period,
    RunRecord,
    Step,
)
from schedd.store import flow_lookup, lookup, reader
from schedd.store.database import Database, explain
from schedd.system.files import can_read
from schedd.text import is_utf8, iso

if TYPE_CHECKING:
    from schedd.control.rights import Rights
    from schedd.store.restricted import RestrictedDatabase

Report = dict[str, Any]

STATES = ("waiting", "running", *FINAL)
BUILT_IN = (*DELIVERIES, ONE_OFF)
LARGEST = 2**63 - 1  # of SQLite's integers
_PATIENCE = 5.0
_FAULT = "The daemon has a fault, which only readers and admins are shown."

# Set by a server that has just called `ask_daemon`, so that its reports need not ask again.
known_daemon: ContextVar[Report | None] = ContextVar("known_daemon", default=None)


class JobFacts(NamedTuple):
    state: JobState
    has_file: bool
    is_enabled: bool


class View:
    """One read transaction, with what the journals add to it while no daemon runs."""

    def __init__(self, instance: Instance, database: Database, daemon: Report) -> None:
        self.instance, self.database, self.daemon = instance, database, daemon
        self.now = time.time()
        self.rights = viewer.get()
        # Set if only their jobs are in `database`.
        self.operator = self.rights if self.rights and not self.rights.sees_all else None
        if self.rights:
            from schedd.config.problems import hide_urls

            self.daemon = hide_urls(_without_jobs(daemon, self.rights) if self.operator else daemon)
        self.is_current = daemon["state"] in ("running", "starting")
        # The runs that the database says a runner has, each in the state that it is really in.
        # With no daemon, the runs of files of steps that this has a bearing on are here too.
        self.active = lookup.active(database)
        self.unstored = Unstored({}, {}, {}, {}, {})
        self._file_faults: list[str] | None = None  # once all files have been followed
        self._job_facts: dict[str, JobFacts] = {}
        if not self.is_current:
            self._recover()

    def _recover(self) -> None:
        """Apply the journals. All jobs count even for an operator, whose own may follow others."""
        with self.whole_database():
            active, watched = lookup.active(self.database), reader.watched(self.database)
            if active or watched:
                from schedd.control.reports.recovered import recover

                recovered = recover(self.instance, self.database, active, watched, self.now)
                self.active, self.unstored = recovered
        if self.operator:
            from schedd.store.concealing import in_run

            sees = self.operator.sees
            self.active = [in_run(run, sees) for run in self.active if sees(run.job)]
            self.unstored = self.unstored.part(sees, {it.id for it in self.active})

    def whole_database(self) -> AbstractContextManager[None]:
        if not self.operator:
            return nullcontext()
        return cast("RestrictedDatabase", self.database).unrestricted()

    @cached_property
    def host(self) -> str:
        return reader.host_name(self.database)

    @cached_property
    def drain(self) -> Drain | None:
        """The drain that is in force."""
        drain = Drain(*self.database.fact("drain", ()))
        return drain if drain.is_on and self.now < drain.ends else None

    @property
    def with_process(self) -> list[RunRecord]:
        """The runs that have a process or are about to. Deliveries are left out."""
        going = (run for run in self.active if run.state in ACTIVE and run.runner)
        return [run for run in going if run.job not in DELIVERIES]

    @cached_property
    def running(self) -> Counter[str]:
        counts = Counter(lookup.count_running_groups(self.database) if self._has_flows else ())
        for run in self.active:
            counts[run.job] += (run.state == "running") - (run.id in self._recovered_groups)
        return +counts

    @cached_property
    def waiting(self) -> Counter[str]:
        counts = Counter(reader.open_runs(self.database))
        counts.subtract(self.running)
        counts.subtract(run.job for run in self.active if lookup.is_armed(run))
        return +counts

    @cached_property
    def approvals(self) -> list[flow_lookup.Approvals]:
        return flow_lookup.approvals(self.database, self.waiting) if self._has_flows else []

    @cached_property
    def held_back(self) -> dict[str, str]:
        """The jobs whose last run was held back, and the steps of those, each with the reason."""
        found = reader.held_back(self.database) | self.unstored.held_back
        found = {name: reason for name, reason in found.items() if not self._has_later_run(name)}
        files = self.steps_of_files if found else {}
        return found | {it: found[name] for name in files.keys() & found for it in files[name]}

    def _has_later_run(self, name: str) -> bool:
        """Whether a flow has since given the job a run, which has yet to end."""
        runs = self.going(name, 1) if self.running[name] else []
        if self.waiting[name] and (waiting := lookup.first_waiting(self.database, name)):
            runs.append(waiting)
        return any(run.trigger != "backfill" and run.state not in FINAL for run in runs)

    @cached_property
    def steps_of_files(self) -> dict[str, list[str]]:
        return reader.steps_of_files(self.database)

    @cached_property
    def _has_flows(self) -> bool:
        return flow_lookup.any_open(self.database)

    @cached_property
    def _recovered_groups(self) -> set[int]:
        """Those of `active` that are runs of files of steps."""
        stored = [] if self.is_current else lookup.by_ids(self.database, self._by_id)
        return {run.id for run in stored if lookup.is_running_group(run)}

    @cached_property
    def _by_id(self) -> dict[int, RunRecord]:
        return {run.id: run for run in self.active}

    def choose(self, only: str | None = None, match: str = "") -> reader.Choice:
        return reader.Choice(only, match, self.held_back if only else ())

    def going(
        self, job: str | None, limit: int, before: int = LARGEST, period: Period = ALWAYS
    ) -> list[RunRecord]:
        """`active`, and the newest `limit` runs of files of steps that are running."""
        runs = [run for run in self.active if job in (None, run.job) and run.id < before]
        runs = lookup.within(self.database, runs, period)
        if self._has_flows and (job is None or self.running[job]):
            most = bounded(limit + len(self._recovered_groups))
            groups = lookup.running_groups(self.database, job, before, most, period)
            runs += [run for run in groups if run.id not in self._by_id][:limit]
        return runs

    def flow(self, number: int | None) -> Flow | None:
        if number is None:
            return None
        flow = self.unstored.flows.get(number) or flow_lookup.by_id(self.database, number)
        if flow and self.operator and not all(map(self.operator.sees, flow.nodes)):
            from schedd.control.reports.own_flows import own_part

            steps = self.unstored.steps.get(number) or flow_lookup.steps(self.database, number)
            return own_part(flow, steps, self.operator.sees)[0]
        return flow

    def steps(self, flow: Flow) -> dict[str, Step]:
        """Every step of the flow, in the order of its plan."""
        found = self.unstored.steps.get(flow.id) or flow_lookup.steps(self.database, flow.id)
        decided = {step.job: step for step in found}
        return {name: decided.get(name) or Step(flow.id, name) for name in flow.nodes}

    def current(self, run: RunRecord) -> RunRecord:
        """The run as it really is, which differs from its row if it has ended with no daemon."""
        if run.state not in ACTIVE or self.is_current:
            return run
        return self._by_id.get(run.id, run)

    def attempts(self, runs: list[RunRecord]) -> dict[int, list[AttemptRecord]]:
        """For each of the runs that has any, the attempts that did not succeed."""
        found = lookup.attempts(self.database, runs)
        for run, attempts in self.unstored.attempts.items():
            found[run] = found.get(run, []) + attempts
        return found

    def job_facts(self, name: str) -> JobFacts:
        if name not in self._job_facts:
            row, state = reader.job(self.database, name), reader.job_state(self.database, name)
            is_enabled = not reader.is_disabled(self.database, name)
            has_file = bool(row and row.keys)
            self._job_facts[name] = JobFacts(state or JobState(name, 0.0), has_file, is_enabled)
        return self._job_facts[name]

    def follow_files(self, name: str | None = None) -> list[str]:
        """See the job files as the next daemon will. Returns the faults that are of no one job."""
        if self.is_current:
            error = self.database.fact("settings_error")
            return [_FAULT if self.operator else error] if error else []
        from schedd.control.reports.unread_files import read_files

        if (faults := self._file_faults) is None:
            with self.whole_database():
                faults = read_files(self.instance, self.database, name)
            self._file_faults = faults if name is None else None
        return [_FAULT] * bool(faults) if self.operator else faults

    def require_right(self, name: str) -> None:
        if self.operator and not self.operator.sees(name):
            raise self.operator.refusal(Access.VIEWER, "see", name)

    def require(self, name: str) -> None:
        """Raise unless the viewer may see the job, and it has a file, once had one, or has runs."""
        self.require_right(name)
        if name in BUILT_IN or (
            is_utf8(name)
            and (
                reader.job_state(self.database, name)
                or reader.job(self.database, name)
                or reader.totals(self.database, name)
            )
        ):
            return
        from schedd.config.search import files_defining, no_such_job

        if not files_defining(self.instance, name):
            raise no_such_job(self.instance, name)


@contextmanager
def open_view(instance: Instance, *, ask: bool = True) -> Iterator[View]:
    """Open a view. It waits a few seconds for a frozen daemon, whose database may be behind.

    A report that shows no state of a job or a run can spare that wait with `ask=False`.
    """
    if not can_read(instance.database):
        raise PermissionDenied(
            f"You (uid {os.geteuid()}) may not read the state of {instance.label}. Run this as "
            "the daemon's user, with sudo if that is root."
        )
    daemon, rights = known_daemon.get() or ask_daemon(instance, ask), viewer.get()
    try:
        with closing(_open(instance, rights)) as database:
            # Temporary tables hold job definitions, which must not spill into /tmp.
            database.connection.executescript("PRAGMA temp_store = MEMORY; BEGIN")
            yield View(instance, database, daemon)
    except sqlite3.Error as error:
        raise explain(error, instance.database) from None


def _open(instance: Instance, rights: "Rights | None") -> Database:
    if rights is None or rights.sees_all:
        return Database(instance.database, writer=False)
    from schedd.store.restricted import RestrictedDatabase

    return RestrictedDatabase(instance.database, rights.jobs)


def _without_jobs(daemon: Report, rights: "Rights") -> Report:
    """The daemon's own report, less all that may tell of others' jobs."""
    shown = daemon | {"faults": [_FAULT] * bool(daemon["faults"])}
    if cluster := daemon.get("cluster"):
        differing = [*filter(rights.sees, cluster["differing"])]
        shown["cluster"] = cluster | {"differing": differing, "warnings": []}
    return shown


def ask_daemon(instance: Instance, ask: bool = True) -> Report:
    """The daemon's state. Without `ask`, a daemon whose socket connects counts as running."""
    daemon: Report = {"state": "down", "pid": None, "version": None, "since": None, "faults": []}
    try:
        connection = Connection(instance, _PATIENCE)
    except DaemonDown:
        return daemon
    except BlockingIOError:  # its backlog is full of calls that it has not taken
        return daemon | {"state": "unresponsive"}
    with connection:
        try:
            reply = connection.request("status") if ask else {"ready": True, "since": None}
        except DaemonDown:
            return daemon | {"state": "unresponsive"}
        except ScheddError as error:
            return daemon | {"state": "stalled", "faults": [str(error)]}
    state = "running" if reply.pop("ready") else "starting"
    return daemon | dict(reply) | {"state": state, "since": moment(reply["since"])}


def moment(instant: float | None) -> str | None:
    """An instant in ISO 8601, or None for None."""
    return None if instant is None else iso(instant)


def bounded(number: int) -> int:
    """The nearest number from 0 to SQLite's largest integer."""
    return max(0, min(number, LARGEST))
