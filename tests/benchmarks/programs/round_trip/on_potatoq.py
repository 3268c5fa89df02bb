import os

from polling import poll
from potatoq import Potatoq

REDIS = os.environ.get("REDIS")
if REDIS:
    app = Potatoq("adding", broker=REDIS, backend="broker")
else:
    app = Potatoq("adding", "sqlite:///potatoq.db", broker_transport_options={"durable": True})
    assert app.broker.conn.execute("PRAGMA synchronous").fetchone() == (2,)


@app.task
def add(a, b):
    return a + b


def round_trip(number):
    handle = add.delay(number, 1)
    if REDIS:
        return handle.get(timeout=60)
    return poll(lambda: handle.get() if handle.ready() else None)
