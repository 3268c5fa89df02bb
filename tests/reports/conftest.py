import json
import time
from contextlib import closing

import pytest

from schedd.lifecycle import FAILED, FINAL
from schedd.model import Definition, JobState, RunRecord, latest_attempt
from schedd.store import definitions
from schedd.store.database import Database
from schedd.store.runs import RunStore

DAY = 86400
MIDNIGHT = int(time.time()) // DAY * DAY  # in UTC


class Past:
    """Writes the state that a daemon would have left after days of work."""

    def __init__(self, instance, database):
        self.instance, self.database, self.store = instance, database, RunStore(database)

    def define(self, name, since, **keys):
        definitions.archive(self.database, name, since)
        keys = json.dumps({"command": "true", "timezone": "UTC", **keys})
        definitions.put(self.database, Definition(name, f"/{name}.toml", "", since, keys))
        self.state(name)

    def remove(self, name, when):
        definitions.remove(self.database, name, when)
        self.store.commit()

    def state(self, name, cursor=None, **fields):
        self.store.add_state(JobState(name, cursor or time.time(), **fields))
        self.store.commit()

    def uptime(self, since, until, clean=True):
        self.database.write("INSERT INTO uptimes VALUES (NULL, ?, ?, ?)", since, until, clean)
        self.store.commit()

    def run(self, job, state, trigger="schedule", **fields):
        run = RunRecord(self.store.reserve(1), job, trigger, state=state, **fields)
        run.created = run.created or run.slot or run.started or time.time()
        if run.started:
            run.attempt, run.finished = run.attempt or 1, run.finished or run.started + 2
        self.store.add(run)
        if run.attempt and state in (*FAILED, "retrying"):
            self.store.add_attempts([latest_attempt(run, state if state in FAILED else "failed")])
        if state in FINAL:
            self.store.close([run])
        return run


@pytest.fixture
def past(home):
    home.instance.state.mkdir()
    with closing(Database(home.instance.database, writer=True)) as database:
        database.connection.execute("PRAGMA synchronous = OFF")
        yield Past(home.instance, database)
