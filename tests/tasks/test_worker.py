"""Tasks in real workers."""

import asyncio
import json
import runpy
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

import schedd
from tests.support import new_home, scratch_folder

pytestmark = pytest.mark.slow

SHOP = """
import asyncio, os, time
import schedd

@schedd.task(job="shop")
def echo(value):
    return value

@schedd.task(job="shop", name="who")
async def who():
    await asyncio.sleep(0)
    return os.getpid(), schedd.current_run().id

@schedd.task(job="shop", retries=1, retry_delay=0)
def fail():
    raise LookupError(f"attempt {schedd.current_run().attempt}")

@schedd.task(job="shop", retries=3)
def unfit(size):
    return "é" * size if size else {1}

@schedd.task(job="shop", timeout=0.2)
def hang():
    time.sleep(600)

@schedd.task(job="elsewhere")
def foreign(): ...

def undecorated(): ...
"""


def deploy(home, name, text):
    path = home.path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return SimpleNamespace(**runpy.run_path(str(path), run_name=name[:-3].replace("/", ".")))


@pytest.fixture(scope="module")
def shared():
    with scratch_folder() as path, new_home(path, is_shared=True) as home:
        home.shop = deploy(home, "shop.py", SHOP)
        home.write_job("shop", tasks="shop", workdir=str(home.path))
        home.start()
        yield home


@pytest.fixture
def shop(shared, monkeypatch):
    monkeypatch.setenv("SCHEDD_HOME", str(shared.path))
    return shared.shop


def failure_of(handle):
    with pytest.raises(schedd.TaskFailed) as failure:
        handle.result(60)
    return failure.value


def test_values_come_back_and_the_history_names_the_task(shared, shop):
    value = {"at": datetime(2027, 7, 1, tzinfo=ZoneInfo("Asia/Tokyo")), 3: (Decimal("1.10"), None)}
    handle = shop.echo.enqueue(value)
    assert repr(handle.result(60)) == repr(shop.echo.handle(handle.id).result()) == repr(value)
    assert "shop.echo" in shared.run("history", "shop").stdout
    handles = shop.echo.enqueue_many(map(shop.echo.prepare, range(3)))
    assert [handle.result(60) for handle in handles] == [0, 1, 2]


def test_a_waiting_run_can_be_read_joined_and_cancelled(shop):
    async def use():
        once = shop.who.using(delay="1h", unique=True)
        handle = await once.aenqueue()
        assert (await once.aenqueue()).id == handle.id and await handle.astate() == "waiting"
        with pytest.raises(schedd.WaitTimeout):
            await handle.aresult(0.01)
        assert await handle.acancel() and not await handle.acancel()
        return handle

    assert failure_of(asyncio.run(use())).state == "cancelled"


def test_a_failure_has_the_remote_class_and_reason(shop):
    failure = failure_of(shop.fail.enqueue())
    assert (failure.exception, failure.reason) == ("LookupError", "LookupError: attempt 2")
    assert failure_of(shop.hang.enqueue()).state == "timed_out"


@pytest.mark.parametrize(
    ("size", "cause"), [(0, "its result is of the type set"), (2**18, "1 MiB")]
)
def test_a_result_that_cannot_be_kept_fails_with_no_retry(shop, size, cause):
    failure = failure_of(shop.unfit.enqueue(size))
    assert cause in failure.reason and failure.record["attempt"] == 1


def test_what_is_no_task_of_the_job_fails_at_once_and_keeps_the_worker(home):
    shop = deploy(home, "shop.py", SHOP)
    home.write_job("shop", tasks="shop", workdir=str(home.path), retries=3)
    home.start()
    client = schedd.Client(home.path)
    who = shop.who.using(client=client)
    who.enqueue().result(60)  # a file as new as the worker costs one replacement
    worker, run = (handle := who.enqueue()).result(60)
    assert run == handle.id
    causes = [
        ({"task": "shop.ecko"}, 'has no task shop.ecko. Did you mean "shop.echo"?'),
        ({"task": "shop.undecorated"}, "has no task"),
        ({"task": "os.getpid"}, "has no task"),
        ({"task": "shop.foreign"}, 'belongs to the job "elsewhere"'),
        ({"task": "shop.echo", "kwargs": {"v": 1}}, "the arguments do not fit shop.echo"),
        ({"task": "shop.echo", "args": "x"}, '"args" must be a list'),
        ([], "names no task"),
    ]
    records = client.wait(client.enqueue_many("shop", [data for data, _ in causes]), 60)
    for record, (_, cause) in zip(records, causes, strict=True):
        assert (record["state"], record["attempt"]) == ("failed", 1) and cause in record["reason"]
    assert who.enqueue().result(60)[0] == worker

    (home.path / "shop.py").write_text(SHOP.replace("echo(value):", "echo(v):\n    value = v"))
    client.retry(records[4]["id"])
    assert client.wait(records[4]["id"], 60)["result"] == 1


KINDS = pytest.mark.parametrize("kind", [{}, {"per_worker": 4}, {"worker": "forked"}], ids=str)


@KINDS
def test_tasks_enqueue_and_await_others_in_each_kind_of_worker(home, kind):
    nesting = """
@schedd.task(job="shop")
async def outer(n):
    run = schedd.current_run()
    value = await (await echo.using(priority=1).aenqueue((n,))).aresult()
    return value, run is schedd.current_run() and run.id
"""
    shop = deploy(home, "shop.py", SHOP + nesting)
    home.write_job("shop", tasks="shop", workdir=str(home.path), concurrency=4, **kind)
    home.start()
    outer = shop.outer.using(client=schedd.Client(home.path))
    for _ in range(2):
        handles = outer.enqueue_many(map(outer.prepare, range(2)))
        assert [it.result(60) for it in handles] == [((n,), it.id) for n, it in enumerate(handles)]


@KINDS
def test_a_worker_finds_a_task_in_a_new_file(home, kind):
    finder = """
import pkgutil
for found in pkgutil.iter_modules(globals().get("__path__", [])):
    __import__(f"app.{found.name}")
"""
    task = "import schedd\n@schedd.task(job='app')\ndef name(): return __name__"
    deploy(home, "app/__init__.py", finder)
    old = deploy(home, "app/old.py", task)
    deploy(home, "shop.py", SHOP)
    home.write_job("app", tasks=["shop", "app"], workdir=str(home.path), **kind)
    home.start()
    client = schedd.Client(home.path)
    for _ in range(2):
        assert old.name.using(client=client).enqueue().result(60) == "app.old"
    new = deploy(home, "app/new.py", task)
    assert new.name.using(client=client).enqueue().result(60) == "app.new"


def test_data_names_the_task_of_a_step_and_of_run_once(shared):
    file = shared.path / "shop.toml"
    file.write_text(
        f'workdir = "{shared.path}"\n'
        '[steps.list]\ncommand = """echo \'[{"args": [7]}, {"args": [8]}]\' > $SCHEDD_RESULT"""\n'
        '[steps.each]\ntasks = "shop"\nfor_each = "list"\ndata = { task = "shop.echo" }\n'
    )
    assert "[7,8]" in shared.run("run-once", file).stderr
    data = {"task": "shop.echo", "args": [{"$date": "2027-03-01"}]}
    said = shared.run("run-once", "shop", "--data", json.dumps(data)).stderr
    assert '{"$date": "2027-03-01"}' in said


def test_a_slot_runs_the_task_in_the_jobs_data_and_lends_its_arguments_to_no_other(home):
    shop = deploy(home, "shop.py", SHOP)
    data = {"task": "shop.echo", "args": ["slot"]}
    home.write_job("shop", tasks="shop", workdir=str(home.path), schedule="every 1s", data=data)
    home.write_job("alone", entrypoint="shop:foreign", workdir=str(home.path))
    home.start()
    assert home.wait_for("shop", "succeeded")[0].result == '"slot"'
    assert shop.echo.using(client=schedd.Client(home.path)).enqueue(1).result(60) == 1
    assert home.result(home.enqueue("alone"))["state"] == "succeeded"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tasks": "shop.py"}, 'no ".py"'),
        ({"tasks": "shop:echo"}, "no function"),
        ({"tasks": []}, "nothing to run"),
        ({"tasks": "shop", "command": "true"}, "command, tasks: expected one of the two"),
        ({"tasks": "shop", "schedule": "hourly"}, "schedule: its runs need a task"),
        ({"tasks": ["json", "absent"]}, 'tasks: there is no module "absent"'),
    ],
)
def test_check_names_what_is_wrong(home, keys, cause):
    home.write_job("shop", **keys)
    done = home.run("check", status=None)
    assert cause in done.stdout + done.stderr
