"""Runs that are forked from a template."""

import json
import os
import signal
import textwrap
import time
from contextlib import suppress

import pytest

from tests.support import is_alive, until

FORKED = {"entrypoint": "app:main", "forks": "digest"}
APP = """
    import atexit, os, random, subprocess, sys, time
    importer, seen = os.getpid(), []
    def main(run):
        seen.append(run.id)
        exec(run.data)
        return [importer, os.getpid(), os.getsid(0), seen, os.environ["SCHEDD_RUN_ID"]]
"""


@pytest.fixture(autouse=True)
def app(runner):
    (runner.path / "app.py").write_text(textwrap.dedent(APP))
    time.sleep(0.02)  # a file written within the clock tick of its import counts as changed


def launch(runner, code="", **keys):
    return runner.launch(data=json.dumps(code), **FORKED | keys)


def serve(runner, code="", **keys):
    return runner.result(launch(runner, code, **keys))


def importer(runner, **keys):
    return json.loads(serve(runner, **keys).result)[0]


def test_one_import_serves_runs_that_share_nothing(runner):
    first = importer(runner)
    code = "print(random.random()); atexit.register(print, 'bye')"
    runs = [launch(runner, code) for _ in range(5)] + [launch(runner, code, at=time.time() + 0.2)]
    for run in runs:
        ended = runner.result(run)
        pid = runner.log(run)[0].text.rstrip(")").split()[-1]
        assert json.loads(ended.result) == [first, int(pid), int(pid), [run], str(run)]
        assert ended.cpu
        assert runner.output(run).endswith("\nbye\n")
    assert len({runner.output(run) for run in runs}) == len(runs)


def test_stopping_a_run_ends_its_tree_and_nothing_else(runner):
    code = "os.system('setsid sleep 600 & echo $! >pid.new; mv pid.new pid'); time.sleep(600)"
    first = importer(runner)
    other = launch(runner, "while not os.path.exists('go'): time.sleep(0.01)")
    run = launch(runner, code)
    until((runner.path / "pid").exists)
    runner.send("stop", [[run], "cancelled"])
    assert runner.result(run).outcome == "stopped"
    assert not is_alive(int((runner.path / "pid").read_text()))
    (runner.path / "go").touch()
    assert runner.result(other).outcome == "succeeded"
    assert serve(runner, "os.abort()").reason == "killed by SIGABRT"
    assert importer(runner) == first


def test_the_template_is_replaced_as_a_warm_worker_is(runner):
    keys = {"worker_max_failures": 2, "worker_max_runs": 4}
    seen = [importer(runner, **keys)]
    serve(runner, "1 / 0", **keys), serve(runner, "1 / 0", **keys)
    seen.append(importer(runner, **keys))
    assert [importer(runner, **keys) for _ in range(3)] == [seen[-1]] * 3
    seen.append(importer(runner, **keys))
    runner.send("retire", "job")
    seen.append(importer(runner))
    (runner.path / "app.py").write_text(textwrap.dedent(APP) + "# changed")
    seen.append(importer(runner))
    seen.append(importer(runner, forks="another", worker_idle=0.5))
    assert len(set(seen)) == len(seen)
    until(lambda: not runner.children())


@pytest.mark.parametrize(
    "code",
    [
        "shared.write('kept')",
        "global left; left = open('left', 'w'); left.write('kept')",
        "class Late:\n def __del__(self, write=os.write): write(self.file, b'kept')\n"
        "global left; left = Late(); left.file = os.open('left', os.O_WRONLY | os.O_CREAT)",
        "import threading; threading.Timer(0.2, shared.write, ['kept']).start()",
        "atexit.register(shared.write, 'kept')",
    ],
)
def test_what_a_fork_has_left_unwritten_is_written_as_it_exits(runner, code):
    (runner.path / "app.py").write_text(textwrap.dedent(APP) + "shared = open('shared', 'a')\n")
    time.sleep(0.02)
    first = importer(runner)
    assert json.loads(serve(runner, code).result)[0] == first
    path = runner.path / ("left" if "left" in code else "shared")
    assert path.read_bytes() == b"kept"


def test_a_killed_template_costs_no_run(runner):
    serve(runner), serve(runner)
    until(lambda: len(runner.children()) == 2)  # the template, and a fork for the next run
    for pid in runner.children():
        with suppress(ProcessLookupError):  # the runner ends the other itself
            os.kill(pid, signal.SIGKILL)
    until(lambda: not runner.children())
    assert serve(runner).outcome == "succeeded"


def test_an_import_that_fails_is_tried_by_each_run(runner):
    (runner.path / "app.py").write_text("import missing")
    for run in [launch(runner) for _ in range(3)]:
        assert runner.result(run).exception == "ModuleNotFoundError"


def test_an_import_that_starts_a_thread_is_not_forked(runner):
    thread = "import threading; threading.Thread(target=time.sleep, args=[9], daemon=True).start()"
    (runner.path / "app.py").write_text(textwrap.dedent(APP) + thread)
    assert importer(runner) != importer(runner)
    assert any("starts a thread" in line.text for line in runner.log(1))
