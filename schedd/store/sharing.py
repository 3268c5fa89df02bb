"""The runs and flows that this host has published to a cluster, or copied from it."""

import json
import math
from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from schedd.lifecycle import FINAL
from schedd.model import Batch, Flow, Item, RunRecord, Step
from schedd.store import outbox
from schedd.store.database import Database
from schedd.store.flows import IS_COPY
from schedd.store.runs import RUNS_ELSEWHERE, RunStore
from schedd.store.schema import HISTORY, WAITING

_RUNS_A_MESSAGE = 2000
_CLAIMANTS = 50  # a job
_MOST_RESENT, _MOST_SEARCHED = 1000, 100_000


def publishable(store: RunStore, job: str) -> Batch:
    """Enqueued runs that wait here and not in the cluster's queue, and whether there are more."""
    is_retried = "SELECT generation FROM flows WHERE flows.id = runs.flow"
    condition = f"trigger = 'enqueue' AND (+flow ISNULL OR NOT ifnull(({is_retried}), 0))"
    return _batch(store, job, f"in_cluster = 0 AND due < ? AND {condition}", math.inf)


def is_queued(run: RunRecord, flow: Flow | None) -> bool:
    """Whether the run is from the cluster's queue. A flow's retry stays with the flow."""
    return bool(run.ref) and run.trigger == "enqueue" and not (flow and flow.generation)


def refused(store: RunStore, job: str) -> Batch:
    """The runs that the cluster's queue has refused for lack of memory."""
    return _batch(store, job, "in_cluster = 1 AND +ref IS NULL")


def pending_retries(store: RunStore, job: str) -> Batch:
    """The retries that the cluster has not been asked for yet."""
    return _batch(store, job, "in_cluster = 0 AND due = ? AND reopened AND +ref NOTNULL", math.inf)


def _batch(store: RunStore, job: str, condition: str, *values: object) -> Batch:
    return store.batch(f"job = ? AND {WAITING} AND {condition}", job, *values)


def publish(database: Database, runs: Sequence[RunRecord]) -> None:
    if runs:
        database.write_many(
            "UPDATE runs SET in_cluster = 1, ref = ?, reopened = ?, host = NULL WHERE id = ?",
            [(run.ref, run.reopened, run.id) for run in runs],
        )


def take_back(database: Database, ids: list[int]) -> bool:
    """Let ready runs wait on this host again. Returns whether all of them were ready."""
    cursor = database.write(
        "UPDATE runs SET in_cluster = 0 WHERE id IN (SELECT value FROM json_each(?))"
        " AND +state = 'ready' AND NOT attempt AND NOT reopened AND +ref NOTNULL",
        json.dumps(ids),
    )
    return cursor.rowcount == len(ids)


def published(store: RunStore) -> Iterator[tuple[str, list[tuple[str, int]]]]:
    """Batches of the runs that Redis has or had: their job, and each one's ref and `reopened`."""
    for job in store.jobs_with_open_runs():
        rows = store.database.rows(
            f"SELECT ref, reopened FROM runs WHERE job = ? AND {WAITING} AND in_cluster = 1"
            f" AND +ref NOT GLOB 'p/*' AND NOT {RUNS_ELSEWHERE}",
            job,
        )
        for start in range(0, len(rows), _RUNS_A_MESSAGE):
            yield job, rows[start : start + _RUNS_A_MESSAGE]


def recall(store: RunStore) -> list[str]:
    """Make the published runs wait here again, as if they had never left. Returns their jobs."""
    jobs = store.jobs_with_open_runs()
    store.database.write_many(
        f"UPDATE runs SET in_cluster = 0, ref = NULL WHERE job = ? AND {WAITING}"
        f" AND in_cluster = 1 AND NOT reopened AND trigger = 'enqueue' AND NOT {RUNS_ELSEWHERE}",
        [(job,) for job in jobs],
    )
    return jobs


def published_retries(store: RunStore, job: str) -> list[RunRecord]:
    condition = f"job = ? AND {WAITING} AND in_cluster = 1 AND reopened AND trigger = 'enqueue'"
    return store.select(f"{condition} AND +flow ISNULL", job)


def held_waiting(store: RunStore) -> Iterator[RunRecord]:
    """The runs that wait on this host, and that a cluster may know of."""
    is_known = "(+ref NOTNULL OR +slot NOTNULL OR +flow = id)"
    for job in store.jobs_with_open_runs():
        yield from store.select(f"job = ? AND {WAITING} AND in_cluster = 0 AND {is_known}", job)


def reclaim(database: Database, refs: Sequence[str]) -> None:
    """Let runs that the cluster has given up wait here, as if they had never left."""
    database.write(
        "UPDATE runs SET in_cluster = 0, ref = NULL WHERE ref IN (SELECT value FROM json_each(?))"
        " AND ref IS NOT NULL AND +in_cluster",
        json.dumps(refs),
    )


def end_membership(database: Database, *, is_settled: bool) -> None:
    """Have the next engine `leave`. It `is_settled` if the cluster knows what this host keeps."""
    database.write("DELETE FROM facts WHERE name = 'cluster_settings'")
    database.set_fact("cluster_has_left", True)
    if is_settled:
        database.write("DELETE FROM facts WHERE name = 'cluster_position'")


def pause_shared_work(store: RunStore, now: float, reason: str) -> None:
    """Pause each job with an open run or step that the hosts of a cluster may also run."""
    database = store.database
    rows = database.rows(
        f"SELECT DISTINCT job FROM runs WHERE ref IS NOT NULL AND +state NOT IN {FINAL}"
        " AND +flow ISNULL"
    )
    jobs = {job for (job,) in rows}
    for flow in store.flows.select(f"state = 'running' AND host NOTNULL AND NOT {IS_COPY}"):
        ended = {step.job for step in store.flows.steps(flow.id) if step.has_ended}
        jobs.update(job for job, it in flow.nodes.items() if not (job in ended or it.members))
    database.write_many(
        "UPDATE job_states SET paused_at = ifnull(paused_at, ?), pause_reason = ? WHERE name = ?",
        [(now, reason, job) for job in jobs],
    )


def leave(store: RunStore) -> None:
    """Make all open runs and flows this host's own, when it leaves a cluster or changes it."""
    database = store.database
    for run in store.select(f"{WAITING} AND in_cluster = 1 AND +flow NOTNULL"):
        store.discard(run)  # it stands for a run in another host's flow
    database.write(f"UPDATE runs SET in_cluster = 0 WHERE {WAITING} AND in_cluster = 1")
    database.write(  # retries that waited to be confirmed; there is no engine yet to release them
        "UPDATE runs SET state = 'ready', due = 0"
        " WHERE ref IS NOT NULL AND state = 'pending' AND reopened"
    )
    _drop_identity(store)
    database.write("DELETE FROM outbox")
    database.write(f"DELETE FROM flows WHERE {IS_COPY}")
    database.write("UPDATE flows SET host = NULL WHERE host NOTNULL")
    database.write("UPDATE runs SET ref = NULL WHERE ref IS NOT NULL")
    database.write("DELETE FROM facts WHERE name GLOB 'cluster[_/]*'")


def rejoin(store: RunStore) -> None:
    """Prepare a state from a backup to join as a new host, from the last event that it read."""
    _drop_identity(store)
    outbox.keep_only_queueing(store.database)
    # Its flows have gone on since, under their names.
    store.database.write(f"UPDATE flows SET host = NULL, ref = NULL WHERE NOT {IS_COPY}")
    store.database.write("DELETE FROM facts WHERE name = 'cluster_arriving'")
    if store.database.fact("cluster_position", {}).get("ids"):
        return
    store.database.write(  # it cannot tell which of its leased runs were its own: all are put anew
        f"UPDATE runs SET ref = NULL WHERE ref IS NOT NULL AND +state NOT IN {FINAL}"
        " AND trigger = 'enqueue' AND NOT (in_cluster OR reopened)"
    )


def _drop_identity(store: RunStore) -> None:
    """Forget this host's id, and the slots that it had won."""
    database = store.database
    for job in jobs_in_outage(database):
        forget_outage(store, f"o/{job}")
    database.write("UPDATE job_states SET owned_until = 0")
    database.write("DELETE FROM facts WHERE name = 'host_token'")


def lost_slots(store: RunStore, reason: str) -> list[RunRecord]:
    return store.select("state = 'lost' AND slot NOTNULL AND +ref IS NULL AND reason = ?", reason)


def with_refs(store: RunStore, refs: Sequence[str]) -> dict[str | None, RunRecord]:
    """The newest row for each ref. SQLite would take much longer to sort whole rows."""
    among = "ref IN (SELECT value FROM json_each(?)) AND ref IS NOT NULL"
    runs = store.select(among, json.dumps(refs))
    return {run.ref: run for run in sorted(runs, key=attrgetter("id"))}


def own_slot(store: RunStore, job: str, slot: int) -> RunRecord | None:
    """This host's run of a slot. It may still be waiting, though others have recorded it lost."""
    condition = f"job = ? AND {HISTORY} AND slot = ? AND +ref IS NULL ORDER BY id DESC LIMIT 1"
    runs = store.select(condition, job, slot) or store.waiting_of(job, ["schedule"])
    return next((run for run in runs if run.slot == slot and not run.ref), None)


def own_slots_since(store: RunStore, since: float) -> list[RunRecord]:
    """The latest slots that ran on this host and have ended, oldest first."""
    return store.select(
        "id > ? AND slot NOTNULL AND +ref IS NULL AND host NOTNULL AND finished >= ?"
        f" AND +state IN {FINAL} ORDER BY id DESC LIMIT ?",
        *(store.next_run - _MOST_SEARCHED, since, _MOST_RESENT),
    )[::-1]


def set_ref(database: Database, run: RunRecord) -> None:
    database.write("UPDATE runs SET ref = ? WHERE id = ?", run.ref, run.id)


def drop_refs(database: Database, runs: Sequence[RunRecord]) -> None:
    for run in runs:
        run.ref = None
        set_ref(database, run)


def set_owner(database: Database, run: RunRecord, owner: int | None) -> None:
    run.owner = owner
    database.write("UPDATE runs SET owner = ? WHERE id = ?", owner, run.id)


def drop_key(database: Database, run: RunRecord) -> None:
    run.key = None
    database.write("UPDATE runs SET key = NULL WHERE id = ?", run.id)


def take_request(database: Database, row: RunRecord, run: RunRecord) -> None:
    """Give a row the data, priority and options of the run whose key it has."""
    row.data, row.priority, row.options = run.data, run.priority, run.options
    query = "UPDATE runs SET data = ?, priority = ?, options = ? WHERE id = ?"
    database.write(query, row.data, row.priority, row.options, row.id)


def adopt(store: RunStore, run: RunRecord, *, needs_key: bool = True) -> None:
    """Give another host's run an id here, if it has none, and drop a key that is taken."""
    run.id = run.id or store.reserve(1)
    holder = store.with_key(run.job, run.key) if run.key and needs_key else None
    if holder and holder.id != run.id:
        run.key = None


def forget(store: RunStore, run: RunRecord) -> None:
    """Take a final run out of the history and the totals, when the cluster's record replaces it."""
    store.uncount(run.id)
    store.discard(run)
    store.totals[run.job, "open"] += 1
    store.totals[run.job, "kept"] -= 1


def note_claimant(store: RunStore, job: str, slot: int, host: str) -> None:
    """Remember who has a slot, until its record arrives."""
    if not with_refs(store, [f"s/{job}/{slot}"]):
        claims = store.database.fact(f"cluster/{job}", [])
        store.database.set_fact(f"cluster/{job}", [*claims[-_CLAIMANTS:], [slot, host]])


def forget_claimants(database: Database, job: str, slots: Container[int | None]) -> None:
    if rest := [it for it in database.fact(f"cluster/{job}", []) if it[0] not in slots]:
        database.set_fact(f"cluster/{job}", rest)
    else:
        database.write("DELETE FROM facts WHERE name = ?", f"cluster/{job}")


def claimant(database: Database, job: str, slot: int) -> str | None:
    return claimants(database, job).get(slot)


def claimants(database: Database, job: str) -> dict[int, str]:
    """The latest slots that have gone to other hosts, with those hosts."""
    return dict(database.fact(f"cluster/{job}", []))


def mark_own(database: Database, runs: Sequence[RunRecord], host: str) -> None:
    for run in runs:
        run.host = host
    ids = json.dumps([run.id for run in runs])
    database.write(
        "UPDATE runs SET host = ? WHERE id IN (SELECT value FROM json_each(?))", host, ids
    )


def set_hosts(database: Database, runs: Sequence[RunRecord]) -> None:
    for facts, alike in groupby(runs, attrgetter("host", "attempt", "reopened")):
        database.write(
            "UPDATE runs SET host = ?, attempt = ?, reopened = ?,"
            f" due = iif({WAITING}, due, 0), in_cluster = in_cluster AND {WAITING}"
            " WHERE id IN (SELECT value FROM json_each(?))",
            *(*facts, json.dumps([run.id for run in alike])),
        )


def link_runs(database: Database, flow: Flow) -> None:
    """Make the copies of a flow's runs part of it."""
    database.write(
        "UPDATE runs SET flow = ?1 WHERE ref > ?2 || '/' AND ref < ?2 || '0' AND ref IS NOT NULL"
        " AND +flow ISNULL",
        *(flow.id, f"f/{flow.ref}"),
    )


def shown_as_retried(store: RunStore, flow: Flow) -> list[RunRecord]:
    """The runs of another host's flow that wait for that host to confirm a retry."""
    return store.select(f"flow = ? AND +state NOT IN {FINAL} AND +in_cluster AND reopened", flow.id)


def unlink_runs(database: Database, runs: Sequence[RunRecord]) -> None:
    for run in runs:
        run.flow = None
    database.write_many("UPDATE runs SET flow = NULL WHERE id = ?", [(run.id,) for run in runs])


def forget_open_copies(store: RunStore) -> None:
    """Drop the copies of flows whose end this host may not hear of."""
    forget_runs_elsewhere(store)
    store.database.write(f"DELETE FROM flows WHERE state = 'running' AND {IS_COPY}")


def forget_runs_elsewhere(store: RunStore) -> None:
    for run in store.select(f"{WAITING} AND in_cluster = 1 AND {RUNS_ELSEWHERE}"):
        store.discard(run)


def ended_items(database: Database, step: Step) -> Iterator[list[Item]]:
    query = "SELECT number, state, run, result FROM items WHERE flow = ? AND job = ?"
    part, size = list[Item](), 0
    for row in database.connection.execute(query, (step.flow, step.job)):
        part.append(item := Item(*row))
        size += len(item.result or "")
        if size >= outbox.BYTES_AN_EXCHANGE or len(part) == _RUNS_A_MESSAGE:
            yield part
            part, size = [], 0
    if part:
        yield part


def note_outage(store: RunStore, run: RunRecord) -> None:
    """Store a provisional record, outside the totals, of slots that fell while Redis was down."""
    if known := with_refs(store, [run.ref or ""]).get(run.ref):
        known.count, known.last_slot = known.count + run.count, run.last_slot
        store.save([known])
    else:
        run.id = store.reserve(1)
        store.add(run)
        store.totals[run.job, "open"] -= 1


def forget_outage(store: RunStore, ref: str) -> None:
    store.database.write("DELETE FROM runs WHERE ref = ? AND ref IS NOT NULL", ref)
    store.remember_ids()


def jobs_in_outage(database: Database) -> set[str]:
    rows = database.rows("SELECT job FROM runs WHERE ref > 'o/' AND ref < 'o0' AND ref IS NOT NULL")
    return {job for (job,) in rows}
