"""The audit record: who asked for what."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from schedd.store.database import Database

if TYPE_CHECKING:
    from schedd.store.runs import RunStore

# These limits are for each person and action, so that nobody can push out another's entries.
MOST_ENTRIES, MOST_REFUSALS = 10_000, 100
_JOBS_AN_ENTRY, _RUNS_AN_ENTRY = 20, 100  # one that names more counts as several

Outcome = Literal["done", "refused", "failed", "unfinished"]


class Entry(NamedTuple):
    time: float
    actor: str
    account: str  # that the request came from: root, for a person who used sudo
    via: str
    is_offline: bool
    host: str | None  # None for this one
    action: str
    jobs: list[str]
    run: int | None  # by that host's ids
    details: dict[str, Any]
    outcome: Outcome


_COLUMNS = ", ".join(Entry._fields)

# An entry that stands for many enqueues counts their runs in `totals`, under this kind and its id.
# Every enqueue writes to its job's rows there anyway, so the count costs a commit no further page.
_COUNTER = "audit "
_COUNTS = "json_type(details, '$.added') NOTNULL"
_PLUS = "json_set(details, '$.added', coalesce(json_extract(details, '$.added'), 0) + {})"
_NOT_MOVED = (
    "(SELECT coalesce(sum(count), 0) FROM totals"
    f" WHERE job = json_extract(jobs, '$[0]') AND kind = '{_COUNTER}' || audit.id)"
)
_DETAILS = f"iif(host ISNULL AND {_COUNTS}, {_PLUS.format(_NOT_MOVED)}, details)"


def add(database: Database, entry: Entry) -> int:
    """Returns the entry's id."""
    is_refusal = entry.outcome == "refused"
    series = json.dumps([entry.actor, entry.action, is_refusal, *_sender(entry)])
    place = database.value("SELECT max(place) FROM audit WHERE series = ?", series) or 0
    most = MOST_REFUSALS if is_refusal else MOST_ENTRIES
    size = len(entry.jobs) // _JOBS_AN_ENTRY + len(entry.details.get("runs", ())) // _RUNS_AN_ENTRY
    place += min(1 + size, most // 10)
    database.write("DELETE FROM audit WHERE series = ? AND place <= ?", series, place - most)
    row = (json.dumps(it) if isinstance(it, list | dict) else it for it in entry)
    cursor = database.write(
        f"INSERT INTO audit (series, place, {_COLUMNS}) VALUES (?, ?{', ?' * len(entry)})",
        *(series, place, *row),
    )
    return cursor.lastrowid or 0


def _sender(entry: Entry) -> list[str]:
    """What tells apart those who act under one name: a person, their programs, and each webhook."""
    if entry.via == "webhook":
        return [entry.via, *entry.jobs]
    return [entry.via] if entry.via == "client" else []


def newest_counter(database: Database) -> str:
    """The kind in `totals` that counts for the entry that was added last."""
    return f"{_COUNTER}{database.value('SELECT max(id) FROM audit')}"


def move_counts(store: "RunStore", job: str) -> None:
    """Move what `totals` has counted for the job's entries into those."""
    query = "SELECT kind FROM totals WHERE job = ? AND kind GLOB ?"
    kinds = {kind for (kind,) in store.database.rows(query, job, f"{_COUNTER}*")}
    kinds |= {kind for name, kind in store.totals if name == job and kind.startswith(_COUNTER)}
    for kind in kinds:
        store.database.write(
            f"UPDATE audit SET details = {_PLUS.format('?')}"
            f" WHERE id = ? AND jobs = ? AND host ISNULL AND {_COUNTS}",
            *(store.total(job, kind), int(kind.removeprefix(_COUNTER)), json.dumps([job])),
        )
        store.database.write("DELETE FROM totals WHERE job = ? AND kind = ?", job, kind)
        store.totals.pop((job, kind), None)


def remove(database: Database, entry: int) -> None:
    database.write("DELETE FROM audit WHERE id = ?", entry)


def prune(database: Database, before: float) -> Iterator[None]:
    oldest = "SELECT id FROM audit WHERE time < ? LIMIT 1000"
    while database.value(oldest, before):
        database.write(f"DELETE FROM audit WHERE id IN ({oldest})", before)
        yield


def names(database: Database) -> dict[str, bool]:
    """Each job that an entry names, and whether any action on it was carried out."""
    query = "SELECT DISTINCT jobs, outcome = 'done' FROM audit ORDER BY 2"
    return {name: bool(done) for jobs, done in database.rows(query) for name in json.loads(jobs)}


def newest(database: Database, since: float, until: float) -> Iterator[Entry]:
    return _newest(database, "time BETWEEN ? AND ?", since, until)


def about_run(
    database: Database, run: int, flow: int | None, jobs: list[str], since: float, until: float
) -> Iterator[Entry]:
    """The entries that name the run or another of its flow, newest first.

    Those that acted on the whole of one of `jobs`, such as a pause, are included up to `until`.
    """
    is_it = "({0} = ?3 OR ?4 NOTNULL AND (SELECT flow FROM runs WHERE runs.id = {0}) = ?4)"
    has_job = (
        "EXISTS (SELECT 1 FROM json_each(jobs) WHERE value IN (SELECT value FROM json_each(?5)))"
    )
    return _newest(
        database,
        f"""time >= ?1 AND NOT {_COUNTS} AND CASE
            WHEN run NOTNULL THEN host ISNULL AND {is_it.format("audit.run")}
            WHEN json_type(details, '$.runs') NOTNULL THEN host ISNULL AND {has_job} AND EXISTS (
                SELECT 1 FROM json_each(details, '$.runs') WHERE {is_it.format("value")})
            ELSE time <= ?2 AND outcome != 'refused'
                AND action IN ('approve', 'cancel', 'pause', 'resume', 'retry')
                AND iif(jobs = '[]', json_extract(details, '$.all'), {has_job}) END""",
        *(since, until, run, flow, json.dumps(jobs)),
    )


def _newest(database: Database, condition: str, *values: object) -> Iterator[Entry]:
    columns = _COLUMNS.replace("details", _DETAILS)
    query = f"SELECT {columns} FROM audit WHERE {condition} ORDER BY time DESC, id DESC"
    for row in map(Entry._make, database.connection.execute(query, values)):
        yield row._replace(jobs=json.loads(str(row.jobs)), details=json.loads(str(row.details)))
