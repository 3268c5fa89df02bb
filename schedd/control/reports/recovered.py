"""How things stand while no daemon keeps the database current, by the engine's own recovery."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from schedd.config.job import Job
from schedd.config.loader import Loader
from schedd.config.settings import Settings
from schedd.control.journals import follow_journals
from schedd.engine.api import Engine
from schedd.instance import Instance
from schedd.model import AttemptRecord, RunRecord
from schedd.runner.journal import socket_path
from schedd.store import definitions, lookup, reader
from schedd.store.database import Database
from schedd.store.runs import RunStore


class Recovered(NamedTuple):
    runs: list[RunRecord]  # those that the database has as active, as they really are
    attempts: dict[int, list[AttemptRecord]]  # those that it lacks


def recover(
    instance: Instance, database: Database, active: list[RunRecord], watched: list[str], now: float
) -> Recovered:
    """Run the recovery on a copy in memory, and make `database` show the states that follow.

    `watched` names the jobs that may have become overdue.
    """
    names = {*watched, *(run.job for run in active)}
    stored = filter(None, (definitions.get(database, name) for name in names))
    jobs: dict[str, Job] = Loader(stored).jobs
    with closing(Database.in_memory()) as copy:
        copy.set_fact("clock", database.fact("clock", ()))
        store = RunStore(copy)
        for run in active:
            store.add(run)
        for name in names:
            if state := reader.job_state(database, name):
                store.add_state(state)
            else:
                jobs.pop(name, None)
        store.commit()

        engine = Engine(store, Settings(database.fact("settings", {})), jobs.values(), now, 0.0)
        # Connecting to a runner would pass for a daemon, so we only look for its socket.
        sockets = Path("/proc/net/unix").read_bytes()
        follow_journals(instance, engine, lambda it: socket_path("", it).encode() in sockets)
        engine.check_health(len(names))
        reader.assume_states(database, filter(None, map(engine.job_state, names)), store.totals)
        runs = list(filter(None, (store.get(run.id) for run in active)))
        return Recovered(runs, lookup.attempts(copy, runs))
