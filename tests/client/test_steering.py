import signal

import pytest

from tests.client.helpers import NOBODY, Gate, background, give_to_nobody
from tests.support import is_alive, until


def states(home, job):
    return [run.state for run in home.runs(job)]


def test_trigger_streams_only_its_own_run_and_exits_with_its_status(home):
    script = "echo out $SCHEDD_RUN_ID; echo err >&2; printf unfinished; exit 5"
    home.write_job("job", command=script)
    home.start()
    home.run("pause", "job")
    assert home.run("trigger", "job").stdout == "1\n"
    done = home.run("trigger", "job", "--wait", status=5)
    assert done.stdout == "out 2\nunfinished"
    assert "err\n" in done.stderr and "run 2 failed: exit status 5" in done.stderr
    assert home.json("trigger", "job", "--wait", status=5)["trigger"] == "manual"


def test_trigger_follows_retries_and_timeouts(home):
    script = "echo $SCHEDD_ATTEMPT; test $SCHEDD_ATTEMPT = 2"
    home.write_job("flaky", command=script, retries=1, retry_delay=0)
    home.write_job("slow", command="sleep 600", timeout="100ms")
    home.start()
    done = home.run("trigger", "flaky", "--wait")
    assert done.stdout == "1\n2\n" and "trying again" in done.stderr
    assert "timed out" in home.run("trigger", "slow", "--wait", status=124).stderr


def test_trigger_waits_across_a_restart(home):
    gate = Gate(home)
    home.write_job("job", command=f"echo before; {gate.command}; echo after; exit 9")
    home.start()
    with background(home, "trigger", "job", "--wait") as process:
        assert process.stdout.readline() == "before\n"
        home.stop(signal.SIGKILL)
        gate.open()
        home.start()
        assert (process.stdout.read(), process.wait()) == ("after\n", 9)
    assert len(home.runs("job")) == 1


def test_interrupting_the_wait_leaves_the_run_alone(home):
    gate = Gate(home)
    home.write_job("job", command=f"echo begun; {gate.command}")
    home.start()
    with background(home, "trigger", "job", "--wait") as process:
        assert process.stdout.readline() == "begun\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130 and "cancel 1" in process.stderr.read()
    gate.open()
    assert home.wait_for("job")[0].state == "succeeded"


@pytest.mark.parametrize("is_down", [False, True])
def test_cancel_one_run_and_then_the_rest(home, client, is_down):
    gate = Gate(home)
    home.write_job("job", command=gate.command, retries=3)
    home.write_job("other", command="true", enabled=False)
    home.start()
    client.enqueue_many("job", range(2500))
    client.enqueue("other")
    pid = gate.pid()
    home.wait_for("job", "running")
    if is_down:
        home.stop()
    assert home.json("cancel", 2) == {"waiting": 1, "running": []}
    assert "already ended" in home.run("cancel", 2, status=1).stderr
    assert "no run 9999" in home.run("cancel", 9999, status=1).stderr
    assert 'Did you mean "job"' in home.run("cancel", "jbo", status=1).stderr
    assert home.json("cancel", "job") == {"waiting": 2498, "running": [1]}
    until(lambda: not is_alive(pid), "the job to be stopped")
    assert states(home, "other") == ["waiting"]
    assert home.json("cancel", "--all") == {"waiting": 1, "running": []}
    if is_down:
        home.start()
    assert len(home.wait_for("job", "cancelled", count=2500)) == 2500


def test_a_job_named_with_digits_must_be_told_from_a_run(home, client):
    home.write_job("1", command="true", enabled=False)
    home.start()
    client.enqueue_many("1", ["a", "b", "c"])
    assert "--job 1 or --run 1" in home.run("cancel", 1, status=2).stderr
    assert home.json("cancel", "--run", 1)["waiting"] == 1
    assert home.json("cancel", "--job", 1)["waiting"] == 2
    for misuse in (["cancel"], ["retry", "1", "--all"], ["pause"], ["resume", "1", "--all"]):
        home.run(*misuse, status=2)


def test_retry_one_or_all(home, client, task):
    task("fail_once")
    home.start()
    ids = client.enqueue_many("fail_once", ["a", "b", "c", "d"])
    assert {run["state"] for run in client.wait(ids)} == {"failed"}
    assert home.json("retry", 2) == {"retried": 1}
    assert client.wait(2)["result"] == "b"
    assert "only one that failed" in home.run("retry", 2, status=1).stderr
    assert home.json("retry", "--all") == {"retried": 3}
    assert [run["result"] for run in client.wait(ids)] == ["a", "b", "c", "d"]
    assert home.json("retry", "fail_once") == {"retried": 0}


@pytest.mark.parametrize("has_run_before", [False, True])
def test_a_pause_set_with_no_daemon_holds_when_one_starts(home, has_run_before):
    home.write_job("tick", schedule="every 1s", command="true")
    if has_run_before:
        home.start()
        home.wait_for("tick", "succeeded")
        home.stop()
    assert home.json("pause", "--all", "--reason", "repairs") == {"paused": ["tick"]}
    assert home.json("pause", "tick") == {"paused": []}
    assert "no job" in home.run("pause", "tock", status=1).stderr
    assert "not running" in home.run("resume", "tick", status=1).stderr
    begun = len(home.runs("tick", "succeeded", "running", "claimed"))
    home.start()
    until(lambda: any(run.reason == "paused: repairs" for run in home.runs("tick", "skipped")))
    assert len(home.runs("tick", "succeeded", "running", "claimed")) <= begun
    assert home.json("resume", "tick") == {"resumed": ["tick"]}
    home.wait_for("tick", "succeeded", count=begun + 1)


def test_with_no_daemon_odd_input_leaves_no_trace(home):
    home.write_job("job", command="true")
    home.run("pause", "job", "--reason", "caf\udce9 \x1b[2J")
    assert home.json("status", "job", status=1)["pause_reason"] == r"paused: caf\udce9 \x1b[2J"
    typo = home.path / "typo"
    assert str(typo) in home.run("--home", typo, "pause", "--all", status=1).stderr
    assert not typo.exists()


def test_root_leaves_nothing_of_its_own_in_a_users_state(home):
    home.write_job("job", command="true")
    give_to_nobody(home.path)
    home.run("pause", "job")
    assert home.instance.database.exists()
    for path in (home.instance.state, *home.instance.state.iterdir()):
        assert (path.stat().st_uid, path.stat().st_mode & 0o077) == (NOBODY.pw_uid, 0)


def test_reload_reports_changes_and_broken_files(home):
    assert "not running" in home.run("reload", status=1).stderr
    # An edit through another hard link is one that no watcher of the folder is told of.
    (hidden := home.path / "link").hardlink_to(home.write_job("job", command="true"))
    (home.instance.jobs / "bad.toml").write_text('comand = "true"')
    home.start()
    hidden.write_text('command = "false"')
    done = home.run("reload")
    assert done.stdout == "Reloaded 2 jobs.\nChanged: job\n"
    assert "bad.toml" in done.stderr and 'Did you mean "command"' in done.stderr
    home.write_settings(max_running="many")
    assert "max_running" in home.json("reload", status=1)["errors"][0]
