"""`schedd.testing`, and through it the decorator's options."""

import asyncio
import subprocess
import sys
import textwrap
import time
from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

import schedd
from schedd.config.enqueue import MERGED
from schedd.control.connection import MAX_ITEMS
from schedd.testing import capture, link, make_run


@schedd.task(job="captured", priority=2)
def total(price, count=1):
    return price * count


@schedd.task(job="captured", name="sync", key=lambda shop, deep: shop, per_key=2)
async def sync(shop, deep=False):
    await total.aenqueue(shop)
    return date(2027, 1, shop), schedd.current_run().id


@schedd.task(job="captured", retries=2)
def flaky(failures):
    if schedd.current_run().attempt <= failures:
        raise KeyError("gone")


@schedd.task(job="captured")
def later():
    raise schedd.Snooze("5m")


@pytest.fixture
def queue():
    with capture() as queue:
        yield queue


def test_a_task_is_still_a_function():
    assert (total(2, 3), total.__name__, schedd.current_run()) == (6, "total", None)


def test_runs_wait_until_they_are_drained(queue):
    handle = sync.using(delay="10m").enqueue(7)
    (run,) = queue.runs
    assert (run.task, run.kwargs, run.key, run.options.per_key) == ("sync", {"shop": 7}, "7", 2)
    assert run.due > time.time() + 60 and handle.state() == "waiting"
    assert [run.task for run in queue.drain()] == ["sync", total.name]
    assert handle.result() == run.result == (date(2027, 1, 7), handle.id)


def test_waiting_for_a_result_runs_the_task(queue):
    async def use():
        handle = await sync.aenqueue(1)
        return await asyncio.gather(handle.aresult(), handle.aresult()), queue.drain()

    results, drained = asyncio.run(use())
    assert results == [(date(2027, 1, 1), 1)] * 2 and [run.result for run in drained] == [1]
    assert total.enqueue(Decimal("1.10"), count=3).result() == Decimal("3.30")


def test_retries_and_failures(queue):
    mended, failed = flaky.enqueue(2), flaky.enqueue(3)
    with pytest.raises(KeyError):
        queue.drain()
    assert (mended.state(), mended.record()["attempt"]) == ("succeeded", 3)
    with pytest.raises(schedd.TaskFailed, match="KeyError: 'gone'") as failure:
        failed.result()
    assert failure.value.exception == "KeyError"


def test_a_run_that_snoozes_waits_for_the_next_drain(queue):
    handle = later.enqueue()
    assert [(run.state, run.attempt) for run in queue.drain()] == [("waiting", 0)]
    assert handle.cancel() and not handle.cancel() and not queue.drain()


def test_unique_and_ids(queue):
    once = total.using(unique=True)
    assert once.enqueue(1).id == once.enqueue(count=1, price=1).id != once.enqueue(2).id
    queue.drain()
    assert once.enqueue(1).id == 3
    assert total.using(id="a").enqueue(1).id == total.using(id="a").enqueue(2).id == 4


def test_many_calls_keep_their_order_whatever_their_keys(queue):
    handles = sync.enqueue_many(sync.prepare(shop) for shop in (1, 2, 1))
    assert [handle.result()[0].day for handle in handles] == [1, 2, 1]
    assert [handle.record()["limit_key"] for handle in handles] == ["1", "2", "1"]
    with pytest.raises(TypeError, match="prepare"):
        sync.enqueue_many([total.prepare(1)])


@pytest.mark.parametrize(
    ("act", "error", "cause"),
    [
        (lambda: total.enqueue(), TypeError, "missing a required argument: 'price'"),
        (lambda: total.enqueue(1, cuont=2), TypeError, "cuont"),
        (lambda: total.enqueue({1}), schedd.InvalidRequest, "price is of the type set"),
        (lambda: total.using(countdown=1), TypeError, "no option 'countdown'"),
        (lambda: total.using(retries=1.5).enqueue(1), schedd.InvalidRequest, "whole number"),
        (lambda: total.using(timeout="soon").enqueue(1), ValueError, "duration"),
        (lambda: total.using(per_key=2).enqueue(1), schedd.InvalidRequest, "needs a key"),
        (lambda: total.using(key=lambda *_: object()).enqueue(1), TypeError, "a key is text"),
        (lambda: schedd.task(job="captured", name="sync")(make_run), ValueError, "is taken"),
        (lambda: schedd.task(job="captured")(lambda: (yield)), TypeError, "yield"),
        (lambda: schedd.Client().pause("captured"), schedd.Unavailable, "capture"),
        (lambda: schedd.Client().add("new", command="true"), schedd.Unavailable, "capture"),
    ],
)
def test_mistakes_are_refused_as_in_real_life(queue, act, error, cause):
    with pytest.raises(error, match=cause):
        act()
    assert not queue.runs


def test_a_handle_finds_only_runs_of_its_task(queue):
    run = total.enqueue(3).id
    with pytest.raises(schedd.NotFound):
        flaky.handle(run).result()
    assert total.handle(run).result() == schedd.Handle(run).result() == 3


def test_clients_are_captured_too():
    client = schedd.Client()
    with capture({"mail": lambda run: run.data["to"]}) as queue:
        mail = asyncio.run(schedd.AsyncClient().enqueue("mail", {"to": ("ada",)}))
        others = client.enqueue_many("other", range(MAX_ITEMS + 1))
        assert [run.id for run in queue.drain()] == [mail]
        assert client.wait(mail)["result"] == ["ada"]
        assert [run.data for run in queue.runs[1:]] == list(range(MAX_ITEMS + 1))
        with pytest.raises(schedd.WaitTimeout, match="the function of other"):
            client.wait(others[0])


def test_make_run():
    run = make_run({"ids": (1,)}, attempt=2, results={"list": [3]})
    run.progress(5)
    assert (run.data, run.attempt, run.reported) == ({"ids": [1]}, 2, [5])
    assert run.inputs == {"data": {"ids": [1]}, "results": {"list": [3]}}
    assert all(hasattr(run, name) for name in vars(schedd.Run) if name[0] != "_")


def python(code):
    return subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True)


def test_it_works_where_the_daemon_cannot_run():
    said = python("""
        import asyncio, os, socket, sys
        loop = asyncio.new_event_loop()
        for name in ("fcntl", "pwd", "grp", "resource", "termios"):
            sys.modules[name] = None
        del socket.AF_UNIX, os.geteuid, os.getuid, os.fork, os.uname, os.O_PATH
        import schedd
        client = schedd.Client()

        @schedd.task(job="shop", name="double", debounce="1s")
        async def double(n):
            return 2 * n

        async def use():
            return await (await double.aenqueue(4)).aresult(1)

        with schedd.testing.capture() as queue:
            client.enqueue("shop", {"task": "double", "args": [1]})
            print(loop.run_until_complete(use()), loop.run_until_complete(queue.adrain())[0].result)
        try:
            client.enqueue("shop")
        except schedd.DaemonDown as error:
            print(error)
    """)
    assert said.startswith("8 2\nThe daemon needs Linux")


def test_importing_the_clients_and_the_decorator_loads_next_to_nothing():
    loaded = python("""
        import sys
        before = set(sys.modules)
        from schedd import AsyncClient, Client, Handle, task
        task(job="shop", name="nothing", timeout="1m")(lambda: None)
        print(*set(sys.modules) - before)
    """).split()
    others = {name for name in loaded if name.partition(".")[0] != "schedd"}
    assert others <= {"__future__", "contextvars", "_contextvars"}


def test_many_calls_have_their_own_options_over_those_of_the_batch(queue):
    calls = [total.prepare(1), total.using(delay="1h", priority=9).prepare(2), total.prepare(3)]
    for task, priority, key in (total, 2, None), (total.using(priority=5, key="k"), 5, "k"):
        runs = [queue.get(handle.id) for handle in task.enqueue_many(calls)]
        assert [(it.kwargs["price"], it.priority, bool(it.due), it.key) for it in runs] == [
            (1, priority, False, key),
            (2, 9, True, key),
            (3, priority, False, key),
        ]
    once = total.using(unique=True)
    assert once.enqueue_many([total.prepare(7)])[0].id == once.enqueue(7).id


def test_an_id_belongs_to_its_task(queue):
    first, second = total.using(id="order-7").enqueue(5), flaky.using(id="order-7").enqueue(0)
    assert (first.result(), second.result()) == (5, None)
    again, new = total.enqueue_many(total.using(id=f"order-{n}").prepare(n) for n in (7, 8))
    assert (again.id, new.result()) == (first.id, 8)


def test_no_task_runs_in_place_of_another_with_the_same_automatic_name(queue):
    def returning(value):
        return lambda: value

    with pytest.raises(ValueError, match=r"functools\.wraps"):
        exec("task(job='captured')(returning(1))", {"task": schedd.task, "returning": returning})
    one, two = (schedd.task(job="captured")(returning(n)) for n in (1, 2))
    with pytest.raises(ValueError, match="name="):
        one.enqueue()
    assert two.enqueue().result() == 2


def test_the_bare_decorator_asks_for_a_job():
    with pytest.raises(TypeError, match="'job'"):
        schedd.task(print)


def test_a_uuid_is_a_key(queue):
    total.using(key=lambda *_: UUID(int=1)).enqueue(1)
    assert queue.runs[0].key == str(UUID(int=1))


def test_an_exit_ends_the_run_and_not_the_test(queue):
    leave = schedd.task(job="captured", name="leave")(lambda status: sys.exit(status))
    handles = leave.enqueue(0), leave.enqueue(3)
    queue.drain(raises=False)
    assert [handle.state() for handle in handles] == ["succeeded", "failed"]


def test_a_run_that_a_cluster_has_merged_has_the_result_of_its_twin(queue, monkeypatch):
    twin, merged = total.enqueue(5), total.enqueue(0)
    skipped, report = {"state": "skipped", "reason": MERGED.format(twin.id)}, link._report
    monkeypatch.setattr(
        link, "_report", lambda run: report(run) | (skipped if run.id == merged.id else {})
    )
    assert merged.result() == 5
