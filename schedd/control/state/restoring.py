"""Starting on a database that is older than what has run: a restored one, or a new one."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from schedd.control.state.stored_engine import StoredEngine
from schedd.instance import Instance
from schedd.runner.journal import read_journal
from schedd.store import sharing
from schedd.store.database import RESTORED_FACT, RESTORED_REASON
from schedd.store.runs import RunStore
from schedd.system.processes import boot_id
from schedd.text import from_iso, iso

_TAIL_BYTES = 2**16
_ID_IN_JOB_LOG = re.compile(rb"^\d{4}-\S+ (\d{1,15}) (?:out|err|schedd)\+? ", re.MULTILINE)
# Clients may hold the ids of runs that never reached a log, so a wide gap is left.
_ID_GAP = 1_000_000


def prepare(instance: Instance, store: RunStore) -> bool:
    """Skip the run ids that may have been used. Returns whether the database is a restored one.

    Call it before the engine is built, and call `settle` afterwards if it returns True.
    """
    database = store.database
    is_new = not database.value("SELECT 1 FROM uptimes")
    is_restored = bool(database.fact(RESTORED_FACT)) or (not is_new and _is_behind(instance, store))
    highest = _highest_logged(instance) if is_new or is_restored else 0
    if is_restored or highest >= store.next_run:
        store.next_run = (max(highest, store.next_run) // _ID_GAP + 2) * _ID_GAP
        store.remember_ids()
    if is_restored:
        sharing.rejoin(store)
        database.set_fact("boot", boot_id())
        database.write("DELETE FROM facts WHERE name = ?", RESTORED_FACT)
    return is_restored


def settle(instance: Instance, stored: StoredEngine, store: RunStore) -> None:
    """Close the runs and slots that may have happened since the backup, but for enqueued runs."""
    engine, since = stored.engine, store.clock.seen
    alive: set[int] = set()
    for runner in {each.runs[run].runner or "" for run, each in engine.active.items()}:
        snapshot = read_journal(instance.runners, runner)
        alive.update(live.start.run for live in snapshot.live if snapshot.complete)
    engine.close_after_restore(alive, RESTORED_REASON)
    if stored.replication:
        stored.replication.note_restore()
    event = "the state was restored from a backup: no slot since then is run"
    engine.log("warning", event, since=iso(since), next_run=store.next_run)


def _is_behind(instance: Instance, store: RunStore) -> bool:
    """Whether the daemon's log tells of a later run than the database knows, as after a `cp`."""
    for line in reversed(_tail(instance.daemon_log).splitlines()):
        with suppress(ValueError, KeyError, TypeError):
            record = json.loads(line)
            if from_iso(record["timestamp"]) < store.clock.seen - 1:
                return False
            if record["run"] >= store.next_run:
                return True
    return False


def _highest_logged(instance: Instance) -> int:
    """The highest run id near the end of any job's log."""
    highest = 0
    for folder, _, names in os.walk(instance.logs / "jobs"):
        for name in names:
            ids = _ID_IN_JOB_LOG.findall(_tail(Path(folder, name)))
            highest = max([highest, *map(int, ids)])
    return highest


def _tail(path: Path) -> bytes:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
        start = max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES)
        return os.pread(file.fileno(), _TAIL_BYTES, start)
    return b""
