import asyncio
import gc
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from schedd import AsyncClient, Client, DaemonDown, PermissionDenied, ScheddError, WaitTimeout
from schedd.control.client import actions, async_link, async_waits
from schedd.control.connection import Connection
from tests.daemon.helpers import NOBODY, as_user

pytestmark = pytest.mark.slow


@pytest.fixture
def jobs(home):
    home.write_job("held", command="true", enabled=False, enqueue_users=["nobody"])
    home.start()
    return AsyncClient(home.path, patience=60)


def test_both_clients_have_the_same_methods():
    blocking, awaited = ({it for it in dir(kind) if it[0] != "_"} for kind in (Client, AsyncClient))
    assert blocking == awaited


def test_a_job_is_added_run_and_steered(home, jobs):
    async def use():
        async with jobs:
            await jobs.add("new", command="exit 3")
            assert await jobs.exists("new") and await jobs.pause("new")
            run = await jobs.enqueue("new")
            assert [it and it["state"] for it in await jobs.get_runs([run, 99])] == [
                "waiting",
                None,
            ]
            for wait in (jobs.wait, jobs.wait_flow):
                with pytest.raises(WaitTimeout):
                    await wait(run, timeout=0.02)
            assert await jobs.resume("new")
            assert (await jobs.wait_flow(run, 60))["exit_code"] == 3
            assert await jobs.retry(run) == 1
            assert [it["attempt"] for it in await jobs.wait([run, run], 60)] == [2, 2]
            assert [it["id"] for it in await jobs.history("new")] == [run]
            for absent in (99, 0, 2**70):
                with pytest.raises(ScheddError, match=r"no run|whole number"):
                    await jobs.wait(absent)
            held = await jobs.enqueue("held")
            home.stop()
            assert await jobs.cancel(held) == 1

    asyncio.run(use())


def test_thousands_of_calls_and_waits_of_another_user_need_no_thread(home, jobs, client):
    async def use():
        threads = threading.active_count()
        runs = await asyncio.gather(*(jobs.enqueue("held", n) for n in range(2000)))
        waits = []
        for run in runs:
            waits.append(asyncio.create_task(jobs.wait(run)))
            await asyncio.sleep(0)
        assert await jobs.cancel(runs[-1]) == 1
        assert (await waits[-1])["state"] == "cancelled" and not waits[0].done()
        with pytest.raises(PermissionDenied):
            await jobs.wait(foreign)
        os.seteuid(0)
        client.cancel("held")
        os.seteuid(NOBODY)
        assert [it["id"] for it in await asyncio.gather(*waits)] == runs
        assert len(set(runs)) == 2000 and threading.active_count() <= threads

    foreign = client.enqueue("held")
    with as_user(NOBODY):
        asyncio.run(use())


def test_waits_take_turns_when_there_are_more_than_the_polls_hold(jobs, monkeypatch):
    monkeypatch.setattr(async_waits, "_MOST_POLLS", 2)
    monkeypatch.setattr(async_waits, "_RUNS_A_POLL", 2)

    async def use():
        runs = await jobs.enqueue_many("held", range(9))
        waits = [asyncio.create_task(jobs.wait(run)) for run in runs]
        await jobs.cancel(runs[-1])
        assert (await waits[-1])["id"] == runs[-1]

    asyncio.run(use())


def test_a_cancelled_call_leaves_no_reply_for_the_next_and_no_task(jobs):
    async def use():
        for turns in range(40):
            call = asyncio.create_task(jobs.wait(1) if turns % 2 else jobs.enqueue("held"))
            for _ in range(turns // 2):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])
            run = await jobs.enqueue("held", id=f"key-{turns}")
            assert (await jobs.get_runs([run]))[0]["key"] == f"key-{turns}"
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(use())


def test_one_client_serves_many_loops_and_keeps_nothing_of_closed_ones(jobs):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: asyncio.run(jobs.enqueue("held")), range(40)))
    assert sorted(runs) == list(range(1, 41))
    asyncio.run(jobs.enqueue("held"))
    gc.collect()
    assert len(async_link._links) == 1


def test_waits_and_calls_outlast_a_crash(home, jobs):
    async def use():
        wait = asyncio.create_task(jobs.wait(await jobs.enqueue("held")))
        await jobs.get_runs([1])
        home.stop(signal.SIGKILL)
        calls = asyncio.gather(*(jobs.enqueue("held") for _ in range(40)))
        await asyncio.to_thread(home.start)
        assert sorted(await calls) == list(range(2, 42))
        await jobs.cancel("held")
        assert (await wait)["state"] == "cancelled"

    asyncio.run(use())


def test_calls_in_line_share_one_wait_for_a_dead_daemon(home, jobs, monkeypatch):
    pauses = []

    async def pause(self, seconds):
        pauses.append(seconds)
        await asyncio.sleep(seconds)

    async def use():
        impatient = AsyncClient(home.path, patience=0.2)
        calls = [impatient.enqueue("held") for _ in range(500)] + [impatient.wait(1)]
        return await asyncio.gather(*calls, return_exceptions=True)

    home.stop(signal.SIGKILL)
    monkeypatch.setattr(async_link.AsyncSession, "_pause", pause)
    assert {type(error) for error in asyncio.run(use())} == {DaemonDown}
    assert len(pauses) < 500


# Each leaves the state as it found it, or is undone by a later one.
CALLS = [
    ("pause", "held"),
    ("pause", "held"),
    ("resume", "held"),
    ("pause", "absent"),
    ("drain",),
    ("undrain",),
    ("cancel", 1),
    ("approve", 1),
    ("retry", 99),
    ("get_runs", [99]),
    ("wait", 1),
    ("wait_flow", 1),
    ("trigger", "held"),
    ("enqueue", "absent"),
    ("history", "held"),
    ("flow", 99),
    ("add", "new"),
    ("exists", "held"),
    ("remove", "new"),
]


def answers(client, calls):
    async def ask(name, *arguments):
        try:
            answer = getattr(client, name)(*arguments)
            return await answer if isinstance(client, AsyncClient) else answer
        except ScheddError as error:
            return type(error), str(error)

    async def ask_all():
        return [await ask(*call) for call in calls]

    return asyncio.run(ask_all())


@pytest.mark.parametrize("state", ["up", "stopped", "killed", "frozen"])
def test_both_clients_give_the_same_answers(home, jobs, client, state, monkeypatch):
    client.cancel(client.enqueue("held"))
    if state == "frozen":
        monkeypatch.setattr(actions, "_ANSWER_SECONDS", 0.05)
        monkeypatch.setattr("schedd.control.session.REPLY_SECONDS", 0.05)
        for kind in (Connection, async_link.AsyncConnection):
            monkeypatch.setattr(kind.__init__, "__defaults__", (0.05,))
        home.daemon.send_signal(signal.SIGSTOP)
    elif state != "up":
        client.pause("held")  # nothing could undo it
        home.stop(signal.SIGKILL if state == "killed" else signal.SIGTERM)
    try:
        expected = answers(Client(home.path, patience=0), CALLS)
        assert answers(AsyncClient(home.path, patience=0), CALLS) == expected
    finally:
        if state == "frozen":
            home.daemon.send_signal(signal.SIGCONT)
    assert expected[4] is True or state == "frozen"


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_pause_that_a_dying_daemon_left_unanswered_is_done_without_it(home, kind):
    def die_at_the_request():
        with listener:
            for _ in "status", "pause":
                with listener.accept()[0] as peer:
                    peer.recv(4096)

    home.write_job("job", command="true")
    home.instance.socket.parent.mkdir(exist_ok=True)
    listener = socket.create_server(str(home.instance.socket), family=socket.AF_UNIX)
    threading.Thread(target=die_at_the_request, daemon=True).start()
    assert answers(kind(home.path), [("pause", "job")] * 2) == [True, False]


def test_work_on_files_takes_one_thread_and_leaves_the_loop_and_its_pool_free(home, jobs):
    def hang(instance):
        entered.append(threading.get_ident())
        released.wait(60)

    async def use():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(2))
        for _ in range(5):  # a caller that gives up frees no thread for the next
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(jobs._link.run_blocking(hang), 0.02)
        reads = [jobs.exists("held") for _ in range(900)] + [jobs.history() for _ in range(100)]
        calls = asyncio.gather(*reads)
        assert await jobs.pause("held") and await jobs.enqueue("held")
        assert await asyncio.wait_for(asyncio.to_thread(len, entered), 30) <= 1
        released.set()
        assert all(await calls)

    entered, released = [], threading.Event()
    try:
        asyncio.run(use())
    finally:
        released.set()


def test_calls_in_line_share_one_wait_for_a_frozen_daemon(home, jobs, monkeypatch):
    async def ask(self, op, **arguments):
        asked.append(op)
        return await Connection.ask(self, op, **arguments)

    async def use():
        stuck = asyncio.gather(*(jobs.get_runs([1]) for _ in range(100)))
        calls = (jobs.pause("held") for _ in range(1000))
        errors = await asyncio.gather(*calls, return_exceptions=True)
        home.daemon.send_signal(signal.SIGCONT)
        await stuck
        return errors

    asked = []
    monkeypatch.setattr(actions, "_ANSWER_SECONDS", 0.5)
    monkeypatch.setattr(async_link.AsyncConnection, "ask", ask)
    home.daemon.send_signal(signal.SIGSTOP)
    assert all("Nothing was done" in str(error) for error in asyncio.run(use()))
    assert asked.count("status") <= 4 and Client(home.path).pause("held")


def test_waiting_for_a_drain_sleeps_in_no_thread(home, jobs, monkeypatch):
    async def use():
        home.write_job("slow", command=home.held_until("go"))
        await jobs.trigger("slow")
        await asyncio.to_thread(home.wait_for, "slow", "running")
        monkeypatch.setattr(time, "sleep", None)
        drains = asyncio.gather(*(jobs.drain(wait=True) for _ in range(20)))
        assert not (await asyncio.wait([drains], timeout=0.5))[0]
        (home.path / "go").touch()
        assert sum(await drains) == 1
        monkeypatch.undo()

    asyncio.run(use())


def test_a_frozen_daemon_does_not_outlast_the_timeout_of_a_wait(home, monkeypatch):
    for module in ("session", "client.async_link"):
        monkeypatch.setattr(f"schedd.control.{module}.GRACE_SECONDS", 0.3)
    home.write_job("later", command="true")
    home.start()
    plain, awaited = Client(home.path), AsyncClient(home.path)
    run = plain.enqueue("later", delay="1h")

    async def many():
        waits = [it(run, 0.1) for it in (awaited.wait, awaited.wait_flow) * 20]
        return await asyncio.wait_for(asyncio.gather(*waits, return_exceptions=True), 30)

    home.daemon.send_signal(signal.SIGSTOP)
    try:
        assert {type(it) for it in asyncio.run(many())} == {WaitTimeout}
        for wait in (plain.wait, plain.wait_flow):
            with pytest.raises(WaitTimeout, match="no answer"):
                wait(run, 0.1)
    finally:
        home.daemon.send_signal(signal.SIGCONT)
    with pytest.raises(WaitTimeout):
        plain.wait(run, 0)
    # The short limit does not stay with the connection.
    assert plain.wait(plain.enqueue("later", delay=0.5))["state"] == "succeeded"
