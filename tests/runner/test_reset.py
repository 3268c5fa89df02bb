"""A warm worker's run leaves nothing for the next, and the worker retires when it should."""

import json
import os
import sys
import time

import pytest

from schedd.runner.retirement import Backoff
from tests.support import is_alive, until

APP = """
import asyncio, contextvars, decimal, gc, io, locale, logging, multiprocessing, os, random
import resource, signal, socket, subprocess, sys, tempfile, time, warnings
from socket import setdefaulttimeout
variable = contextvars.ContextVar("variable", default=0)
def main(run):
    exec(run.data[0], globals())
    return [os.getpid(), repr(eval(run.data[1]))]
"""
WARM = {"entrypoint": "app:main", "warm": "digest"}


@pytest.fixture(autouse=True)
def app(runner):
    (runner.path / "app.py").write_text(APP)


def serve(runner, code="", look="0", **keys):
    """The worker's pid, and what the run saw; None if it failed."""
    result = runner.run(data=json.dumps([code, look]), **WARM | keys).result
    return result and json.loads(result)


UNDONE = [
    ("os.chdir(folder := tempfile.mkdtemp()); os.rmdir(folder)", "os.getcwd()"),
    ("os.environ['A'] = '1'; del os.environ['LANG']", "os.getenv('A'), os.getenv('LANG')"),
    ("os.putenv('A', '1')", "subprocess.getoutput('echo $A')"),
    ("os.environ.clear()", "sorted(os.environ)"),
    ("os.environ['TZ'] = 'XYZ-9'; time.tzset()", "time.localtime(0).tm_hour"),
    ("os.umask(0o777)", "subprocess.getoutput('umask')"),
    ("sys.argv.append('-x'); sys.path = ['/x', *sys.path]", "sys.argv, sys.path"),
    ("sys.stdout = io.StringIO()", "sys.stdout is sys.__stdout__"),
    ("sys.excepthook = print", "sys.excepthook"),
    ("os.dup2(os.open('file', os.O_WRONLY | os.O_CREAT), 1)", "os.fstat(1).st_ino"),
    ("os.close(2)", "os.path.exists('/proc/self/fd/2')"),
    ("signal.signal(signal.SIGTERM, signal.SIG_IGN)", "signal.getsignal(signal.SIGTERM)"),
    ("signal.alarm(50)", "signal.getitimer(0)"),
    ("signal.pthread_sigmask(0, [15])", "signal.pthread_sigmask(0, [])"),
    ("resource.setrlimit(7, (99, resource.getrlimit(7)[1]))", "resource.getrlimit(7)"),
    ("locale.setlocale(locale.LC_CTYPE, 'C')", "locale.setlocale(locale.LC_ALL)"),
    ("setdefaulttimeout(1)", "socket.getdefaulttimeout()"),
    ("sys.setrecursionlimit(200); gc.disable()", "sys.getrecursionlimit(), gc.isenabled()"),
    ("warnings.simplefilter('error')", "warnings.filters"),
    ("logging.basicConfig(level=10)", "logging.root.handlers, logging.root.level"),
    ("logging.getLogger('a').addHandler(logging.Handler())", "logging.getLogger('a').handlers"),
    ("logging.disable()", "logging.root.isEnabledFor(50)"),
    ("decimal.getcontext().prec = 2", "decimal.Decimal(1) / 3"),
    ("variable.set(1)", "variable.get()"),
    ("random.seed(1)", "random.getstate() == random.Random(1).getstate()"),
    ("tempfile.tempdir = '/none'", "tempfile.gettempdir()"),
    ("multiprocessing.set_start_method('spawn')", "multiprocessing.get_start_method(True)"),
]


def test_what_a_run_changes_is_put_back(runner):
    left = []
    for change, look in UNDONE:
        before = serve(runner, look=look)
        batch = [json.dumps([change, look]), json.dumps(["", look])]
        during, after = map(runner.result, runner.launch_batch(batch, **WARM))
        assert during.outcome == "succeeded" or "chdir" in change, (change, during)
        assert json.loads(during.result or "0") != before, change
        after = serve(runner, look=look) if after.outcome == "unstarted" else after.result
        if after not in (before, json.dumps(before)):
            left.append(change)
            runner.send("retire", "job")
    assert left == []


def test_a_closed_event_loop_is_not_handed_to_the_next_run(runner):
    code = (
        "loop = asyncio.get_event_loop(); loop.run_until_complete(asyncio.sleep(0)); loop.close()"
    )
    first = serve(runner, code if sys.version_info < (3, 14) else "")
    assert first and serve(runner, code if sys.version_info < (3, 14) else "") == first


@pytest.mark.parametrize(
    "change", ["sys.stdout.close()", "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)"]
)
def test_what_cannot_be_put_back_retires_the_worker(runner, change):
    pid, _ = serve(runner, change)
    assert serve(runner, "print('next')")[0] != pid
    assert runner.output(2) == "next\n"
    assert any("the worker is replaced" in line.text for line in runner.log(1))


def test_what_an_import_does_lasts_even_within_a_run(runner):
    (runner.path / "late.py").write_text(
        "import logging, os, sys, app\nos.environ['KEPT'] = '1'\nsys.path.append('/kept')\n"
        "logging.getLogger('late').setLevel(10)\napp.variable.set(5)"
    )
    serve(runner, "os.environ['LOST'] = '1'; os.chdir('/'); import late")
    look = "os.getenv('KEPT'), os.getenv('LOST'), sys.path[-1], logging.getLogger('late').level"
    seen = serve(runner, look=f"{look}, variable.get(), os.getcwd()")[1]
    assert seen == repr(("1", None, "/kept", 10, 5, str(runner.path)))


def test_the_zone_that_django_sets_once_is_kept(runner):
    configure = (
        "from types import SimpleNamespace as Fake; os.environ['TZ'] = 'XYZ-9'; time.tzset()\n"
        "sys.modules['django.conf'] = Fake(settings=Fake(configured=True, TIME_ZONE='XYZ-9'))"
    )
    serve(runner, configure)
    assert serve(runner, look="time.localtime(0).tm_hour")[1] == "9"


def test_the_log_says_once_that_a_change_does_not_last(runner):
    for _ in range(2):
        serve(runner, "logging.basicConfig()")
    assert sum("a change to logging ends with its run" in line.text for line in runner.log()) == 1


ASYNC = """
import asyncio, os, sys
sys.path.append("site-packages")
import library
woken = []
async def later():
    await asyncio.sleep(0.02)
    woken.append("task")
async def fail(): raise ValueError
async def stubborn():
    while True:
        try: await asyncio.sleep(99)
        except asyncio.CancelledError: pass
async def main(run):
    if run.data == "gather": await asyncio.gather(later(), library.wait(woken), fail())
    if run.data == "forget": asyncio.create_task(later())
    if run.data == "timer": asyncio.get_running_loop().call_later(0.02, woken.append, "timer")
    if run.data == "connect": library.connect(woken)
    if run.data == "stubborn": asyncio.create_task(stubborn()); await asyncio.sleep(0)
    if run.data is None: await asyncio.sleep(0.1)
    return [os.getpid(), woken]
"""
LIBRARY = """
import asyncio
async def wait(woken):
    await asyncio.sleep(0.02)
    woken.append("library")
def connect(woken): asyncio.create_task(wait(woken))
"""


@pytest.fixture
def serve_async(runner):
    (runner.path / "app.py").write_text(ASYNC)
    (runner.path / "site-packages").mkdir()
    (runner.path / "site-packages/library.py").write_text(LIBRARY)
    return lambda data: json.loads(runner.run(data=json.dumps(data), **WARM).result or "null")


@pytest.mark.parametrize(
    ("what", "woken"), [("gather", []), ("forget", []), ("timer", []), ("connect", ["library"])]
)
def test_only_a_librarys_own_tasks_outlive_their_run(serve_async, what, woken):
    pid, _ = serve_async("nothing")
    serve_async(what)
    assert serve_async(None) == [pid, woken]


@pytest.mark.slow
def test_a_task_that_will_not_be_cancelled_retires_the_worker(serve_async):
    assert serve_async("stubborn")[0] != serve_async("nothing")[0]


def test_worker_max_runs_holds_within_a_batch(runner):
    batch = [json.dumps(["", "0"])] * 5
    ended = list(map(runner.result, runner.launch_batch(batch, **WARM, worker_max_runs=3)))
    pids = [json.loads(end.result)[0] for end in ended if end.result]
    assert {end.outcome for end in ended[3:]} == {"unstarted"}
    pids += [serve(runner, worker_max_runs=3)[0] for _ in range(7 - len(pids))]
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [3, 3, 1]


def test_worker_idle_ends_only_an_idle_worker(runner):
    pid, _ = serve(runner, "import atexit; atexit.register(open, 'bye', 'w')", worker_idle=0.5)
    assert serve(runner, "time.sleep(0.7)", worker_idle=0.5)
    until(lambda: not is_alive(pid))
    assert (runner.path / "bye").exists()


def test_two_failures_in_a_row_replace_the_worker(runner):
    keys = {"worker_max_failures": 2}
    pid, _ = serve(runner, **keys)
    for _ in range(2):
        assert not serve(runner, "1 / 0", **keys) and serve(runner, **keys)[0] == pid
    batch = [json.dumps(["1 / 0", "0"])] * 3
    ended = [runner.result(run).outcome for run in runner.launch_batch(batch, **WARM, **keys)]
    assert ended[2] == "unstarted"
    if ended[1] == "unstarted":  # the batch ran out of time
        serve(runner, "1 / 0", **keys)
    assert serve(runner, **keys)[0] != pid


def test_a_stream_of_failures_does_not_start_a_worker_for_each(runner):
    began = time.monotonic()
    for _ in range(40):
        serve(runner, "1 / 0", worker_max_failures=2)
    workers = {line.text for line in runner.log() if line.text.startswith("started")}
    assert 2 <= len(workers) <= 2 + (time.monotonic() - began)


def test_the_backoff_doubles_to_a_minute_and_is_forgotten(monkeypatch):
    backoff, seen = Backoff(), []
    for _ in range(9):
        seen.append(given := backoff.seconds())
        backoff.raise_above(given)
        backoff.raise_above(given)  # a second worker of the same age
    assert seen == [0, 1, 2, 4, 8, 16, 32, 60, 60]
    later = time.monotonic() + 121
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert backoff.seconds() == 0


def test_retiring_every_worker_takes_one_that_awaits_its_slot(runner):
    pid, _ = serve(runner)
    run = runner.launch(data=json.dumps(["", "0"]), at=time.time() + 1.5, **WARM)
    runner.run(job="other", script="true")  # by now the first is armed
    runner.send("retire", None)
    assert json.loads(runner.result(run).result)[0] != pid


def test_a_workers_memory_stays_flat_and_its_variables_right(runner):
    (runner.path / "app.py").write_text(
        "import os, subprocess\ndef main(run):\n"
        " if run.data: return os.getpid(), subprocess.getoutput('echo $SCHEDD_RUN_ID')"
    )

    def resident_after(batches):
        for _ in range(batches):
            runs = runner.launch_batch([None] * 500, **WARM)
            runner.wait(lambda: len(runner.results) == 500)
            runner.send("stored", runs)
            runner.results.clear()
        ended = runner.run(data="1", **WARM)
        runner.results.clear()
        pid, variable = json.loads(ended.result)
        assert variable == str(ended.run)
        with open(f"/proc/{pid}/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")

    before = resident_after(10)
    assert resident_after(60) < before + 700_000
