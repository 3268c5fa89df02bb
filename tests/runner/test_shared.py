"""Several runs at once in one warm worker."""

import json
import os
import random
import signal
import textwrap
import time
from contextlib import suppress

import pytest

from schedd.runner.protocol import Attempt
from tests.runner.harness import make_spec
from tests.support import is_alive, until

SHARED = {"entrypoint": "app:main", "warm": "digest", "per_worker": 50}
APP = """
    import asyncio, logging, os, sys, textwrap, time
    logging.basicConfig(format="%(message)s")

    def main(run):
        scope = dict(globals(), run=run)
        kind = "async def" if "await" in run.data else "def"
        exec(f"{kind} work():\\n{textwrap.indent(run.data, ' ')}\\n return os.getpid()", scope)
        return scope["work"]()

    async def appears(name):
        while not os.path.exists(name):
            await asyncio.sleep(0.01)

    def touch(name):
        open(name, "w").close()
"""
WAITS = "touch(f'in{run.id}'); await appears('go')"
DEAF = """touch(f'in{run.id}')
while True:
    try: await asyncio.sleep(600)
    except asyncio.CancelledError: pass"""


@pytest.fixture(autouse=True)
def app(runner):
    (runner.path / "app.py").write_text(textwrap.dedent(APP))


def launch(runner, *codes, **keys):
    return runner.launch_batch(map(json.dumps, codes), **SHARED | keys)


def under_way(runner, *codes, **keys):
    runs = launch(runner, *codes, **keys)
    until(lambda: all((runner.path / f"in{run}").exists() for run in runs))
    return runs


def outcomes(runner, runs):
    return [runner.result(run).outcome for run in runs]


def test_coroutines_and_threads_overlap_in_one_worker_and_the_rest_get_another(runner):
    thread = "touch(f'in{run.id}')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    runs = under_way(runner, *[WAITS, thread] * 3, per_worker=4)
    (runner.path / "go").touch()
    pids = [runner.result(run).result for run in runs]
    assert pids == [pids[0]] * 4 + [pids[4]] * 2
    assert pids[0] != pids[4]


def test_output_and_progress_belong_to_their_run(runner):
    coroutine = """print(run.id, end='')
await asyncio.sleep(0.01)
await asyncio.to_thread(print, ' thread', run.id)
async def task(): logging.warning('task %d', run.id)
await asyncio.create_task(task())
os.write(1, b'raw\\n'); run.progress(run.id)"""
    thread = """print(run.id, end=''); time.sleep(0.01); print(' thread', run.id)
logging.warning('task %d', run.id); run.progress(run.id)"""
    for run in launch(runner, *[coroutine, thread] * 10):
        assert runner.result(run).progress == str(run)
        assert runner.output(run) == f"{run} thread {run}\n"
        assert runner.output(run, "err") == f"task {run}\n"
    until(lambda: sum(line.text == "raw" and line.run == 0 for line in runner.log()) == 10)


def test_a_failure_has_its_own_traceback_and_secrets_are_masked(runner):
    codes = "print('hun', end=''); await asyncio.sleep(0); print('ter22'); 1 / 0", "sys.exit(3)", ""
    raises, exits, _ = runs = launch(runner, *codes, masks=["hunter22"])
    assert outcomes(runner, runs) == ["failed", "failed", "succeeded"]
    assert runner.result(raises).exception == "ZeroDivisionError"
    assert "ZeroDivisionError" in runner.result(raises).last_line
    assert "hunter22" not in runner.output(raises)
    assert runner.result(exits).exit_code == 3


@pytest.mark.parametrize("code", [WAITS, "touch(f'in{run.id}')\nwhile True: time.sleep(0.01)"])
def test_a_cancel_ends_one_run_only(runner, code):
    cancelled, other = under_way(runner, code, WAITS, kill_after=600)
    runner.send("stop", [[cancelled], "no longer wanted"])
    assert runner.result(cancelled).reason == "no longer wanted"
    (runner.path / "go").touch()
    assert runner.result(other).outcome == "succeeded"


def test_each_run_has_its_own_timeout(runner):
    (other,) = under_way(runner, WAITS, kill_after=600)
    attempt = Attempt(99, 1, "", json.dumps(WAITS), timeout=0.2)
    spec = make_spec(runner.path, **SHARED, kill_after=600)
    runner.send("launch", {"at": None, "spec": spec, "attempts": [attempt]})
    assert runner.result(99).outcome == "timed_out"
    (runner.path / "go").touch()
    assert runner.result(other).outcome == "succeeded"


@pytest.mark.parametrize(
    "code",
    [
        DEAF,
        "try: touch(f'in{run.id}'); time.sleep(600)\nfinally: time.sleep(600)",
        "await asyncio.to_thread(lambda: (touch(f'in{run.id}'), time.sleep(600)))",
    ],
)
def test_a_run_that_will_not_stop_costs_its_worker(runner, code):
    deaf, other = under_way(runner, code, WAITS, kill_after=0.3)
    pid = runner.start(deaf).pid
    runner.send("stop", [[deaf], "cancelled"])
    assert outcomes(runner, [deaf, other]) == ["stopped", "interrupted"]
    assert runner.result(other).reason == f"its worker was killed because of run {deaf}"
    assert not is_alive(pid)


def test_the_run_that_blocks_the_loop_is_the_one_that_fails(runner):
    waiting, other = under_way(runner, WAITS, WAITS, kill_after=0.1)
    (blocker,) = launch(runner, "await asyncio.sleep(0); time.sleep(600)", kill_after=0.1)
    until(lambda: any("blocked its event loop" in line.text for line in runner.log(blocker)))
    runner.send("stop", [[waiting], "cancelled"])
    assert outcomes(runner, [waiting, other, blocker]) == ["stopped", "interrupted", "failed"]


def test_what_a_coroutine_started_ends_with_it_and_no_other(runner):
    (other,) = under_way(runner, "touch(f'in{run.id}'); await asyncio.create_task(appears('go'))")
    code = """async def left():
    try: await asyncio.sleep(600)
    finally: print('ended')
asyncio.create_task(left()); await asyncio.sleep(0)"""
    (run,) = launch(runner, code)
    assert (runner.result(run).outcome, runner.output(run)) == ("succeeded", "ended\n")
    (runner.path / "go").touch()
    assert runner.result(other).outcome == "succeeded"


def test_crashes_narrow_down_to_the_run_that_causes_them(runner):
    codes = dict.fromkeys(range(1, 9), "await appears('go')") | {3: "os.kill(os.getpid(), 9)"}
    spec = make_spec(runner.path, **SHARED)
    for expected in (set(codes), {3, 4}, set()):
        runner.results.clear()
        attempts = [Attempt(run, 1, "", json.dumps(code)) for run, code in codes.items()]
        runner.send("launch", {"at": None, "spec": spec, "attempts": attempts})
        runner.result(3)
        (runner.path / "go").touch()
        ended = {run: runner.result(run).outcome for run in codes}
        (runner.path / "go").unlink()
        assert {run for run in ended if ended[run] == "interrupted"} == expected
        codes = {run: codes[run] for run in expected}
    assert ended == {3: "failed", 4: "succeeded"}


def test_a_failed_import_fails_one_run_and_hands_back_the_others(runner):
    (runner.path / "app.py").write_text("import missing")
    runs = launch(runner, "", "", "")
    assert outcomes(runner, runs) == ["failed", "unstarted", "unstarted"]
    assert "ModuleNotFoundError" in runner.output(runs[0], "err")


def test_a_deploy_gets_a_new_worker_while_the_old_one_finishes(runner):
    (old,) = under_way(runner, WAITS)
    time.sleep(0.11)  # for which a busy worker trusts its last look
    (runner.path / "app.py").write_text("def main(run): return 'new'")
    assert runner.result(*launch(runner, "")).result == '"new"'
    (runner.path / "go").touch()
    pid = int(runner.result(old).result)
    until(lambda: not is_alive(pid))


def test_a_worker_serves_no_more_than_its_number_of_runs(runner):
    pids = [runner.result(run).result for run in launch(runner, *[""] * 6, worker_max_runs=2)]
    assert [pids.count(pid) for pid in pids] == [2] * 6
    until(lambda: not runner.children())


def test_runs_outlive_the_daemon(runner):
    runs = under_way(runner, WAITS, WAITS)
    assert {live.start.run for live in runner.reconnect().live} == set(runs)
    (runner.path / "go").touch()
    assert outcomes(runner, runs) == ["succeeded"] * 2
    until(lambda: not runner.is_alive())


@pytest.mark.parametrize("seed", range(int(os.environ.get("SCHEDD_STRESS", "1"))))
@pytest.mark.parametrize("kind", [SHARED, {"entrypoint": "app:main", "forks": "digest"}])
def test_every_attempt_gets_one_result_whatever_happens(runner, kind, seed):
    draw, runs = random.Random(seed), []
    codes = ["", "print(1)", "await asyncio.sleep(0.02)", "time.sleep(0.02)", "1 / 0"] * 8
    codes += ["await asyncio.sleep(600)", "time.sleep(600)", "os._exit(3)", DEAF]
    for _ in range(25):
        data = map(json.dumps, draw.choices(codes, k=draw.randint(1, 20) if "warm" in kind else 1))
        at = time.time() + 0.02 if draw.random() < 0.2 else None
        runs += runner.launch_batch(data, at=at, timeout=0.5, kill_after=0.1, **kind)
        runner.send(
            *draw.choice(
                [("stop", [runs[-3:], "no"]), ("disarm", runs[-2:])] * 3 + [("retire", None)]
            )
        )
        stalled = draw.choice([runner.pid, *runner.children()])
        for number in (signal.SIGSTOP, signal.SIGCONT):
            with suppress(ProcessLookupError):
                os.kill(stalled, number)
            time.sleep(draw.random() / 40)
    assert all(map(runner.result, runs))  # the driver refuses a second result
    assert not any("descriptor" in (ended.reason or "") for ended in runner.results.values())
    runner.link.close()
    until(lambda: not runner.is_alive())
