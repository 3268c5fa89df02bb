"""Python functions, in fresh and in warm workers."""

import ast
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from schedd.runner import bootstrap
from tests.support import until


@pytest.mark.parametrize("entrypoint", ["app:main", "app.main", "app:Tasks.main"])
def test_the_run(runner, call, entrypoint):
    source = """
        import sys
        def main(run):
            print("hello", sys.argv[1:])
            return [run.job, run.id, run.attempt, run.slot, run.data]
        class Tasks:
            main = classmethod(lambda cls, run: main(run))
    """
    attempt_result = call(source, entrypoint, data='{"to": "é"}', args=["-v"])
    assert (attempt_result.outcome, attempt_result.exit_code) == ("succeeded", 0)
    assert json.loads(attempt_result.result) == ["job", attempt_result.run, 1, None, {"to": "é"}]
    assert [line.stream for line in runner.log()] == ["schedd", "out", "schedd"]
    assert runner.output(attempt_result.run) == "hello ['-v']\n"


@pytest.mark.parametrize(
    ("source", "status", "result", "reason"),
    [
        ("def main(): pass", 0, None, None),
        ("def main(): return True", 0, "true", None),
        ("def main(): return 3", 3, None, "the function returned 3"),
        ("def main(): return 256", 1, None, "the function returned 256"),
        ("def main(argv=None): return 4 if argv is None else 5", 4, None, "returned 4"),
        ("def main(run): return 3", 0, "3", None),
        ("async def main(run): return 3", 0, "3", None),
        ("async def main(): return 3", 3, None, "the function returned 3"),
        ("def main(): raise SystemExit(7)", 7, None, "exit status 7"),
        ("def main(): raise SystemExit('no\\tway')", 1, None, "no way"),
        ("def main(): raise SystemExit", 0, None, None),
        ("def main(): raise KeyError('k')", 1, None, "KeyError: 'k'"),
        ("def main(): raise OSError('first\\nsecond')", 1, None, "OSError: first"),
        ("def main(): __import__('os')._exit(5)", 5, None, "exit status 5"),
        ("def main(:", 1, None, "SyntaxError"),
        ("import missing", 1, None, "No module named 'missing'"),
        ("main = 1", 1, None, "app:main is not a function"),
        ("def main(run): return float('nan')", 0, '"nan"', None),
        ("def main(run): return {1}", 0, '"{1}"', None),
        ("def main(run): return 'x' * 2_000_000", 0, None, None),
        ("def main(run): return eval('[' * 70 + ']' * 70)", 0, None, None),
    ],
)
def test_endings(call, source, status, result, reason):
    attempt_result = call(source)
    assert attempt_result.outcome == ("failed" if status else "succeeded")
    assert (attempt_result.exit_code, attempt_result.result) == (status, result)
    assert reason in attempt_result.reason if reason else attempt_result.reason is None


def test_the_bootstrap_is_python_3_8():
    for file in Path(bootstrap.__file__).parent.glob("*.py"):
        ast.parse(file.read_text(), feature_version=(3, 8))


def test_a_wrapped_function_gets_the_run(call):
    source = """
        import functools
        def inner(run): return run.id
        main = functools.wraps(inner)(lambda *args: inner(*args))
    """
    assert call(source).result == "1"


def test_traceback_shows_only_the_jobs_frames(runner, call):
    trace = runner.output(call("def main(): 1 / 0").run, "err")
    assert trace.count("File ") == 1 and "app.py" in trace and "ZeroDivisionError" in trace


def test_large_data_and_result(call):
    data = json.dumps("x" * 1_000_000)
    assert call("def main(run): return run.data", data=data).result == data


def test_secrets_are_masked_in_results_and_reasons(runner, call):
    source = """
        def main(run):
            if run.data: raise ValueError('bad pa"ss')
            return {'k pa"ss': ['pa"ss', 1234, 5]}
    """
    masks = ['pa"ss', "1234"]
    assert json.loads(call(source, masks=masks).result) == {"k ***": ["***", "***", 5]}
    assert call(source, masks=masks, data="1").reason == "ValueError: bad ***"
    for file in [*runner.folder.glob("*.journal"), runner.path / "logs/job.log"]:
        assert 'pa"ss' not in file.read_text().replace("\\", "")


def test_progress(runner):
    (runner.path / "app.py").write_text(
        "import time\ndef main(run):\n for n in range(5000): run.progress([n])\n time.sleep(99)"
    )
    run = runner.launch(entrypoint="app:main")
    runner.wait(lambda: runner.progress.get(run) == "[4999]")
    assert run in runner.starts


def test_a_stray_write_to_the_report_pipe_fails_only_that_job(runner, call):
    attempt_result = call(
        "import os, time\ndef main(run):\n os.write(4, b'?\\n'); print(); time.sleep(99)"
    )
    assert (attempt_result.outcome, attempt_result.reason) == (
        "failed",
        "the job wrote to a descriptor that belongs to schedd",
    )
    assert runner.run(script="true").outcome == "succeeded"


def test_a_forked_child_that_returns_is_not_the_run(call):
    source = """
        import os
        def main(run):
            if not os.fork(): return "child"
            os.wait()
            return "parent"
    """
    assert call(source).result == '"parent"'


def test_an_interpreter_without_schedd(runner, call):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", runner.path / "v"], check=True)
    source = """
        import importlib.util, subprocess, sys
        def main(run):
            open_files = subprocess.check_output(["ls", "/proc/self/fd"], close_fds=False)
            return importlib.util.find_spec("schedd"), sys.path[0], len(open_files.split())
    """
    attempt_result = call(source, python=f"{runner.path}/v/bin/python")
    assert json.loads(attempt_result.result) == [None, str(runner.path), 4]


def test_an_interpreter_that_is_not_python_fails_at_the_slot(call):
    at = time.time() + 0.3
    attempt_result = call("", python="/bin/false", at=at)
    assert (attempt_result.outcome, attempt_result.exit_code) == (
        "failed",
        1,
    ) and attempt_result.started >= at


@pytest.mark.parametrize("hook", ["app", "sitecustomize"])
def test_a_fresh_worker_runs_no_user_code_before_the_slot(runner, hook):
    (runner.path / "app.py").write_text("def main(): pass\n")
    with (runner.path / f"{hook}.py").open("a") as file:
        file.write("import time; print(time.time())")
    at = time.time() + 0.5
    env = {"PYTHONPATH": str(runner.path)} if hook != "app" else {}
    attempt_result = runner.run(entrypoint="app:main", at=at, env=env)
    assert attempt_result.outcome == "succeeded" and float(runner.output(attempt_result.run)) >= at


def test_a_virtualenv_swapped_after_arming_is_used(runner):
    for name in ("old", "new"):
        venv = runner.path / name
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        site = next(venv.glob("lib/*/site-packages"))
        (site / "mark.pth").write_text(f"import sys; sys.mark = '{name}'; open('{venv}/up', 'w')")
    link = runner.path / "venv"
    link.symlink_to("old")
    (runner.path / "app.py").write_text("import sys\ndef main(run): return sys.mark")
    run = runner.launch(entrypoint="app:main", python=f"{link}/bin/python", at=time.time() + 3)
    until((runner.path / "old/up").exists)
    until(lambda: "unix_stream" in open(f"/proc/{runner.children()[0]}/wchan").read())  # noqa: SIM115
    link.unlink()
    link.symlink_to("new")
    assert runner.result(run).result == '"new"'
