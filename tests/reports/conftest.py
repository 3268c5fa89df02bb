import json
import time
from contextlib import closing

import pytest

from schedd.model import Definition, JobState, Run
from schedd.store import definitions
from schedd.store.database import Database
from schedd.store.ledger import Ledger

DAY = 86400
MIDNIGHT = int(time.time()) // DAY * DAY  # in UTC


class Past:
    """Writes the state that a daemon would have left after days of work."""

    def __init__(self, instance, database):
        self.instance, self.database, self.ledger = instance, database, Ledger(database)

    def define(self, name, since, **keys):
        definitions.archive(self.database, name, since)
        keys = json.dumps({"command": "true", "timezone": "UTC", **keys})
        definitions.put(self.database, Definition(name, f"/{name}.toml", "", since, keys))
        self.state(name)

    def remove(self, name, when):
        definitions.remove(self.database, name, when)
        self.ledger.commit()

    def state(self, name, cursor=None, **fields):
        self.ledger.save_state(JobState(name, cursor or time.time(), **fields))
        self.ledger.commit()

    def uptime(self, since, until, clean=True):
        self.database.write("INSERT INTO uptimes VALUES (NULL, ?, ?, ?)", since, until, clean)
        self.ledger.commit()

    def run(self, job, state, trigger="schedule", **fields):
        run = Run(self.ledger.reserve(1), job, trigger, state=state, **fields)
        run.created = run.created or run.slot or run.started or time.time()
        if run.started:
            run.attempt, run.finished = run.attempt or 1, run.finished or run.started + 2
        self.ledger.add(run)
        if state not in ("waiting", "claimed", "running"):
            self.ledger.close([run])
        return run


@pytest.fixture
def past(home):
    home.instance.state.mkdir()
    with closing(Database(home.instance.database, writer=True)) as database:
        database.connection.execute("PRAGMA synchronous = OFF")
        yield Past(home.instance, database)
