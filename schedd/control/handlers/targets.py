"""The runs and jobs that a request names, and who may see them."""

from collections.abc import Iterable
from typing import Annotated

from schedd.control.access import Access
from schedd.control.operation import Caller, Context
from schedd.control.parameters import About
from schedd.errors import InvalidRequest, NotFound
from schedd.model import RunRecord
from schedd.store import lookup
from schedd.text import is_utf8

MOST_RUNS = 5000  # that one request names

RunId = Annotated[int, About(minimum=1)]
RunIds = Annotated[list[int], About(items={"type": "integer"}, maxItems=MOST_RUNS)]


def find_run(context: Context, run: int) -> RunRecord:
    if (record := context.store.get(run)) is None:
        raise NotFound(f"There is no run {run}. `schedd history` lists the runs.")
    return record


def flow_named(context: Context, caller: Caller, name: str | None) -> int | None:
    """The flow with this SCHEDD_FLOW_ID in a cluster, if it is the caller's."""
    named = context.store.flows.select("ref = ?", name) if name else []
    return named[0].id if named and caller.rights.controls(named[0].job) else None


def own_runs(
    context: Context, caller: Caller, verb: str, runs: list[int], *other_targets: object
) -> list[int]:
    """Check the argument `runs`, and sort it. It is refused whole if one is not the caller's."""
    if any(other_targets):
        raise InvalidRequest('"runs" does not go with another choice of runs or jobs.')
    if not (rights := caller.rights).controls_all:
        jobs = lookup.jobs_of(context.store.database, runs)
        for run in runs:
            if run not in jobs or not rights.controls(jobs[run]):
                raise rights.refusal(Access.OPERATOR, f"use {verb} on run {run}")
    return sorted(set(runs))


def required(job: str | None) -> str:
    if job is None:
        raise InvalidRequest('"job" is missing.')
    return job


def several(jobs: list[str]) -> list[str]:
    """The argument `jobs`, which has exact names: a command expands its patterns first."""
    if not all(type(name) is str and is_utf8(name) for name in jobs):
        raise InvalidRequest('"jobs" must be a list of names.')
    return list(dict.fromkeys(jobs))


def jobs_with_runs(context: Context, job: str | None, every: bool, names: list[str]) -> list[str]:
    """All of `names`, or the one job. Runs outlast a job's file, so it need not have one."""
    if every:
        return names
    name = required(job)
    if name not in names:
        context.require_job(name)
    return [name]


def may_see(caller: Caller, runs: Iterable[tuple[str, int | None]]) -> bool:
    """Whether the caller may see all of these runs, each given as its job and its `owner`."""
    rights = caller.rights
    return rights.sees_all or all(owner == caller.uid or job in rights.jobs for job, owner in runs)
