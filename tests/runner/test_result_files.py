"""What a command leaves at $SCHEDD_RESULT, and what Python hands back in a flow."""

import json
import os

import pytest

from schedd.runner.protocol import Attempt
from tests.runner.harness import make_spec
from tests.support import need_root, until

NOBODY = 65534
FLOW = ["7", "/scratch", "/inputs.json"]


@pytest.fixture
def results(runner):
    (folder := runner.path / "results").mkdir()
    return folder


@pytest.fixture
def run(runner, results):
    return lambda script, **keys: runner.run(script=script, results=str(results), **keys)


def test_every_way_of_writing_gives_the_result(run, results):
    for script, value in {
        "echo '[1]' >$SCHEDD_RESULT": [1],
        "printf '[1,' >>$SCHEDD_RESULT; echo '2]' >>$SCHEDD_RESULT": [1, 2],
        "echo '\"é\"' | tee $SCHEDD_RESULT": "é",
        "echo 3 >draft; mv draft $SCHEDD_RESULT": 3,
        "sh -c 'exec <&- >&- 2>&-; sh -c \"echo 4 >$SCHEDD_RESULT\"'": 4,
        r"""printf '\357\273\277{\r\n"a": false\r\n}\r\n' >$SCHEDD_RESULT""": {"a": False},
        "(echo '['; seq -s, 100000; echo ']') >$SCHEDD_RESULT": [*range(1, 100_001)],
    }.items():
        ended = run(script)
        assert (ended.outcome, json.loads(ended.result)) == ("succeeded", value), script
    assert not os.listdir(results)


def test_a_missing_or_blank_file_is_no_result(run, results):
    for script in ("true", ": >$SCHEDD_RESULT", r"printf ' \r\n' >$SCHEDD_RESULT"):
        ended = run(script)
        assert (ended.outcome, ended.result) == ("succeeded", None)
    assert not os.listdir(results)


def test_what_is_not_json_fails_with_the_cause(run, runner):
    (runner.path / "other").write_text("1")
    for script, cause in {
        "echo done >$F": "not JSON: expecting value at line 1, column 1",
        "printf '1\\n2\\n' >$F": "more follows the first value at line 2",
        "echo '[NaN]' >$F": "NaN",
        "echo 1e999 >$F": "too large",
        r"""printf '"\351"' >$F""": "not UTF-8 at byte 2",
        f"echo '{'[' * 65}{']' * 65}' >$F": "nested more than 64 deep",
        "yes [ | head -100000 >$F": "nested more than 64 deep",
        "truncate -s 10G $F": "takes 10,737,418,240 bytes, and the limit is 1 MiB",
        "ln -s $PWD/other $F": "not a regular file",
        "mkfifo $F": "not a regular file",
        "mkdir $F": "not a regular file",
    }.items():
        ended = run(f"F=$SCHEDD_RESULT; {script}")
        assert (ended.outcome, ended.exit_code, ended.result) == ("bad_result", 0, None), script
        assert cause in ended.reason
        last = runner.log(ended.run)[-1].text
        assert last.startswith("failed after") and cause in last
    assert (runner.path / "other").read_text() == "1"


def test_the_limit_is_one_mebibyte(run):
    script = "(echo 1; head -c {} /dev/zero | tr '\\0' ' ') >$SCHEDD_RESULT"
    assert run(script.format(2**20 - 2)).result == "1"
    assert run(script.format(2**20 - 1)).outcome == "bad_result"


def test_a_failure_keeps_its_reason_and_leaves_no_file(run, results):
    for write in ("echo 1 >", "echo bad >", "truncate -s 2M "):
        ended = run(f"{write}$SCHEDD_RESULT; exit 3")
        assert (ended.outcome, ended.reason, ended.result) == ("failed", "exit status 3", None)
    assert not os.listdir(results)


def test_secrets_are_masked(run):
    keys = {"env": {"KEY": "hunter2"}, "masks": ["hunter2"]}
    assert run('echo "[\\"a $KEY\\"]" >$SCHEDD_RESULT', **keys).result == '["a ***"]'
    assert "hunter2" not in run("echo $KEY >$SCHEDD_RESULT", **keys).reason


def test_a_secret_is_not_passed_on_as_its_mask(run):
    keys = {"env": {"KEY": "hunter2"}, "masks": ["hunter2"], "flow": FLOW}
    ended = run('echo "[\\"a $KEY\\"]" >$SCHEDD_RESULT', **keys)
    assert ended.outcome == "bad_result" and "holds the value of a secret" in ended.reason
    assert run("""echo '["***"]' >$SCHEDD_RESULT""", **keys).result == '["***"]'


def test_root_does_not_read_another_users_file_for_a_job(run, results):
    need_root()
    os.chown(results, NOBODY, NOBODY)
    (closed := results / "closed").write_text('"private"')
    closed.chmod(0o600)
    keys = {"credentials": [NOBODY, NOBODY, []]}
    assert run("echo 1 >$SCHEDD_RESULT", **keys).result == "1"
    ended = run(f"mv {closed} $SCHEDD_RESULT", **keys)
    assert (ended.outcome, ended.result) == ("bad_result", None)
    assert "belongs to another user" in ended.reason


def test_another_users_circular_link_is_not_taken_for_a_mount(run, results):
    need_root()
    os.chown(results, NOBODY, NOBODY)
    ended = run("ln -s $SCHEDD_RESULT $SCHEDD_RESULT", credentials=[NOBODY, NOBODY, []])
    assert ended.reason == "the result in $SCHEDD_RESULT is not a regular file"
    assert not os.listdir(results)


def test_a_result_waits_in_the_journal_for_the_next_daemon(runner, results):
    script = "until [ -e go ]; do sleep 0.02; done; echo 5 >$SCHEDD_RESULT"
    runner.start(runner.launch(script=script, results=str(results)))
    runner.link.close()
    (runner.path / "go").touch()
    assert until(lambda: runner.journal().ended)[0].result == "5"


def test_in_a_flow_nothing_stands_in_for_a_python_result(call, runner):
    source = """
        import datetime, os
        class Dies(dict):
            def items(self): os._exit(9)
        deep = []
        for _ in range(70): deep = [deep]
        VALUES = {"date": [datetime.date.max], "NaN": float("nan"), "large": "x" * 2**20,
                  "deep": deep, "dies": Dies(a=1), "good": {"a": (1, None)}}
        def main(run): return VALUES[run.data]
    """
    for data, cause in {
        "date": "not JSON: Object of type date",
        "NaN": "not JSON: Out of range float",
        "large": "the limit is 1 MiB",
        "deep": "nested more than 64 deep",
        "dies": "its result is not kept: exit status 9",
    }.items():
        ended = call(source, data=json.dumps(data), flow=FLOW)
        assert (ended.outcome, ended.result) == ("bad_result", None)
        assert cause in ended.reason and cause in runner.log(ended.run)[-1].text
        assert call(source, data=json.dumps(data)).outcome == "succeeded"
    assert call(source, data='"good"', flow=FLOW).result == '{"a": [1, null]}'


def test_each_run_of_a_worker_has_its_own_flow(runner):
    (runner.path / "app.py").write_text(
        "import os, subprocess\n"
        "NAMES = 'SCHEDD_PREVIOUS_SLOT SCHEDD_FLOW_ID SCHEDD_FLOW_DIR SCHEDD_INPUTS'.split()\n"
        "def main(run):\n"
        " env = [os.environ.get(name) for name in NAMES]\n"
        " if run.data:\n"
        "  seen = [subprocess.getoutput(f'printenv {name}') for name in NAMES]\n"
        "  assert seen == [value or '' for value in env]\n"
        " return [run.previous_slot, run.flow, run.flow_dir, run.inputs, env]"
    )
    (inputs := runner.path / "inputs.json").write_text('{"data": 1, "results": {"a": "é"}}')
    folder = "/" + "long" * 200

    def serve(numbers, data):
        """Runs that a batch hands back are left out."""
        attempts = [
            Attempt(n, 1, "", data, *((f"p{n}", [str(n), folder, str(inputs)]) if n % 3 else ()))
            for n in numbers
        ]
        spec = make_spec(runner.path, entrypoint="app:main", warm="digest")
        runner.send("launch", {"at": None, "spec": spec, "attempts": attempts})
        served = [n for n in numbers if runner.result(n).outcome != "unstarted"]
        for n in served:
            own = [f"p{n}", str(n), folder]
            assert json.loads(runner.results[n].result) == (
                [*own, {"data": 1, "results": {"a": "é"}}, [*own, str(inputs)]]
                if n % 3
                else [None] * 3 + [{"data": data and 2, "results": {}}, ["", None, None, None]]
            )
        return len(served)

    for number in (1, 2, 3):
        serve([number], "2")
    first, count = 10, 0
    while count < 300:  # by then the worker sets its variables in another way
        count += serve(range(first, first := first + 100), None)
    for number in (4, 5, 6, 7):
        serve([number], "2")
