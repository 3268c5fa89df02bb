import time
from contextlib import closing

from schedd.model import RunRecord
from schedd.store.database import Database
from schedd.store.runs import RunStore


def write_history(instance, durations):
    """One success for each job, yesterday, or one for each of a list of durations."""
    instance.state.mkdir(exist_ok=True)
    began = int(time.time()) - 86400
    with closing(Database(instance.database, writer=True)) as database:
        store = RunStore(database)
        for job, lengths in durations.items():
            for length in lengths if isinstance(lengths, list) else [lengths]:
                run = RunRecord(store.reserve(1), job, "manual", state="succeeded", attempt=1)
                run.created, run.started, run.finished = began, began, began + length
                store.add(run)
                store.close([run])
        store.commit()
