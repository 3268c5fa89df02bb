"""A Python run gives the result that happened, and a failure says what it was."""

import json
import time

import pytest

from schedd.runner.masking import Secrets
from schedd.runner.output import last_useful_line


def notes(runner, run):
    return [line.text for line in runner.log(run) if line.text.startswith("note: ")]


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("def main(run):\n yield 1\n print('ran')\n return 5", "5"),
        ("async def main(run):\n yield 1\n print('ran')", None),
        ("def main(run): return (print('ran') for _ in [1])", None),
        ("async def work(): print('ran'); return 5\nasync def main(run): return work()", "5"),
        ("def work(): yield; print('ran'); return 5\nasync def main(run): return work()", "5"),
        ("async def work(): print('ran'); return 5\ndef main(run): yield; return work()", "5"),
        ("def work(): yield; print('ran'); return 5\ndef main(run): yield; return work()", "5"),
    ],
)
def test_a_generator_runs_to_its_end(runner, call, source, result):
    ended = call(source)
    assert (ended.outcome, ended.result, runner.output(ended.run)) == ("succeeded", result, "ran\n")


def test_a_generator_that_cannot_run_or_that_raises_fails(call):
    assert call("def main():\n yield\n 1 / 0").reason.startswith("ZeroDivisionError")
    ended = call("import contextlib\n@contextlib.contextmanager\ndef main(): yield")
    assert ended.outcome == "failed" and "none of it has run" in ended.reason


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("raise RuntimeError", '{"rows": 3, "odd": "<Odd>"}'),
        ("raise SystemExit(3)", '{"rows": 3, "odd": "<Odd>"}'),
        ("raise KeyboardInterrupt", None),
        ("os._exit(9)", None),
        ("os.kill(os.getpid(), 9)", None),
        pytest.param("time.sleep(99)", None, marks=pytest.mark.slow),
    ],
)
def test_work_that_is_done_succeeds_whatever_encoding_its_result_does(runner, call, body, result):
    source = f"""
        import os, time
        class Odd:
            def __repr__(self): {body}
        def main(run): return {{"rows": 3, "odd": Odd()}}
    """
    ended = call(source, timeout=3 if "sleep" in body else 99)
    assert (ended.outcome, ended.exit_code, ended.result) == ("succeeded", 0, result)
    assert result or "not kept" in notes(runner, ended.run)[0]


def test_only_the_odd_parts_of_a_result_change(call):
    source = """
        import datetime
        def main(run):
            loop = [1]
            loop.append(loop)
            day = datetime.date(2027, 1, 4)
            return {"rows": 3, "odd": (float("nan"), -float("inf"), 1.5), day: {(1, 2): day, 7: None},
                    "loop": loop, "huge": 10**5000}
    """  # noqa: E501
    result = json.loads(call(source).result)
    assert isinstance(result.pop("huge"), str)
    assert result == {
        "rows": 3,
        "odd": ["nan", "-inf", 1.5],
        "2027-01-04": {"(1, 2)": "2027-01-04", "7": None},
        "loop": [1, "<circular>"],
    }


def test_a_job_that_patches_json_and_time_does_not_patch_schedd(call):
    source = """
        import json, os, time
        def main(run):
            json.dumps = os.write = os.getpid = time.monotonic = time.time_ns = None
            run.progress(1)
            return [1]
    """
    ended = call(source)
    assert (ended.outcome, ended.result) == ("succeeded", "[1]")


def test_a_large_result_is_masked_and_kept(call):
    ended = call("def main(run): return [['hunter2', n] for n in range(30_000)]", masks=["hunter2"])
    assert json.loads(ended.result) == [["***", n] for n in range(30_000)]


@pytest.mark.parametrize(
    ("signature", "data", "said"),
    [
        ("order, note='x'", None, "given the run as `order`"),
        ("order=None", "1", "not given the run or its data"),
        ("run, note='x'", "1", None),
        ("order: 'schedd.Run'", "1", None),
        ("", None, None),
    ],
)
def test_a_run_says_what_it_was_given_if_that_may_surprise(runner, call, signature, data, said):
    ended = call(f"def main({signature}): pass", data=data)
    assert ended.outcome == "succeeded"
    assert [said in note for note in notes(runner, ended.run)] == [True] * bool(said)


@pytest.mark.parametrize("end", ["pass", "1 / 0", "__import__('os')._exit(1)"])
def test_the_result_has_the_last_progress(call, end):
    assert call(f"def main(run): run.progress(0.5); run.progress(1.0); {end}").progress == "1.0"


def test_a_new_daemon_is_told_the_latest_progress(runner):
    (runner.path / "app.py").write_text(
        "import time\ndef main(run): run.progress(7); time.sleep(99)"
    )
    run = runner.launch(entrypoint="app:main")
    runner.wait(lambda: runner.progress.pop(run, None))
    runner.reconnect()
    assert runner.wait(lambda: runner.progress.get(run), timeout=20) == "7"


def test_a_failure_has_its_exception_and_last_line(call):
    ended = call("class Error(Exception): pass\ndef main(): print('a'); raise Error('no\\nway')")
    assert (ended.exception, ended.reason, ended.last_line) == ("app.Error", "app.Error: no", "way")
    assert call("def main(): int('x')").exception == "ValueError"
    assert call("def main(): print('fine')")[-3:] == (None, None, None)


def test_a_command_has_a_last_line(runner):
    ended = runner.run(
        script="echo 'no key k3y' >&2; echo ---- >&2; echo bye; exit 1", masks=["k3y"]
    )
    assert (ended.exception, ended.last_line) == (None, "no key ***")
    assert runner.run(script="echo bye; exit 1").last_line == "bye"
    assert runner.run(script="exit 1").last_line is None


@pytest.mark.parametrize(
    ("output", "line"),
    [
        (b"first\nsecond\n\n   \n=====\n  ^^^\n", "second"),
        (b"10%\r\x1b[31merror: hun\x1b[0mter2\x1b[0m\n\x1b[0m", "error: ***"),
        (b"Error: boom\n    at f (/a.js:1:7)\n\nNode.js v20.1.0\n", "Error: boom"),
        ("échec\n━━━━\n".encode(), "échec"),
        (b"x" * 999, "x" * 300),
        (b"bad \x07\xff", "bad \\x07\ufffd"),
    ],
)
def test_the_last_line_passes_over_decoration(output, line):
    assert last_useful_line([output, b"other"], Secrets(["hunter2"])) == line


@pytest.mark.parametrize("name", ["operator", "types", "json", "traceback", "inspect", "asyncio"])
@pytest.mark.parametrize("how", ["now", "ahead", "warm"])
def test_a_module_may_have_a_standard_name(runner, name, how):
    (runner.path / "helper.py").write_text(f"import {name}\ndef mark(): return {name}.MARK")
    (runner.path / f"{name}.py").write_text(
        "import dataclasses, logging, helper\nMARK = 'mine'\n"
        "async def main(run): return [helper.mark(), 1 / run.data]"
    )
    keys = {"warm": "digest"} if how == "warm" else {}
    at = time.time() + 0.2 if how == "ahead" else None
    runs = [runner.launch(entrypoint=f"{name}:main", data=n, at=at, **keys) for n in "10"]
    good, bad = map(runner.result, runs)
    assert (good.reason, good.result) == (None, '["mine", 1.0]')
    assert bad.reason == "ZeroDivisionError: division by zero"


def test_a_module_that_python_would_never_import_is_named(runner):
    (runner.path / "time.py").write_text("def main(): pass")
    assert "time.py cannot be imported" in runner.run(entrypoint="time:main").reason
