"""Warm workers: reuse, batches, attribution and replacement."""

import json
import os
import signal
import textwrap
import time

import pytest

from tests.support import is_alive, until

WARM = {"entrypoint": "app:main", "warm": "digest"}
APP = """
    import os, sys, time
    def main(run):
        exec(run.data or "")
        return os.getpid()
"""


@pytest.fixture(autouse=True)
def app(runner):
    (runner.path / "app.py").write_text(textwrap.dedent(APP))


def serve(runner, code="", **keys):
    return runner.run(data=json.dumps(code), **WARM | keys)


def launch(runner, *codes, **keys):
    return runner.launch_batch(map(json.dumps, codes), **WARM | keys)


def drain(runner, codes):
    """Launch again whatever is handed back, as the daemon does."""
    attempt_results = []
    while codes:
        ended = list(map(runner.result, launch(runner, *codes)))
        codes = [code for code, end in zip(codes, ended, strict=True) if end.outcome == "unstarted"]
        attempt_results += [end for end in ended if end.outcome != "unstarted"]
    return attempt_results


def test_one_worker_serves_run_after_run_even_after_a_failure(runner):
    pid = serve(runner).result
    assert serve(runner, "1 / 0").outcome == "failed"
    assert serve(runner, "sys.exit(4)").exit_code == 4
    assert serve(runner, at=time.time() + 0.1).result == pid


def test_output_and_variables_belong_to_the_right_run(runner):
    codes = [
        "",
        "print(os.environ['SCHEDD_RUN_ID'], end='')",
        "os.write(2, b'%d' % run.id)",
        "",
        "os.system('printf $SCHEDD_RUN_ID')",
    ] * 60
    attempt_results = drain(runner, codes)
    by_run = {}
    for line in runner.log():
        by_run.setdefault(line.run, []).append(line.text)
    assert len(attempt_results) == len(codes)
    for code, attempt_result in zip(codes, attempt_results, strict=True):
        start, *output, end = (text for text in by_run[attempt_result.run])
        assert start.startswith("started") and end.startswith("succeeded")
        assert "".join(output) == (str(attempt_result.run) if code else "")


def test_every_attempt_runs_once_or_is_handed_back(runner):
    codes = [f"time.sleep(0.002); open('ran', 'a').write('{n}\\n')" for n in range(400)]
    drain(runner, codes)
    assert (runner.path / "ran").read_text().split() == [str(n) for n in range(400)]
    assert any(attempt_result.outcome == "unstarted" for attempt_result in runner.results.values())


def test_a_slow_run_keeps_none_waiting(runner):
    slow, waiting = launch(runner, "time.sleep(99)", "open('ran', 'w')")
    assert runner.result(waiting).outcome == "unstarted"
    runner.start(slow)
    assert serve(runner).outcome == "succeeded"
    assert slow not in runner.results and not (runner.path / "ran").exists()


def test_a_slow_import_still_serves_the_first_attempt(runner):
    (runner.path / "app.py").write_text("import time; time.sleep(0.3); print('up')\nmain = print")
    first, second = map(runner.result, launch(runner, "", ""))
    assert (first.outcome, second.outcome) == ("succeeded", "unstarted")
    assert runner.output(first.run).startswith("up\n")


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("time.sleep(99)", "timed_out"),
        ("os.kill(os.getpid(), 9)", "failed"),
        ("os._exit(0)", "failed"),
    ],
)
def test_replaced_after_a_timeout_or_a_crash(runner, code, outcome):
    pid = serve(runner).result
    ended, rest = map(runner.result, launch(runner, code, "", timeout=2))
    assert (ended.outcome, rest.outcome) == (outcome, "unstarted")
    assert serve(runner).result not in (pid, None)


def test_stop_within_a_batch(runner):
    first, second, third = launch(runner, "time.sleep(99)", "", "")
    runner.send("stop", [[first, second], "cancelled"])
    outcomes = [runner.result(run).outcome for run in (first, second, third)]
    assert outcomes[:2] == ["stopped", "stopped"] and outcomes[2] in ("unstarted", "succeeded")


def test_an_idle_worker_that_was_killed_costs_no_run(runner):
    for _ in range(10):
        os.kill(int(serve(runner).result), signal.SIGKILL)


@pytest.mark.parametrize("how", ["digest", "retire", "disconnect"])
def test_idle_workers_are_ended(runner, how):
    pid = int(serve(runner, "import atexit; atexit.register(open, 'bye', 'w')").result)
    if how == "digest":
        assert serve(runner, warm="other").result != str(pid)
    elif how == "retire":
        runner.send("retire", "job")
    else:
        runner.link.close()
    until(lambda: not is_alive(pid))
    assert (runner.path / "bye").exists()


@pytest.mark.parametrize("lazily", [False, True])
def test_no_stale_code_after_an_edit_of_the_same_size(runner, lazily):
    source = "def main(run):\n import helper\n return helper.VALUE\n"
    (runner.path / "app.py").write_text(source + "import helper" * (not lazily))
    for value in range(4):
        (runner.path / "helper.py").write_text(f"VALUE = {value}")
        attempt_result = serve(runner)
        assert attempt_result.result == str(value)


def test_no_stale_code_after_a_deploy_between_arming_and_the_slot(runner):
    for name in ("old", "new"):
        (runner.path / name).mkdir()
        (runner.path / name / "app.py").write_text(f"open('up', 'w')\nmain = lambda run: '{name}'")
    link = runner.path / "current"
    link.symlink_to("old")
    [run] = launch(runner, "", workdir=str(link), at=time.time() + 2)
    until((link / "up").exists, "the early import")
    link.unlink()
    link.symlink_to("new")
    assert runner.result(run).result == '"new"'


def test_async_runs_share_a_loop(runner):
    (runner.path / "app.py").write_text(
        "import asyncio\nloops = set()\n"
        "async def main(run):\n loops.add(asyncio.get_running_loop())\n return len(loops)"
    )
    assert [serve(runner).result for _ in range(3)] == ["1"] * 3


def test_memory_descriptors_and_journal_stay_flat(runner):
    (runner.path / "app.py").write_text("def main(): pass")

    def footprint_after(batches):
        for _ in range(batches):
            runs = launch(runner, *[None] * 500)
            runner.wait(lambda: len(runner.results) == 500)
            runner.send("stored", runs)
            runner.results.clear()
        with open(f"/proc/{runner.pid}/statm") as file:
            resident = int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
        return resident, len(os.listdir(f"/proc/{runner.pid}/fd"))

    (memory, descriptors), (later_memory, later_descriptors) = map(footprint_after, (20, 200))
    assert later_memory < memory + 2e6
    assert later_descriptors <= descriptors + 4  # a second worker, if a batch was ever late
    assert sum(file.stat().st_size for file in runner.folder.iterdir()) < 3e6
