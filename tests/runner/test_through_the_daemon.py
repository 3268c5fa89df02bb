"""Python jobs as a user meets them: job files, a real daemon and the commands."""

import json
import os
import signal

import pytest

from tests.support import lines_of

WARM = {"entrypoint": "app:main", "worker": "warm"}


def value(home, job):
    run = home.result(home.enqueue(job))
    assert run["state"] == "succeeded", run
    return json.loads(run["result"])


def test_a_retry_gets_a_new_connection_after_the_database_restarts(home):
    (home.path / "server").write_text("1")
    (home.path / "app.py").write_text(
        "connection = open('server').read()\n"
        "def main(run):\n assert connection == open('server').read()\n return run.attempt"
    )
    home.write_job("a", **WARM, workdir=str(home.path), retries=3, retry_delay="10ms")
    home.start()
    assert value(home, "a") == 1
    (home.path / "server").write_text("2")
    assert value(home, "a") == 3


def test_reload_and_worker_max_runs_replace_a_worker(home):
    (home.path / "app.py").write_text("import os\ndef main(run): return os.getpid()")
    home.write_job("a", **WARM, workdir=str(home.path), worker_max_runs=3)
    home.start()
    pids = [value(home, "a") for _ in range(4)]
    home.run("reload")
    pids.append(value(home, "a"))
    assert [pids.count(pid) for pid in pids] == [3, 3, 3, 1, 1]


@pytest.mark.parametrize("objection", ["the env file has changed", "the daemon is dead"])
def test_a_run_that_a_stalled_worker_seemed_to_start_goes_back_in_line(home, objection):
    source = "import os\ndef main(run):\n print(run.id, file=open('ran', 'a'))\n return os.getpid()"
    (home.path / "app.py").write_text(source)
    (env_file := home.path / "env").write_text("A=1")
    home.write_job("a", **WARM, workdir=str(home.path), env_file=str(env_file))
    home.start()
    os.kill(worker := value(home, "a"), signal.SIGSTOP)
    (home.path / "app.py").write_text(f"{source}  # so that the worker refuses the run")
    run = home.ask("trigger", job="a")
    home.wait_for("a", "running")
    if objection == "the daemon is dead":
        home.stop(signal.SIGKILL)
        os.kill(worker, signal.SIGCONT)
        home.await_runners()
        home.start()
    else:
        env_file.write_text("A=22")
        os.kill(worker, signal.SIGCONT)
    ended = home.result(run)
    assert (ended["state"], ended["attempt"]) == ("succeeded", 1)
    assert lines_of(home.path / "ran") == ["1", "2"]


def test_a_client_in_a_job_finds_the_jobs_own_instance(home):
    (home.path / "app.py").write_text(
        "import os, schedd\ndef main(run):\n"
        " assert os.environ['SCHEDD_HOME']\n return schedd.Client().enqueue('b')"
    )
    home.write_job("a", entrypoint="app:main", workdir=str(home.path))
    home.write_job("b", command="true")
    home.start()
    assert home.result(value(home, "a"))["job"] == "b"


def test_run_once_shows_what_the_function_was_given(home):
    (home.path / "app.py").write_text("def main(order, note='x'): pass")
    home.write_job("a", entrypoint="app:main", workdir=str(home.path))
    assert "is given the run as `order`" in home.run("run-once", "a").stderr


@pytest.mark.parametrize("keys", [{"per_worker": 20}, {"worker": "forked", "concurrency": 3}])
def test_each_run_goes_once_though_the_daemon_is_killed(home, keys):
    (home.path / "app.py").write_text(
        "import asyncio\nasync def main(run):\n"
        " await asyncio.sleep(0.02)\n with open('ran', 'a') as file: file.write(f'{run.id}\\n')"
    )
    home.write_job("a", **WARM | keys, workdir=str(home.path))
    home.start()
    runs = []
    for _ in range(2):
        runs += [home.enqueue("a") for _ in range(15)]
        home.stop(signal.SIGKILL)
        home.start()
    assert {home.result(run)["state"] for run in runs} == {"succeeded"}
    assert sorted(map(int, lines_of(home.path / "ran"))) == runs


@pytest.mark.parametrize("keys", [{"per_worker": 5}, {"worker": "forked"}])
def test_slots_conditions_and_run_once_go_with_other_kinds_of_worker(home, keys):
    (home.path / "app.py").write_text("def main(run):\n print('slot', run.slot)")
    home.write_job("a", **WARM | keys, workdir=str(home.path), schedule="every 1s")
    home.write_job("b", **WARM | keys, workdir=str(home.path), only_if="true")
    home.run("run-once", "b")
    home.start()
    assert [home.result(home.enqueue("b"))["state"] for _ in range(2)] == ["succeeded"] * 2
    home.wait_for("a", "succeeded")


def test_a_run_that_crashes_its_worker_costs_the_others_nothing(home):
    (home.path / "app.py").write_text(
        "import asyncio, os\nasync def main(run):\n"
        " await asyncio.sleep(0.2)\n if run.id == 3: os._exit(9)\n await asyncio.sleep(0.1)"
    )
    home.write_job("a", **WARM, per_worker=10, workdir=str(home.path))
    home.start()
    runs = [home.enqueue("a") for _ in range(6)]
    assert [run for run in runs if home.result(run)["state"] != "succeeded"] == [3]


def test_one_worker_has_both_kinds_of_task_at_once(home):
    (home.path / "app.py").write_text(
        "import asyncio, os, threading, schedd\n"
        "met = threading.Barrier(2)\n"
        "def where(): return [os.getpid(), threading.current_thread().name == 'MainThread']\n"
        "@schedd.task(job='a')\ndef plain():\n met.wait(60)\n return where()\n"
        "@schedd.task(job='a')\nasync def awaited():\n"
        " await asyncio.to_thread(met.wait, 60)\n return where()\n"
    )
    home.write_job("a", tasks="app", per_worker=2, workdir=str(home.path))
    home.start()
    runs = [home.enqueue("a", {"task": f"app.{name}"}) for name in ("plain", "awaited")]
    (pid, on_loop), other = (json.loads(home.result(run)["result"]) for run in runs)
    assert (on_loop, other) == (False, [pid, True])


def test_run_once_meets_the_threads_that_the_daemon_would_use(home):
    (home.path / "app.py").write_text(
        "import os, threading\ndef main(run):\n"
        " os.system('echo raw')\n print(threading.current_thread() is threading.main_thread())"
    )
    home.write_job("a", **WARM, per_worker=2, workdir=str(home.path))
    assert sorted(home.run("run-once", "a").stdout.split()) == ["False", "raw"]


@pytest.mark.parametrize("keys", [{"per_worker": 4}, {"worker": "forked"}])
def test_the_items_of_a_flow_go_with_other_kinds_of_worker(home, keys):
    (home.path / "app.py").write_text(
        "def numbers(run): return [*range(9)]\ndef main(run): return run.data * 2\n"
        "def total(run): assert run.inputs['results']['each'] == [*range(0, 18, 2)]"
    )
    steps = {
        "list": {"entrypoint": "app:numbers"},
        "each": {**WARM, **keys, "for_each": "list"},
        "total": {"entrypoint": "app:total"},
    }
    home.write_job("a", workdir=str(home.path), steps=steps)
    home.start()
    assert home.result(home.ask("trigger", job="a"))["state"] == "succeeded"
