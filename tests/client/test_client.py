import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from schedd import Client, DaemonDown, NoAnswer, ScheddError, WaitTimeout
from schedd.control.connection import MAX_ITEMS, Connection, no_answer
from tests.support import until


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, schedd; print(*sys.modules); schedd.Client; print(*sys.modules)"
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    bare, with_client = (set(line.split()) for line in lines)
    assert {name for name in bare if name.startswith("schedd")} == {"schedd", "schedd.errors"}
    assert not with_client & {"click", "sqlite3", "croniter", "structlog", "tomllib", "inspect"}


def test_a_job_can_be_used_as_soon_as_it_is_added(home, client):
    home.start()
    assert not client.exists("new")
    client.add("new", command="cat", workdir=home.path, timeout=timedelta(minutes=1))
    assert client.exists("new")
    assert client.wait(client.enqueue("new", {"a": 1}))["state"] == "succeeded"
    with pytest.raises(ScheddError, match="already exists"):
        client.add("new", command="false")
    client.add("new", command="exit 3", except_="2030-01-01", replace=True)
    assert client.wait(client.trigger("new"))["exit_code"] == 3
    assert [run["state"] for run in client.history("new")] == ["failed", "succeeded"]
    assert [run["id"] for run in client.history("new", state="succeeded")] == [1]
    client.remove("new")
    assert not client.exists("new")


def test_a_large_batch_keeps_its_order_and_its_results(home, client, task):
    task("echo")
    home.start()
    items = [*range(MAX_ITEMS + 10), *["x" * 900_000] * 3, None, {"last": True}]
    ids = client.enqueue_many("echo", iter(items))
    assert ids == range(1, len(items) + 1)
    assert [run["result"] for run in client.wait(ids)] == items
    assert [run["result"] for run in client.wait([9, 3, 4])] == [8, 2, 3]


def test_data_that_grows_on_the_wire_is_sent_in_parts_that_fit(home, client):
    home.write_job("job", command="true", enabled=False)
    home.start()
    items = ["🙂" * 250_000] * 6 + ["\x7f" * 1_000_000] * 3
    client.enqueue_many("job", items)
    assert [json.loads(run.data) for run in home.runs("job")] == items


def test_options(home, client):
    home.write_job("job", command="true")
    home.start()
    client.enqueue("job", at=datetime(2099, 1, 1, tzinfo=UTC), priority=4)
    for delay in ("1h", 3600, timedelta(hours=1)):
        client.enqueue("job", delay=delay)
    assert client.enqueue("job", id="k", delay=60) == client.enqueue("job", id="k") == 5
    first, *delayed, _ = home.runs("job")
    assert (first.due, first.priority) == (4070908800, 4)
    assert [round(run.due - run.created) for run in delayed] == [3600] * 3
    with pytest.raises(WaitTimeout):
        client.wait(1, timeout=0.05)
    assert client.cancel(1) == 1 and client.cancel("job") == 4
    assert client.wait(1)["state"] == "cancelled"
    assert (client.pause("job"), client.pause("job")) == (True, False)
    assert (client.resume("job"), client.resume("job")) == (True, False)
    with pytest.raises(TypeError):
        client.cancel(None)


def test_refusals_add_nothing(home, client):
    home.write_job("job", command="true")
    home.start()
    circle = []
    circle.append(circle)
    for data, words in (({1, 2}, "JSON"), ("x" * 2**20, "1 MiB"), (circle, "nested")):
        with pytest.raises(ScheddError, match=rf"items\[{MAX_ITEMS}\].*{words}"):
            client.enqueue_many("job", [0] * MAX_ITEMS + [data])
    with pytest.raises(ScheddError, match="no job"):
        client.enqueue("other")
    with pytest.raises(ScheddError, match="no run 99"):
        client.wait(99)
    assert home.runs("job") == []


@pytest.mark.slow
def test_a_batch_that_would_overfill_the_queue_is_refused_whole(home, client):
    home.write_job("job", command="true", enabled=False)
    home.start()
    client.enqueue("job")
    with pytest.raises(ScheddError, match=r"full.*Nothing was added"):
        client.enqueue_many("job", [None] * 1_000_000)
    assert client.enqueue("job") == 2
    assert len(home.runs("job")) == 2


def test_progress_is_stored_while_it_runs(home, client, task):
    task("report")
    home.start()
    run = client.enqueue("report", str(home.path / "go"))
    assert json.loads(until(lambda: home.runs("report")[0].progress)) == {"done": 3}
    (home.path / "go").touch()
    assert client.wait(run)["state"] == "succeeded"


def test_threads_and_forks_share_one_client(home, client):
    home.write_job("job", command="true", enabled=False)
    home.start()
    client.enqueue("job", "before")
    if (child := os.fork()) == 0:
        try:
            client.enqueue("job", "child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(lambda number: client.enqueue("job", number), range(400)))
    stored = {run.id: json.loads(run.data) for run in home.runs("job")}
    assert stored == {1: "before", 2: "child", **dict(zip(ids, range(400), strict=True))}


@pytest.mark.parametrize(
    ("count", "lost"), [(1, 1), (2 * MAX_ITEMS + 1, 2), (2 * MAX_ITEMS + 1, 3)]
)
def test_a_reply_lost_in_a_crash_adds_nothing_twice(home, client, monkeypatch, count, lost):
    home.write_job("job", command="true", enabled=False)
    home.start()
    request, replies = Connection.ask, []

    async def lose_one(self, op, **arguments):
        replies.append(await request(self, op, **arguments))
        if len(replies) == lost:
            home.stop(signal.SIGKILL)
            home.start()
            raise no_answer(home.instance)
        return replies[-1]

    monkeypatch.setattr(Connection, "ask", lose_one)
    ids = client.enqueue_many("job", range(count))
    assert len(replies) > lost
    assert [(run.id, int(run.data)) for run in home.runs("job")] == list(
        zip(ids, range(count), strict=True)
    )


def test_busy_threads_ride_out_restarts(home, client):
    home.write_job("job", command="true", enabled=False)
    home.start()
    added, is_over = {}, False

    def keep_adding(thread):
        while not is_over:
            data = [thread, len(added)]
            added[client.enqueue("job", data)] = data

    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(keep_adding, thread) for thread in range(3)]
        try:
            for how in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
                home.stop(how)
                home.start()
                goal = len(added) + 20
                until(lambda goal=goal: len(added) > goal)
        finally:
            is_over = True
    assert [thread.exception() for thread in threads] == [None] * 3
    assert {run.id: json.loads(run.data) for run in home.runs("job")} == added


def test_it_says_whether_a_failed_request_may_have_been_carried_out(home):
    home.write_job("job", command="true", enabled=False)
    home.start()
    with Client(home.path, patience=0.2) as client, ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.wait, client.enqueue("job"))
        home.daemon.send_signal(signal.SIGSTOP)
        until(lambda: not client._place.blocking._idle)
        with pytest.raises(TimeoutError):
            waiting.result(timeout=1)
        home.stop(signal.SIGKILL)
        assert isinstance(waiting.exception(), NoAnswer)
        with pytest.raises(DaemonDown, match="not running") as refusal:
            client.enqueue("job")
        assert not isinstance(refusal.value, NoAnswer)
