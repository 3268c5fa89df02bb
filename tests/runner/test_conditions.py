"""`only_if` and `success_codes`, in a real runner."""

import json

from tests.support import until


def only_if(command, **keys):
    return {"command": command, "shell": ["/bin/sh"], "search_path": "/usr/bin:/bin", **keys}


def test_a_condition_runs_as_the_job_would_and_then_the_job(runner):
    show = 'echo "$(cat) $A $SCHEDD_RUN_ID $SCHEDD_FLOW_ID $(pwd -P)"'
    keys = {"data": "[1]", "env": {"A": "a"}, "flow": ["7", "/s", "/i"]}
    ended = runner.run(script=show, only_if=only_if(show), **keys)
    assert ended.outcome == "succeeded"
    assert runner.output(ended.run) == f"[1] a {ended.run} 7 {runner.path.resolve()}\n" * 2


def test_only_a_plain_no_is_unmet(runner):
    for command, outcome, reason in [
        ("exit 1", "unmet", "only_if was not met: exit status 1"),
        ("exit 255", "unmet", "only_if was not met: exit status 255"),
        (["false"], "unmet", "only_if was not met: exit status 1"),
        ("no-such-program", "failed", "only_if: exit status 127"),
        ("/etc/passwd", "failed", "only_if: exit status 126"),
        (["no-such-program"], "failed", "only_if: cannot run no-such-program"),
        ("kill -9 $$", "failed", "only_if: killed by SIGKILL"),
        ("sh -c 'kill -9 $$'; exit $?", "failed", "only_if: exit status 137"),
    ]:
        ended = runner.run(script="touch ran", only_if=only_if(command), success_codes=[1, 127])
        assert ended.outcome == outcome and ended.reason.startswith(reason), ended
        assert (ended.started is None) == (outcome == "unmet")
    ended = runner.run(script="touch ran", only_if=only_if("sleep 600"), timeout=0.1)
    assert ended.outcome == "timed_out" and ended.reason.startswith("only_if: ")
    assert not (runner.path / "ran").exists()


def test_a_cancel_during_the_condition_keeps_the_job_from_starting(runner):
    run = runner.launch(script="touch ran", only_if=only_if("trap 'exit 0' TERM; sleep 600 & wait"))
    assert runner.start(run).is_condition
    runner.send("stop", [[run], "cancelled"])
    assert runner.result(run).outcome == "stopped"
    assert not (runner.path / "ran").exists()


def test_the_job_follows_its_condition_with_no_daemon(runner):
    (runner.path / "app.py").write_text("def main(run): return 5")
    condition = only_if("until [ -e go ]; do sleep 0.02; done")
    runner.start(runner.launch(entrypoint="app:main", warm="digest", only_if=condition))
    runner.link.close()
    assert runner.journal().live[0].start.is_condition
    (runner.path / "go").touch()
    until(lambda: not runner.is_alive(), "the runner to exit")
    assert [(it.outcome, it.result) for it in runner.journal().ended] == [("succeeded", "5")]


def test_a_warm_worker_outlasts_conditions(runner):
    (runner.path / "app.py").write_text("import os\ndef main(run): return os.getpid()")
    keys = {"entrypoint": "app:main", "warm": "digest", "only_if": only_if("grep -q true")}
    ended = [runner.run(data=json.dumps(data), **keys) for data in (True, False, False, True)]
    assert [it.outcome for it in ended] == ["succeeded", "unmet", "unmet", "succeeded"]
    assert ended[0].result == ended[3].result


def test_a_quiet_try_is_not_logged_and_a_conditions_result_is_dropped(runner):
    ended = runner.run(script="true", only_if=only_if("echo not yet; false", quiet=True))
    assert ended.last_line == "not yet"
    condition = only_if("echo junk >$SCHEDD_RESULT")
    second = runner.run(script="true", only_if=condition, results=str(runner.path))
    assert (second.outcome, second.result) == ("succeeded", None)
    assert not runner.log(ended.run)


def test_success_codes_of_a_command(runner):
    def run(**keys):
        ended = runner.run(success_codes=[24, 126, 143], **keys)
        return ended.outcome, ended.exit_code

    assert run(script="exit 24") == ("succeeded", 24)
    assert run(script="true") == ("failed", 0)
    assert run(script="sleep 600", timeout=0.1) == ("timed_out", 143)
    assert run(script="true", workdir="/no/such/folder") == ("failed", 126)


def test_success_codes_of_python_never_excuse_an_exception(call):
    def run(body):
        ended = call(f"import sys\ndef main(): {body}", success_codes=[0, 1, 24])
        return ended.outcome, ended.exit_code

    assert run("sys.exit(24)") == run("return 20 + 4") == ("succeeded", 24)
    assert run("sys.exit(3) ") == ("failed", 3)
    assert run("raise KeyError") == run("sys.exit('no good')") == ("failed", 1)
