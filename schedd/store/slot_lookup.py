"""What is on record of a job's slots in a range of time."""

from operator import itemgetter
from typing import NamedTuple

from schedd.lifecycle import FINAL
from schedd.store.database import Database
from schedd.store.flows import slot_succeeded
from schedd.store.schema import HISTORY, NOTABLE, WAITING

# No index is by slot. So only this many of a job's runs are read, and older ones are found among
# those of all jobs that did not succeed.
_LATEST = 12_000
_SLOT = "coalesce(slot, as_of)"
_UNSUCCESSFUL = tuple(state for state in FINAL if state != "succeeded")


class Span(NamedTuple):
    """Every `step`th second from the first to the last."""

    first: int
    last: int
    state: str
    step: int = 1


class Ended(NamedTuple):
    own: list[Span]  # the schedule's own runs, oldest first
    asked_for: list[Span]  # by a backfill or `trigger --slot`


def succeeded(database: Database, job: str, first: int, last: int) -> list[Span]:
    """The ranges of slots that have succeeded."""
    begun = "SELECT max(first) FROM succeeded_slots WHERE job = ?1 AND first <= ?2"
    rows = database.rows(
        "SELECT first, last, 'succeeded', step FROM succeeded_slots"
        f" WHERE job = ?1 AND first BETWEEN ifnull(({begun}), ?2) AND ?3",
        *(job, first, last),
    )
    return [Span(*row) for row in rows]


def ended(database: Database, job: str, first: int, last: int) -> Ended:
    """The ended runs, without the schedule's own successes that `succeeded` covers."""
    of_job = f"job = ?1 AND {HISTORY}"
    query = f"SELECT id FROM runs WHERE {of_job} ORDER BY id DESC LIMIT 1 OFFSET {_LATEST}"
    older = database.value(query, job) or 0
    end = "coalesce(last_slot, slot, as_of)"
    columns = f"id, slot ISNULL, {_SLOT}, {end}"
    within = f"{_SLOT} <= ?3 AND {end} >= ?2"
    rows = database.rows(
        f"SELECT {columns}, state FROM runs INDEXED BY history WHERE {of_job} AND id > ?4"
        f" AND {within} AND (state NOT IN ('succeeded', 'running') OR state = 'succeeded'"
        f"  AND (slot ISNULL OR NOT {slot_succeeded('runs', 'slot')}))",
        *(job, first, last, older),
    )
    if older:
        rows += database.rows(
            f"SELECT {columns}, state FROM runs INDEXED BY notable WHERE state IN {_UNSUCCESSFUL}"
            f" AND {NOTABLE} AND id <= ?4 AND job = ?1 AND {within}",
            *(job, first, last, older),
        )
    # These come last, to take the place of their runs' own successes.
    flows = database.rows(
        f"SELECT {columns}, 'flow_failed' FROM runs WHERE +state = 'succeeded' AND {within} AND id"
        f" IN (SELECT id FROM flows WHERE state IN {_UNSUCCESSFUL} AND is_cleared IN (0, 1)"
        " AND job = ?1)",
        *(job, first, last),
    )
    found = Ended([], [])
    for _, is_asked_for, start, stop, state in sorted(rows + flows, key=itemgetter(0)):
        found[is_asked_for].append(Span(start, stop, state))
    return found


def waiting(database: Database, job: str, first: int, last: int) -> list[Span]:
    rows = database.rows(
        f"SELECT {_SLOT} AS at FROM runs INDEXED BY queue"
        f" WHERE job = ? AND {WAITING} AND lane > 0 AND at BETWEEN ? AND ?",
        *(job, first, last),
    )
    return [Span(at, at, "waiting") for (at,) in rows]


def going_flows(database: Database, job: str) -> list[tuple[int, int]]:
    """The id and the slot of each open flow that began with the job."""
    query = "SELECT id, slot FROM flows WHERE state = 'running' AND job = ? AND slot"
    return database.rows(query, job)
