"""Record 0.1.0 in the middle of its work: python -m tests.releases.record_busy [busy] [cluster]

It wrote 0.1.0-busy and 0.1.0-cluster, which are never edited. Each job adds "ATTEMPT SLOT-OR-DATA"
to the file NAME.trace, and some then wait for a file named "go".
"""

import json
import os
import signal
import sys
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial

from schedd.control.connection import Connection
from schedd.system import sockets
from tests.cluster.group import fault_of, new_group
from tests.cluster.servers import PREFIX
from tests.releases.recordings import FOLDER, save_cluster, save_home
from tests.releases.released import Released, stored
from tests.support import free_port, lines_of, new_home, scratch_folder, until

CENTURY = "36500d"
FAR = 4_000_000_000
GATE = "until [ -e go ]; do sleep 0.1; done"


def write(home, workdir, name, then="true", **keys):
    note = f'read -r data; echo "$SCHEDD_ATTEMPT $SCHEDD_SLOT$data" >> {name}.trace'
    home.write_job(name, command=f"{note}; {then}", workdir=workdir, **keys)


def slots(first, count):
    """Keys for a job that has only these slots, a second apart."""
    start, end = (datetime.fromtimestamp(at, UTC) for at in (first, first + count - 1))
    return {
        "schedule": "* * * * * *",
        "timezone": "UTC",
        "start_at": start,
        "end_at": end,
        "catch_up_within": CENTURY,
    }


def record_busy(released, home):
    job = partial(write, home, "..")
    home.write_settings(history_max_age=CENTURY, channels={"ops": {"command": "exit 1"}})
    never = {"retries": 1, "retry_delay": CENTURY, "retry_max_delay": CENTURY}
    job("awaits-retry", "exit 3", **never)
    job("timed-out", "sleep 60", timeout="1s", **never)
    job("retry-due", '[ "$SCHEDD_ATTEMPT" = 2 ]', retries=1, retry_delay="40s")
    job("retried", '[ "$SCHEDD_ATTEMPT" = 2 ]')
    job("stubborn", f"trap '' TERM; {GATE}", kill_after="1h")
    job("occupied", GATE)
    for name in ("queue", "claimed", "batch", "left", "right"):
        job(name)
    job("joined", depends_on=["left", "right"])
    released.start(home)

    first = int(time.time()) + 4
    job("catching-up", GATE, catch_up="all", **slots(first, 4))
    job("missing", catch_up="none", **slots(first, 4))
    job("overlapping", GATE, **slots(first + 16, 4))
    job("skipping", **slots(first + 16, 4))
    home.ask("reload")
    home.ask("pause", job="skipping")
    home.stop()
    until(lambda: time.time() > first + 12)
    released.start(home)

    ping = f"http://127.0.0.1:{free_port()}/sick"
    job("sick", "[ -e go ] || exit 5", expect_success_within="4s", notify=["ops"], ping=ping)
    home.result(home.enqueue("sick"))
    home.result(home.enqueue("left"))
    home.result(failed := home.enqueue("retried", "again"))
    home.result(home.enqueue("queue", "done", key="done"))
    home.ask("pause", job="queue", reason="for the night")
    home.ask("cancel", run=home.enqueue("queue", "cancelled", key="cancelled"))
    home.enqueue("queue", "low", priority=-1)
    home.enqueue("queue", "keyed", key="waiting")
    home.enqueue("queue", "high", priority=5)
    home.enqueue("queue", "far", at=FAR)
    home.enqueue("queue", "soon", delay=40, priority=9)
    for name in ("awaits-retry", "timed-out", "retry-due", "stubborn", "occupied"):
        home.enqueue(name, "first")
    given_up = home.enqueue("awaits-retry", "second")
    for name in ("stubborn", "occupied"):
        until(lambda name=name: lines_of(home.path / f"{name}.trace"))
    home.ask("cancel", job="stubborn")
    home.enqueue("occupied", "second", priority=9)
    home.ask("trigger", job="occupied")
    until(lambda: stored(home, f"SELECT 1 FROM runs WHERE id = {given_up} AND due"))
    home.ask("cancel", run=given_up)
    until(lambda: stored(home, "SELECT 1 FROM job_states WHERE overdue"))
    until(lambda: time.time() > first + 21)

    for pid in home.runner_pids():
        os.kill(pid, signal.SIGSTOP)  # what it is given from here on stays claimed
    home.enqueue("claimed", "once")
    home.ask("retry", run=failed)
    home.ask("pause", job="batch")
    with (
        Connection(home.instance) as other,
        closing(sockets.connect(home.instance.socket, 9)) as line,
    ):
        other.request("enqueue", job="batch", items=['"never accepted"'], more=True)
        for n in range(200):
            part = {"op": "enqueue", "job": "batch", "items": [str(n)], "more": n < 199}
            line.sendall(f"{json.dumps(part)}\n".encode())
            if part["more"]:
                line.recv(4096)
        deadline, unpacked = time.monotonic() + 10, "SELECT 1 FROM runs WHERE job = 'batch'"
        while not stored(home, unpacked):  # `until` looks too seldom
            assert time.monotonic() < deadline
        home.stop(signal.SIGKILL)
    assert stored(home, "SELECT 1 FROM intake WHERE request NOTNULL"), "too late: record it again"
    home.close()


def record_cluster(released, group, server):
    proxy, settings = group.proxy(server), {"history_max_age": CENTURY}
    a, b = group.add(server.url, settings), group.add(proxy.url, settings)

    def job(name, then="true", **keys):
        for host in group:
            write(host, "../..", name, then, **keys)

    for name in ("queue", "relayed", "late-pause", "left", "right"):
        job(name)
    job("running", GATE, lock="db")
    job("locked", lock="db")
    job("joined", depends_on=["left", "right"])
    job("limited", rate_limit=f"1/{CENTURY}")
    group.each(released.start)
    for host in group:
        until(lambda host=host: host.ask("status")["cluster"]["connected"])
    job("ticked", catch_up="all", **slots(int(time.time()) + 4, 4))
    job("outage", catch_up="all", **slots(outage := int(time.time()) + 30, 4))
    group.reload()

    a.result(a.enqueue("left"))
    a.result(a.enqueue("limited", "first"))
    a.result(a.enqueue("queue", "done", key="done"))
    for name in ("queue", "relayed"):
        a.ask("pause", job=name, reason="for the night")
    until(lambda: len(stored(b, "SELECT 1 FROM job_states WHERE paused_at")) == 2)
    b.enqueue("queue", "low", priority=-1)
    a.enqueue("queue", "keyed", key="waiting")
    b.enqueue("queue", "high", priority=5)
    a.enqueue("queue", "far", at=FAR)
    unwanted = a.enqueue("queue", "cancelled offline")
    a.enqueue("relayed", "for a")
    until(lambda: len(lines_of(group.path / "ticked.trace")) == 4)
    until(lambda: server.client.hlen(f"{PREFIX}runs:queue") == 5)
    a.stop()
    released.run(a, "cancel", unwanted)

    b.ask("resume", job="relayed")
    until(lambda: server.client.keys(f"{PREFIX}mail:*") and lines_of(group.path / "relayed.trace"))
    b.enqueue("running", "cut short")
    until(lambda: lines_of(group.path / "running.trace"))
    b.enqueue("locked", "after it")
    until(lambda: server.client.hlen(f"{PREFIX}runs:locked"))
    assert time.time() < outage - 10, "too slow: record it again"
    proxy.mode = "cut"
    fault_of(b, "Redis")
    b.enqueue("queue", "in the outbox", priority=3)
    b.ask("pause", job="late-pause")
    until(lambda: time.time() > outage + 5, timeout=60)
    b.close()
    server.client.xadd(f"{PREFIX}inbox", {"job": "queue", "data": '"inbox"', "priority": 1})


if __name__ == "__main__":
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(scratch_folder())
        released = Released(folder / "code")
        if "busy" in sys.argv:
            record_busy(released, home := cleanup.enter_context(new_home(folder / "home")))
            save_home(home, FOLDER / "0.1.0-busy")
        if "cluster" in sys.argv:
            group = cleanup.enter_context(new_group())
            record_cluster(released, group, server := group.server())
            save_cluster(group, server, FOLDER / "0.1.0-cluster")
